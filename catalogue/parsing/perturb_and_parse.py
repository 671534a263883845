"""A dependency parser that learns from unparsed text by regenerating it."""

from dataclasses import dataclass

import pyro
import torch.nn.functional as F
from pyro.distributions import Categorical, Normal
from torch import Tensor, nn

from ...data.options import Count, Depth, Rate, Scale, Size, SizeOrZero, Weight
from ...data.vocabulary import RESERVED, UNKNOWN
from ...distributions import DependencyCRF
from ...guides import TreeGuide
from ...inference import Budget, FromPrior, Group, Gumbel, KLControl, Phase, Schedule, Stream
from ...networks.arcs import ArcScorer, GraphDecoder, TaggedEmbedding
from ...tasks import DependencyOptions, DependencyParsing, Treebanked
from ...tasks.base import Examples
from ..abilities import UnlabelledText
from ..entry import Entry, System
from ..spelling import WordOptions, embedding


@dataclass(frozen=True, kw_only=True)
class Config(DependencyOptions, WordOptions):
    character_size: SizeOrZero = 32  # units each way in the character BiLSTM; 0 leaves it out
    dropout: Rate = 0.33  # dropout in every network
    rarity: Weight = 2.0  # a word seen n times is unknown with probability rarity / (rarity + n)
    hidden_size: Size = 96  # units each way in the parser's BiLSTMs
    layers: Depth = 2  # BiLSTM layers
    decoder_size: Size = 64  # units in the decoder
    decoder_words: Count = 500  # the decoder writes this many words, and reads the rest as unknown
    code_size: SizeOrZero = 0  # dimensions of a Gaussian code beside the tree
    temperature: Scale = 1.0  # temperature of the relaxed Eisner algorithm
    bound_weight: Scale = 0.3  # weight of the ELBO, relative to the parser's supervised loss
    tree_kl: Weight = 0.0  # weight of the tree's KL in the ELBO
    code_kl: Weight = 0.01  # weight of the code's KL in the ELBO
    ignore_unlabeled: bool = False  # train on the trees alone, for comparison


class PerturbAndParse(nn.Module):
    """Semi-supervised parsing with a structured VAE (Corro and Titov, 2019).

    tree  ~ uniform over projective trees                              [..., B, N]
    code  ~ Normal(0, I), if it has a size                             [..., B, K]
    words ~ LSTM, with a graph convolution over the tree's earlier words    [B, N]

    The guide is the parser. On unparsed text its arc scores get Gumbel noise, and Eisner's
    algorithm runs with softmax back-pointers. That gives a soft tree ``[..., B, N, N+1]``, which is
    neither a sample of the CRF nor its marginals, and a biased pathwise gradient. Relations are
    the parser's alone. With no unparsed text, the parser trains on its likelihood and nothing else.

    Departures: arcs have a biaffine score. The parser also reads characters and any parts of
    speech, and has no pre-trained vectors. The decoder generates only the commonest words, and also
    generates the parts of speech where they are given. Before joint training, the decoder is
    trained on the trees of the frozen parser.
    """

    def __init__(self, config: Config, task: DependencyParsing) -> None:
        super().__init__()
        self.num_words = min(len(task.words), max(config.decoder_words, len(RESERVED)))
        self.code_size = config.code_size
        self.decode = GraphDecoder(
            self.num_words, len(task.upos), config.decoder_size, config.code_size, config.dropout
        )

    def forward(self, batch: Treebanked) -> Tensor:
        real, zeros = batch.text.real, self.decode.word.weight.new_zeros
        words = batch.text.ids.where(batch.text.ids < self.num_words, UNKNOWN)
        width, lengths = real.size(1), batch.text.lengths.clamp(min=1)
        with pyro.plate("sentences", len(batch), dim=-1):
            uniform, code = DependencyCRF(zeros(width, width + 1), lengths), None
            tree = pyro.sample("tree", uniform, obs=batch.tree)
            if self.code_size:
                code = pyro.sample("code", Normal(zeros(self.code_size), 1.0).to_event(1))
            arcs = tree if tree.is_floating_point() else F.one_hot(tree, width + 1)
            logits = self.decode(words, batch.upos, arcs.to(zeros(())) * real[..., None], code)
            pyro.sample("words", Categorical(logits=logits[0]).mask(real).to_event(1), obs=words)
            tags = Categorical(logits=logits[1]).mask(batch.upos != UNKNOWN)
            pyro.sample("upos", tags.to_event(1), obs=batch.upos)
        return tree


Built = System[Config, DependencyParsing, PerturbAndParse, TreeGuide]


def build(config: Config, task: DependencyParsing) -> tuple[PerturbAndParse, TreeGuide]:
    inputs = TaggedEmbedding(embedding(config, task), task.upos, config.dropout)
    scorer = ArcScorer(inputs, config.hidden_size, config.layers, config.dropout, task.allowed())
    guide = TreeGuide(scorer, config.code_size, alpha=1 / config.bound_weight)
    return PerturbAndParse(config, task), guide


def schedule(system: Built, labeled: Examples, unlabeled: Examples) -> Schedule:
    config, _, model, guide = system
    rate, parsed = config.learning_rate, [Stream(labeled, config.batch_size)]
    groups, supervised = {"parser": Group(guide, rate)}, FromPrior(guide.supervised)
    if not unlabeled:
        return Schedule(
            groups, [Phase("parser", supervised, parsed, Budget(steps=2000, epochs=40))]
        )
    groups["decoder"] = Group(model, 1.5 * rate)
    groups["both"] = Group(nn.ModuleList([guide, model]), rate / 1.5)
    both = [Stream(x, config.batch_size, config.bound_weight) for x in (labeled, unlabeled)]
    kl = [KLControl(("tree",), end=config.tree_kl)]
    kl += [KLControl(("code",), end=config.code_kl)] if config.code_size else []
    relaxed = Gumbel(config.temperature, config.temperature, kl=kl)
    first = Budget(steps=800, epochs=10, time=2, warm_up=True)
    phases = [
        Phase("parser", supervised, parsed, first, ["parser"], ends_on_average=True),
        # An untrained decoder would mislead the parser, so it first learns from the parser's trees.
        Phase("decoder", relaxed, both, Budget(400, warm_up=True), ["decoder"], frozen=[guide]),
        Phase("joint", relaxed, both, Budget(steps=2000, epochs=10, time=4), ["both"]),
    ]
    return Schedule(groups, phases)


ENTRY = Entry(
    name="perturb-and-parse",
    paper="Corro and Titov (2019), Differentiable Perturb-and-Parse: Semi-Supervised Parsing with "
    "a Structured Variational Autoencoder",
    task=DependencyParsing,
    config=Config,
    estimators=("gumbel",),
    build=build,
    schedule=schedule,
    predict=lambda system, batch: system.guide.parse(batch),
    abilities=[UnlabelledText(lambda config: not config.ignore_unlabeled)],
)
