from collections.abc import Callable
from typing import Any

import pyro
from pyro import poutine
from torch import nn


class ExactGuide(nn.Module):
    """Samples ``site`` from ``posterior(batch)``, unless the batch's field of that name is set."""

    def __init__(self, site: str, plate: str, posterior: nn.Module) -> None:
        super().__init__()
        self.site, self.plate, self.posterior = site, plate, posterior

    def forward(self, batch: Any) -> None:
        if getattr(batch, self.site) is None:
            with pyro.plate(self.plate, len(batch), dim=-1):
                pyro.sample(self.site, self.posterior(batch))


class PriorGuide(nn.Module):
    """The guide of a model whose sites are all observed if the batch has ``field``, or else none.

    With nothing observed, the model is its own exact posterior. Set ``has_latents`` if it also has
    sites that are never observed, and the guide samples those from their prior.
    """

    def __init__(self, field: str, model: nn.Module, has_latents: bool = False) -> None:
        super().__init__()
        self.field, self.model, self.has_latents = field, model, has_latents

    def forward(self, batch: Any) -> None:
        if getattr(batch, self.field) is None:
            self.model(batch)
        elif self.has_latents:
            poutine.block(self.model, hide_fn=lambda site: bool(site["is_observed"]))(batch)


class ConsensusGuide(PriorGuide):
    """The exact posterior also of a batch with reports, which the model's ``posterior`` gives."""

    def __init__(self, field: str, model: nn.Module, plate: str, site: str) -> None:
        super().__init__(field, model)
        self.plate, self.site = plate, site

    def forward(self, batch: Any) -> None:
        if batch.reports is None:
            return super().forward(batch)
        model: Any = self.model
        posterior = model.posterior(batch)
        with pyro.plate(self.plate, len(batch), dim=-1):
            pyro.sample(self.site, posterior)
        return None


class Updated(nn.Module):
    """A posterior in closed form: ``update(prior(batch), batch)``."""

    def __init__(self, prior: nn.Module, update: Callable[[Any, Any], Any]) -> None:
        super().__init__()
        self.prior, self.update = prior, update

    def forward(self, batch: Any) -> Any:
        return self.update(self.prior(batch), batch)


class NoGuide(nn.Module):
    """An empty guide, for a model with no latent variables."""

    def forward(self, batch: Any) -> None:
        pass
