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
    """The ELBO with the score-function (REINFORCE) gradient at each discrete site.

        ScoreFunction({"tags": LeaveOneOut()}, samples=4)

    :param baselines: maps site names to their baselines.
    :param samples: the number of samples per example, drawn in a new leftmost plate.
    :param exact_kl: whether to use a discrete site's closed-form KL, or failing that its entropy,
        so that only the downstream costs are estimated by sampling.
    :param beam: whether a site with a ``beam_search`` method uses the beam's results, equally
        weighted, in place of samples. The gradient is then biased.
    :param floor: a lower limit on the reward minus the baseline. The gradient is then biased.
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
    """Yield the sites that may depend on ``site``, each with its sign in the ELBO.

    They are the guide's sites from this one on, and the model's from the first that replays one of
    those. Provenance tracking would exclude more, but it is lost in Python lists and strings.
    """
    names = list(sites(drawn))
    after = names[names.index(site["name"]) :]
    yield from ((-1, drawn.nodes[name]) for name in after)
    begun = False
    for name, other in sites(joint).items():
        if begun := begun or name in after:
            yield 1, other


def _reward(site: Site, joint: Trace, drawn: Trace) -> Tensor:
    """Sum the ELBO terms that may depend on the site's value, for each row of its plates."""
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
    """Fills the sample plate with beam search results, repeating the best if there are too few."""

    def __init__(self, size: int, nesting: int) -> None:
        self.size, self.nesting = size, nesting

    def _pyro_sample(self, msg: Site) -> None:
        if not msg["is_observed"] and hasattr(msg["fn"], "beam_search"):
            values, log_probs = msg["fn"].beam_search(self.size)
            values = values.where(log_probs.isfinite()[..., None], values[0])
            values = values[:, *[None] * (self.nesting - len(msg["fn"].batch_shape))]
            msg["value"] = values if self.size > 1 else values[0]
