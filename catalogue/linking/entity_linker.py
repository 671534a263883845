from dataclasses import dataclass

import pyro
from pyro.distributions import Categorical
from torch import Tensor

from ...guides import PriorGuide
from ...networks.linking.entities import MeanPairs
from ...tasks import Linkable, Linking
from ..entry import Entry
from .scoring import Linker, LinkerOptions, observed, predict, schedule, vector_size


@dataclass(frozen=True, kw_only=True)
class Config(LinkerOptions):
    local: bool = False  # link each mention on its own, with no pair scores and no votes


class EntityLinker(Linker):
    """Deep joint entity disambiguation (Ganea and Hofmann, 2017).

    beliefs  = max-product over PairwiseCRF(context attention, 2 / (n - 1) e C e')    [B, N, C]
    entities ~ Categorical(MLP(log belief, log prior, name match))                    [B, N]

    Attention keeps only the context words that some candidate matches best. Gradients pass through
    every round of belief propagation. The paper trains on a ranking margin, the default here; the
    likelihood is a variant. Words and entities are first trained into one space, and then frozen.

    Departures: nothing is trained on Wikipedia. An entity's vector comes from a file, or else from
    its title's words. The vectors are trained on part of the labelled documents, and the linker on
    the rest. If a document has no running text, its other mentions serve as context. Links between
    candidates are extra pair features. The final MLP also sees how well a candidate matches the
    mention's own words. Scores are scaled so that the margin is 1. In belief propagation, a message
    from i to j excludes the message from j to i. A document with many mentions is split into parts
    that are linked separately. If the priors are flat, more than 30 candidates are considered. With
    --votes, which the paper lacks, a candidate first gains score from its links to other mentions'
    candidates.
    """

    def scores(self, batch: Linkable) -> Tensor:
        """Each candidate's logit, ``[B, N, C]``."""
        shortlist = self.shortlist(batch)
        if self.pairs is None:
            beliefs = shortlist.local.log_softmax(-1)
        else:
            beliefs = (self.jointly(batch, shortlist).max_marginals + 1e-30).log()
        return self.logits(batch, shortlist, beliefs)

    def forward(self, batch: Linkable) -> Tensor:
        counted, gold = observed(batch)
        with pyro.plate("documents", len(batch), dim=-1):
            choices = Categorical(logits=self.scores(batch)).mask(counted).to_event(1)
            return pyro.sample("entities", choices, obs=gold)


def build(config: Config, task: Linking) -> tuple[EntityLinker, PriorGuide]:
    model = EntityLinker(
        config, task, None if config.local else MeanPairs(vector_size(config, task))
    )
    return model, PriorGuide("entities", model)


ENTRY = Entry(
    name="entity-linker",
    paper="Ganea and Hofmann (2017), Deep Joint Entity Disambiguation with Local Neural Attention",
    task=Linking,
    config=Config,
    estimators=("belief-propagation",),
    build=build,
    schedule=schedule,
    predict=predict,
)
