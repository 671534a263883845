"""Options, schedule, interpolation and imputation shared by the sentence VAEs."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

import pyro
import torch
from pyro import poutine
from torch import Tensor, nn

from ...data import InputError, Text
from ...data.options import PerCall, Size
from ...data.vocabulary import END, UNKNOWN
from ...inference import Budget, FromPrior, Pathwise, Phase, Schedule, Stream
from ...inference.traces import AnyDistribution, distribution
from ...networks import Encoder, LastStateEncoder
from ...networks.sentences.unconditioned import Unconditioned
from ...tasks import Example, LanguageModelling, Texts
from ...tasks.base import Examples, Row
from .. import autoencoders, bounds
from ..abilities import Ability, Codes, Figures, Imputation, Interpolation, Rows, Sampling, Summary
from ..autoencoders import Autoencoder, CodeOptions, annealing, elbo_schedule, encode, enriched
from ..entry import System
from ..generation import reported, sample, written
from .decoding import BUDGET, DecoderOptions, sequence_decoder

_REMEDIES = (
    "fix the KL (--posterior vmf), weaken the decoder (--word-dropout 0.4, or --decoder cnn "
    "--field 3), give the KL a floor (--free-bits 0.2), anneal it (--anneal-steps 5000), or help "
    "the guide keep up (--updates aggressive, or --refine-steps 5); after a short run, train longer"
)
_ROUNDS = 3  # of imputation


@dataclass(frozen=True, kw_only=True)
class AutoencoderOptions(DecoderOptions, CodeOptions):
    latent_size: Size = 32  # dimensions of the code
    # The guide's LSTM starts at random, or from a language model that is first trained on the text.
    encoder_start: Literal["random", "language-model"] = "random"
    beam_size: PerCall[Size] = 5  # hypotheses kept in the search for a code's likeliest text


class SentenceModel(Autoencoder):
    def __init__(self, config: AutoencoderOptions, task: LanguageModelling) -> None:
        super().__init__(config, config.latent_size)
        self.decoder = sequence_decoder(config, task, config.latent_size)

    def sizes(self, text: Text) -> Tensor:
        return self.decoder.sizes(text)


Coded = System[AutoencoderOptions, LanguageModelling, SentenceModel]


def sentence_encoder(config: AutoencoderOptions, task: LanguageModelling) -> Encoder:
    return enriched(LastStateEncoder(task.words, config.embedding_size, config.hidden_size), task)


def schedule(system: Coded, texts: Examples, _: Examples) -> Schedule:
    config, stream = system.config, Stream(texts, system.config.batch_size)
    before = []
    if config.encoder_start == "language-model":
        budget = Budget(steps=200, time=0.1, warm_up=True)
        before.append(Phase("language model", _pretraining(system), [stream], budget, ["guide"]))
    return elbo_schedule(system, Pathwise(kl=annealing(config)), stream, BUDGET, before)


def _pretraining(system: Coded) -> FromPrior:
    """Trains the guide's LSTM as a language model."""
    plain = replace(system.config, decoder="lstm", word_dropout=0.0)
    reader = Unconditioned(decoder := sequence_decoder(plain, system.task, 0))
    own = next(x for x in system.guide.modules() if isinstance(x, LastStateEncoder))
    decoder.embed, decoder.lstm = own.embed, own.lstm

    def program(batch: Texts) -> None:
        with pyro.plate("texts", len(batch), dim=-1):
            pyro.sample("words", reader(len(batch)), obs=decoder.value(batch.text))

    objective = FromPrior(program)
    objective.output = decoder.output  # trained and checkpointed, but in no saved model
    return objective


def words_given(system: Coded, codes: Tensor) -> AnyDistribution:
    """The model's distribution over sentences, given ``codes [B, K]``."""
    story = poutine.condition(system.model, {"code": codes})
    return distribution(story, system.task.blank(len(codes)), "words")


def _likeliest(system: Coded, codes: Tensor) -> tuple[Tensor, Tensor]:
    words = words_given(system, codes)
    values, log_probs = words.beam_search(system.config.beam_size, best_only=True)
    return values[0], log_probs[0]


def reconstruct(system: Coded, batch: Texts) -> Rows:
    values, log_probs = _likeliest(system, encode(system, batch))
    return written(system.task, system.model.decoder, values, log_probs, "prediction")


def interpolate(system: Coded, ends: Sequence[Example], steps: int) -> Rows:
    """Decodes points on the line between two codes, projected onto the sphere for vMF."""
    first, last = encode(system, system.task.collate(ends))
    positions = torch.linspace(0, 1, steps).to(first)
    codes = first.lerp(last, positions[:, None])
    if system.model.spherical:
        codes = nn.functional.normalize(codes, dim=-1)
    rows = reported(written(system.task, system.model.decoder, _likeliest(system, codes)[0]))
    pairs = zip(positions.tolist(), rows, strict=True)
    return [{"position": round(position, 6), **row} for position, row in pairs]


def impute(system: Coded, example: Example) -> str:
    """Fills the gaps by alternately encoding the text and searching for the best words."""
    config, task, _, _ = system
    gaps = [token == "_" for token in example.tokens]
    if not any(gaps) or len(gaps) > config.max_words:
        raise InputError(
            f"Give at most {config.max_words} words, with _ between spaces for each missing one."
        )
    allowed = nn.functional.one_hot(torch.tensor([*example.ids, END]), len(task.words)).bool()
    allowed[:-1][gaps] = torch.arange(len(task.words)) > END
    ids = [UNKNOWN if gap else i for i, gap in zip(example.ids, gaps, strict=True)]
    for _ in range(_ROUNDS):
        code = encode(system, task.collate([replace(example, ids=ids)]))
        words = words_given(system, code)
        best, _ = words.beam_search(config.beam_size, allowed=allowed.to(code.device))
        ids = best[0, 0, : len(gaps)].tolist()
    pairs = zip(example.tokens, ids, gaps, strict=True)
    return " ".join(task.words.symbols[i] if gap else token for token, i, gap in pairs)


def summarize(system: Coded, texts: Sequence[Example], dev: Sequence[Example]) -> Row:
    figures = autoencoders.figures(system, bounds.some(dev or texts, 1000), False)
    return {"figures": figures, "warnings": bounds.posterior_collapse(figures, _REMEDIES)}


ABILITIES: Sequence[Ability] = (
    Figures(autoencoders.figures),
    Summary(summarize),
    Codes(encode),
    Sampling(sample),
    Interpolation(interpolate),
    Imputation(impute),
)
