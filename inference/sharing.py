"""Global sites, such as a Bayesian model's parameters, which all the examples share."""

from collections.abc import Callable, Collection, Iterable
from typing import Any, NamedTuple

import torch
from pyro.poutine.messenger import Messenger
from pyro.poutine.util import site_is_subsample
from torch import Tensor

from .traces import Site


class Seen(Messenger):
    """Records the sample and param sites that run under it."""

    def __init__(self) -> None:
        self.sites: list[Site] = []
        self.parameters: list[Site] = []

    def _pyro_sample(self, msg: Site) -> None:
        if not site_is_subsample(msg):
            self.sites.append(msg)

    def _pyro_param(self, msg: Site) -> None:
        self.parameters.append(msg)

    def plates(self) -> dict[str, int]:
        return {x.name: x.size for site in self.sites for x in site["cond_indep_stack"]}

    def outside(self, plates: Collection[str]) -> list[Site]:
        return [site for site in self.sites if is_outside(site, plates)]

    def has_one_plate(self) -> bool:
        """Return whether one plate contains every site, in which case no site is global."""
        return not self.sites or any(not self.outside([name]) for name in self.plates())


def is_outside(site: Site, plates: Collection[str]) -> bool:
    return all(frame.name not in plates for frame in site["cond_indep_stack"])


class Growth(NamedTuple):
    """The sites recorded on a batch and on the same batch doubled.

    Comparing them tells the examples' plate from a plate of equal size over states or topics.
    """

    once: Seen
    twice: Seen

    @classmethod
    def of(cls, run: Callable[[int], object]) -> "Growth":
        """Record ``run(1)`` and ``run(2)``, where the argument is the number of copies."""
        found = cls(Seen(), Seen())
        for copies, seen in enumerate(found, 1):
            with seen, torch.no_grad():
                run(copies)
        return found

    def plates(self) -> set[str]:
        """Return the names of the plates that grow with the batch."""
        before = self.once.plates()
        return {name for name, size in self.twice.plates().items() if size != before.get(name)}

    def has_global_sites(self) -> bool:
        """Raises ``ValueError`` if a site seems to be global but the examples have no plate."""
        if plates := self.plates():
            return bool(self.once.outside(plates))
        before = {x["name"]: x["value"].shape for x in self.once.sites}
        fixed = [x for x in self.twice.sites if before.get(x["name"]) == x["value"].shape]
        if len(fixed) < len(self.twice.sites):
            for site in (site for site in fixed if not site["is_observed"]):
                raise ValueError(
                    f"The latent {site['name']!r} seems to be global, but no plate shows which "
                    'sites are not. Put those in pyro.plate("examples", len(batch), dim=-1).'
                )
        return False

    def is_subsampled(self) -> bool:
        """Return whether the model already subsamples the examples' plate."""
        frames = (x for site in self.once.sites for x in site["cond_indep_stack"])
        return any(x.name in self.plates() and (x.full_size or x.size) > x.size for x in frames)


class Shared(Messenger):
    """Scales each site outside the examples' ``plates`` down to one batch's share of it."""

    def __init__(self, plates: Collection[str], share: float) -> None:
        self.plates, self.share = plates, share

    def _pyro_sample(self, msg: Site) -> None:
        if not site_is_subsample(msg) and is_outside(msg, self.plates):
            msg["scale"] = msg["scale"] * self.share


def shared_by(
    run: Callable[[list[Any]], object], rows: list[Any], parameters: Iterable[Tensor]
) -> set[str]:
    """Return the examples' plates if there are global sites to rescale, or else an empty set.

    :param run: runs the model and guide on a list of examples.
    :param parameters: the trained parameters. Any other ``pyro.param`` raises ``ValueError``.
    """
    with Seen() as seen:
        run(rows)
    known = set(map(id, parameters))
    for site in (x for x in seen.parameters if "$$$" not in x["name"]):  # not of pyro.module
        value = site["value"]
        if id(value.unconstrained() if hasattr(value, "unconstrained") else value) not in known:
            raise ValueError(
                f"The parameter {site['name']!r} is in Pyro's store, which is neither trained nor "
                "saved. Make it an nn.Parameter of the module, or a PyroParam of a PyroModule."
            )
    if seen.has_one_plate():
        return set()
    growth = Growth.of(lambda copies: run(rows[:2] * copies))
    return growth.plates() if growth.has_global_sites() and not growth.is_subsampled() else set()
