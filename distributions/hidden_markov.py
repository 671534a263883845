import math
from collections.abc import Sequence
from typing import Any, Self

import torch
from pyro.distributions import MaskedDistribution, MixtureSameFamily, TorchDistribution, constraints
from pyro.ops.provenance import get_provenance, track_provenance
from torch import Size, Tensor
from torch.distributions import Categorical, Distribution, Independent
from torch.distributions.constraints import Constraint
from torch.distributions.utils import probs_to_logits

from ._belief_propagation import normalise
from ._checks import as_lengths, as_scores, bad_shape, broadcast, expanded, first
from ._crf import Backend
from ._predictive import aligned_distribution
from ._semirings import Log
from ._sites import warn_of_steps
from ._transforms import anywhere, beneath, in_torch_func, untraced
from .chain import LinearChainCRF

_ANY_LENGTH = 2**62


def _normalised(name: str, logits: Tensor) -> Tensor:
    if anywhere(wrong := ~logits.detach().amax(-1).isfinite()):
        raise ValueError(
            f"{name}{first(wrong)} holds NaN or +inf, or nothing but -inf; pass logits, with -inf "
            "for states that cannot occur."
        )
    return logits.log_softmax(-1)


class _Padded(Constraint):
    def __init__(self, model: "HiddenMarkov") -> None:
        self.model, self.event_dim = model, model.event_dim
        self.is_discrete = model.observations.support.is_discrete  # type: ignore[union-attr]

    def check(self, value: Tensor) -> Tensor:
        return self.model._readings(value)[1].any(-1).all(-1)


class HiddenMarkov(TorchDistribution):
    """A hidden Markov model over sequences ``[..., N, *event]``, with its states summed out.

        hmm = HiddenMarkov(initial, transitions, Categorical(logits=emissions), lengths)
        log_likelihood, states = hmm.log_prob(words), hmm.posterior(words).mode

    A NaN observation is treated as missing. Values past a row's length are ignored, and samples
    hold 0 there. Without ``by_step``, ``log_prob`` accepts sequences of any length, and samples are
    as long as the longest row.

    :param initial: ``[..., C]``, the logits of the first state.
    :param transitions: ``[..., C, C]``, logits (from, to).
    :param observations: a torch distribution with the batch shape ``[..., C]``, or with ``by_step``
        ``[..., N, C]``. One that has a ``mask`` is always by step.
    :param lengths: ``[...]``, each from 0 to N. Every row is full by default.
    :param by_step: whether the observations have an axis of steps, of size 1 or N.
    :param backend: that of ``LinearChainCRF``.
    """

    arg_constraints: dict[str, Constraint] = {}

    @untraced
    def __init__(
        self,
        initial: Tensor,
        transitions: Tensor,
        observations: Distribution,
        lengths: Tensor | None = None,
        *,
        by_step: bool = False,
        backend: Backend = "auto",
        validate_args: bool | None = None,
    ) -> None:
        initial = as_scores("initial", initial, "[..., C]", 1)
        transitions, size = as_scores("transitions", transitions), initial.size(-1)
        if transitions.shape[-2:] != (size, size):
            raise bad_shape("transitions", transitions, f"[..., {size}, {size}]")
        if not isinstance(observations, Distribution):
            raise TypeError(
                f"observations is a {type(observations).__name__}; pass a torch distribution."
            )
        observations = aligned_distribution(observations)
        self.by_step = by_step or isinstance(observations, MaskedDistribution)
        *rows, states = observations.batch_shape or [1]
        if states not in (1, size):
            raise ValueError(
                f"observations has the batch shape {list(observations.batch_shape)}, which must "
                f"broadcast against [..., {size}]. For vectors, use to_event."
            )
        width = rows.pop() if self.by_step and rows else 1
        self._timeless, self.observations, self.lengths = width == 1, observations, lengths
        most = _ANY_LENGTH if width == 1 else width
        own = as_lengths(lengths, most, initial.device, "steps", least=0)
        if self._timeless and lengths is not None and own.numel():
            width = max(int(beneath(own).max()), 1)
        self.initial = _normalised("initial", initial)
        self.transitions, self.backend = _normalised("transitions", transitions), backend
        shapes = {"initial": initial.shape[:-1], "transitions": transitions.shape[:-2]}
        self._advice = " For observations that differ by step, pass by_step=True." * (
            bool(rows) and not self.by_step
        )
        shape = broadcast({**shapes, "observations": rows, "lengths": own.shape}, self._advice)
        self._lengths, self._rows = None if lengths is None else own, Size(rows)
        super().__init__(shape, Size([width]) + observations.event_shape, validate_args)

    @constraints.dependent_property
    def support(self) -> Constraint:
        return _Padded(self)

    def expand(self, batch_shape: Sequence[int], _instance: object = None) -> Self:
        return expanded(self, batch_shape)

    @untraced
    def log_prob(self, value: Tensor) -> Tensor:
        return self.posterior(value).log_partition

    @untraced
    def posterior(self, value: Tensor) -> LinearChainCRF:
        """The distribution of the states ``[..., N]``, given the observed sequences."""
        return self._chain(self._emissions(value))

    @untraced
    def filtered(self, value: Tensor) -> Tensor:
        """Return p(state at t | observations up to and including t), ``[..., N, C]``, 0-padded."""
        logs = torch.stack(self._forward(value)[1:], -2)
        return (logs.exp() * self._real(logs.size(-2))[..., None]).to(self.initial.dtype)

    @untraced
    def forecast(
        self, value: Tensor, observations: Distribution | None = None
    ) -> MixtureSameFamily:
        """Return the predictive distribution of the observation that follows each row's last.

        :param observations: that step's distribution, ``[..., C]``. It is required if ``by_step``.
        """
        if observations is None and self.by_step:
            raise ValueError("The observations differ by step; pass those of the next one too.")
        observations = self.observations if observations is None else observations
        first, *logs = self._forward(value)
        ahead = Log.sum(torch.stack(logs, -2)[..., None] + self.transitions.unsqueeze(-3), -2)
        ahead = torch.cat([first.expand_as(logs[0]).unsqueeze(-2), ahead], -2)
        lengths = self._real(len(logs)).sum(-1).expand(ahead.shape[:-2])
        states = ahead.take_along_dim(lengths[..., None, None], -2)[..., 0, :].to(self.initial)
        shape = torch.broadcast_shapes(states.shape, observations.batch_shape)
        return MixtureSameFamily(
            Categorical(logits=states.expand(shape)), observations.expand(shape)
        )

    @untraced
    @torch.no_grad()
    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        (width, *event), size = self.event_shape, self.initial.size(-1)
        states = self._chain(self.initial.new_zeros(width, 1)).sample(sample_shape)
        each = self.observations
        while isinstance(each, MaskedDistribution):
            each = each.base_dist
        if isinstance(each, Categorical) and each.batch_shape:
            drawn = _drawn(_logits(each), states, self.by_step)
        else:  # Each state draws at each step, and the one that was chosen is kept.
            if self.by_step:
                drawn = each.expand((*self.batch_shape, width, size)).sample(Size(sample_shape))
            else:
                drawn = each.expand((*self.batch_shape, size)).sample(Size([width, *sample_shape]))
                drawn = drawn.movedim(0, -1 - self.event_dim)
            index = states.view(*states.shape, *[1] * self.event_dim)
            drawn = drawn.take_along_dim(index, -self.event_dim).squeeze(-self.event_dim)
        return drawn.where(self._real(width)[..., *[None] * len(event)], torch.zeros_like(drawn))

    def _real(self, width: int) -> Tensor:
        lengths = as_lengths(self._lengths, width, self.initial.device, "steps", least=0)
        return torch.arange(width, device=lengths.device) < lengths[..., None]

    def _forward(self, value: Tensor) -> list[Tensor]:
        """Return the states' log-probabilities before any observation, and then after each one."""
        emissions = self._emissions(value).double()
        shape = broadcast({"the model": self.batch_shape, "value": emissions.shape[:-2]})
        found = [ahead := self.initial.double()]
        for scores in emissions.expand(*shape, -1, -1).unbind(-2):
            found.append(normalise(ahead + scores))
            ahead = Log.sum(found[-1][..., None] + self.transitions, -2)
        return found

    def _emissions(self, value: Tensor) -> Tensor:
        emissions, fits = self._readings(value)
        if self._validate_args and anywhere(wrong := ~fits.any(-1)):
            raise ValueError(
                f"value{first(wrong)} is outside the support of every state. A missing one is NaN."
            )
        return emissions

    def _readings(self, value: Tensor) -> tuple[Tensor, Tensor]:
        """Return each observation's log-likelihood under each state, ``[..., N, C]``, and whether
        it is in that state's support. Missing and padded observations score 0."""
        axis, (width, *event) = -self.event_dim, self.event_shape
        fits = value.dim() >= -axis and list(value.shape[value.dim() + axis + 1 :]) == event
        if not fits or not (value.size(axis) == width or (self._timeless and value.size(axis))):
            sizes = ["N" if self._timeless else width, *event]
            raise bad_shape("value", value, f"[..., {', '.join(map(str, sizes))}]")
        shapes = {"the model": self.batch_shape, "value": value.shape[:axis]}
        shape, real = broadcast(shapes, self._advice), self._real(value.size(axis))
        if not self.by_step:
            warn_of_steps("observations", self._rows, value.shape[:axis], value.size(axis))
        gaps = value.isnan() | ~real[..., *[None] * len(event)]
        value, gaps = (x.unsqueeze(axis) for x in torch.broadcast_tensors(value, gaps))
        if self.by_step or not self._rows:
            return _scored(self.observations, value, gaps)
        # With the steps first, the observations' batch axes meet the rows'.
        value, gaps = (x[(None,) * (len(shape) + 1 - axis - x.dim())] for x in (value, gaps))
        found = _scored(self.observations, value.movedim(axis - 1, 0), gaps.movedim(axis - 1, 0))
        return found[0].movedim(0, -2), found[1].movedim(0, -2)

    def _chain(self, emissions: Tensor) -> LinearChainCRF:
        shape = broadcast({"the model": self.batch_shape, "value": emissions.shape[:-2]})
        lengths = self._lengths
        if lengths is not None:
            lengths = track_provenance(lengths, get_provenance(self.lengths))
        return LinearChainCRF(
            emissions.expand(*shape, -1, self.initial.size(-1)),
            self.transitions,
            lengths,
            start=self.initial,
            backend=self.backend,
            validate_args=self._validate_args,
        )


def _scored(dist: Any, value: Tensor, gaps: Tensor) -> tuple[Tensor, Tensor]:
    """Compute ``_readings`` for a value that has an axis of size 1 in place of the states."""
    if isinstance(dist, MaskedDistribution):
        scores, fits = _scored(dist.base_dist, value, gaps)
        mask = torch.as_tensor(dist._mask, device=value.device)
        return scores.where(mask, 0.0), fits | ~mask
    if isinstance(dist, Independent) and anywhere(gaps):  # Components may be missing one by one.
        scores, fits = _scored(dist.base_dist, value, gaps)
        axis = -dist.reinterpreted_batch_ndims
        return (
            (scores.flatten(axis).sum(-1), fits.flatten(axis).all(-1)) if axis else (scores, fits)
        )
    within = [None] * len(dist.event_shape)
    if within:
        gaps, some = gaps.flatten(-len(within)).all(-1), gaps.flatten(-len(within)).any(-1)
        if anywhere(some & ~gaps):
            raise ValueError(
                f"A reading is NaN in part, which a {type(dist).__name__} cannot sum out. Make all "
                "of it NaN, or use independent components with to_event."
            )
    usable, support = ~gaps, dist.support
    if support is not None and not constraints.is_dependent(support):
        usable = usable & support.check(value)
    if isinstance(dist, Categorical) and dist.batch_shape[-1:]:
        scores = _looked_up(_logits(dist), value.where(usable, 0)[..., 0].long())
    elif anywhere(~usable):
        with torch.random.fork_rng(devices=[]):  # Replace unusable values by valid ones.
            scores = dist.log_prob(value.where(usable[..., *within], dist.sample()))
    else:
        return dist.log_prob(value), usable
    return scores.where(usable, torch.where(gaps, 0.0, -torch.inf).to(scores)), usable | gaps


def _logits(dist: Categorical) -> Tensor:
    """Its logits, without the copies that ``expand`` has made of them."""
    given = dist.logits if "logits" in vars(dist) else dist.probs
    if 0 in given.stride()[:-1] and not in_torch_func():
        sizes = [
            n if step else 1 for n, step in zip(given.shape[:-1], given.stride(), strict=False)
        ]
        # From the tensor that was expanded, so that the gradient is not of the expanded size.
        base = given._base if given.grad_fn and given._base is not None else given
        given = base.as_strided((*sizes, given.size(-1)), given.stride(), given.storage_offset())
    return given if "logits" in vars(dist) else probs_to_logits(given)


def _drawn(logits: Tensor, states: Tensor, by_step: bool) -> Tensor:
    """A word from each state ``[..., N]``, by one search of all the rows' cumulative sums."""
    *rows, size, count = logits.shape
    sums = logits.double().softmax(-1).cumsum(-1).view(-1, count)
    numbers = torch.arange(len(sums), device=states.device)
    own = numbers[::size].view((*rows, *[1] * (not by_step))) + states * (size > 1)
    places = own + torch.rand(own.shape, dtype=sums.dtype, device=own.device).clamp(max=1 - 1e-9)
    found = torch.searchsorted(
        (sums / sums[:, -1:] + numbers[:, None]).flatten(), places, right=True
    )
    return found - own * count


def _looked_up(logits: Tensor, words: Tensor) -> Tensor:
    """Gather the logits. Torch's ``log_prob`` would build a vocabulary-sized gradient per token."""
    *rows, size, count = logits.shape
    starts = torch.arange(0, math.prod(rows) * count, count, device=words.device).view(rows)
    return logits.mT.reshape(-1, size)[starts + words]
