from dataclasses import dataclass

import pyro
import torch
from torch import Tensor, nn

from ...data.options import Count, Rate, Size, SizeOrZero, Weight
from ...distributions.anchored import AnchoredCRF, Grammar, cell
from ...guides import ExactGuide
from ...inference import Pathwise
from ...inference.traces import distribution
from ...tasks import Bracketed, GrammarParsing, Parsed, ParserOptions
from ..entry import Entry, System
from ..spelling import WordOptions, embedding
from .anchored_rules import AnchorScorer


@dataclass(frozen=True, kw_only=True)
class Config(ParserOptions, WordOptions):
    max_length: Count = 50  # longer sentences are left out of training, never of evaluation
    character_size: SizeOrZero = 32  # units each way in the character BiLSTM; 0 leaves it out
    dropout: Rate = 0.3  # dropout on the word and character vectors
    rarity: Weight = 2.0  # a word seen n times is unknown with probability rarity / (rarity + n)
    hidden_size: Size = 128  # units in the layers over a span and over a split
    dense_only: bool = False  # leave the sparse features out


class Scorer(nn.Module):
    def __init__(self, config: Config, task: GrammarParsing) -> None:
        super().__init__()
        code = task.code
        self.grammar = Grammar(len(code.phrases), len(code.tags), code.binary, code.unary)
        self.tables = AnchorScorer(
            embedding(config, task),
            self.grammar,
            code.roots,
            config.hidden_size,
            sparse=not config.dense_only,
        )

    def forward(self, batch: Bracketed) -> AnchoredCRF:
        return AnchoredCRF(self.grammar, self.tables(batch.text), batch.text.lengths.clamp(min=1))


class AnchoredParser(nn.Module):
    """Neural CRF parser (Durrett and Klein, 2015).

    tree ~ AnchoredCRF(grammar, dense + sparse scores of each anchored rule)    [B, M]

    An anchored rule is a rule at a position in the sentence, and M is the number of spans. The
    grammar is the treebank's, binarised, with one unary rule for each chain of nested labels. Parts
    of speech are its preterminals. The likelihood and CKY decoding are exact.

    Departures: the chart is not pruned. To make that affordable, the score of a rule over the span
    (i, k) with its split at j is a sum of two terms, span(parent symbol, i, k) + split(rule, j).
    Each term has its own hidden layer, where the paper has one layer over the twelve words around
    i, j and k. The only sparse features are the commonest words next to each boundary. Word vectors
    are learned, and include a character BiLSTM. Training uses Adam, smaller batches and weight
    averaging.
    """

    def __init__(self, scorer: Scorer) -> None:
        super().__init__()
        self.scorer = scorer

    def forward(self, batch: Bracketed) -> Tensor:
        with pyro.plate("sentences", len(batch), dim=-1):
            return pyro.sample("tree", self.scorer(batch), obs=batch.tree)


Built = System[Config, GrammarParsing, AnchoredParser]


def build(config: Config, task: GrammarParsing) -> tuple[AnchoredParser, ExactGuide]:
    scorer = Scorer(config, task)
    return AnchoredParser(scorer), ExactGuide("tree", "sentences", scorer)


def predict(system: Built, batch: Bracketed) -> Parsed:
    code, trees = system.task.code, distribution(system.model, batch, "tree")
    best = trees.mode
    used = best > 0
    # Unary rules that differ only in their part of speech give a span the same labels.
    chains = best.new_tensor([code.chains.index(chain) for chain in code.chains])
    shares = trees.unary_marginals(used) * (chains[best[used] - 1, None] == chains)
    confidence = shares.new_zeros(used.shape).masked_scatter(used, shares.sum(-1))
    words = torch.arange(batch.text.real.size(1), device=best.device)
    tags = best.new_tensor([bottom - len(code.phrases) for _, bottom in code.unary])
    return Parsed(best, tags[best[:, cell(words, words)] - 1], confidence)


ENTRY = Entry(
    name="anchored-crf-parser",
    paper="Durrett and Klein (2015), Neural CRF Parsing",
    task=GrammarParsing,
    config=Config,
    estimators=("exact",),
    build=build,
    objective=Pathwise(),
    predict=predict,
)
