"""Translation, with each word attending to segments of the source."""

import math
from dataclasses import dataclass

import pyro
import torch
from pyro import poutine
from torch import Tensor

from ...data.options import Scale, Size
from ...guides import PriorGuide
from ...inference import Objective
from ...inference.traces import log_prob, returned
from ...networks.attention.translator import Steps, Translations
from ...tasks import Bitext, Translation
from ..entry import Entry, System
from . import translators
from .structures import ESTIMATORS, PAPER, StructureOptions, objective

_DRAWS = 64  # for the perplexity of a latent selection
_PENALTY = 0.005  # the paper's L2 penalty on the chain's transitions


@dataclass(frozen=True, kw_only=True)
class Config(translators.TranslatorOptions, StructureOptions):
    samples: Size = 16  # selections drawn for each word under --latent
    total: Scale = 2.0  # what a word's structured or sigmoid weights are rescaled to sum to


class SegmentingTranslator(translators.TranslationModel):
    """Segmentation attention for translation (Kim et al., 2017). For each of the W target words:

    context = the source's states, under the marginals of a chain of on and off    [W, size]
    target  ~ softmax(MLP(decoder state, context))                                 [W]

    With ``latent``, each word's "selection" ``[W, N]`` is a sample site. The recurrence still
    receives the expected context, and so does decoding; the perplexity is a bound from draws. If
    the batch has no target, "target" is a whole translation ``[B, length]``, decoded likewise.

    Departures: the encoder and the decoder each have one small layer, and the encoder is
    bidirectional. The model reads words, where the paper reads Japanese characters. The value that
    attention reads at a position includes that word's vector. The output is an adaptive softmax.
    Training uses Adam and weight averaging.
    """

    def __init__(self, config: Config, task: Translation) -> None:
        super().__init__()
        self.latent = config.latent
        self.translator = translators.translator(
            config, task, kind=config.attention, total=config.total, backend=config.backend
        )

    def forward(self, batch: Bitext) -> Steps | Tensor:
        if batch.target is None:
            with pyro.plate("pairs", len(batch), dim=-1):
                return pyro.sample("target", self.translations(batch))
        steps, layer = self.translator(batch.text, batch.target), self.translator.attention
        with pyro.plate("words", len(steps.rows), dim=-1):
            contexts = steps.contexts
            if self.latent:
                selection = pyro.sample("selection", layer.chain(steps.scores, steps.lengths))
                contexts = steps.under(layer.rescaled(selection.to(contexts.dtype)))
            words = self.translator.words(steps.states, contexts)
            pyro.sample("target", words, obs=batch.target.flat)
        return steps

    def translations(self, batch: Bitext, positions: int | None = None) -> Translations:
        return Translations(self.translator, batch.text, batch.limits)

    def read(self, batch: Bitext) -> tuple[Tensor, dict[str, Tensor]]:
        (rounds, draws), fits = (_DRAWS // 8, 8) if self.latent else (1, 1), []
        for _ in range(rounds):
            with pyro.plate("draws", draws, dim=-2):
                trace = poutine.trace(self).get_trace(batch)
            fits.append(log_prob(trace.nodes["target"]))
        weights = returned(trace).weights
        shares = weights / weights.sum(-1, keepdim=True).clamp(min=1e-12)
        return torch.cat(fits).logsumexp(0) - math.log(rounds * draws), {"prior": shares}


Built = System[Config, Translation, SegmentingTranslator]


def build(config: Config, task: Translation) -> tuple[SegmentingTranslator, PriorGuide]:
    model = SegmentingTranslator(config, task)
    return model, PriorGuide("target", model, has_latents=config.latent)


def penalised(system: Built) -> Objective:
    config, moves = system.config, system.model.translator.attention.transitions
    return objective(config, penalty=lambda: _PENALTY * moves.square().sum(), name="translation")


ENTRY = Entry(
    name="structured-attention-translation",
    paper=PAPER,
    task=Translation,
    config=Config,
    estimators=ESTIMATORS,
    build=build,
    objective=penalised,
    budget=translators.BUDGET,
    predict=translators.predict,
    abilities=translators.ABILITIES,
)
