from dataclasses import dataclass

import pandas as pd
import pyro
import torch
import torch.nn.functional as F
from pyro.distributions import Categorical
from torch import Tensor, nn

from ...data.options import Count, Depth, Positive, Rate, Size
from ...guides import PriorGuide
from ...inference import Budget
from ...networks import ChainAttention, PositionEncoder, WordEmbedding
from ...networks.attention.comparison import perceptron
from ...tasks import Answered, EncoderOptions, QuestionAnswering, QuestionOptions, Stories
from ...tasks.attention.questions import Question
from ..abilities import AttentionMaps
from ..entry import Entry, System
from .structures import ESTIMATORS, PAPER, StructureOptions, class_figures, objective

_TIME_NOISE = 0.1  # in training, the probability of a gap in the ages after each fact


@dataclass(frozen=True, kw_only=True)
class Config(QuestionOptions, StructureOptions, EncoderOptions):
    learning_rate: Positive = 0.002  # Adam's learning rate
    average: Rate = 0.998  # the saved weights are a running average that decays at this rate
    patience: Count = 15  # stop after this many epochs without a better development score
    samples: Size = 32  # chains drawn under --latent; with few, none holds all the right facts
    hops: Depth = 3  # facts in a chain
    hidden_size: Size = 64  # dimensions of every vector


class FactChain(nn.Module):
    """A chain CRF over supporting facts (Kim et al., 2017).

    context = the expected sum of the facts' values, under a LinearChainCRF with a step for each
              hop, whose scores are question . fact and fact . next fact        [B, size]
    label   ~ Categorical(MLP(question, context))                               [B]

    The supporting facts are unsupervised. With ``latent``, training samples the chain at the site
    "facts", and prediction uses its marginals. Softmax attention gives an end-to-end memory
    network.

    Departures: each fact is encoded once, as a position-encoded bag of words. Every hop takes its
    keys and values from linear maps of that vector, not from embedding tables of its own. An MLP
    predicts the answer. We train once, with Adam, where the paper keeps the best of many runs.
    """

    def __init__(self, config: Config, task: QuestionAnswering) -> None:
        super().__init__()
        self.latent, size = config.latent, config.hidden_size
        self.encoder = PositionEncoder(WordEmbedding(task.words, size, pretrained=task.pretrained))
        self.ages = nn.Parameter(0.1 * torch.randn(config.ages, size))
        self.attention = ChainAttention(
            size, size, config.attention, hops=config.hops, size=size, backend=config.backend
        )
        self.answer = nn.Sequential(
            perceptron(2 * size, size, 0.0), nn.Linear(size, len(task.labels))
        )

    def forward(self, batch: Stories) -> Tensor:
        question, facts = self.read(batch)
        with pyro.plate("questions", len(batch), dim=-1):
            if self.latent:
                chains = self.attention.structure(question, facts, batch.facts.lengths)
                context = self.attention.given(pyro.sample("facts", chains), facts).context
            else:
                context = self.attention(question, facts, batch.facts.lengths).context
            answers = Categorical(logits=self.logits(question, context))
            return pyro.sample("label", answers, obs=batch.labels)

    def read(self, batch: Stories) -> tuple[Tensor, Tensor]:
        """The questions ``[B, size]``, and their facts ``[B, N, size]`` marked with their ages."""
        sentences, rows = self.encoder.pool(batch.sentences), batch.facts.ids
        gaps = torch.ones_like(rows)
        if self.training:
            gaps = gaps + (torch.rand(rows.shape, device=rows.device) < _TIME_NOISE)
        ages = (gaps.cumsum(-1) - 1).clamp(max=len(self.ages) - 1)
        facts = F.embedding(rows, sentences) + F.embedding(ages, self.ages)
        return F.embedding(batch.questions, sentences), facts

    def logits(self, question: Tensor, context: Tensor) -> Tensor:
        return self.answer(torch.cat([question.expand_as(context), context], -1))


Built = System[Config, QuestionAnswering, FactChain]


def build(config: Config, task: QuestionAnswering) -> tuple[FactChain, PriorGuide]:
    model = FactChain(config, task)
    return model, PriorGuide("labels", model, has_latents=config.latent)


def predict(system: Built, batch: Stories) -> Answered:
    model, layer = system.model, system.model.attention
    inputs = *model.read(batch), batch.facts.lengths
    context, weights = layer(*inputs)
    facts = layer.structure(*inputs).mode if layer.kind == "structured" else weights.argmax(-1)
    return Answered(model.logits(inputs[0], context).softmax(-1), facts)


def attention(system: Built, example: Question) -> dict[str, pd.DataFrame]:
    facts = [" ".join(part.tokens) for part in example.parts()[1:]]
    weights = system.model.attention(*system.model.read(system.task.collate([example]))).weights
    hops = [f"hop {number + 1}" for number in range(weights.size(1))]
    return {"facts": pd.DataFrame(weights[0, :, : len(facts)].flip(-1).cpu().numpy(), hops, facts)}


ENTRY = Entry(
    name="structured-attention-qa",
    paper=PAPER,
    task=QuestionAnswering,
    config=Config,
    estimators=ESTIMATORS,
    build=build,
    objective=lambda system: objective(system.config),
    budget=Budget(steps=500, epochs=60),
    predict=predict,
    abilities=[class_figures(predict), AttentionMaps(attention)],
)
