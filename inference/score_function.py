"""The score-function estimator, with baselines."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any, Unpack

import torch
from pyro.distributions.util import is_identically_zero
from pyro.infer.enum import get_importance_trace
from pyro.infer.util import MultiFrameTensor
from pyro.poutine import Trace
from pyro.poutine.messenger import Messenger
from torch import Tensor, nn

from .audit import prior_is_settled
from .baselines import Baseline, LeaveOneOut
from .kl import divergence
from .objectives import Common, Objective
from .traces import Batch, Program, Site, SiteNames, latents, returned, sites
from .weights import weighted


class ScoreFunction(Objective):
    """REINFORCE for each discrete site, on every later cost of its own example.

    :param baselines: a baseline for each site that is to have one.
    :param samples: draws per example, taken at once along a new plate left of the others.
    :param exact_kl: put a discrete site's closed-form KL, or else its entropy, in place of the
        sampled term, so that only the costs that follow from the site are estimated.
    :param beam: where a site has a ``beam_search``, take its best results in place of draws, with
        equal weights. The gradient is biased.
    :param floor: the least that a reward less its baseline may count. The gradient is biased.
    """

    def __init__(
        self,
        baselines: Mapping[str, Baseline] | None = None,
        samples: int = 1,
        *,
        exact_kl: bool = False,
        beam: bool = False,
        floor: float | None = None,
        **common: Unpack[Common],
    ) -> None:
        super().__init__(**common)
        self.baselines, self.samples, self.exact_kl = nn.ModuleDict(baselines), samples, exact_kl
        self.beam, self.floor, self.adds_axes = beam, floor, samples > 1
        self.names = SiteNames("A baseline", list(self.baselines))
        if samples < 2 and any(isinstance(b, LeaveOneOut) for b in self.baselines.values()):
            raise ValueError(f"samples is {samples}; a leave-one-out baseline needs 2 or more.")

    def loss(self, model: Program, guide: Program, batch: Batch, step: int) -> Tensor:
        guide = _Beam(self.samples, self.max_plate_nesting)(guide) if self.beam else guide
        nesting = self.max_plate_nesting + self.adds_axes
        model, guide = (self.drawing(self.samples, program) for program in (model, guide))
        joint, drawn = get_importance_trace("flat", nesting, model, guide, (batch,), {})
        if self.exact_kl:
            _use_exact_terms(joint, drawn)
        p, q = (sum(x["log_prob"].sum() for x in sites(side).values()) for side in (joint, drawn))
        surrogate = -torch.as_tensor(p)
        for name, site in sites(drawn).items():
            _, score, entropy_term = site["score_parts"]
            if not is_identically_zero(entropy_term):
                surrogate = surrogate + entropy_term.sum()
            if is_identically_zero(score):
                continue
            signal = _reward(site, joint, drawn).expand(score.shape)
            if name in self.baselines:
                baseline: Any = self.baselines[name]
                offset, error = baseline(signal, baseline.inputs(batch, returned(joint)))
                signal, surrogate = signal - offset, surrogate + error
            signal = signal if self.floor is None else signal.clamp(min=self.floor)
            surrogate = surrogate - (score * signal).sum()
        return (surrogate - surrogate.detach() + torch.as_tensor(q - p).detach()) / self.samples


def _later(site: Site, joint: Trace, drawn: Trace) -> Iterator[tuple[int, Site]]:
    """The guide's sites from this one on, and the model's from the first that replays one of those,
    each with its sign in the ELBO. No earlier one can depend on the site's value.

    Provenance would rule out more, but a value loses it in Python's lists and strings.
    """
    names = list(sites(drawn))
    after = names[names.index(site["name"]) :]
    yield from ((-1, drawn.nodes[name]) for name in after)
    begun = False
    for name, other in sites(joint).items():
        if begun := begun or name in after:
            yield 1, other


def _reward(site: Site, joint: Trace, drawn: Trace) -> Tensor:
    """For each row of the site's plates, the ELBO's terms that may depend on its value."""
    terms, plates = MultiFrameTensor(), site["cond_indep_stack"]
    turns = {x.name: x.counter for x in plates if not x.vectorized}
    for sign, other in _later(site, joint, drawn):
        own = other["cond_indep_stack"]
        averaged = other["name"] == site["name"] and other.get("averaged")
        if not averaged and all(turns.get(x.name, x.counter) == x.counter for x in own):
            terms.add((own, sign * other["log_prob"].detach()))
    return torch.as_tensor(terms.sum_to(plates)).to(site["log_prob"])


def _use_exact_terms(joint: Trace, drawn: Trace) -> None:
    """Replace log q and log p at each discrete site by their means under q, where those are known.

    The site's score function stays, for the costs that depend on its value.
    """
    in_guide, in_model = list(latents(drawn)), list(latents(joint))
    for name in filter(in_model.__contains__, drawn.nonreparam_stochastic_nodes):
        site: Site = drawn.nodes[name]
        prior: Site = joint.nodes[name]
        with suppress(NotImplementedError):
            entropy = site["fn"].entropy()
            site |= {"log_prob": weighted(-entropy, site), "averaged": True}
            site["score_parts"] = site["score_parts"]._replace(entropy_term=site["log_prob"])
            if prior_is_settled(name, in_guide, in_model[: in_model.index(name)]):
                mean = -divergence(site["fn"], prior["fn"]) - entropy
                prior |= {"log_prob": weighted(mean, prior), "averaged": True}


class _Beam(Messenger):
    """Fills the plate of samples with a beam. Where that runs out, the best result repeats."""

    def __init__(self, size: int, nesting: int) -> None:
        self.size, self.nesting = size, nesting

    def _pyro_sample(self, msg: Site) -> None:
        if not msg["is_observed"] and hasattr(msg["fn"], "beam_search"):
            values, log_probs = msg["fn"].beam_search(self.size)
            values = values.where(log_probs.isfinite()[..., None], values[0])
            values = values[:, *[None] * (self.nesting - len(msg["fn"].batch_shape))]
            msg["value"] = values if self.size > 1 else values[0]
