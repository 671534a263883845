"""Sequential Monte Carlo over a language model's continuations."""

import math
import operator
from collections.abc import Callable

import torch
from torch import Tensor

from ..distributions import Automaton, LanguageModel
from ..distributions._decoding import Particles

_RESAMPLE_BELOW = 0.5  # the effective sample size, as a share of the particles


@torch.no_grad()
def sequential_monte_carlo(
    lm: LanguageModel,
    automaton: Automaton | None = None,
    *,
    particles: int,
    potential: Callable[[Tensor], Tensor] | None = None,
) -> tuple[Tensor, Tensor]:
    """Weighted samples of the model's conditional, given that the automaton accepts the value.

    Particles follow ``lm.constrain(automaton)``, and are weighted by the probability that masking
    took away. A row is resampled when its effective sample size falls below half. If ``lm`` is
    constrained already, its automaton is part of the condition.

    :param potential: maps prefixes ``[particles, ..., t]`` to log-potentials ``[particles, ...]``.
        The target is multiplied by the exponential of its result for whole values. Its results for
        shorter prefixes only steer the particles, except that ``-inf`` ends one for good.
    :returns: values ``[particles, ..., max_length]`` and their log-weights ``[particles, ...]``.
        The weights' mean is an unbiased estimate of the normaliser, which without a potential is
        the probability that the model satisfies the constraint.
    """
    if not isinstance(lm, LanguageModel):
        raise TypeError(f"lm is a {type(lm).__name__}; pass a distributions.LanguageModel.")
    if (count := operator.index(particles)) < 1:
        raise ValueError(f"particles is {count}; ask for at least one.")
    lm = lm if automaton is None else lm.constrain(automaton)
    shape, prompts = (count, *lm.batch_shape), lm._rows.expand(lm.batch_shape).flatten()
    weights = prompts.new_zeros(count, len(prompts), dtype=torch.double)
    potentials = torch.zeros_like(weights)
    with lm._steps.network.as_built():
        found = Particles(lm._steps, prompts.repeat(count))
        while not found.is_done:
            # The weight does not depend on the token, so resampling can come before the draw.
            ancestors, weights = _resampled(weights + found.masses[found.rows].view_as(weights))
            found.advance(ancestors, found.draw(ancestors))
            if potential is not None:
                prefixes = found.values if found.is_done else found.values[:, : found.written]
                before = potentials.flatten()[ancestors].view_as(weights)
                potentials = _checked(potential(prefixes.view(*shape, -1)), shape).to(weights)
                potentials = potentials.view_as(weights)
                weights = (weights + potentials - before).where(weights > -torch.inf, -torch.inf)
    return found.values.view(*shape, -1), weights.view(shape).to(found.log_probs.dtype)


def _resampled(weights: Tensor) -> tuple[Tensor, Tensor]:
    """Systematic resampling of the rows of ``weights [P, R]`` that need it: the flat ancestors, and
    the new log-weights, which keep each row's mean."""
    (count, rows), chances = weights.shape, weights.softmax(0)
    needed = 1 / chances.square().sum(0) < _RESAMPLE_BELOW * count  # False if all weights are 0.
    each = torch.arange(count, device=weights.device)
    sums = chances.nan_to_num(1.0).cumsum(0).T.contiguous()
    levels = (each + torch.rand_like(sums[:, :1])) / count * sums[:, -1:]
    drawn = torch.searchsorted(sums, levels, right=True).clamp(max=count - 1).T
    ancestors = drawn.where(needed, each[:, None]) * rows + torch.arange(rows).to(each)
    return ancestors.flatten(), weights.where(~needed, weights.logsumexp(0) - math.log(count))


def _checked(found: object, shape: tuple[int, ...]) -> Tensor:
    if not (isinstance(found, Tensor) and found.shape == shape and found.is_floating_point()):
        raise ValueError(f"potential must return a float tensor {list(shape)} of log-potentials.")
    if not (found < torch.inf).all():
        raise ValueError("potential returned NaN or +inf; give finite numbers, or -inf to forbid.")
    return found.contiguous()
