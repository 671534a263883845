"""A tagger that learns from untagged text by regenerating it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import pyro
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ...data.options import Positive, Rate, Share, Size, Weight
from ...distributions import LinearChainCRF
from ...guides import ExactGuide, Updated
from ...inference import Budget, ExactEvidence, Group, Periodic, Phase, Schedule, Stream, parallel
from ...inference.schedule import epoch_steps, in_batches
from ...inference.traces import distribution
from ...networks import WindowEncoder
from ...networks.cooccurrence import by_neighbours, start_from_text
from ...networks.layers import evaluating
from ...tasks import Example, FewTagsOptions, Regenerated, SemiSupervisedTagging
from ...tasks.base import Examples
from ...tasks.tagging.answers import Tagged, from_chain
from ..abilities import UnlabelledText
from ..entry import Entry, System
from ..spelling import embedding
from .chain import ChainScorer, TaggerOptions
from .lexicon import Lexicon


@dataclass(frozen=True, kw_only=True)
class Config(FewTagsOptions, TaggerOptions):
    hidden_size: Size = 192  # units in the layer over a three-word window
    output_dropout: Rate = 0.3  # dropout on that window
    learning_rate: Positive = 0.005  # Adam's learning rate
    # A word seen n times is unknown with probability rarity / (rarity + n). With untagged text,
    # a tenth of this is used.
    rarity: Weight = 10.0
    em: Literal["mixed", "hard"] = "mixed"  # hard takes each untagged sentence's best tags as gold
    smoothing: Share = 0.4  # the uniform distribution's share in theta; at 1 theta has no effect
    unlabeled_weight: Weight = 0.02  # weight of an untagged sentence in the encoder's loss
    ignore_unlabeled: bool = False  # train on the tagged sentences alone, for comparison


class CRFAutoencoder(nn.Module):
    """Neural CRF autoencoder (Zhang et al., 2017).

    tags  ~ LinearChainCRF(MLP(three-word window), transitions)    [..., B, N]
    words ~ theta(word | tag), for each token                      [..., B, N]

    The posterior over tags is the same CRF with log theta added to its emissions. With its
    partition function U and the prior's Z, an untagged sentence has the evidence U / Z. In mixed
    EM the encoder follows the gradient for an epoch, and theta is then set from counts.

    Departures: word vectors start from the words' neighbours in the text or, with no untagged
    text, at random. The encoder first trains on the tagged sentences alone, and untagged ones
    count less in its loss. Theta is smoothed by mixing it with the uniform distribution. Training
    is by Adam on batches, with averaged weights.
    """

    def __init__(self, scorer: ChainScorer, theta: Lexicon) -> None:
        super().__init__()
        self.scorer, self.theta = scorer, theta

    def forward(self, batch: Regenerated) -> Tensor:
        with pyro.plate("sentences", len(batch), dim=-1):
            tags = pyro.sample("tags", self.scorer(batch), obs=batch.tags)
            pyro.sample("words", self.theta(tags, batch.text.real), obs=batch.forms.ids)
        return tags

    def given_words(self, prior: LinearChainCRF, batch: Regenerated) -> LinearChainCRF:
        return prior.tilt(self.theta.scores(batch.forms.ids))


Built = System[Config, SemiSupervisedTagging, CRFAutoencoder, ExactGuide]


def build(config: Config, task: SemiSupervisedTagging) -> tuple[CRFAutoencoder, ExactGuide]:
    scorer = ChainScorer(config, task, WindowEncoder(embedding(config, task)))
    model = CRFAutoencoder(scorer, Lexicon(len(task.forms), len(task.tags), config.smoothing))
    return model, ExactGuide("tags", "sentences", Updated(scorer, model.given_words))


def count_words(system: Built, examples: Sequence[Example]) -> Tensor:
    """How often each word has each tag, ``[V, C]``. Untagged text gives expected counts."""
    config, task, model, guide = system
    counts = torch.zeros_like(model.theta.frequencies)
    for rows in parallel.share(list(in_batches(examples, 4 * config.batch_size))):
        batch = task.collate([examples[i] for i in rows])
        if (tags := batch.tags) is None:
            with evaluating(model):
                posterior = guide.posterior(batch)
                tags = posterior.mode if config.em == "hard" else None
        weights = posterior.marginals if tags is None else F.one_hot(tags, len(task.tags))
        counts.index_add_(0, batch.forms.flat, weights[batch.text.real].to(counts))
    return parallel.total(counts)


def schedule(system: Built, labeled: Examples, unlabeled: Examples) -> Schedule:
    config, _, model, _ = system
    gold = count_words(system, labeled)
    model.theta.fit(gold)
    objective = ExactEvidence("tags", model.given_words, hard=config.em == "hard")
    groups = {"encoder": Group(model, config.learning_rate)}
    tagged = [Stream(labeled, config.batch_size)]
    if not unlabeled:
        return Schedule(groups, [Phase("tagged", objective, tagged, Budget(steps=500, epochs=30))])
    start_from_text(model, by_neighbours, [*labeled, *unlabeled], familiarity=10)
    both = [*tagged, Stream(unlabeled, config.batch_size, config.unlabeled_weight)]
    em = Periodic(lambda: model.theta.fit(gold + count_words(system, unlabeled)), epoch_steps(both))
    phases = [
        Phase("tagged", objective, tagged, Budget(epochs=15, warm_up=True)),
        Phase("em", objective, both, Budget(epochs=10, time=3), strategy=em),
    ]
    return Schedule(groups, phases)


def predict(system: Built, batch: Regenerated) -> Tagged:
    return from_chain(system.model.given_words(distribution(system.model, batch, "tags"), batch))


ENTRY = Entry(
    name="crf-autoencoder",
    paper="Zhang et al. (2017), Semi-supervised Structured Prediction with Neural CRF Autoencoder",
    task=SemiSupervisedTagging,
    config=Config,
    estimators=("exact",),
    build=build,
    schedule=schedule,
    predict=predict,
    abilities=[UnlabelledText(lambda config: not config.ignore_unlabeled)],
)
