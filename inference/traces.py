import warnings
from collections.abc import Callable, Iterable
from difflib import get_close_matches
from typing import Any

import torch
from pyro import poutine
from pyro.poutine import Trace
from pyro.poutine.guide import GuideMessenger
from pyro.poutine.messenger import Messenger
from pyro.poutine.util import site_is_subsample
from pyro.util import check_model_guide_match, check_site_shape
from torch import Tensor

from ..data import InputError

# Aliases for values that Pyro does not type.
Batch = Any  # whatever a task collates
Program = Callable[..., Any]  # a model or a guide
Site = Any  # a message, or a node of a trace
AnyDistribution = Any  # a site's distribution, of whichever class the program chose
_EVERY_AXIS = 64  # Pyro ignores axes left of the plates, but a check enumerates nothing there.


def sites(trace: Trace) -> dict[str, Site]:
    nodes = trace.nodes.items()
    return {name: x for name, x in nodes if x["type"] == "sample" and not site_is_subsample(x)}


def is_latent(site: Site) -> bool:
    return not (site["is_observed"] or site_is_subsample(site))


def latents(trace: Trace) -> dict[str, Site]:
    return {name: site for name, site in sites(trace).items() if not site["is_observed"]}


def run(program: Program, batch: Batch) -> dict[str, Site]:
    return sites(poutine.trace(program).get_trace(batch))


def paired(model: Program, guide: Program, batch: Batch) -> tuple[Trace, Trace]:
    """Run the guide, replay the model against it, and return (model trace, guide trace)."""
    if isinstance(own := poutine.unwrap(guide), GuideMessenger):  # It runs the model itself.
        guide(batch)
        return own.get_traces()
    trace = poutine.trace(guide).get_trace(batch)
    return poutine.trace(poutine.replay(model, trace)).get_trace(batch), trace


def returned(trace: Trace) -> Any:
    return trace.nodes["_RETURN"]["value"]


def log_prob(site: Site) -> Tensor:
    """Return the site's masked log-probability, ignoring any subsampling or annealing scale."""
    return masked(site["fn"].log_prob(site["value"]), site)


def masked(terms: Tensor, site: Site) -> Tensor:
    mask = site["mask"]
    return terms if mask is None else terms.where(torch.as_tensor(mask), 0.0)


def mode_of(dist: AnyDistribution, site: str) -> Tensor:
    try:
        return dist.mode
    except NotImplementedError:
        raise ValueError(
            f"The {type(dist).__name__} for the site {site!r} has no mode. Use ScoreFunction."
        ) from None


def log_likelihood(model: Program, batch: Batch) -> Tensor:
    """Return the observed sites' log-probability, ``[B]``. Free latents come from the prior."""
    first, *rest = (log_prob(site) for site in run(model, batch).values() if site["is_observed"])
    return sum(rest, first)


def joint_by_value(model: Program, batch: Batch, site: str, logits: Tensor) -> Tensor:
    """Return log p(x, z = k), ``[B, K]``, where z is ``site``, the model's only latent.

    ``logits [..., K]`` supplies only K and the device. The run is hidden from outer handlers.
    """
    values = torch.arange(logits.size(-1), device=logits.device)
    with poutine.block():
        found = run(poutine.condition(model, {site: values[:, None]}), batch)
    first, *rest = map(log_prob, found.values())
    return sum(rest, first).T


def distributions(program: Program, batch: Batch, until: str) -> dict[str, AnyDistribution]:
    """Return each site's distribution up to ``until``, where the program stops before sampling."""
    try:
        with _Until(until) as stop:
            program(batch)
    except _Reached:
        return stop.found
    raise InputError(
        f"This entry reads the site {until!r}, but {type(program).__name__} has only "
        f"{list(stop.found)}. Keep that name, or give the entry functions that read the new one."
    )


def distribution(program: Program, batch: Batch, site: str) -> AnyDistribution:
    return distributions(program, batch, site)[site]


class _Reached(Exception):
    pass


class _Until(Messenger):
    def __init__(self, site: str) -> None:
        self.site, self.found = site, dict[str, AnyDistribution]()

    def _pyro_sample(self, msg: Site) -> None:
        if not site_is_subsample(msg):
            self.found[msg["name"]] = msg["fn"]
        if msg["name"] == self.site:
            raise _Reached


class SiteNames:
    """Raises ``ValueError`` after the model has run if one of ``names`` matches no site.

    Sites may differ between batches, so a name only has to occur once. A run with no latent sites
    is not checked, unless ``observed`` says that the names may belong to observed sites.
    """

    def __init__(self, owner: str, names: Iterable[str], observed: bool = False) -> None:
        self.owner, self.unseen, self.observed = owner, set(names), observed

    def watch(self, model: Program, guide: Program) -> tuple[Program, Program]:
        if not self.unseen:
            return model, guide
        seen: dict[str, bool] = {}

        def checked(*args: Any, **kwargs: Any) -> Any:
            result = _Noting(seen)(model)(*args, **kwargs)
            self.unseen -= seen.keys()
            likely = [name for name, latent in seen.items() if latent or self.observed]
            if self.unseen and likely:
                name = min(self.unseen)
                nearest = get_close_matches(name, likely, 1, 0.0)[0]
                raise ValueError(
                    f"{self.owner} names the site {name!r}, which neither model nor guide has. "
                    f"Did you mean {nearest!r}? If only some batches have it, start with one."
                )
            return result

        return checked, _Noting(seen)(guide) if callable(guide) else guide


class _Noting(Messenger):
    def __init__(self, seen: dict[str, bool]) -> None:
        self.seen = seen

    def _pyro_sample(self, msg: Site) -> None:
        if not site_is_subsample(msg):
            self.seen[msg["name"]] = not msg["is_observed"]

    def _pyro_kl_weight(self, msg: Site) -> None:
        self.seen.setdefault(msg["args"][0], False)


def check_shapes(trace: Trace) -> None:
    """Raises ``ValueError`` unless each value is in its support, and each site fits its plates."""
    trace = poutine.util.prune_subsample_sites(trace)
    trace.compute_log_prob()
    for site in sites(trace).values():
        check_site_shape(site, _EVERY_AXIS)


def check_match(model: Program, guide: Program, batch: Batch, whole: bool) -> None:
    """Raise ``ValueError`` if the sites or shapes of the model and guide do not match.

    :param whole: the guide must propose every latent that the model does not enumerate.
    """
    model_trace, guide_trace = paired(model, guide, batch)
    wanted, proposed = latents(model_trace), latents(guide_trace)
    extra = [x for x in proposed if not (x in wanted or proposed[x]["infer"].get("is_auxiliary"))]
    missing = [x for x in wanted if not (x in proposed or wanted[x]["infer"].get("enumerate"))]
    if extra or (whole and missing):
        raise ValueError(
            f"The model's latent sites are {list(wanted)}, but the guide's are {list(proposed)}. "
            "Give them the same names."
        )
    with warnings.catch_warnings(record=True) as complaints:
        warnings.simplefilter("always")
        warnings.filterwarnings("ignore", "Found vars in model but not guide")
        check_model_guide_match(model_trace, guide_trace)
    for complaint in complaints:
        raise ValueError(f"{complaint.message}. Give both the same plates and sites.")
    for trace in model_trace, guide_trace:
        check_shapes(trace)
