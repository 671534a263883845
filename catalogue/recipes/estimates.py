"""How good a recipe is on new texts: its held-out score, carried over to the unlabelled texts.

The labelled texts may be harder or easier than the others, as they are after a few rounds of
``suggest``. The model's own confidences show by how much, so they correct the held-out score.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor

FEWEST_POOLED = 50  # Fewer unlabelled texts say too little of how hard new ones are.
ONLY_RULES = (
    "No {} is estimated, and the confidences are not calibrated: rules cannot show how often they "
    "are wrong. Label {} or more."
)
_Z = 1.96
_DOUBT = 0.3  # the correction's standard deviation, as a share of itself
_SPREAD = 1.25  # multiplies the held-out variance, since folds share their training texts
_LEARNING = 0.9  # The odds of being right grow as the number of labels to this power.
_WIDEST = 0.5  # A wider interval supports no figure.


class Score(NamedTuple):
    """A share such as accuracy or F1, and how many independent trials it is as precise as."""

    value: float
    trials: float

    @classmethod
    def of(cls, hits: Tensor, totals: Tensor | None = None) -> "Score":
        """``hits.sum() / totals.sum()``, or their mean. Each item is one independent text."""
        totals = torch.ones_like(hits) if totals is None else totals
        total = totals.sum().item()
        value = hits.sum().item() / max(total, 1e-9)
        squares = (hits - value * totals).square().sum().item()
        spread = value * (1 - value) * total**2
        return cls(value, spread / squares if squares > 1e-9 else float((totals > 0).sum()))

    @property
    def log_odds(self) -> float:
        """With half a trial added on each side, so that it is finite."""
        hits = self.value * self.trials
        return math.log((hits + 0.5) / (self.trials - hits + 0.5))


class Estimate(NamedTuple):
    value: float
    low: float
    high: float

    def figures(self, prefix: str, name: str) -> dict[str, float]:
        keys = (f"{prefix}_{key}" for key in (name, "low", "high"))
        return {key: round(x, 6) for key, x in zip(keys, self, strict=True)}

    def sentence(self, subject: str) -> str:
        value, low, high = (f"{x:.1%}" for x in self)
        if self.high - self.low > _WIDEST:
            return (
                f"{subject}: the labels are too few to support a figure (95% interval {low} to "
                f"{high}). Label more."
            )
        return f"{subject}: {value} (95% interval {low} to {high})."


def estimate(
    found: Score,
    expected: Score,
    pool: Score | None,
    share: float = 1.0,
    surer: float = 0.0,
    trust: float = 1.0,
) -> Estimate:
    """The score on new texts, with a 95% interval.

    :param found: on the held-out texts, and ``expected`` what the model's confidences promised.
    :param pool: what they promise on the unlabelled texts, if there are any.
    :param share: of the labels that the models behind those three scores were trained on.
    :param surer: the log odds by which the pool's model promises more without being better.
    :param trust: the share of the correction to apply. All of it widens the interval.
    """
    shift, noise, learning = 0.0, 0.0, -_LEARNING * math.log(share)
    if pool is not None:
        shift = pool.log_odds - expected.log_odds - surer
        noise = 1 / (pool.trials * pool.value * (1 - pool.value) + 0.5)
    low, high = wilson(found.value, found.trials / _SPREAD)
    centre = found.log_odds
    ends = torch.tensor([low, high], dtype=torch.float64).logit()
    below, above = ((ends - centre) ** 2 + _Z**2 * ((_DOUBT * shift) ** 2 + noise)).sqrt().tolist()
    shift *= trust
    # More labels may teach nothing, so the lower end does not count on them.
    moves = [0, shift + learning, shift - below, shift + learning + above]
    places = centre + ends.new_tensor(moves)
    before, after, low, high = places.sigmoid().tolist()
    return Estimate(min(max(found.value + after - before, low), high), low, high)


def wilson(share: float, count: float) -> tuple[float, float]:
    """Wilson's 95% interval for a share of ``count`` trials."""
    extra = _Z**2 / max(count, 1e-9)
    reach = math.sqrt(extra * share * (1 - share) + extra**2 / 4)
    low, high = ((share + extra / 2 + sign * reach) / (1 + extra) for sign in (-1, 1))
    return max(low, 0.0), min(high, 1.0)
