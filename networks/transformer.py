import hashlib
import json
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import accumulate, chain, pairwise
from typing import IO, Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..data.errors import InputError, optional
from ..data.tokenizer import Offsets, Tokens
from . import hub
from .pooling import POOLS
from .pretrained import Pretrained, Rows

_PIECES_AT_ONCE = 2048
_LONGEST_WORD = 100  # characters; longer tokens are truncated


class Transformer(Pretrained):
    """Word and text features from a Hugging Face transformer.

    The input is the original text, or else the tokens joined by spaces. A word's features are
    averaged over its subword pieces and the upper half of the layers. A long text is split into
    overlapping windows, and each piece takes the window in which it is most central. A text's
    features use the model's own pooling, or else the last layer's mean, averaged over windows.

    :param rate: the learning rate at which it is fine-tuned; None freezes it.
    """

    anchor: Tensor

    def __init__(
        self, description: dict[str, Any], rate: float | None, network: Any = None
    ) -> None:
        super().__init__()
        self.description, self.fine_tuned = description, rate is not None
        network = hub.rebuild(description["network"]) if network is None else network
        self._network, self.size = (network.float().eval(),), network.config.hidden_size
        if self.fine_tuned:
            self.network = network
            for parameter in network.parameters():
                parameter.learning_rate = rate
        reader = optional("tokenizers", "transformers", "--encoder").Tokenizer
        self.tokenizer = reader.from_str(json.dumps(description["tokenizer"]))
        self.tokenizer.no_truncation()
        self.tokenizer.no_padding()
        framed = self.tokenizer.encode("a")
        inner = [i for i, special in enumerate(framed.special_tokens_mask) if not special]
        self.opening, self.closing = framed.ids[: inner[0]], framed.ids[inner[-1] + 1 :]
        self.window = description["window"] - len(self.opening) - len(self.closing)
        self.register_buffer("anchor", torch.zeros(()), persistent=False)  # It follows the device.
        self._store: IO[bytes] | None = None
        self._places: dict[bytes, tuple[int, int]] = {}

    @classmethod
    def fetch(cls, name: str, rate: float | None) -> "Transformer":
        description, network = hub.fetch(name)
        return cls(description, rate, network)

    def frozen(self) -> dict[str, Tensor]:
        named = () if self.fine_tuned else self._network[0].named_parameters()
        return {name: parameter.detach() for name, parameter in named}

    @contextmanager
    def caching(self) -> Iterator[None]:
        """Cache each text's frozen features in a temporary file for the duration of the block."""
        with tempfile.TemporaryFile(buffering=0) as self._store:
            try:
                yield
            finally:
                self._store, self._places = None, {}

    def forward(self, rows: Rows, pooled: bool = False) -> list[Tensor]:
        if self.fine_tuned:
            return self._compute(rows, pooled)
        names = (ascii((pooled, self._text(row), *row)) for row in rows)
        keys = [hashlib.blake2b(name.encode()).digest()[:16] for name in names]
        new = {key: row for key, row in zip(keys, rows, strict=True) if key not in self._places}
        with torch.no_grad():
            found = dict(zip(new, self._compute(list(new.values()), pooled), strict=True))
        for key, features in found.items():
            self._keep(key, features)
        return [found[key] if key in found else self._recall(key) for key in keys]

    def _keep(self, key: bytes, features: Tensor) -> None:
        if self._store is None:
            return
        content, start = features.cpu().numpy().tobytes(), self._store.seek(0, 2)
        with suppress(OSError):  # On a full disk, the features are computed again.
            if self._store.write(content) == len(content):
                self._places[key] = start, len(content)

    def _recall(self, key: bytes) -> Tensor:
        assert self._store is not None
        self._store.seek(self._places[key][0])
        features = np.frombuffer(self._store.read(self._places[key][1]), np.float32)
        return torch.tensor(features).view(-1, self.size).to(self.anchor)

    def _text(self, row: Sequence[str]) -> str | None:
        return row.text if isinstance(row, Tokens) and self.description["reads_text"] else None

    def _encoded(self, text: str) -> Any:
        """Tokenise ``text``. A lone surrogate becomes "?", which preserves the offsets."""
        whole = text.encode(errors="replace").decode()
        return self.tokenizer.encode(whole, add_special_tokens=False)

    def _pieces(
        self, row: Sequence[str], spelled: dict[str, list[int]]
    ) -> tuple[list[int], Offsets]:
        """Return the subword ids, and each word's (start, end) range among them."""
        if isinstance(row, Tokens) and self._text(row) is not None:
            found = self._encoded(row.text)
            pieces, words = (
                np.array(x, int).reshape(-1, 2).T for x in (found.offsets, row.offsets)
            )
            first = np.searchsorted(np.maximum.accumulate(pieces[1]), words[0], "right")
            last = np.searchsorted(np.maximum.accumulate(pieces[0]), words[1]).clip(first)
            return found.ids, list(zip(first.tolist(), last.tolist(), strict=True))
        for word in set(row) - spelled.keys():
            # The space lets a byte-level tokeniser see that a word starts.
            spelled[word] = self._encoded(f" {word[:_LONGEST_WORD]}").ids if word else []
        own = [spelled[word] for word in row]
        return list(chain(*own)), list(pairwise(accumulate(map(len, own), initial=0)))

    def _compute(self, rows: Rows, pooled: bool) -> list[Tensor]:
        if pooled and (pooling := self.description["pooling"]):
            if "refusal" in pooling:
                raise InputError(pooling["refusal"])
            return self._pooled(rows, **pooling)
        spelled: dict[str, list[int]] = {}
        read = [self._pieces(row, spelled) for row in rows]
        places = [list(windows(len(ids), self.window)) for ids, _ in read]
        pairs = list(zip(read, places, strict=True))
        cut = [ids[x : x + self.window] for (ids, _), own in pairs for x, _ in own]
        states, found = iter(self._states(cut, pooled)), []
        for (ids, runs), own in pairs:
            joined = torch.cat([next(states)[len(self.opening) :][kept] for _, kept in own])
            runs = [(0, len(ids))] if pooled else runs
            counts = joined.new_tensor([end - start for start, end in runs]).long()
            taken = joined[counts.new_tensor([i for run in runs for i in range(*run)])]
            sums = joined.new_zeros(len(runs), self.size)
            sums = sums.index_add(0, torch.repeat_interleave(counts), taken)
            found.append(sums / counts.clamp(min=1)[:, None])
        return found

    def _pooled(
        self, rows: Rows, mode: str, prompt: str, window: int, lower_case: bool
    ) -> list[Tensor]:
        size, parts = window - len(self.opening) - len(self.closing), []
        for row in rows:
            text = (prompt + (self._text(row) or " ".join(row))).strip()
            ids = self._encoded(text.lower() if lower_case else text).ids
            parts.append([ids[x : x + size] for x in range(0, max(len(ids), 1), size)])
        states, found = iter(self._states(list(chain(*parts)), True, standardized=False)), []
        for own in parts:
            vectors = torch.stack([POOLS[mode](next(states)) for _ in own])
            weights = vectors.new_tensor([[max(len(ids), 1) for ids in own]])
            found.append(weights / weights.sum() @ vectors)
        return found

    def _states(
        self, sequences: list[list[int]], last: bool, standardized: bool = True
    ) -> list[Tensor]:
        """Return each sequence's states, special tokens included, batching by similar length."""
        order = sorted(range(len(sequences)), key=lambda i: -len(sequences[i]))
        device, found = self.anchor.device, {}
        while order:
            longest = len(sequences[order[0]]) + 4
            alike = sum(4 * (len(sequences[i]) + 4) >= 3 * longest for i in order[:_PIECES_AT_ONCE])
            count = max(min(alike, _PIECES_AT_ONCE // longest), 1)
            group, order = order[:count], order[count:]
            framed = [[*self.opening, *sequences[i], *self.closing] or [0] for i in group]
            ids = nn.utils.rnn.pad_sequence([torch.tensor(x) for x in framed], True, -1).to(device)
            network = self._network[0].to(device)
            mask = (ids >= 0).long()
            output = network(ids.clamp(min=0), attention_mask=mask, output_hidden_states=True)
            layers = output.hidden_states[-1 if last else (len(output.hidden_states) + 1) // 2 :]
            states = torch.stack([F.layer_norm(x, [self.size]) for x in layers]).mean(0)
            states = states if standardized else output.last_hidden_state
            for i, own, pieces in zip(group, states, framed, strict=True):
                found[i] = own[: len(pieces)]
        return [found[i] for i in range(len(sequences))]


def windows(length: int, size: int) -> Iterator[tuple[int, slice]]:
    """Each window's start, and the part of it that is used. Those parts tile the sequence."""
    margin, done = size // 8, 0
    while True:
        start = max(min(done - margin, length - size), 0)
        end = length if start + size >= length else start + size - margin
        yield start, slice(done - start, end - start)
        if (done := end) >= length:
            return
