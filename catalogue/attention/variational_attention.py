from dataclasses import dataclass
from typing import Literal

import pyro
import torch
from pyro import poutine
from pyro.distributions import Categorical
from torch import Tensor, nn

from ...data.options import PerCall, Size
from ...guides import AlignmentGuide, NoGuide
from ...inference import (
    Enumerated,
    FromPrior,
    Marginalized,
    ModelBaseline,
    Objective,
    ScoreFunction,
)
from ...inference.traces import log_prob, returned, run
from ...networks import LSTMEncoder, WordEmbedding
from ...networks.attention.translator import Steps, Translations
from ...tasks import Bitext, Translation
from ..entry import Entry, System
from . import translators


@dataclass(frozen=True, kw_only=True)
class Config(translators.TranslatorOptions):
    # The bound, enumerated or sampled; the exact marginal; or soft attention, with no latent.
    estimator: Literal["enumerate", "score", "exact", "soft"] = "enumerate"
    samples: Size = 1  # alignments drawn for each word by the score function
    guide_size: Size = 48  # units each way in the guide's two BiLSTMs
    positions: PerCall[Size] = 5  # decoding sums over this many of the likeliest source positions


class LatentAlignment(translators.TranslationModel):
    """Variational attention (Deng et al., 2018). For each of the W target words:

    alignment ~ Categorical(attention over the source)                  [..., W]
    target    ~ softmax(MLP(decoder state, that position's state))      [W]

    The recurrence receives the soft context, never the draw, so the words are a plate. The guide
    reads the whole target. Its sampled gradient has soft attention's log-probability as a baseline.
    Perplexity is from the exact marginal, and decoding uses no guide. If the batch has no target,
    "target" is a whole translation ``[B, length]``, with its alignments summed out.

    Departures: the encoder and the decoder each have one small layer, and attention is bilinear.
    The model writes whole words, with an adaptive softmax. The value that attention reads at a
    position includes that word's vector. The guide shares the model's word vectors, and has a
    learned preference for alignments near the diagonal. Weights are averaged over training. The
    paper's Gumbel and Dirichlet variants are not implemented.
    """

    def __init__(self, config: Config, task: Translation) -> None:
        super().__init__()
        self.soft = config.estimator == "soft"
        self.translator = translators.translator(config, task, kind="softmax")

    def forward(self, batch: Bitext) -> Steps | Tensor:
        if batch.target is None:
            with pyro.plate("pairs", len(batch), dim=-1):
                return pyro.sample("target", self.translations(batch))
        steps = self.translator(batch.text, batch.target)
        with pyro.plate("words", len(steps.rows), dim=-1):
            contexts = steps.contexts
            if not self.soft:
                contexts = steps.at(pyro.sample("alignment", Categorical(logits=steps.logits)))
            words = self.translator.words(steps.states, contexts)
            pyro.sample("target", words, obs=batch.target.flat)
        return steps

    def soft_log_probs(self, steps: Steps, batch: Bitext) -> Tensor:
        """Each target word's log-probability under soft attention, ``[W]``."""
        assert batch.target is not None
        return self.translator.words(steps.states, steps.contexts).log_prob(batch.target.flat)

    def translations(self, batch: Bitext, positions: int | None = None) -> Translations:
        positions = positions or batch.text.real.size(1)
        return Translations(
            self.translator, batch.text, batch.limits, 0 if self.soft else positions
        )

    def read(self, batch: Bitext) -> tuple[Tensor, dict[str, Tensor]]:
        if self.soft:
            trace = poutine.trace(self).get_trace(batch)
            return log_prob(trace.nodes["target"]), {"prior": returned(trace).weights}
        assert batch.target is not None
        everywhere = torch.arange(batch.text.real.size(1), device=batch.text.real.device)[:, None]
        parts = []  # A few positions at a time, since a long pair has very many.
        for some in everywhere.split(max(20_000 // len(batch.target.flat), 1)):
            sites = run(poutine.condition(self, {"alignment": some}), batch)
            parts.append(log_prob(sites["alignment"]) + log_prob(sites["target"]))
        joint, prior = torch.cat(parts).T, sites["alignment"]["fn"].probs
        return joint.logsumexp(-1), {"prior": prior, "posterior": joint.softmax(-1)}


Built = System[Config, Translation, LatentAlignment]


def build(config: Config, task: Translation) -> tuple[LatentAlignment, nn.Module]:
    model = LatentAlignment(config, task)
    if config.estimator in ("soft", "exact"):
        return model, NoGuide()
    source, target = (
        WordEmbedding(words, config.embedding_size, config.dropout, pretrained=pretrained)
        for words, pretrained in ((task.words, task.pretrained), (task.symbols, None))
    )
    source.words.weight = model.translator.lexicon.words.weight
    target.words.weight = model.translator.embed.weight
    encoders = [LSTMEncoder(side, config.guide_size) for side in (source, target)]
    return model, AlignmentGuide(encoders[0], encoders[1], config.dropout)


def objective(system: Built) -> Objective:
    if system.config.estimator == "score":
        baseline = ModelBaseline(system.model.soft_log_probs)
        return ScoreFunction(
            {"alignment": baseline}, system.config.samples, exact_kl=True, name="translation"
        )
    kinds = {"enumerate": Enumerated, "exact": Marginalized, "soft": FromPrior}
    return kinds[system.config.estimator](name="translation")


ENTRY = Entry(
    name="variational-attention",
    paper="Deng et al. (2018), Latent Alignment and Variational Attention",
    task=Translation,
    config=Config,
    estimators=("enumerate", "score", "exact", "soft"),
    build=build,
    objective=objective,
    budget=translators.BUDGET,
    predict=translators.predict,
    abilities=translators.ABILITIES,
)
