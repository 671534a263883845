"""Options, schedule and topic summaries shared by the bag-of-words models."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import pyro
import torch
from pyro import poutine
from torch import Tensor, nn

from ...data import Bags, InputError
from ...data.options import Count, Depth, Probability, Rate, Scale, Size
from ...distributions import BagOfWords
from ...inference import Budget, KLControl, Objective, Pathwise, Phase, Schedule, Stream
from ...inference.traces import Program, Site, run
from ...networks import CountEncoder, Encoder
from ...networks.decoders import observable
from ...networks.topics.ranking import above_other_topics
from ...tasks import Texts, TopicModelling, TopicOptions
from ...tasks.base import Examples, Row
from ...tasks.topics import Bag
from ...tasks.topics.coherence import copies
from .. import autoencoders, bounds
from ..abilities import Ability, Codes, Figures, Sampling, Summary, Topics, TopWords
from ..autoencoders import Autoencoder, CodeOptions, annealing, elbo_schedule, encode, enriched
from ..entry import System
from ..top_words import top_of_vocabulary
from .anchors import Anchored, clusters
from .descriptions import SCORED_WORDS, describe, sample, summary, word_figures

TINY = 1e-12  # Added to a mixture, it keeps the logarithm finite where every topic underflows.
_FEW = 5000  # documents
_SHORTEST = 10  # tokens; shorter documents get no more weight than this one


@dataclass(frozen=True, kw_only=True)
class BagOptions(TopicOptions, CodeOptions):
    num_topics: Size = 50  # how many topics
    hidden_size: Size = 256  # width of the guide's perceptron
    layers: Depth = 1  # layers in that perceptron
    dropout: Rate = 0.2  # dropout on the guide's last layer
    raw_counts: bool = False  # the guide reads counts, and not log(1 + count)
    # In training, a document's ELBO is divided by its length to this power. At 0 every token counts
    # the same; at 1 every document does.
    balance: Probability = 0.0
    # Each update leaves out a random share of each document's tokens, up to this. The guide then
    # cannot learn the documents by heart.
    thinning: Rate = 0.0
    kappa: Scale = 100.0  # vmf: the guide's fixed concentration; a larger one gives a larger KL
    batch_size: Count = 200  # examples in a batch
    average: Rate = 0.99  # the saved weights are a running average that decays at this rate
    patience: Count = 20  # stop after this many epochs without a better development score

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.num_topics < 2:
            raise InputError("num_topics (--num-topics) is 1; give 2 or more.")


class BagModel(Autoencoder):
    """A model of word counts. If it has topic proportions, they are at the site "theta".

    :ivar length: the number of tokens in a sampled document.
    """

    def __init__(
        self, config: BagOptions, task: TopicModelling, size: int, scale: float = 1.0
    ) -> None:
        super().__init__(config, size, scale)
        self.length = task.mean_length()

    def sizes(self, text: Bags) -> Tensor:
        return text.totals

    def salience(self, log_probs: Tensor, task: TopicModelling) -> Tensor:
        """``[K, V]``: how well each word describes each topic, given its ``log_probs`` there."""
        return above_other_topics(log_probs, task.frequencies().to(log_probs), 0.25)

    def penalty(self) -> Tensor:
        """A cost on the weights, which is added to each document's loss."""
        return torch.zeros(())


def counts(batch: Texts) -> Tensor:
    """``[B, V]``, sparse: the observation at the site "words"."""
    return observable(batch.text.counts)


Bagged = System[BagOptions, TopicModelling, BagModel]


def count_encoder(
    config: BagOptions, task: TopicModelling, activation: Callable[[], nn.Module]
) -> Encoder:
    sizes = len(task.symbols), config.hidden_size, config.layers
    damped = not config.raw_counts
    dropout = config.dropout * task.relative_length()
    return enriched(CountEncoder(*sizes, activation, dropout, damped=damped), task)


def schedule(
    system: Bagged,
    texts: Examples,
    _: Examples = (),
    *,
    objective: Callable[..., Objective] = Pathwise,
    momentum: float = 0.9,
) -> Schedule:
    """Lowers the KL weight for short texts, and starts from clusters for short or few texts."""
    config, task, model, _guide = system
    stream = Stream(texts, config.batch_size, bucketed=False)
    relative_length = task.relative_length()
    if config.thinning:
        stream = replace(stream, augment=partial(_thinned, config.thinning * relative_length))
    handler = partial(_balanced, config.balance) if config.balance else None
    penalty, before = model.penalty, []
    if relative_length < 1 or (config.full_length and len(texts) < _FEW):
        anchored = Anchored(
            clusters(task, texts, config.num_topics),
            partial(_theta, model),
            kl=[KLControl(("code",), end=relative_length)],
            handler=handler,
            penalty=penalty,
        )
        before = [Phase("clusters", anchored, [stream], Budget(500, time=0.3, warm_up=True))]
    elbo = objective(kl=annealing(config, relative_length), handler=handler, penalty=penalty)
    budget = Budget(steps=1000, epochs=200, most_steps=30_000)
    return elbo_schedule(system, elbo, stream, budget, before, momentum)


def _thinned(most: float, batch: Texts) -> Texts:
    return Texts(batch.text.thinned(1 - most * torch.rand_like(batch.text.totals)))


def _balanced(power: float, program: Program) -> Program:
    def weighted(batch: Texts) -> object:
        weights = batch.text.totals.clamp(min=_SHORTEST) ** -power
        return poutine.scale(program, weights / weights.mean())(batch)

    return weighted


def _theta(model: BagModel, found: dict[str, Site]) -> Tensor:
    """The topic proportions in a trace, or the code's softmax if the model has none."""
    if "theta" in found:
        return found["theta"]["value"]
    return (model.radius * found["code"]["value"]).softmax(-1)


def proportions(system: Bagged, batch: Texts) -> Tensor:
    """Topic proportions at the posterior mode, or at code 0 if no word is known."""
    code = encode(system, batch) * (batch.text.lengths > 0)[:, None]
    return _theta(system.model, run(poutine.condition(system.model, {"code": code}), batch))


def _topic_words(system: Bagged) -> Tensor:
    """``[K, V]``: log p(word) in a document that is about a single topic."""
    _, task, model, _guide = system

    def sites_given(rows: int, **given: Tensor) -> dict[str, Site]:
        given = {"code": model.origin.expand(rows, -1)} | given
        with pyro.validation_enabled(False):  # These codes may lie off a sphere.
            return run(poutine.condition(model, given), task.blank(rows))

    found = sites_given(1)
    alone = torch.eye(size := _theta(model, found).size(-1)).to(model.origin)
    given = {"theta": alone} if "theta" in found else {"code": 2 * alone / model.radius}
    words = sites_given(size, **given)["words"]["fn"]
    return (words.logits if isinstance(words, BagOfWords) else words.mean.log()).log_softmax(-1)


def top_words(system: Bagged, count: int) -> dict[Hashable, list[str]]:
    scores = system.model.salience(_topic_words(system), system.task)
    return dict(enumerate(top_of_vocabulary(system.task, scores, count)))


def measure(system: Bagged, bags: Sequence[Bag], thorough: bool) -> dict[str, float]:
    listed = top_words(system, SCORED_WORDS)
    figures = autoencoders.figures(system, bags, thorough)
    return figures | word_figures(system.task, listed, bags if thorough else ())


topics = partial(describe, proportions, top_words)


def summarize(system: Bagged, bags: Sequence[Bag], dev: Sequence[Bag]) -> Row:
    found = summary(system.task, topics(system, bags, SCORED_WORDS, 0), len(bags))
    figures = measure(system, dev or bags, False) | found["figures"]
    warnings = bounds.posterior_collapse(
        figures, "more --epochs, longer documents, --anneal-steps 1000, or --posterior vmf"
    )
    listed = [topic["words"] for topic in found["topics"]]
    if 3 * (alike := copies(listed)) >= len(listed):
        warnings.append(
            f"The topics have collapsed: {alike} of the {len(listed)} nearly repeat another's top "
            "words. Remedies: a lower --num-topics, more --epochs or more text, --anneal-steps "
            "1000, or the recipe topics."
        )
    return found | {"figures": figures, "warnings": warnings + found["warnings"]}


ABILITIES: Sequence[Ability] = (
    Figures(measure),
    Summary(summarize),
    Topics(topics, proportions),
    TopWords(top_words),
    Codes(encode),
    Sampling(sample),
)
