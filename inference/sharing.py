"""Global sites, such as a Bayesian model's parameters, which all the examples share."""

from collections.abc import Callable, Collection, Iterable
from typing import Any, NamedTuple

import torch
from pyro.poutine.messenger import Messenger
from pyro.poutine.util import site_is_subsample
from torch import Tensor

from .traces import Site


class Seen(Messenger):
    """Remembers the sample and param sites that run under it."""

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
        """Whether some plate holds every site, so that none is global."""
        return not self.sites or any(not self.outside([name]) for name in self.plates())


def is_outside(site: Site, plates: Collection[str]) -> bool:
    return all(frame.name not in plates for frame in site["cond_indep_stack"])


class Growth(NamedTuple):
    """The sites of a batch, and of the same rows twice. A size alone would not tell the examples'
    plate from one over states or topics."""

    once: Seen
    twice: Seen

    @classmethod
    def of(cls, run: Callable[[int], object]) -> "Growth":
        """:param run: the programs, on so many copies of some rows."""
        found = cls(Seen(), Seen())
        for copies, seen in enumerate(found, 1):
            with seen, torch.no_grad():
                run(copies)
        return found

    def plates(self) -> set[str]:
        """Those that grow with the batch."""
        before = self.once.plates()
        return {name for name, size in self.twice.plates().items() if size != before.get(name)}

    def has_global_sites(self) -> bool:
        """Raises ``ValueError`` if there seem to be some, but the examples have no plate."""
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
        """Whether the programs state the size of the data themselves."""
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
    """The examples' plates, if the programs have other sites that training must scale.

    :param run: the programs, on some rows.
    :param parameters: those that training updates. It raises ``ValueError`` if a site has another.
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
