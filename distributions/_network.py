"""Calls to a Hugging Face model: its logits along given tokens, or step by step with its cache."""

import inspect
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor


class Prompts(NamedTuple):
    ids: Tensor  # [P, M], padded on the right
    lengths: Tensor  # [P]

    def select(self, rows: Tensor) -> "Prompts":
        lengths = self.lengths[rows]
        return Prompts(self.ids[rows, : int(lengths.max())], lengths)

    @property
    def mask(self) -> Tensor:
        places = torch.arange(self.ids.size(1), device=self.ids.device)
        return (places < self.lengths[:, None]).long()


class Network:
    """:ivar ends: the tokens that end a text, of which a value uses the first."""

    def __init__(self, model: Any, end: int | None) -> None:
        if not (callable(getattr(model, "can_generate", None)) and model.can_generate()):
            raise TypeError(
                f"model is a {type(model).__name__}; pass a Hugging Face model that generates "
                "text, from AutoModelForCausalLM or AutoModelForSeq2SeqLM."
            )
        self.model, self.has_encoder = model, bool(model.config.is_encoder_decoder)
        config = model.config.get_text_config(decoder=True)
        self.size: int = config.vocab_size
        self.positions: int | None = getattr(config, "max_position_embeddings", None)

        def special(name: str) -> Any:
            found = (getattr(x, name, None) for x in (model.generation_config, config))
            return next((token for token in found if token is not None), None)

        ends = special("eos_token_id") if end is None else end
        ends = [] if ends is None else torch.as_tensor(ends, device="cpu").flatten().tolist()
        self.ends: list[int] = [x for x in dict.fromkeys(ends) if 0 <= x < self.size]
        if not self.ends:
            raise ValueError(f"The model has no end token among its {self.size}; pass one as end.")
        self.start = special("decoder_start_token_id") if self.has_encoder else None
        self.start = special("bos_token_id") if self.start is None else self.start
        if self.has_encoder and self.start is None:
            raise ValueError("The model's config has no decoder_start_token_id; set it.")
        # PEFT's prompt tuning adds virtual tokens within each call, so no call can be continued.
        adapter = getattr(model, "active_peft_config", None)
        self.continues = not getattr(adapter, "is_prompt_learning", False)
        inner = model if adapter is None else model.get_base_model()
        self.takes = inspect.signature(inner.forward).parameters.keys()

    @contextmanager
    def without_dropout(self) -> Iterator[None]:
        training = [module for module in self.model.modules() if module.training]
        for module in training:
            module.training = False
        try:
            yield
        finally:
            for module in training:
                module.training = True

    def call(self, kept: int, **inputs: Any) -> Any:
        """The model's output, whose logits cover at least the last ``kept`` positions."""
        fewer = {"logits_to_keep": kept} if "logits_to_keep" in self.takes else {}
        return self.model(**inputs, **fewer, return_dict=True)

    def encoded(self, prompts: Prompts) -> Any:
        encoder = self.model.get_encoder()
        return encoder(input_ids=prompts.ids, attention_mask=prompts.mask, return_dict=True)

    def logits(self, prompts: Prompts, rows: Tensor, tokens: Tensor, wanted: Tensor) -> Tensor:
        """``[n, V]``: at the ``wanted [R, T + 1]`` places, what follows ``tokens [R, T]`` there.

        :param rows: ``[R]``, each one's prompt.
        """
        own, (which, places) = prompts.select(rows), wanted.nonzero(as_tuple=True)
        if self.has_encoder:
            inputs: dict[str, Any] = {"input_ids": own.ids}
            if self.continues:
                distinct, numbers = rows.unique(return_inverse=True)
                inputs = {"encoder_outputs": _rows(self.encoded(prompts.select(distinct)), numbers)}
            inputs["decoder_input_ids"] = F.pad(tokens, (1, 0), value=self.start)
            kept = wanted.size(1)
            found = self.call(kept, **inputs, attention_mask=own.mask, use_cache=False)
            return found.logits[:, -kept:][which, places]
        # The padding comes last, where a causal model does not read it.
        steps = torch.arange(tokens.size(1), device=tokens.device)
        ids = F.pad(own.ids, (0, len(steps))).scatter(1, own.lengths[:, None] + steps, tokens)
        places = places + own.lengths[which] - 1
        ids, first = ids[:, : int(places.max()) + 1], int(places.min())
        kept = ids.size(1) - first
        found = self.call(kept, input_ids=ids, attention_mask=torch.ones_like(ids), use_cache=False)
        return found.logits[:, -kept:][which, places - first]


def _rows(encoded: Any, rows: Tensor) -> Any:
    return type(encoded)(last_hidden_state=encoded.last_hidden_state[rows])


class Cursor:
    """Prefixes that grow by a token at a time. There is at first one for each prompt.

    :ivar logits: ``[D, V]``, of what follows each prefix.
    """

    def __init__(self, network: Network, prompts: Prompts) -> None:
        self.network, self.prompts, self.cache = network, prompts, None
        self.rows = torch.arange(len(prompts.ids), device=prompts.ids.device)
        self.tokens, self.mask = prompts.ids[:, :0], prompts.mask
        is_placed = network.has_encoder or "position_ids" in network.takes or self.mask.all()
        if not (network.continues and is_placed):
            self._reread()
        elif network.has_encoder:
            self.encoded = network.encoded(prompts)
            self._read(torch.full_like(self.rows, network.start)[:, None])
        else:  # The padding moves to the left.
            order = self.mask.argsort(dim=1, stable=True)
            self.mask = self.mask.gather(1, order)
            self._read(prompts.ids.gather(1, order))

    def extend(self, parents: Tensor, tokens: Tensor) -> None:
        """Replace the prefixes by these ``parents [D']``, each followed by its token."""
        is_same = parents.equal(torch.arange(len(self.rows), device=parents.device))
        self.rows, self.mask = self.rows[parents], self.mask[parents]
        self.tokens = torch.cat([self.tokens[parents], tokens[:, None]], 1)
        if self.cache is None:
            return self._reread()
        if not is_same:
            self.cache.reorder_cache(parents)
        if not self.network.has_encoder:
            self.mask = F.pad(self.mask, (0, 1), value=1)
        elif not is_same:
            self.encoded = _rows(self.encoded, parents)
        return self._read(tokens[:, None])

    def _read(self, ids: Tensor) -> None:
        inputs: dict[str, Any] = {"input_ids": ids}
        if self.network.has_encoder:
            inputs = {"decoder_input_ids": ids, "encoder_outputs": self.encoded}
        elif "position_ids" in self.network.takes:
            inputs["position_ids"] = (self.mask.cumsum(1) - 1).clamp(min=0)[:, -ids.size(1) :]
        name = "cache" if "cache" in self.network.takes else "past_key_values"  # It was renamed.
        inputs |= {} if self.cache is None else {name: self.cache}
        found = self.network.call(1, **inputs, attention_mask=self.mask, use_cache=True)
        cache = found[name] if name in found else found.get("past_key_values")
        self.logits = found.logits[:, -1]
        self.cache: Any = cache if hasattr(cache, "reorder_cache") else None

    def _reread(self) -> None:
        last = F.pad(torch.zeros_like(self.tokens, dtype=torch.bool), (0, 1), value=True)
        self.logits = self.network.logits(self.prompts, self.rows, self.tokens, last)
