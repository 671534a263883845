"""Semantic role labelling, with one attention head trained to parse."""

from dataclasses import dataclass

import pandas as pd
import pyro
import torch
import torch.nn.functional as F
from pyro import poutine
from pyro.distributions import Categorical, TorchDistribution
from torch import Tensor, nn

from ...data import InputError, Text
from ...data.options import Depth, Rate, Size, SizeOrZero, Weight
from ...distributions import DependencyCRF, LinearChainCRF
from ...guides import PriorGuide
from ...inference import Budget, Surrogate
from ...inference.traces import AnyDistribution
from ...networks import ConvEncoder
from ...tasks import Labelled, Propositions, RoleLabelling, RoleOptions
from ...tasks.attention.roles import Proposition
from ..abilities import AttentionMaps
from ..entry import Entry, System
from ..spelling import WordOptions, embedding
from .lisa_layers import Bilinear, Layer, Positions, SyntacticHead

_RELATION_WEIGHT = 0.1


@dataclass(frozen=True, kw_only=True)
class Config(RoleOptions, WordOptions):
    character_size: SizeOrZero = 32  # units each way in the character BiLSTM; 0 leaves it out
    dropout: Rate = 0.3  # dropout on the word and character vectors
    rarity: Weight = 2.0  # a word seen n times is unknown with probability rarity / (rarity + n)
    width: Size = 96  # width of the Transformer
    heads: Depth = 4  # attention heads in each layer
    layers: Depth = 4  # tags are read after the first; the syntactic head is in the middle one
    layer_dropout: Rate = 0.15  # dropout in the Transformer and its scorers
    smoothing: Rate = 0.1  # label smoothing for the roles


class LISA(nn.Module):
    """Linguistically-informed self-attention (Strubell et al., 2018). From one Transformer:

    tags      ~ Categorical(an early layer): part of speech, and predicate or not    [B, N]
    tree      ~ Categorical(biaffine) for each word, or DependencyCRF(biaffine)      [B, N]
    relations ~ Categorical(MLP(word, head))                                         [B, N]
    roles     ~ Categorical(bilinear(predicate, word)), at the top                   [B, P, N]

    The tree supplies one head's attention weights in the middle layer. Later layers therefore see
    the gold parse in training, and a predicted or given parse at test time. Roles are scored for
    each predicate, and decoded by Viterbi under fixed BIO transitions.

    Departures: the Transformer has a few small layers, and normalises before each block. Attention,
    arc and role scores all have a learned bias for the distance between the two words. Words are
    read with their characters and have no pre-trained vectors. An MLP predicts the relations.
    Training uses Adam and weight averaging, with no learning-rate warm-up. Predicate senses are not
    predicted.
    """

    def __init__(self, config: Config, task: RoleLabelling) -> None:
        super().__init__()
        if config.width % (2 * config.heads) or config.layers < 2:
            raise InputError("--width must be a multiple of twice --heads, and --layers over 1.")
        self.syntax, size, dropout = config.syntax, config.width, config.layer_dropout
        self.encoder = ConvEncoder(embedding(config, task))
        self.project = nn.Sequential(nn.Linear(self.encoder.size, size), Positions())
        self.layers = nn.ModuleList(
            Layer(size, config.heads, dropout) for _ in range(config.layers)
        )
        self.tag = nn.Sequential(nn.LayerNorm(size), nn.Linear(size, 2 * len(task.upos)))
        self.head = SyntacticHead(size, len(task.relations), dropout)
        self.role = Bilinear(size, max(size // 2, 1), len(task.roles), dropout)

    def forward(self, batch: Propositions) -> Tensor:
        real = batch.text.real
        tag_logits, states = self.lower(batch.text)
        with pyro.plate("sentences", len(batch), dim=-1):
            tags = pyro.sample("tags", _masked_categorical(tag_logits, real), obs=batch.tags)
            parse = None
            if self.syntax != "none":
                parse = _one_hot(
                    pyro.sample("tree", self.trees(states, batch.text), obs=batch.tree)
                )
                relations = _masked_categorical(self.head.relations(states, parse.to(states)), real)
                with poutine.scale(scale=_RELATION_WEIGHT):
                    pyro.sample("relations", relations, obs=batch.relations)
            logits, filled = self.upper(states, real, parse, (tags % 2 == 1) & real)
            roles = _masked_categorical(logits, filled[..., None] & real[:, None])
            return pyro.sample("roles", roles, obs=batch.roles)

    def lower(self, text: Text) -> tuple[Tensor, Tensor]:
        """The tags' logits, and the states that the syntactic head reads."""
        states = self.layers[0](self.project(self.encoder(text).words), text.real)
        logits = self.tag(states)
        for layer in self.layers[1 : len(self.layers) // 2]:
            states = layer(states, text.real)
        return logits, states

    def trees(self, states: Tensor, text: Text) -> TorchDistribution:
        arcs = self.head(states, text.real)
        if self.syntax == "tree":
            return DependencyCRF(arcs, text.lengths.clamp(min=1), projective=False)
        return _masked_categorical(arcs, text.real)

    def upper(
        self, states: Tensor, real: Tensor, parse: Tensor | None, predicates: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Role logits ``[B, P, N, R]`` for each predicate in order, and which slots are filled."""
        for number, layer in enumerate(self.layers[len(self.layers) // 2 :]):
            states = layer(states, real, None if number or parse is None else parse.to(states))
        slots = predicates.byte().argsort(dim=-1, descending=True, stable=True)
        slots = slots[:, : max(int(predicates.sum(-1).max()), 1)]
        return self.role(states, slots), predicates.gather(-1, slots)


def _masked_categorical(logits: Tensor, real: Tensor) -> TorchDistribution:
    return Categorical(logits=logits).mask(real).to_event(real.dim() - 1)


def _one_hot(heads: Tensor) -> Tensor:
    return F.one_hot(heads, heads.size(-1) + 1)


Built = System[Config, RoleLabelling, LISA]


def build(config: Config, task: RoleLabelling) -> tuple[LISA, PriorGuide]:
    model = LISA(config, task)
    return model, PriorGuide("roles", model)


def objective(system: Built) -> Surrogate:
    def smoothed(roles: AnyDistribution, gold: Tensor) -> Tensor:
        logits, real = roles.base_dist.base_dist.logits, roles.base_dist._mask
        uniform = logits.mean(-1).where(real, 0.0).sum((-2, -1))
        return -torch.lerp(roles.log_prob(gold), uniform, system.config.smoothing)

    return Surrogate("roles", smoothed)


def _likeliest(model: LISA, states: Tensor, text: Text) -> Tensor:
    if model.syntax == "tree":
        return model.trees(states, text).mode
    return model.head(states, text.real).argmax(-1)


def predict(system: Built, batch: Propositions) -> Labelled:
    config, task, model, _ = system
    text, tree, parse, relations = batch.text, None, None, None
    logits, states = model.lower(text)
    predicates = logits.softmax(-1)[..., 1::2].sum(-1) > 0.5
    if config.given_predicates and batch.predicates is not None:
        predicates = batch.predicates
    predicates = predicates & text.real
    if config.syntax != "none":
        tree = batch.tree if config.given_parse else _likeliest(model, states, text)
        assert tree is not None
        parse = _one_hot(tree).to(states)
        relations = model.head.relations(states, parse).argmax(-1)
    scores = model.upper(states, text.real, parse, predicates)[0].log_softmax(-1)
    moves = task.allowed().to(scores).log()
    roles = LinearChainCRF(scores, moves, text.lengths.clamp(min=1)[:, None], start=moves[0])
    best = roles.mode
    confidence = roles.marginals.gather(-1, best[..., None])[..., 0]
    return Labelled(logits.argmax(-1), tree, relations, predicates, best, confidence)


def attention(system: Built, example: Proposition) -> dict[str, pd.DataFrame]:
    model, text, size = system.model, system.task.collate([example]).text, len(example)
    if model.syntax == "none":
        return {}
    states = model.lower(text)[1]
    trees: AnyDistribution = model.trees(states, text)
    weights = trees.marginals if model.syntax == "tree" else trees.base_dist.base_dist.probs
    weights = weights[0, :size, : size + 1].cpu().numpy()
    return {"syntax": pd.DataFrame(weights, [*example.tokens], ["<root>", *example.tokens])}


ENTRY = Entry(
    name="lisa",
    paper="Strubell et al. (2018), Linguistically-Informed Self-Attention for Semantic Role "
    "Labeling",
    task=RoleLabelling,
    config=Config,
    estimators=("exact",),
    build=build,
    objective=objective,
    budget=Budget(steps=500, epochs=40),
    predict=predict,
    abilities=[AttentionMaps(attention)],
)
