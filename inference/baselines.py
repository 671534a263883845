"""Baselines for the score-function estimator. None depends on the sample that it corrects."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from .traces import Batch


class Baseline(nn.Module):
    """The base class of baselines, which ``ScoreFunction`` subtracts to reduce its variance."""

    def forward(self, rewards: Tensor, batch: Batch) -> tuple[Tensor, Tensor | float]:
        """Return the baseline for ``rewards`` (``[B]`` or ``[samples, B]``) and its own loss."""
        raise NotImplementedError

    def inputs(self, batch: Batch, returned: Any) -> Any:
        """Return the second argument of ``forward``, given the model's return value."""
        return batch


class ModelBaseline(Baseline):
    """Uses ``guess(returned, batch)`` as the baseline, where ``returned`` is the model's output.

    An example is the reward at the latent's mean. It must not depend on the sampled value.
    """

    def __init__(self, guess: Callable[[Any, Any], Tensor]) -> None:
        super().__init__()
        self.guess = guess

    def inputs(self, batch: Batch, returned: Any) -> Any:
        with torch.no_grad():
            return self.guess(returned, batch)

    def forward(self, rewards: Tensor, batch: Tensor) -> tuple[Tensor, float]:
        return batch, 0.0


class LeaveOneOut(Baseline):
    """The baseline of sample i is the mean reward of the same example's other samples."""

    def forward(self, rewards: Tensor, batch: Batch) -> tuple[Tensor, float]:
        return (rewards.sum(0) - rewards) / (len(rewards) - 1), 0.0


class ConstantBaseline(Baseline):
    """The baseline is a running mean of earlier batches' rewards, which decays by ``decay``."""

    moments: Tensor

    def __init__(self, decay: float = 0.9) -> None:
        super().__init__()
        self.decay = decay
        self.register_buffer("moments", torch.zeros(3, dtype=torch.float64))  # of 1, r and r^2

    def statistics(self) -> tuple[float, float]:
        mass, total, squares = self.moments.tolist()
        mean = total / mass if mass else 0.0
        return mean, max(squares / mass - mean**2, 0.0) ** 0.5 if mass else 0.0

    def forward(self, rewards: Tensor, batch: Batch) -> tuple[Tensor, Tensor | float]:
        mean, _ = self.statistics()
        seen = torch.stack([rewards.double().pow(power).mean() for power in range(3)])
        self.moments.lerp_(seen, 1 - self.decay)
        return torch.full_like(rewards, mean), 0.0


class LearnedBaseline(ConstantBaseline):
    """A running mean of the rewards, plus a network that is trained to predict the residual.

    ``network(features(batch))`` returns ``[B, 1]``. Its target is standardised, so that one
    learning rate suits rewards of any scale.
    """

    def __init__(self, network: nn.Module, features: Callable[[Any], Any] = lambda x: x) -> None:
        super().__init__()
        self.network, self.features = network, features

    def forward(self, rewards: Tensor, batch: Batch) -> tuple[Tensor, Tensor]:
        mean, spread = self.statistics()
        guess = self.network(self.features(batch)).squeeze(-1)
        super().forward(rewards, batch)
        new_mean, new_spread = self.statistics()
        error = guess - (rewards - new_mean) / (new_spread or 1.0)
        return mean + spread * guess.detach(), error.square().sum()


class AffineBaseline(Baseline):
    """``a * feature(batch) + c``, with ``a`` and ``c`` fitted to earlier rewards by least squares.

    ``feature`` gives a number for each example, such as a language model's log-probability of it.
    """

    moments: Tensor

    def __init__(self, feature: Callable[[Batch], Tensor], decay: float = 0.95) -> None:
        super().__init__()
        self.feature, self.decay = feature, decay
        self.register_buffer("moments", torch.zeros(5, dtype=torch.float64))  # 1, x, r, xx, xr

    def coefficients(self) -> tuple[float, float]:
        mass, *sums = self.moments.tolist()
        x, r, xx, xr = (total / (mass or 1.0) for total in sums)
        slope = (xr - x * r) / (xx - x * x) if xx - x * x > 1e-9 * xx else 0.0
        return slope, r - slope * x

    def forward(self, rewards: Tensor, batch: Batch) -> tuple[Tensor, float]:
        with torch.no_grad():
            x, r = torch.broadcast_tensors(self.feature(batch).double(), rewards.double())
        slope, intercept = self.coefficients()
        seen = torch.stack([torch.ones_like(x), x, r, x * x, x * r]).flatten(1).mean(1)
        self.moments.lerp_(seen, 1 - self.decay)
        return (slope * x + intercept).to(rewards.dtype), 0.0
