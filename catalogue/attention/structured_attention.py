"""Natural language inference, with each word attending to its head in a latent tree."""

from dataclasses import dataclass

import pandas as pd
import pyro
import torch
from pyro.distributions import Categorical
from torch import Tensor, nn

from ...data import Text
from ...data.options import Rate, Scale, Size, Weight
from ...guides import PriorGuide
from ...networks import Attended, LSTMEncoder, SyntacticAttention, WordEmbedding
from ...networks.attention.comparison import Comparison
from ...tasks import Compared, EncoderOptions, Entailment, EntailmentOptions
from ...tasks.attention.entailment import Statements
from ..abilities import AttentionMaps
from ..entry import Entry, System
from .structures import ESTIMATORS, PAPER, StructureOptions, class_figures, objective


@dataclass(frozen=True, kw_only=True)
class Config(EntailmentOptions, StructureOptions, EncoderOptions):
    average: Rate = 0.998  # the saved weights are a running average that decays at this rate
    embedding_size: Size = 64  # dimensions of a word vector
    hidden_size: Size = 64  # units in the comparing networks; the parser has half as many each way
    dropout: Rate = 0.1  # dropout before each comparing network
    rarity: Weight = 0.1  # a word seen n times is unknown with probability rarity / (rarity + n)
    arc_bound: Scale = 1.0  # arc scores lie within plus and minus this


class SyntacticInference(nn.Module):
    """Syntactic attention for natural language inference (Kim et al., 2017).

    parents = each word's expected head, under DependencyCRF(BiLSTM)     [B, N, size], for each text
    label   ~ Categorical(decomposable attention over [word; parent])    [B]

    The trees are unsupervised, and the label's gradient passes through their marginals. With
    ``latent``, the two trees are sampled in training, and prediction uses their marginals.

    Departures: word vectors start at random and are trained. The comparison network also sees the
    difference and the product of each word and what it aligns to. Its outputs are pooled by maximum
    as well as by sum. The tree's root has a learned state. Training uses Adam and weight averaging.
    """

    def __init__(self, config: Config, task: Entailment) -> None:
        super().__init__()
        self.latent, size = config.latent, config.embedding_size
        self.embedding = WordEmbedding(
            task.words, size, rarity=config.rarity, pretrained=task.pretrained
        )
        nn.init.normal_(self.embedding.words.weight, std=0.5)
        self.encoder = LSTMEncoder(self.embedding, max(config.hidden_size // 2, 1))
        self.attention = SyntacticAttention(
            self.encoder.size,
            size,
            config.attention,
            bound=config.arc_bound,
            backend=config.backend,
        )
        self.compare = Comparison(2 * size, config.hidden_size, len(task.labels), config.dropout)

    def forward(self, batch: Compared) -> Tensor:
        with pyro.plate("pairs", len(batch), dim=-1):
            logits = self.logits(batch, self.latent)
            return pyro.sample("label", Categorical(logits=logits), obs=batch.labels)

    def logits(self, batch: Compared, latent: bool = False) -> Tensor:
        sides = []
        for site, text in ("source_tree", batch.text), ("target_tree", batch.target):
            words = self.embedding(text)
            parents = self.attend(text, words, site if latent else None).context
            sides.append(torch.cat([words.expand_as(parents), parents], -1))
        return self.compare(*sides, (batch.text.real, batch.target.real))

    def attend(self, text: Text, words: Tensor, site: str | None = None) -> Attended:
        states, lengths = self.encoder(text).words, text.lengths.clamp(min=1)
        if site is None:
            return self.attention(states, words, lengths)
        heads = pyro.sample(site, self.attention.structure(states, lengths))
        return self.attention.given(heads, words, lengths)


Built = System[Config, Entailment, SyntacticInference]


def build(config: Config, task: Entailment) -> tuple[SyntacticInference, PriorGuide]:
    model = SyntacticInference(config, task)
    return model, PriorGuide("labels", model, has_latents=config.latent)


def predict(system: Built, batch: Compared) -> Tensor:
    return system.model.logits(batch).softmax(-1)


def attention(system: Built, example: Statements) -> dict[str, pd.DataFrame]:
    frames, model = {}, system.model
    for name, side in zip(("source", "target"), example.sides(), strict=True):
        text, size = system.task.text([side]), len(side)
        weights = model.attend(text, model.embedding(text)).weights[0, :size, : size + 1]
        words = list(side.tokens)
        frames[name] = pd.DataFrame(weights.cpu().numpy(), words, ["<root>", *words])
    return frames


ENTRY = Entry(
    name="structured-attention",
    paper=PAPER,
    task=Entailment,
    config=Config,
    estimators=ESTIMATORS,
    build=build,
    objective=lambda system: objective(system.config),
    predict=predict,
    abilities=[class_figures(predict), AttentionMaps(attention)],
)
