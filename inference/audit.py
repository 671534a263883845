"""Pyro handlers that wrap an objective, so they see each site with all its plates and masks."""

from typing import Any

from pyro.distributions import Delta
from pyro.poutine.messenger import Messenger

from .traces import AnyDistribution, Program, Site, is_latent
from .weights import same

SAMPLES = "_samples"  # the name of the plate along which an objective draws several samples


class _Paired(Messenger):
    """Records the guide's latent sites, then calls ``_in_model`` at each of the model's."""

    def __init__(self) -> None:
        self.proposed: dict[str, Site] = {}
        self.met: list[str] | None = None  # the model's latents so far; None outside the model

    def following(self, model: Program) -> Program:
        def program(*args: Any, **kwargs: Any) -> Any:
            self.met = []
            try:
                return model(*args, **kwargs)
            finally:
                self.met = None

        return program

    def _pyro_sample(self, msg: Site) -> None:
        if not is_latent(msg):
            return
        if self.met is None:
            self.proposed[msg["name"]] = msg
        else:
            self._in_model(msg, self.met)
            self.met.append(msg["name"])

    def _in_model(self, msg: Site, earlier: list[str]) -> None:
        raise NotImplementedError


class Audit(_Paired):
    """Raises ``ValueError`` in cases where Pyro would silently compute a wrong loss.

    :param nesting: the deepest plate nesting allowed, or None for no limit.
    :param whole: whether the guide must sample every latent site of the model.
    """

    def __init__(self, nesting: int | None, whole: bool) -> None:
        super().__init__()
        self.nesting, self.whole = nesting, whole

    def _pyro_sample(self, msg: Site) -> None:
        plates = (x for x in msg["cond_indep_stack"] if x.vectorized and x.name != SAMPLES)
        if self.nesting is not None and min((x.dim for x in plates), default=0) < -self.nesting:
            raise ValueError(
                f"The plates of {msg['name']!r} nest deeper than {self.nesting}. Give the "
                "objective a larger max_plate_nesting."
            )
        super()._pyro_sample(msg)

    def _in_model(self, msg: Site, earlier: list[str]) -> None:
        if self.whole and msg["name"] not in self.proposed and not msg["infer"].get("enumerate"):
            raise ValueError(
                f"The model has the latent site {msg['name']!r}, which the guide lacks. Sample it "
                "there too, or observe it."
            )


def prior_is_settled(name: str, in_guide: list[str], earlier_in_model: list[str]) -> bool:
    """Return whether the prior at site ``name`` is independent of the value sampled there.

    It is, unless a latent that precedes the site in the model follows it in the guide.
    """
    return set(in_guide[in_guide.index(name) :]).isdisjoint(earlier_in_model)


class SampledWhereUnsafe(_Paired):
    """Makes ``TraceMeanField_ELBO`` sample a KL term wherever its closed form would be wrong.

    The closed form ignores the order of sites, the model's scale and mask, and the Jacobian that an
    autoguide puts in a ``Delta``.
    """

    def _in_model(self, msg: Site, earlier: list[str]) -> None:
        if (own := self.proposed.get(msg["name"])) is None:
            return
        alike = same(own["scale"], msg["scale"]) and same(own["mask"], msg["mask"])
        settled = prior_is_settled(msg["name"], list(self.proposed), earlier)
        if isinstance(own["fn"], Delta) or not (alike and settled):
            msg["fn"] = _Opaque(msg["fn"])


class _Opaque:
    """Hides a distribution's class, so that ``kl_divergence`` finds no closed form for it."""

    def __init__(self, base: AnyDistribution) -> None:
        self.base = base

    def __getattr__(self, name: str) -> Any:
        return getattr(self.base, name)
