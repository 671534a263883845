"""Objectives, which turn a model, a guide and a batch into a differentiable loss.

Model and guide must keep their examples in a plate at ``dim=-1``. The loss is summed over the
batch. Its value is the quantity being minimised, and its gradient is the estimator's.
"""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, ClassVar, TypedDict, Unpack

import pyro
import torch
from pyro import poutine
from pyro.infer import Trace_ELBO, TraceEnum_ELBO, TraceMeanField_ELBO
from pyro.infer.util import is_validation_enabled
from pyro.poutine.messenger import Messenger
from torch import Tensor, nn

from ..networks.layers import evaluating
from .audit import SAMPLES, Audit, SampledWhereUnsafe
from .kl import KLControl
from .traces import (
    Batch,
    Program,
    Site,
    SiteNames,
    check_match,
    check_shapes,
    is_latent,
    latents,
    mode_of,
)
from .watch import NonFiniteLoss, Watch


class Common(TypedDict, total=False):
    kl: Sequence[KLControl]
    max_plate_nesting: int
    handler: Callable[[Program], Program] | None
    penalty: Callable[[], Tensor] | None
    name: str


class Objective(nn.Module):
    """The base class of objectives. A subclass implements ``loss``.

        Pathwise()(model, guide, batch).backward()

    :param kl: KL annealing and free bits, for any sites.
    :param max_plate_nesting: how deeply the plates of the model and guide nest.
    :param handler: a Pyro handler that wraps both the model and the guide.
    :param penalty: returns a regulariser, which the trainer adds to each update's mean loss.
    :param name: the phase's name in the training history, if the entry has only this phase.
    """

    uses_guide: ClassVar[bool] = True
    adds_axes = False  # whether it enumerates or draws along axes left of the programs' plates
    names: SiteNames | None = None  # the sites that its arguments name

    def __init__(
        self,
        *,
        kl: Sequence[KLControl] = (),
        max_plate_nesting: int = 1,
        handler: Callable[[Program], Program] | None = None,
        penalty: Callable[[], Tensor] | None = None,
        name: str = "likelihood",
    ) -> None:
        super().__init__()
        self.kl, self.max_plate_nesting = kl, max_plate_nesting
        self.handler, self.penalty, self.name = handler or (lambda program: program), penalty, name

    def forward(self, model: Program, guide: Program, batch: Batch, step: int = 0) -> Tensor:
        """Return the loss. ``step`` is the number of updates so far, which drives annealing."""
        for names in filter(None, [self.names, *(control.names for control in self.kl)]):
            model, guide = names.watch(model, guide)  # before the handler, which may hide a site
        model, guide = self.handler(model), self.handler(guide)
        for control in self.kl:
            model, guide = control.apply(model, guide, step)
        with (
            Watch() as watch,
            Audit(self.max_plate_nesting if self.adds_axes else None, self.uses_guide) as audit,
        ):
            loss = self.loss(audit.following(model), guide, batch, step)
        if is_validation_enabled() and loss.isnan():
            place = f" at the site {site!r}" if (site := watch.culprit()) else ""
            raise NonFiniteLoss(
                f"A log-probability{place} is not finite. If the model forbids values that the "
                "guide can draw, the ELBO is -inf: constrain the guide too, or use "
                "ImportanceWeighted."
            )
        return loss

    def drawing(self, samples: int, program: Program) -> Program:
        """Wrap ``program`` in a plate that draws ``samples`` samples for each example."""
        dim = -1 - self.max_plate_nesting
        return pyro.plate(SAMPLES, samples, dim=dim)(program) if self.adds_axes else program

    def loss(self, model: Program, guide: Program, batch: Batch, step: int) -> Tensor:
        raise NotImplementedError

    def plan(self, steps: int) -> int:
        """Adapt annealing to a phase of ``steps`` updates, and return the annealing's length."""
        self.kl = [
            replace(x, anneal_steps=steps // 2) if x.anneal_steps is None else x for x in self.kl
        ]
        return max((control.anneal_steps or 0 for control in self.kl), default=0)

    def check(self, model: Program, guide: Program, batch: Batch) -> None:
        model, guide = self.handler(model), self.handler(guide)
        check_match(model, guide, batch, whole=self.uses_guide)


class Pathwise(Objective):
    """The ELBO with reparameterised gradients, and any closed-form KLs if ``exact_kl``."""

    def __init__(self, exact_kl: bool = True, **common: Unpack[Common]) -> None:
        super().__init__(**common)
        self.exact_kl = exact_kl

    def loss(self, model: Program, guide: Program, batch: Batch, step: int) -> Tensor:
        guide = _RequirePathwise(self.advice())(guide)
        nesting = self.max_plate_nesting
        if not self.exact_kl:
            return Trace_ELBO(max_plate_nesting=nesting).differentiable_loss(model, guide, batch)
        with SampledWhereUnsafe() as terms, warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Failed to verify mean field")
            elbo = TraceMeanField_ELBO(max_plate_nesting=nesting)
            return elbo.differentiable_loss(terms.following(model), guide, batch)

    def advice(self) -> str:
        return "use Enumerated, Gumbel or ScoreFunction"


class _RequirePathwise(Messenger):
    """Rejects discrete sites, whose gradient TraceMeanField_ELBO drops when validation is off."""

    def __init__(self, advice: str) -> None:
        self.advice = advice

    def _pyro_sample(self, msg: Site) -> None:
        if is_latent(msg) and not msg["fn"].has_rsample:
            raise ValueError(f"The site {msg['name']!r} cannot be reparameterised; {self.advice}.")


class Enumerated(Objective):
    """The ELBO, summed exactly over each discrete site of the guide by enumeration.

    A site with ``infer={"enumerate": None}`` is drawn instead, with an unbiased gradient.
    """

    adds_axes = True

    def loss(self, model: Program, guide: Program, batch: Batch, step: int) -> Tensor:
        elbo = TraceEnum_ELBO(
            max_plate_nesting=self.max_plate_nesting, strict_enumeration_warning=False
        )
        listed = poutine.infer_config(guide, partial(_enumerate, every=False))
        return elbo.differentiable_loss(model, listed, batch)


class Marginalized(Objective):
    """The exact -log p(x), computed by enumerating every latent site. It needs no guide."""

    uses_guide, adds_axes = False, True

    def loss(self, model: Program, guide: Program, batch: Batch, step: int) -> Tensor:
        elbo = TraceEnum_ELBO(max_plate_nesting=self.max_plate_nesting)
        listed = poutine.infer_config(model, partial(_enumerate, every=True))
        try:
            return elbo.differentiable_loss(listed, lambda _: None, batch)
        except ValueError as error:
            if "poutine.scale" not in str(error):
                raise
            raise ValueError(
                f"{str(error).rstrip('.')}. Give a latent and the sites that depend on it one "
                "number as their scale, or use Enumerated with a guide."
            ) from None


def _enumerate(site: Site, every: bool) -> Any:
    """Mark a latent site for enumeration. ``every`` overrides ``rsample`` and user settings."""
    if site["type"] != "sample" or not is_latent(site):
        return {}
    if not every and "enumerate" in site["infer"]:
        return {}
    if getattr(site["fn"], "has_enumerate_support", False):
        return {"enumerate": "parallel", "expand": False}
    if not every and site["fn"].has_rsample:
        return {}
    raise ValueError(
        f"The site {site['name']!r} cannot list its values, so they cannot be summed. Give a small "
        "CRF enumerable=True, and leave rows out with poutine.mask. Otherwise use ScoreFunction or "
        "Pathwise with a guide, or ExactEvidence with the posterior."
    )


class FromPrior(Objective):
    """The negative log-likelihood of the observed sites, with latents sampled from their priors.

    :param program: runs in place of the model, for example to pre-train one part of it.
    """

    uses_guide = False

    def __init__(self, program: Program | None = None, **common: Unpack[Common]) -> None:
        super().__init__(**common)
        self._program = (program,)  # In a tuple, a module's weights do not become the objective's.

    def loss(self, model: Program, guide: Program, batch: Batch, step: int) -> Tensor:
        if (program := self._program[0]) is not None:
            model = self.handler(program)
        trace = poutine.trace(model).get_trace(batch)
        return -torch.as_tensor(trace.log_prob_sum(lambda _, site: site["is_observed"]))

    def check(self, model: Program, guide: Program, batch: Batch) -> None:
        if (program := self._program[0]) is None:
            super().check(model, guide, batch)
        else:
            check_shapes(poutine.trace(program).get_trace(batch))


class SelfTraining(Objective):
    """Trains the guide on its own best prediction for each discrete latent, without the model.

    The prediction is the mode or, for a sequence, the best result of a beam of ``beam_size``. It is
    made without dropout if the guide is a module.
    """

    def __init__(self, beam_size: int = 5, **common: Unpack[Common]) -> None:
        super().__init__(**common)
        self.beam_size = beam_size

    def forward(self, model: Program, guide: Program, batch: Batch, step: int = 0) -> Tensor:
        parts = [guide] if isinstance(guide, nn.Module) else []
        with evaluating(*parts), _Best(self.beam_size):
            guessed = latents(poutine.trace(self.handler(guide)).get_trace(batch))
        best = {name: site["value"] for name, site in guessed.items()}
        return super().forward(model, _Given(best)(guide), batch, step)

    def loss(self, model: Program, guide: Program, batch: Batch, step: int) -> Tensor:
        trace = poutine.trace(guide).get_trace(batch)
        # A guide's own factors are losses, where its latents' terms are log-probabilities.
        guessed = trace.log_prob_sum(lambda _, site: not site["is_observed"])
        return torch.as_tensor(trace.log_prob_sum(lambda _, site: site["is_observed"]) - guessed)


class _Best(Messenger):
    def __init__(self, beam_size: int) -> None:
        self.beam_size = beam_size

    def _pyro_sample(self, msg: Site) -> None:
        if not is_latent(msg):
            return
        if (dist := msg["fn"]).has_rsample:
            raise ValueError(f"The site {msg['name']!r} is continuous; use an ELBO objective.")
        searches = hasattr(dist, "beam_search")
        msg["value"] = (
            dist.beam_search(self.beam_size)[0][0] if searches else mode_of(dist, msg["name"])
        )


class _Given(Messenger):
    """Fixes the values of sites. Unlike ``poutine.condition``, it leaves them latent."""

    def __init__(self, values: dict[str, Tensor]) -> None:
        self.values = values

    def _pyro_sample(self, msg: Site) -> None:
        if msg["name"] in self.values:
            msg["value"] = self.values[msg["name"]]
