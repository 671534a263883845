"""A frozen Hugging Face language model, as a prior over texts."""

import json
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ..data.errors import optional
from ..distributions import LanguageModel
from . import hub
from .pretrained import Pretrained

_AT_ONCE = 16  # texts of like length
_REMEMBERED = 500_000  # texts' log-probabilities


class Prior(Pretrained):
    """A text stands between the model's start token and its end token."""

    def __init__(self, description: dict[str, Any], network: Any = None) -> None:
        super().__init__()
        network = hub.rebuild(description["network"], causal=True) if network is None else network
        self.description, self._network = description, (network.float().eval(),)
        reader = optional("tokenizers", "transformers", "--prior").Tokenizer
        self.tokenizer = reader.from_str(json.dumps(description["tokenizer"]))
        self.tokenizer.no_truncation()
        self.tokenizer.no_padding()
        self._known = dict[str, float]()

    @classmethod
    def fetch(cls, name: str) -> "Prior":
        return cls(*hub.fetch_causal(name))

    def frozen(self) -> dict[str, Tensor]:
        return {name: weight.detach() for name, weight in self._network[0].named_parameters()}

    def _texts(self, length: int, device: torch.device) -> LanguageModel:
        start, end = self.description["start"], self.description["end"]
        network, length = self._network[0].to(device), min(length, self.description["window"])
        return LanguageModel(network, torch.tensor([start]), max_length=length, end=end)

    @torch.no_grad()
    def log_probs(self, texts: Sequence[str], device: torch.device) -> Tensor:
        """Each in the tokeniser's own tokenisation. Of a very long one, only the start counts."""
        if len(self._known) > _REMEMBERED:
            self._known.clear()
        new = {x: self._ids(x) for x in dict.fromkeys(texts) if x not in self._known}
        order = sorted(new, key=lambda text: len(new[text]))
        for part in (order[i : i + _AT_ONCE] for i in range(0, len(order), _AT_ONCE)):
            lm = self._texts(len(new[part[-1]]) + 1, device)
            (length,), rows = lm.event_shape, (new[text] for text in part)
            values = torch.tensor([(ids + [lm.end] * length)[:length] for ids in rows])
            self._known.update(zip(part, lm.log_prob(values).tolist(), strict=True))
        return torch.tensor([self._known[text] for text in texts], device=device)

    def _ids(self, text: str) -> list[int]:
        found = self.tokenizer.encode(
            text.encode(errors="replace").decode(), add_special_tokens=False
        )
        return [token for token in found.ids if token != self.description["end"]]

    def draw(self, count: int, length: int, device: torch.device) -> list[tuple[str, bool]]:
        """Texts of at most ``length`` tokens, and whether each has ended."""
        lm = self._texts(length, device)
        values = lm.sample([count])
        return [(self.tokenizer.decode(x[lm.real(x)].tolist()), lm.end in x) for x in values]
