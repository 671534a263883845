"""Texts as a Hugging Face tokeniser's ids."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor


def as_targets(tokenizer: Any, texts: list[str]) -> list[list[int]]:
    return tokenizer(text_target=texts, add_special_tokens=False)["input_ids"]


def in_mid_text(tokenizer: Any, texts: list[str]) -> list[list[int]]:
    """Llama's tokeniser adds a space at the start of a text, but not after a line break."""
    head, *rows = as_targets(tokenizer, [f"\n{text}" for text in ["", *texts]])
    return [
        row[len(head) :] if row[: len(head)] == head else as_targets(tokenizer, [text])[0]
        for row, text in zip(rows, texts, strict=True)
    ]


def tokenized(
    texts: str | Sequence[str], split: Callable[[list[str]], list[list[int]]]
) -> tuple[Tensor, Tensor]:
    """Ids that are padded on the right, and their lengths."""
    if not (listed := [texts] if isinstance(texts, str) else list(texts)):
        raise ValueError("The list of texts is empty; give at least one.")
    rows = [torch.tensor(row, dtype=torch.long, device="cpu") for row in split(listed)]
    ids = torch.nn.utils.rnn.pad_sequence(rows, batch_first=True)
    lengths = torch.tensor(list(map(len, rows)), device="cpu")
    return (ids[0], lengths[0]) if isinstance(texts, str) else (ids, lengths)
