import torch
import torch.nn.functional as F
from pyro.distributions import Normal, TorchDistribution
from torch import Tensor, nn

from ..distributions import VonMisesFisher
from ..networks.layers import Standardize


class Family(nn.Module):
    """A variational family. Calling it maps features to the parameters of ``distribution``."""

    size: int  # of the code

    def distribution(self, parameters: Tensor) -> TorchDistribution:
        raise NotImplementedError

    def nudged(self, parameters: Tensor, noise: Tensor) -> Tensor:
        """Return a deterministic substitute for a sample, given standard normal ``noise [K]``."""
        raise NotImplementedError


class GaussianFamily(Family):
    """Diagonal Gaussians, parameterised by mean and log-variance and starting near N(0, scale).

    :param standardize: whether to batch-normalise the mean and the log-variance.
    """

    def __init__(
        self, input_size: int, size: int, standardize: bool = False, scale: float = 1.0
    ) -> None:
        super().__init__()
        self.size, self.linear = size, nn.Linear(input_size, 2 * size, bias=not standardize)
        start = F.pad(2 * torch.full((size,), scale).log(), (size, 0))
        self.normalize = Standardize(start) if standardize else nn.Identity()
        if not standardize:
            self.linear.weight.data[size:], self.linear.bias.data = 0.0, start

    def forward(self, features: Tensor) -> Tensor:
        return self.normalize(self.linear(features))

    def distribution(self, parameters: Tensor) -> TorchDistribution:
        loc, log_variance = parameters.chunk(2, -1)
        return Normal(loc, (log_variance.clamp(-30, 30) / 2).exp()).to_event(1)

    def nudged(self, parameters: Tensor, noise: Tensor) -> Tensor:
        posterior = self.distribution(parameters)
        return posterior.mean + posterior.stddev * noise


class SphericalFamily(Family):
    """Von Mises-Fisher distributions with a learned direction and fixed concentration ``kappa``."""

    def __init__(self, input_size: int, size: int, kappa: float) -> None:
        super().__init__()
        self.size, self.kappa, self.linear = size, kappa, nn.Linear(input_size, size)

    def forward(self, features: Tensor) -> Tensor:
        return F.normalize(self.linear(features), dim=-1) * self.size**0.5

    def distribution(self, parameters: Tensor) -> TorchDistribution:
        return VonMisesFisher(parameters, self.kappa)

    def nudged(self, parameters: Tensor, noise: Tensor) -> Tensor:
        return F.normalize(F.normalize(parameters, dim=-1) + noise / self.kappa**0.5, dim=-1)
