"""The guide of a model with an intention behind each reply."""

import pyro
import torch
from pyro.distributions import Categorical
from torch import nn

from ..networks import Encoder
from ..tasks.turns import Turns


class IntentionGuide(nn.Module):
    """q(intention | situation, user's turn, reply), with an encoder of its own for each text.

    Where the intention is labelled, the factor ``log q(intention)`` trains it.

    :param situate: from a batch, its beliefs and database matches ``[B, situation_size]``.
    """

    def __init__(
        self,
        situate: nn.Module,
        situation_size: int,
        user: Encoder,
        reply: Encoder,
        intentions: int,
    ) -> None:
        super().__init__()
        self.situate, self.user, self.reply = situate, user, reply
        self.logits = nn.Sequential(
            nn.Linear(situation_size + user.size + reply.size, reply.size),
            nn.Tanh(),
            nn.Linear(reply.size, intentions),
        )

    def posterior(self, batch: Turns) -> Categorical:
        parts = self.situate(batch), self.user.pool(batch.text), self.reply.pool(batch.reply)
        return Categorical(logits=self.logits(torch.cat(parts, -1)))

    def forward(self, batch: Turns) -> None:
        posterior = self.posterior(batch)
        with pyro.plate("turns", len(batch), dim=-1):
            if batch.intention is None:
                pyro.sample("intention", posterior)
            else:
                pyro.factor("classifier", -posterior.log_prob(batch.intention), has_rsample=True)
