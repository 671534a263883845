from dataclasses import dataclass
from typing import Literal

import pyro
from pyro.distributions import Categorical
from torch import Tensor

from ...data.options import Count, Depth, Rate
from ...guides import PriorGuide
from ...inference import Schedule
from ...networks.linking.entities import LatentRelations
from ...tasks import Linkable, Linking
from ...tasks.base import Examples
from ..entry import Entry, System
from .scoring import Linker, LinkerOptions, observed, predict, schedule, vector_size

_SPREAD = 1e-7  # the weight of the term that pushes relations apart


@dataclass(frozen=True, kw_only=True)
class Config(LinkerOptions):
    by_context: Count = 4  # further candidates kept for their context
    normalization: Literal["ment-norm", "rel-norm"] = "ment-norm"  # over mentions or over relations
    relations: Depth = 3  # latent relations
    dropout: Rate = 0.3  # on a mention's vector


class RelationLinker(Linker):
    """Entity linking with latent relations (Le and Titov, 2018).

    pair(i, j) = sum over relations k of a[i, j, k] e_i R_k e_j,  a ~ exp(f_i D_k f_j / sqrt(d))
    beliefs    = max-product over PairwiseCRF(context attention, pair)                [B, N, C]
    entities   ~ Categorical(MLP(log belief, log prior, name match))                  [B, N]

    Relations are weights within the score, neither sampled nor supervised. Rel-norm normalises a
    over the relations. Ment-norm normalises it over the other mentions and a learned padding
    mention, which absorbs a relation that does not apply. The paper's loss is the margin.

    Departures: all those of ``entity-linker`` apply. Each relation also has its own weights for the
    link features. A mention's vector f is computed from the mean of the whole context on each side.
    The sum over relations is divided by the number of relations under ment-norm, and by the number
    of other mentions under rel-norm.
    """

    pairs: LatentRelations

    def scores(self, batch: Linkable) -> Tensor:
        """Each candidate's logit, ``[B, N, C]``."""
        shortlist = self.shortlist(batch)
        beliefs = (self.jointly(batch, shortlist).max_marginals + 1e-30).log()
        return self.logits(batch, shortlist, beliefs)

    def forward(self, batch: Linkable) -> Tensor:
        counted, gold = observed(batch)
        with pyro.plate("documents", len(batch), dim=-1):
            choices = Categorical(logits=self.scores(batch)).mask(counted).to_event(1)
            return pyro.sample("entities", choices, obs=gold)


def build(config: Config, task: Linking) -> tuple[RelationLinker, PriorGuide]:
    over_mentions = config.normalization == "ment-norm"
    pairs = LatentRelations(
        vector_size(config, task), config.relations, over_mentions, config.dropout
    )
    model = RelationLinker(config, task, pairs)
    return model, PriorGuide("entities", model)


def spread_schedule(
    system: System[Config, Linking, RelationLinker], labeled: Examples, _: Examples
) -> Schedule:
    return schedule(system, labeled, penalty=lambda: -_SPREAD * system.model.pairs.spread())


ENTRY = Entry(
    name="latent-relation-linker",
    paper="Le and Titov (2018), Improving Entity Linking by Modeling Latent Relations between "
    "Mentions",
    task=Linking,
    config=Config,
    estimators=("belief-propagation",),
    build=build,
    schedule=spread_schedule,
    predict=predict,
)
