import torch.nn.functional as F
from pyro.distributions import Normal, OneHotCategorical, TorchDistribution
from torch import Tensor, nn


class GaussianHead(nn.Module):
    """A diagonal Gaussian, which starts as the standard normal."""

    def __init__(self, input_size: int, size: int) -> None:
        super().__init__()
        self.linear = nn.Linear(input_size, 2 * size)
        nn.init.normal_(self.linear.weight, std=0.01)
        nn.init.zeros_(self.linear.bias)

    def forward(self, features: Tensor) -> TorchDistribution:
        loc, spread = self.linear(features).chunk(2, -1)
        return Normal(loc, F.softplus(spread + 0.5413) + 1e-5).to_event(1)  # softplus(0.5413) = 1


class CategoricalHead(nn.Module):
    """A one-hot categorical, so that a model accepts enumerated, sampled and relaxed values."""

    def __init__(self, logits: nn.Module) -> None:
        super().__init__()
        self.logits = logits

    def forward(self, features: Tensor) -> OneHotCategorical:
        return OneHotCategorical(logits=self.logits(features))
