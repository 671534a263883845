from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import pyro
import torch
from pyro import poutine
from pyro.distributions import TorchDistribution
from torch import Tensor, nn
from torch.distributions import kl_divergence

from ..inference.kl import kl_weight
from ..inference.traces import log_prob, run
from ..networks import Encoder
from ..tasks import Texts
from .families import Family


class CodeGuide(nn.Module):
    """An amortised posterior q(code | text) in ``family``, from the encoder's pooled vector.

    CodeGuide(encoder, GaussianFamily(encoder.size, 32))
    """

    def __init__(self, encoder: Encoder, family: Family) -> None:
        super().__init__()
        self.encoder, self.family = encoder, family

    def infer(self, batch: Texts) -> Tensor:
        """The posteriors' parameters, ``[B, P]``."""
        return self.family(self.encoder.pool(batch.text))

    def posterior(self, batch: Texts) -> TorchDistribution:
        """Batch shape ``[B]``, event shape ``[K]``."""
        return self.family.distribution(self.infer(batch))

    def forward(self, batch: Texts, parameters: Tensor | None = None) -> Tensor:
        """Sample the site "code". Pass ``parameters`` to reuse an earlier result of ``infer``."""
        posterior = self.family.distribution(
            self.infer(batch) if parameters is None else parameters
        )
        with pyro.plate("texts", len(batch), dim=-1):
            return pyro.sample("code", posterior)


class RefinedGuide(CodeGuide):
    """A semi-amortised guide: it refines the encoder's output by gradient ascent on the ELBO.

    In training, gradients flow through all ``steps`` into the encoder and ``model``. Each text's
    gradient is clipped, both within the steps and in the backward pass. In evaluation all texts
    share fixed noise, so a text always gets the same posterior.
    """

    noise: Tensor

    def __init__(
        self,
        encoder: Encoder,
        family: Family,
        model: nn.Module,
        steps: int,
        rate: float,
        momentum: float = 0.5,
        clip_norm: float = 5.0,
    ) -> None:
        super().__init__(encoder, family)
        self._model = (model,)  # In a tuple, its weights do not become the guide's.
        self.rate, self.momentum, self.clip_norm = rate, momentum, clip_norm
        self.register_buffer("noise", torch.randn(steps, family.size))

    def infer(self, batch: Texts) -> Tensor:
        parameters, weight = super().infer(batch), kl_weight("code")
        through = torch.is_grad_enabled()
        with _second_derivatives(through), torch.inference_mode(False), torch.enable_grad():
            velocity: Any = 0.0
            for noise in self.noise:
                if not parameters.requires_grad:
                    parameters = parameters.clone().requires_grad_()
                elbo = self._elbo(batch, parameters, noise, weight)
                (gradient,) = torch.autograd.grad(elbo, parameters, create_graph=through)
                velocity = self.momentum * velocity + self._clipped(gradient)
                if through:  # This clips only the outer backward pass.
                    parameters.register_hook(self._clipped)
                parameters = parameters + self.rate * velocity
                parameters = parameters if through else parameters.detach()
        return parameters

    def _elbo(self, batch: Texts, parameters: Tensor, noise: Tensor, weight: float) -> Tensor:
        posterior = self.family.distribution(parameters)
        code = posterior.rsample() if self.training else self.family.nudged(parameters, noise)
        with poutine.block():  # Hide these runs from outer handlers and plates.
            sites = run(poutine.condition(self._model[0], {"code": code}), batch)
        prior = sites.pop("code")
        try:
            divergence = kl_divergence(posterior, prior["fn"])
        except NotImplementedError:
            divergence = posterior.log_prob(code) - log_prob(prior)
        return (sum(map(log_prob, sites.values())) - weight * divergence).sum()

    def _clipped(self, gradient: Tensor) -> Tensor:
        squares = gradient.square().sum(-1, keepdim=True) / self.clip_norm**2
        return gradient * squares.clamp(min=1).rsqrt()


@contextmanager
def _second_derivatives(wanted: bool) -> Iterator[None]:
    """Disable cuDNN, whose LSTM has no second derivative and no gradient in evaluation mode. If
    ``wanted``, also disable oneDNN, whose second derivative is slower than torch's own."""
    backends: Any = torch.backends
    before = backends.cudnn.enabled, backends.mkldnn.enabled
    backends.cudnn.enabled, backends.mkldnn.enabled = False, before[1] and not wanted
    try:
        yield
    finally:
        backends.cudnn.enabled, backends.mkldnn.enabled = before
