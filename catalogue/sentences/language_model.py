"""A language model: the sentence autoencoders' decoder with no code, and their baseline.

    words ~ decoder()    [..., B, N], left to right until the end symbol

It has no latent, so its guide is empty and its NLL is exact.

Departures from Mikolov et al. (2010): an LSTM or dilated convolutions replace the simple recurrent
network, no state is carried between sentences, and the output is an adaptive softmax.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import pyro
import torch
from torch import Tensor, nn

from ...data.vocabulary import END
from ...guides import NoGuide
from ...inference import FromPrior
from ...inference.traces import log_likelihood
from ...tasks import Example, LanguageModelling, Texts
from .. import bounds, generation
from ..abilities import Figures, Rows, Sampling
from ..entry import Entry, System, batches
from .decoding import BUDGET, DecoderOptions, sequence_decoder


@dataclass(frozen=True, kw_only=True)
class Config(DecoderOptions):
    pass


class LanguageModel(nn.Module):
    def __init__(self, config: Config, task: LanguageModelling) -> None:
        super().__init__()
        self.decoder = sequence_decoder(config, task, 0)

    def forward(self, batch: Texts) -> Tensor:
        no_code = self.decoder.embed.weight.new_zeros(len(batch), 0)
        with pyro.plate("texts", len(batch), dim=-1):
            return pyro.sample("words", self.decoder(no_code), obs=self.decoder.value(batch.text))


Built = System[Config, LanguageModelling, LanguageModel]


def build(config: Config, task: LanguageModelling) -> tuple[LanguageModel, NoGuide]:
    return LanguageModel(config, task), NoGuide()


def predict(system: Built, batch: Texts) -> Rows:
    """The likeliest next word, and the log-probability of the text as a whole sentence."""
    text, decoder = batch.text, system.model.decoder
    previous = nn.functional.pad(text.ids, (1, 0), value=END)
    states = decoder.states(previous, decoder.embed.weight.new_zeros(len(text), 0))
    best, ids = decoder.output.log_prob(states[range(len(text)), text.lengths]).max(-1)
    whole = log_likelihood(system.model, batch)
    return [
        {"prediction": system.task.spell([i]), "confidence": round(p, 6), "log_probability": total}
        for i, p, total in zip(ids.tolist(), best.exp().tolist(), whole.tolist(), strict=True)
    ]


def measure(system: Built, texts: Sequence[Example], thorough: bool) -> dict[str, float]:
    model, parts = system.model, []
    for batch in batches(system, texts if thorough else bounds.some(texts)):
        parts.append((log_likelihood(model, batch), model.decoder.sizes(batch.text)))
    log_probs, sizes = map(torch.cat, zip(*parts, strict=True))
    mean = log_probs.mean().item()
    return {"elbo": mean, "nll": -mean, **bounds.perplexities(log_probs, sizes)}


ENTRY = Entry(
    name="language-model",
    paper="Mikolov et al. (2010), Recurrent Neural Network Based Language Model",
    task=LanguageModelling,
    config=Config,
    estimators=("exact",),
    build=build,
    objective=FromPrior(),
    budget=BUDGET,
    predict=predict,
    abilities=[Figures(measure), Sampling(generation.sample)],
)
