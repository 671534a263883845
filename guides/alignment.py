import pyro
import torch
from pyro.distributions import Categorical
from torch import nn

from ..networks import Encoder
from ..networks.attention.translator import masked
from ..networks.layers import Dropout
from ..tasks import Bitext


class AlignmentGuide(nn.Module):
    """A word aligner, q(source position | both sentences), independent for each target word.

    A position's score is bilinear in the two encoders' states, minus a learned multiple of its
    distance from the diagonal.
    """

    def __init__(self, source: Encoder, target: Encoder, dropout: float) -> None:
        super().__init__()
        self.source, self.target, self.dropout = source, target, Dropout(dropout)
        self.compare = nn.Linear(target.size, source.size)
        self.tension = nn.Parameter(torch.tensor(1.0))

    def forward(self, batch: Bitext) -> None:
        if batch.target is not None:
            with pyro.plate("words", len(batch.target.flat), dim=-1):
                pyro.sample("alignment", self.posterior(batch))

    def posterior(self, batch: Bitext) -> Categorical:
        """Return a distribution over source positions for each unpadded target word."""
        text, target = batch.text, batch.target
        assert target is not None
        sources, targets = self.source(text).words, self.target(target).words
        across, down = ((x.real.cumsum(-1) - 0.5) / x.lengths[:, None] for x in (text, target))
        scores = self.compare(self.dropout(targets)) @ self.dropout(sources).mT
        scores = scores - 4 * self.tension * (down[..., None] - across[:, None]).abs()
        return Categorical(logits=masked(scores, text.lengths[:, None])[target.real])
