from collections.abc import Hashable
from dataclasses import dataclass, replace
from functools import partial
from typing import Literal, cast

import pyro
from torch import Tensor, nn

from ...data import InputError
from ...data.language.actions import is_word
from ...data.options import Scale, Size, Weight
from ...guides import SequenceGuide
from ...inference import (
    AffineBaseline,
    Budget,
    KLControl,
    Objective,
    Phase,
    Schedule,
    ScoreFunction,
    SelfTraining,
    Stream,
)
from ...networks import LanguageModel, LSTMEncoder, Reconstruction, WordEmbedding
from ...tasks import Pairs, ParsingOptions, SemanticParsing
from ...tasks.base import Examples
from ..abilities import Rows, Sampling, UnlabelledText
from ..entry import Entry, System
from ..estimators import BaselineName, score_function
from .latent_sequences import Part, SequenceOptions, draw, pretrain_then
from .pretrained_prior import PretrainedPrior
from .tree_decoder import Derivations, Grammatical, TreeDecoder


@dataclass(frozen=True, kw_only=True)
class Config(ParsingOptions, SequenceOptions):
    baseline: Literal["language-model", BaselineName] = "language-model"  # the REINFORCE baseline
    samples: Size = 5  # programs taken for each unlabelled utterance
    draws: Literal["beam", "random"] = "beam"  # the best of a beam, which is biased, or samples
    signal_floor: Scale = 20.0  # the reward minus the baseline is clipped below at minus this
    self_training: bool = False  # learn from the parser's own guesses instead, for comparison
    kl_weight: Weight = 0.3  # KL weight in an unlabelled utterance's ELBO; the paper has 0.1


class StructVAE(nn.Module):
    """StructVAE (Yin et al., 2018).

    program   ~ a frozen language model of actions        [..., B, length], observed where known
    utterance ~ an attentional LSTM with copying(program)

    The guide is a transition-based parser under a grammar. On unlabelled utterances it is trained
    by REINFORCE on the results of a beam search. The baseline is ``a * log p(utterance) + c``,
    where p is a language model, and the reward minus the baseline is clipped from below.

    Departures: the networks are smaller. The prior and the reconstruction network read a program as
    the sequence of actions that builds it. In the parser, the state of a node's parent is added to
    the LSTM's output, not fed to its input. Before the joint phase, the reconstruction network also
    trains on the parser's guesses, because with few pairs it cannot tell good programs from bad.
    The baseline's a and c are fitted by least squares. The KL and the ELBO on unlabelled text each
    have the weight 0.3, not 0.1. Sampling restricts the prior to the parser's grammar. With
    --prior, a pretrained language model scores each program's text.
    """

    def __init__(
        self,
        prior: LanguageModel | PretrainedPrior,
        reconstruct: Reconstruction,
        language_model: LanguageModel,
    ) -> None:
        super().__init__()
        self.prior, self.reconstruct, self.language_model = prior, reconstruct, language_model

    def forward(self, batch: Pairs) -> Tensor:
        with pyro.plate("pairs", len(batch), dim=-1):
            program = pyro.sample("program", self.prior.frozen(batch), obs=batch.target)
            return pyro.sample("utterance", self.reconstruct(program), obs=batch.source)

    def programs(self, batch: Pairs) -> None:
        """Pre-trains the prior."""
        with pyro.plate("pairs", len(batch), dim=-1):
            pyro.sample("program", self.prior(shape=(len(batch),)), obs=batch.target)

    def utterances(self, batch: Pairs) -> None:
        """Pre-trains the language model, which only the baseline uses."""
        with pyro.plate("pairs", len(batch), dim=-1):
            pyro.sample("utterance", self.language_model(shape=(len(batch),)), obs=batch.source)


Built = System[Config, SemanticParsing, StructVAE, SequenceGuide]


def build(config: Config, task: SemanticParsing) -> tuple[StructVAE, SequenceGuide]:
    symbols, size, dropout, rare = task.symbols, config.hidden_size, config.dropout, task.rare_words
    embedding = WordEmbedding(task.words, size, dropout, rarity=0.5, pretrained=task.pretrained)
    encoder = LSTMEncoder(embedding, max(size // 2, 1))
    parser = TreeDecoder(
        task.transitions, symbols, size, task.target_length, dropout, memory_size=encoder.size
    )
    own = partial(LanguageModel, symbols, size, task.target_length, dropout, rare_words=rare)
    model = StructVAE(
        PretrainedPrior(task) if config.prior else own(),
        Reconstruction(symbols, size, task.source_length, dropout / 2, "any", rare),
        LanguageModel(symbols, size, task.source_length, dropout, rare_words=rare),
    )
    return model, SequenceGuide("program", encoder, parser)


def _objective(system: Built) -> Objective:
    config, language_model = system.config, system.model.language_model
    if config.self_training:
        return SelfTraining(config.beam_size)
    return score_function(
        "program",
        config,
        system.task,
        AffineBaseline(lambda batch: language_model.frozen().log_prob(batch.source)),
        beam=config.draws == "beam",
        floor=-config.signal_floor,
        kl=[KLControl(("program",), end=config.kl_weight)],
    )


def schedule(system: Built, labeled: Examples, unlabeled: Examples) -> Schedule:
    config, _, model, guide = system
    size, time = config.batch_size, 0.8 if unlabeled else 2.0
    parts = [
        Part("prior", model.prior, model.programs, labeled, Budget(320, 5, time=0.15)),
        Part("reconstruction", model.reconstruct, model, labeled, Budget(200, 8, time=0.2)),
        Part("parser", guide, guide.supervised, labeled, Budget(640, 40, time=time)),
    ]
    streams = [Stream(labeled, size), Stream(unlabeled, max(size // 2, 1), config.unlabeled_weight)]
    first = []
    if unlabeled:
        texts, budget = [*labeled, *unlabeled], Budget(400, time=0.25)
        parts.insert(
            0, Part("language model", model.language_model, model.utterances, texts, budget)
        )
    if unlabeled and not config.self_training:  # Train the reconstruction on guesses first.
        both = [Stream(labeled, max(size // 4, 1), 0.25), Stream(unlabeled, size)]
        guessing, budget = ScoreFunction(beam=True), Budget(450, time=0.9, warm_up=True)
        phase = Phase("guesses", guessing, both, budget, ["reconstruction"], frozen=[guide])
        first = [replace(phase, ends_on_average=True)]
    learners = [guide, model.reconstruct]
    return pretrain_then(config, parts, learners, _objective(system), streams, first)


def predict(system: Built, batch: Pairs) -> tuple[Tensor, Tensor, Tensor]:
    return cast(Derivations, system.guide.posterior(batch)).best(system.config.beam_size)


def sample(system: Built, count: int, label: Hashable) -> Rows:
    """Samples programs from the prior under the parser's grammar, and a text from each.

    The reconstruction can copy any action, so actions that are not words are removed.
    """
    parser = cast(TreeDecoder, system.guide.decoder)
    if isinstance(own := system.model.prior, PretrainedPrior):
        raise InputError("A pretrained prior writes no programs. Train without --prior to sample.")
    prior = Grammatical(own.frozen(), parser, system.task.unnamed())
    return [
        {"program": system.task.written(steps), "text": " ".join(filter(is_word, words))}
        for steps, words in draw(system, count, label, "program", "utterance", prior)
    ]


ENTRY = Entry(
    name="structvae",
    paper="Yin et al. (2018), StructVAE: Tree-structured Latent Variable Models for "
    "Semi-supervised Semantic Parsing",
    task=SemanticParsing,
    config=Config,
    estimators=("score",),
    build=build,
    schedule=schedule,
    predict=predict,
    abilities=[UnlabelledText(lambda config: not config.ignore_unlabeled), Sampling(sample)],
)
