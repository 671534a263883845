"""Checks for misuses at a Pyro site that would silently give a wrong number."""

import traceback
import warnings
from collections.abc import Sequence
from types import CodeType

from pyro.infer.discrete import _sample_posterior
from pyro.poutine import broadcast_messenger, runtime
from pyro.poutine.enum_messenger import EnumMessenger
from torch import Size
from torch.distributions import Independent

from ._predictive import PLATE, refuse_flat_samples

# The plates of an ELBO's particles, of `Predictive` and of our own objectives.
_PARTICLES = "num_particles_vectorized", PLATE, "_samples"


def _enumerating() -> bool:
    return any(type(handler) is EnumMessenger for handler in runtime._PYRO_STACK)


def _callers() -> set[CodeType]:
    return {frame.f_code for frame, _ in traceback.walk_stack(None)}


def refuse_infer_discrete(distribution: object) -> None:
    """Raise under ``infer_discrete``, which would sample the prior or fail to enumerate."""
    if _enumerating() and {_sample_posterior.__code__, runtime.apply_stack.__code__} <= _callers():
        raise NotImplementedError(
            f"infer_discrete cannot find the posterior of a {type(distribution).__name__}. Add "
            "the evidence's log-likelihoods to its scores, and take that CRF's mode or sample. "
            "Or sample an index into its top_k, at a Categorical site."
        )


def refuse_moved_particles(distribution: object, own: Size) -> None:
    """Raise if an extra axis has pushed the particles left of all plates. Pyro would then count
    each particle once for every particle, without complaint."""
    plates = runtime.get_plates() if own and runtime.am_i_wrapped() else ()
    if not any(plate.name in _PARTICLES for plate in plates):
        return
    refuse_flat_samples(own)
    edge = min(plate.dim for plate in plates if plate.dim is not None)
    if own[:edge].numel() > 1 and not _enumerating():
        callers = _callers()
        by_a_plate = any(code.co_filename == broadcast_messenger.__file__ for code in callers)
        if by_a_plate and Independent.expand.__code__ not in callers:
            raise ValueError(
                f"This {type(distribution).__name__} has the batch shape {list(own)}, with an axis "
                f"left of the particles' at dim={edge}. Pass a latent as pyro.sample gives it, "
                "with no unsqueeze."
            )


def warn_of_steps(name: str, own: Sequence[int], rows: Sequence[int], steps: int) -> None:
    """Warn if a last batch axis that broadcasts looks as if it was meant for the steps."""
    lines_up = all(a in (1, b) for a, b in zip(own[-2::-1], rows[::-1], strict=False))
    suspect = len(own) > len(rows) and own[-1] in (1, steps) and lines_up and max(own) > 1
    if suspect and not runtime.am_i_wrapped():
        warnings.warn(
            f"The axes {list(own)} of {name} are batch axes, beside rows of {list(rows)}. If the "
            "last is for the steps, pass by_step=True. If not, give the rows as many axes.",
            stacklevel=4,
        )
