import copy
import operator
from collections.abc import Sequence
from functools import partial
from typing import Any, Self

import torch
import torch.nn.functional as F
from pyro.distributions import TorchDistribution, constraints
from pyro.ops.provenance import detach_provenance, get_provenance, track_provenance
from torch import Size, Tensor
from torch.distributions.constraints import Constraint

from ._checks import Structures, bad_shape, broadcast, expanded, first
from ._decoding import Particles, Steps, lookahead, search
from ._network import Network, Prompts
from ._sites import refuse_infer_discrete
from ._texts import as_targets, in_mid_text, tokenized
from ._transforms import untraced
from .automaton import Automaton
from .relaxed import positive

_LOGITS_AT_ONCE = 2**27
_MOST_ENUMERATED = 100_000


class LanguageModel(TorchDistribution):
    """A Hugging Face causal or encoder-decoder model's continuations of a prompt.

        answers = LanguageModel.from_texts(model, tokenizer, ["Q: Who? A:"], max_length=8)
        answer = pyro.sample("answer", answers)

    A value is long ``[..., max_length]``. The end token fills what follows it, and a value without
    one is a prefix, whose probability is that of all its continuations. Tokens come from the
    model's full softmax with dropout off, whatever its mode or generation settings. ``log_prob`` is
    differentiable in its weights.

    A text has several tokenisations. ``log_prob`` is of one, and so is less than that of the text.

    :param model: it may have PEFT adapters, and those that are active now are used.
    :param prompt: long ``[..., M]``. A causal model reads an empty one as its start token.
    :param prompt_mask: 1 at the prompt's tokens and 0 in padding, which may lie anywhere.
    :param temperature: divides the logits.
    :param end: a further end token, such as a line break. A value has this one, or else the
        model's first, in place of any of them.
    :param enumerable: whether Pyro may enumerate all values, which needs a small automaton.
    """

    arg_constraints: dict[str, Constraint] = {}

    @untraced
    def __init__(
        self,
        model: Any,
        prompt: Tensor,
        *,
        max_length: int,
        prompt_mask: Tensor | None = None,
        temperature: float = 1.0,
        end: int | None = None,
        enumerable: bool = False,
        validate_args: bool | None = None,
    ) -> None:
        if (length := operator.index(max_length)) < 1:
            raise ValueError(f"max_length is {length}; allow at least one token.")
        network, self._provenance = Network(model, end), get_provenance((prompt, prompt_mask))
        prompts, self._rows = _distinct(network, detach_provenance(prompt), prompt_mask)
        given, opening = prompts.ids.size(1), len(network.opening)
        longest = max(given, opening + length - 1) if network.has_encoder else given + length - 1
        if longest > network.positions:
            raise ValueError(
                f"The model reads {network.positions} positions, and this needs {longest}; shorten "
                "the prompt or max_length."
            )
        self._steps = Steps(network, prompts, length, positive("temperature", temperature), None)
        self.model, self.end, self.has_enumerate_support = model, network.ends[0], enumerable
        self.automaton: Automaton | None = None
        super().__init__(self._rows.shape, Size([length]), validate_args=validate_args)

    @classmethod
    def from_texts(
        cls, model: Any, tokenizer: Any, prompts: str | Sequence[str], **options: Any
    ) -> Self:
        """The continuations of one text, or of a batch. ``options`` are the constructor's."""
        ids, lengths = tokenized(prompts, lambda texts: tokenizer(texts)["input_ids"])
        mask = torch.arange(ids.size(-1), device="cpu") < lengths[..., None]
        return cls(model, ids, prompt_mask=mask, **options)

    def encode(self, texts: str | Sequence[str], tokenizer: Any) -> Tensor:
        """The value of one text, or of each, in the tokeniser's own tokenisation."""
        split = partial(as_targets if self._steps.network.has_encoder else in_mid_text, tokenizer)
        (ids, lengths), (length,) = tokenized(texts, split), self.event_shape
        if (wrong := lengths >= length).any():
            raise ValueError(
                f"The text{first(wrong)} has {int(lengths[wrong][0])} tokens, and an end token "
                f"follows them; raise max_length from {length}."
            )
        real = torch.arange(length, device="cpu") < lengths[..., None]
        return F.pad(ids, (0, length - ids.size(-1))).where(real, self.end).to(self._rows.device)

    def decode(self, value: Tensor, tokenizer: Any) -> Any:
        """Each value's text, in lists that are nested like its batch axes. A causal model's
        continues its prompt, and so may start with a space."""
        if get_provenance(value):
            raise ValueError(
                "TraceGraph_ELBO cannot tell what depends on a text, and would drop those terms "
                "from the gradient. Use Trace_ELBO or ScoreFunction, or join the ids with `real`."
            )
        if value.dim() > 1:
            return [self.decode(part, tokenizer) for part in value]
        text = partial(tokenizer.decode, clean_up_tokenization_spaces=False)
        before = [] if self._steps.network.has_encoder else as_targets(tokenizer, ["a"])[0]
        return text(before + value[self.real(value)].tolist())[len(text(before)) :]

    def real(self, value: Tensor) -> Tensor:
        """True before the end token. It masks a value that is part of another prompt."""
        return (value == self.end).cumsum(-1) == 0

    def constrain(self, automaton: Automaton) -> Self:
        """The model renormalised at each step over the tokens that can still finish an accepted
        value, with its end token. The automaton does not read that token.

        This is a proposal with an exact ``log_prob``, and not the model's conditional given the
        constraint. ``sequential_monte_carlo`` corrects it.
        """
        network, other = self._steps.network, copy.copy(self)
        if not isinstance(automaton, Automaton):
            raise TypeError(f"automaton is a {type(automaton).__name__}; pass an Automaton.")
        if automaton.num_symbols > network.size:
            raise ValueError(
                f"The automaton reads {automaton.num_symbols} symbols, and the model has "
                f"{network.size}; build it from the model's own tokeniser."
            )
        automaton = automaton if network.has_encoder else automaton._in_mid_text
        other.automaton = automaton if self.automaton is None else self.automaton & automaton
        moves, ends = other.automaton._moves, tuple(network.ends)
        ahead = lookahead(moves, network.size, ends, self._rows.device)
        if ahead.needs[0].min() > self._steps.length:
            raise ValueError(
                f"The automaton accepts nothing within max_length, {self._steps.length} tokens "
                "with the end token; raise that, or loosen the constraint."
            )
        other._steps = self._steps._replace(ahead=ahead)
        return other

    def expand(self, batch_shape: Sequence[int], _instance: object = None) -> Self:
        return expanded(self, batch_shape)

    @constraints.dependent_property(is_discrete=True, event_dim=1)
    def support(self) -> Structures:
        """It includes what an automaton rejects, whose ``log_prob`` is ``-inf``."""
        return Structures(self._is_formed, 1)

    def _is_formed(self, value: Tensor) -> Tensor:
        is_token = (value >= 0) & (value < self._steps.network.size)
        for other in self._steps.network.ends[1:]:
            is_token = is_token & (value != other)
        return (is_token & (self.real(value) | (value == self.end))).all(-1)

    @untraced
    @torch.no_grad()
    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        refuse_infer_discrete(self)
        shape = self._extended_shape(Size(sample_shape))
        with self._steps.network.as_built():
            found = Particles(self._steps, self._rows.expand(shape[:-1]).flatten())
            each = torch.arange(len(found.values), device=found.values.device)
            while not found.is_done:
                if found.masses.isneginf().any():
                    raise RuntimeError(
                        "After some tokens, the model's logits are -inf for all that the automaton "
                        "allows. Loosen that, or use sequential_monte_carlo."
                    )
                found.advance(each, found.draw(each))
        return track_provenance(found.values.view(shape), self._provenance)

    @untraced
    def log_prob(self, value: Tensor) -> Tensor:
        origin = self._provenance | get_provenance(value)
        value = torch.as_tensor(detach_provenance(value))
        if value.shape[-1:] != self.event_shape or value.is_floating_point():
            raise bad_shape(
                f"value, of {value.dtype},", value, f"long [..., {self.event_shape[0]}]"
            )
        whole = broadcast({"the model": self.batch_shape, "value": value.shape[:-1]})
        formed = self._is_formed(value := value.to(self._rows.device).long())
        if self._validate_args and not formed.all():
            raise ValueError(
                f"value{first(~formed)} is outside the support; give the model's tokens, end with "
                f"{self.end} in place of any other end token, and after it give only that token."
            )
        if not whole.numel():
            return torch.zeros(whole, device=value.device)
        shape = torch.broadcast_shapes(self._rows.shape, formed.shape)
        value = value.where(formed[..., None], self.end).expand(*shape, -1)
        pairs = torch.cat([self._rows.expand(shape)[..., None], value], -1)
        pairs, numbers = pairs.reshape(-1, pairs.size(-1)).unique(dim=0, return_inverse=True)
        width = int(self.real(value).sum(-1).max()) + self._steps.prompts.ids.size(1)
        parts = pairs.split(max(_LOGITS_AT_ONCE // (width * self._steps.network.size), 1))
        with self._steps.network.as_built():
            totals = torch.cat([self._scored(part[:, 0], part[:, 1:]) for part in parts])
        totals = totals[numbers].view(shape).masked_fill(~formed, -torch.inf)
        return track_provenance(totals.expand(whole), origin)

    def _scored(self, rows: Tensor, values: Tensor) -> Tensor:
        steps, read = self._steps, F.pad(self.real(values), (1, 0), value=True)[:, :-1]
        width = int(read.sum(1).max())
        values, read = values[:, :width], read[:, :width]
        logits = steps.tempered(steps.network.logits(steps.prompts, rows, values[:, :-1], read))
        tokens = values[read][:, None]
        if (ahead := steps.ahead) is not None:
            states = [torch.zeros_like(rows)]
            for column in values.T[:-1]:
                states.append(ahead.following(states[-1], column))
            left = steps.length - read.nonzero()[:, 1:]
            allowed = ahead.allowed(torch.stack(states, 1)[read], left)
            fits = allowed.gather(1, tokens)  # A step that does not fit is spared a mask of all.
            logits = logits.masked_fill(~allowed & fits, -torch.inf)
        terms = logits.log_softmax(1).gather(1, tokens)
        terms = terms if ahead is None else terms.masked_fill(~fits, -torch.inf)
        return terms.new_zeros(read.shape).masked_scatter(read, terms).sum(1)

    def beam_search(self, size: int) -> tuple[Tensor, Tensor]:
        """The ``size`` likeliest values that a beam finds, and their log-probabilities.

        Both have a new first axis, best first, with ``-inf`` past the last value. There is no
        length penalty and no gradient.
        """
        values, log_probs = self._search(self._rows, size, False)
        return track_provenance(values, self._provenance), log_probs.to(torch.get_default_dtype())

    def sample_without_replacement(self, k: int) -> tuple[Tensor, Tensor]:
        """``k`` distinct values in the order drawn, with differentiable log-probabilities."""
        values, found = self._search(self._rows.expand(self.batch_shape), k, True)
        log_probs = self.log_prob(values).masked_fill(found == -torch.inf, -torch.inf)
        return track_provenance(values, self._provenance), log_probs

    @untraced
    @torch.no_grad()
    def _search(self, rows: Tensor, size: int, at_random: bool) -> tuple[Tensor, Tensor]:
        if (size := operator.index(size)) < 1:
            raise ValueError(f"The size is {size}; ask for at least one value.")
        with self._steps.network.as_built():
            values, scores = search(self._steps, rows.flatten(), size, at_random)
        values = values.where((scores > -torch.inf)[..., None], values[:, :1])
        places = torch.arange(rows.numel(), device=rows.device).view(rows.shape)
        places = places.expand(self.batch_shape)
        return values.transpose(0, 1)[:, places], scores.T[:, places]

    @torch.no_grad()
    def enumerate_support(self, expand: bool = True) -> Tensor:
        if not self.has_enumerate_support:
            raise NotImplementedError("Pass enumerable=True to list every value.")
        refuse_infer_discrete(self)
        steps, tokens = self._steps, torch.arange(self._steps.network.size).to(self._rows)
        is_token = self._is_formed(tokens[:, None])
        values, states = tokens.new_zeros(1, 0), tokens.new_zeros(1)
        for t in range(steps.length):
            going = self.real(F.pad(values, (1, 0), value=-1))[:, -1:]
            if len(values) * len(tokens) > _LOGITS_AT_ONCE:
                break
            allowed = steps.ahead.allowed(states, steps.length - t) if steps.ahead else is_token
            parents, chosen = torch.where(going, allowed, tokens == self.end).nonzero(as_tuple=True)
            if len(parents) > _MOST_ENUMERATED:
                break
            values = torch.cat([values[parents], chosen[:, None]], 1)
            states = steps.ahead.following(states[parents], chosen) if steps.ahead else states
        else:
            values = values.view(len(values), *[1] * len(self.batch_shape), steps.length)
            return values.expand(self._extended_shape(values.shape[:1])) if expand else values
        raise ValueError(
            f"There are too many values to list (at most {_MOST_ENUMERATED:,}, and fewer over a "
            "large vocabulary); constrain the model further, or sample."
        )


def _distinct(network: Network, prompt: Tensor, mask: Tensor | None) -> tuple[Prompts, Tensor]:
    """The different prompts, without their padding, and the number of each row's."""
    if not isinstance(prompt, Tensor):
        raise TypeError(f"prompt is a {type(prompt).__name__}; pass token ids, or use from_texts.")
    if (
        not prompt.dim()
        or (prompt.numel() and prompt.is_floating_point())
        or 0 in prompt.shape[:-1]
    ):
        raise bad_shape(f"prompt, of {prompt.dtype},", prompt, "long [..., M]")
    mask = torch.ones_like(prompt) if mask is None else torch.as_tensor(detach_provenance(mask))
    if mask.shape[-1:] != prompt.shape[-1:] or ((mask != 0) & (mask != 1)).any():
        raise bad_shape("prompt_mask", mask, f"0 or 1 for each token, [..., {prompt.size(-1)}]")
    shape = broadcast({"prompt": prompt.shape[:-1], "prompt_mask": mask.shape[:-1]})
    ids, real = (x.to(network.model.device).expand(*shape, -1) for x in (prompt.long(), mask != 0))
    if (wrong := real & ((ids < 0) | (ids >= (size := network.prompt_size)))).any():
        raise ValueError(f"prompt{first(wrong)} is not one of the model's {size} tokens.")
    is_empty = ~real.any(-1, keepdim=True)
    if is_empty.any() and (network.has_encoder or not network.opening):
        raise ValueError(f"prompt{first(is_empty[..., 0])} is empty; give it at least one token.")
    ids = F.pad(ids.where(real, -1), (0, 1), value=-1)
    ids[..., -1:].masked_fill_(is_empty, (network.opening or [0])[0])
    ids = ids.gather(-1, (ids < 0).byte().argsort(dim=-1, stable=True))
    ids, rows = ids.reshape(-1, ids.size(-1)).unique(dim=0, return_inverse=True)
    lengths = (ids >= 0).sum(1)
    return Prompts(ids[:, : int(lengths.max())].clamp(min=0), lengths), rows.view(shape)
