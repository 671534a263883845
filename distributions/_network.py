"""Calls to a Hugging Face model: its logits along given tokens, or step by step with its cache."""

import inspect
import math
import operator
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import torch
import torch.nn.functional as F
from torch import Tensor

from ._adapters import Adapters

# The cache of any other architecture is checked once for each model, before it is trusted.
_TESTED = "gpt2", "llama", "bloom", "t5", "bart"
_CONTINUES = WeakKeyDictionary[Any, bool]()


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
    """
    :ivar ends: the tokens that end a text, of which a value uses the first.
    :ivar opening: what a decoder reads first. It may have a forced token, such as a language's.
    :ivar continues: whether a call can go on from the cache of the last.
    """

    def __init__(self, model: Any, end: int | None) -> None:
        if not (callable(getattr(model, "can_generate", None)) and model.can_generate()):
            raise TypeError(
                f"model is a {type(model).__name__}; pass a Hugging Face model that generates "
                "text, from AutoModelForCausalLM or AutoModelForSeq2SeqLM."
            )
        self.model, self.has_encoder = model, bool(model.config.is_encoder_decoder)
        config = model.config.get_text_config(decoder=True)
        self.size: int = config.vocab_size
        self.prompt_size: int = model.get_input_embeddings().weight.size(0)
        self.prompt_size = self.prompt_size if self.has_encoder else self.size

        def special(name: str) -> list[int]:
            found = (getattr(x, name, None) for x in (model.generation_config, config))
            tokens: Any = next((token for token in found if token is not None), [])
            return torch.as_tensor(tokens, device="cpu").flatten().tolist()

        ends = [*([] if end is None else [operator.index(end)]), *special("eos_token_id")]
        self.ends = [x for x in dict.fromkeys(ends) if 0 <= x < self.size]
        if not self.ends or end not in (None, self.ends[0]):
            raise ValueError(f"The model has no end token among its {self.size}; pass one as end.")
        self.opening = special("bos_token_id")
        if self.has_encoder:
            if not (start := special("decoder_start_token_id") or self.opening):
                raise ValueError("The model's config has no decoder_start_token_id; set it.")
            self.opening = start + special("forced_bos_token_id")
        self.adapters, adapter = Adapters(model), getattr(model, "active_peft_config", None)
        if getattr(adapter, "alora_invocation_tokens", None):
            raise ValueError("An activated LoRA depends on later tokens; use a plain one.")
        inner = model if adapter is None else model.get_base_model()
        self.takes = frozenset(inspect.signature(inner.forward).parameters)
        # PEFT's prompt tuning adds virtual tokens within each call, so no call can be continued.
        virtual = getattr(adapter, "num_virtual_tokens", 0)
        self.positions = _positions(config) - virtual
        if model not in _CONTINUES:
            self.continues = not virtual
            _CONTINUES[model] = model.config.model_type in _TESTED or self._steps_agree()
        self.continues = _CONTINUES[model] and not virtual

    @torch.no_grad()
    def _steps_agree(self) -> bool:
        """Whether cached steps from padded prompts give the logits of one plain call. RoBERTa
        numbers its positions in its own way, and M2M100 skips a pad token that it wrote."""
        if self.positions < 5 + len(self.opening):
            return False
        pad = getattr(self.model.config, "pad_token_id", None) or 0
        ids = torch.tensor([[3, 2, 3], [2, 0, 0], [pad, pad + 1, 0], [3, 2, 0]])
        ids = ids.to(self.model.device) % min(self.size, self.prompt_size)
        prompts, tokens = Prompts(ids[:2], ids.new_tensor([3, 1])), ids[2:, :2]
        rows, wanted = ids.new_tensor([0, 1]), torch.ones_like(ids[:2], dtype=torch.bool)
        with self.as_built():
            whole = self.logits(prompts, rows, tokens, wanted)
            other = self.logits(prompts, rows, (tokens + 1) % self.size, wanted)
            if _differ(whole[::3], other[::3]):
                raise ValueError("The model reads the words that follow; pass a causal one.")
            stepped = [(cursor := Cursor(self, prompts)).logits]
            for column in tokens.T:
                cursor.extend(rows, column)
                stepped.append(cursor.logits)
        return not _differ(whole, torch.stack(stepped, 1).flatten(0, 1))

    @contextmanager
    def as_built(self) -> Iterator[None]:
        """The model without dropout, and with the adapters that were active."""
        training = [module for module in self.model.modules() if module.training]
        for module in training:
            module.training = False
        try:
            with self.adapters.restored():
                yield
        finally:
            for module in training:
                module.training = True

    def call(self, kept: int, **inputs: Any) -> Any:
        """The model's output, whose logits cover at least the last ``kept`` positions."""
        fewer = {"logits_to_keep": kept} if "logits_to_keep" in self.takes else {}
        return self.model(**inputs, **fewer, return_dict=True)

    def opened(self, rows: Tensor) -> Tensor:
        return rows.new_tensor(self.opening).repeat(len(rows), 1)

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
            inputs["decoder_input_ids"] = torch.cat([self.opened(rows), tokens], 1)
            kept = wanted.size(1)
            found = self.call(kept, **inputs, attention_mask=own.mask, use_cache=False)
            logits = found.logits[:, -kept:]
            return logits.flatten(0, 1) if wanted.all() else logits[which, places]
        # The padding comes last, where a causal model does not read it.
        steps = torch.arange(tokens.size(1), device=tokens.device)
        ids = F.pad(own.ids, (0, len(steps))).scatter(1, own.lengths[:, None] + steps, tokens)
        places = places + own.lengths[which] - 1
        ids, first = ids[:, : int(places.max()) + 1], int(places.min())
        kept = ids.size(1) - first
        found = self.call(kept, input_ids=ids, attention_mask=torch.ones_like(ids), use_cache=False)
        return found.logits[:, -kept:][which, places - first]


def _positions(config: Any) -> float:
    """Past its original length, LongRoPE changes every position, so a batch's rows interact."""
    rope = getattr(config, "rope_parameters", None) or {}
    if rope.get("rope_type") == "longrope":
        return rope["original_max_position_embeddings"]
    count = getattr(config, "max_position_embeddings", None) or 0
    return count if count > 0 else math.inf


def _differ(first: Tensor, second: Tensor) -> bool:
    """Whether two sets of logits are further apart than rounding explains."""
    share = 0.01 if first.element_size() > 2 and not torch.is_autocast_enabled() else 0.25
    first, second = (x.float().log_softmax(1).nan_to_num(neginf=0.0) for x in (first, second))
    return bool(((first - second).std(1) > share * first.std(1) + 1e-5).any())


def _rows(encoded: Any, rows: Tensor) -> Any:
    return type(encoded)(last_hidden_state=encoded.last_hidden_state[rows])


class Cursor:
    """Prefixes that grow by a token at a time. There is at first one for each prompt.

    :ivar logits: ``[D, V]``, of what follows each prefix.
    """

    def __init__(self, network: Network, prompts: Prompts) -> None:
        self.network, self.prompts = network, prompts
        self.cache: Any = None
        self.rows = torch.arange(len(prompts.ids), device=prompts.ids.device)
        self.tokens, self.mask = prompts.ids[:, :0], prompts.mask
        is_placed = network.has_encoder or "position_ids" in network.takes or self.mask.all()
        if not (network.continues and is_placed):
            self._reread()
        elif network.has_encoder:
            self.encoded = network.encoded(prompts)
            self._read(network.opened(self.rows))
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
        self.cache = cache if hasattr(cache, "reorder_cache") else None

    def _reread(self) -> None:
        last = F.pad(torch.zeros_like(self.tokens, dtype=torch.bool), (0, 1), value=True)
        self.logits = self.network.logits(self.prompts, self.rows, self.tokens, last)
