"""A constituency parser with no grammar, on self-attention."""

from dataclasses import dataclass
from typing import Literal

import pyro
from pyro.distributions import Categorical, TorchDistribution
from torch import Tensor, nn

from ...data import InputError
from ...data.options import Count, Depth, Positive, Rate, Size, SizeOrZero, Weight
from ...distributions.anchored import span_ends
from ...distributions.spans import SpanCRF
from ...guides import PriorGuide
from ...inference import Objective, Pathwise, Surrogate
from ...inference.traces import distributions
from ...tasks import Bracketed, Constituency, Parsed, ParserOptions
from ..entry import Entry, System
from ..spelling import WordOptions, embedding
from .factored_encoder import FactoredEncoder


@dataclass(frozen=True, kw_only=True)
class Config(ParserOptions, WordOptions):
    max_length: Count = 70  # longer sentences are left out of training, never of evaluation
    loss: Literal["margin", "likelihood"] = "margin"  # the paper's is the margin
    learning_rate: Positive = 0.002  # Adam's learning rate
    character_size: SizeOrZero = 32  # units each way in the character BiLSTM; 0 leaves it out
    dropout: Rate = 0.1  # dropout on the word vectors and in the encoder
    rarity: Weight = 1.0  # a word seen n times is unknown with probability rarity / (rarity + n)
    width: Size = 256  # width of the encoder: half for content, half for position
    layers: Depth = 3  # self-attention layers
    heads: Depth = 4  # attention heads in each layer
    hidden_size: Size = 128  # units in the network that scores a span

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.width % (4 * self.heads):
            raise InputError(f"width (--width) is {self.width}; give a multiple of 4 * --heads.")


class Scorer(nn.Module):
    def __init__(self, config: Config, task: Constituency) -> None:
        super().__init__()
        self.encoder = FactoredEncoder(
            embedding(config, task), config.width, config.layers, config.heads, config.dropout
        )
        self.forwards = nn.Linear(config.width // 2, config.hidden_size, bias=False)
        self.backwards = nn.Linear(config.width // 2, config.hidden_size, bias=False)
        self.label = nn.Sequential(
            nn.LayerNorm(config.hidden_size),
            nn.ReLU(),
            nn.Linear(config.hidden_size, len(task.code.chains)),
        )
        nn.init.constant_(self.label.get_parameter("2.bias"), -3.0)  # Most spans have no label.
        self.tag = nn.Linear(config.width, len(task.tags))

    def forward(self, batch: Bracketed) -> tuple[SpanCRF, TorchDistribution]:
        states = self.encoder.framed(batch.text)
        # The first layer is linear, so it reads the N + 1 boundaries and not the M spans.
        fences = self.forwards(states[:, :-1, ::2]) - self.backwards(states[:, 1:, 1::2])
        first, last = span_ends(fences.size(1) - 1, fences.device)
        spans = self.label(fences.index_select(1, last + 1) - fences.index_select(1, first))
        tags = Categorical(logits=self.tag(states[:, 1:-1])).mask(batch.text.real).to_event(1)
        return SpanCRF(spans, batch.text.lengths.clamp(min=1)), tags


class SpanParser(nn.Module):
    """Self-attentive parser (Kitaev and Klein, 2018).

    tree ~ SpanCRF(MLP(difference of a span's boundary vectors))    [B, M]
    tags ~ Categorical(linear(word's state)), for each word         [B, N]

    A chain of unary brackets is one label, and a span with no label scores 0. The paper has no
    probabilities: it trains on a margin against the best tree by score plus cost, which is the
    default here. The likelihood is a variant, and counts each tree once.

    Departures: the encoder is far smaller. It normalises its content and position halves
    separately, before each sublayer. Positions are sinusoids, and attention heads are initialised
    to attend to nearby words. Each word has a learned vector as well as a character BiLSTM. Parts
    of speech are predicted so that the output is a complete tree. Weight averaging replaces the
    learning-rate schedule.
    """

    def __init__(self, scorer: Scorer) -> None:
        super().__init__()
        self.scorer = scorer

    def forward(self, batch: Bracketed) -> Tensor:
        trees, tags = self.scorer(batch)
        with pyro.plate("sentences", len(batch), dim=-1):
            pyro.sample("tags", tags, obs=batch.tags)
            return pyro.sample("tree", trees, obs=batch.tree)


Built = System[Config, Constituency, SpanParser]


def build(config: Config, task: Constituency) -> tuple[SpanParser, PriorGuide]:
    model = SpanParser(Scorer(config, task))
    return model, PriorGuide("tree", model)


def objective(system: Built) -> Objective:
    if system.config.loss == "margin":
        return Surrogate("tree", SpanCRF.hinge, name="margin")
    return Pathwise()


def predict(system: Built, batch: Bracketed) -> Parsed:
    found = distributions(system.model, batch, until="tree")
    trees, tags = found["tree"], found["tags"]
    best = trees.mode
    return Parsed(best, tags.base_dist.base_dist.mode, trees.marginals_of(best))


ENTRY = Entry(
    name="span-parser",
    paper="Kitaev and Klein (2018), Constituency Parsing with a Self-Attentive Encoder",
    task=Constituency,
    config=Config,
    estimators=("exact",),
    build=build,
    objective=objective,
    predict=predict,
)
