from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Literal

import pyro
import torch
from pyro import poutine
from pyro.distributions import Bernoulli, Categorical, Uniform
from torch import Tensor, nn

from ...data import InputError
from ...data.options import PerCall, Scale, Size
from ...distributions import HypersphericalUniform
from ...guides import EditGuide
from ...inference import Budget, Group, Pathwise, Phase, Schedule, Strategy, Stream, parallel
from ...inference.seeding import seeded
from ...inference.strategies import Step
from ...inference.traces import run
from ...networks import Prototypes, Reconstruction
from ...networks.layers import evaluating
from ...networks.sentences.unconditioned import Unconditioned
from ...networks.sequences import padded
from ...tasks import Example
from ...tasks.base import Examples
from ...tasks.sentences.edits import UNEDITED, Edits, SentenceEditing, edit_of
from .. import generation
from ..abilities import Codes, Editing, Figures, Rows, Sampling, Summary
from ..entry import Entry, System
from .decoding import BUDGET, sequence_decoder
from .edit_figures import EditorOptions, best_share, measure, summarize

_REFIT = 200  # updates between fits of the probability of editing


@dataclass(frozen=True, kw_only=True)
class Config(EditorOptions):
    latent_size: Size = 32  # dimensions of the edit vector; an even number
    kappa: Scale = 15.0  # the guide's fixed concentration; a larger one gives a larger KL
    max_length: Scale = 10.0  # the largest norm of an edit vector
    length_noise: Scale = 5.0  # width of the guide's uniform distribution over that norm
    copying: Literal["none", "any"] = "any"  # whether the editor can point at the prototype's words
    beam_size: PerCall[Size] = 5  # hypotheses kept in the search for an edit's likeliest text

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.latent_size % 2:
            raise InputError(f"--latent-size is {self.latent_size}; give an even number.")
        if self.length_noise > self.max_length or self.editor_share == 0:
            raise InputError(
                "Give --length-noise at most --max-length, and --editor-share above 0."
            )


class PrototypeEditor(nn.Module):
    """Generating sentences by editing prototypes (Guu et al., 2018).

    edited    ~ Bernoulli(editor_share); if it is 0, words ~ language model, and otherwise:
    prototype ~ Uniform(the training sentences)           [..., B]
    length    ~ Uniform(0, max_length)                    [..., B]
    direction ~ Uniform(the unit sphere)                  [..., B, K]
    words     ~ editor(prototype, length * direction)     [..., B, N]

    Each batch fixes ``edited`` and ``prototype``, so only the edit vector is inferred. Training
    sums the ELBO over pairs of a sentence and a similar one as its prototype. Evaluation adds a
    sentence's probabilities under the language model and under its nearest prototypes.

    Departures: the editor can copy the prototype's words. Each sentence is trained with a few of
    its neighbours as prototypes, not with all. The edit vector has fewer dimensions and more noise,
    so that its constant KL is 3.4 nats instead of over 30. The guide has word vectors of its own,
    which are not pre-trained. The networks are smaller.
    """

    share: Tensor

    def __init__(self, config: Config, task: SentenceEditing) -> None:
        super().__init__()
        self.config, self.prototypes = config, Prototypes(task.prototypes)
        self.from_scratch = Unconditioned(sequence_decoder(config, task, 0))
        self.decoder = self.from_scratch.decoder
        sizes = config.hidden_size, config.max_words + 1, config.dropout
        self.editor = Reconstruction(task.words, *sizes, config.copying, 1, config.latent_size)
        share = config.editor_share
        self.register_buffer("share", torch.tensor(share or 0.1), persistent=share is None)

    def forward(self, batch: Edits) -> Tensor:
        config = self.config
        words, zero = self.decoder.value(batch.text), self.decoder.embed.weight.new_zeros(())
        edited = zero.expand(len(batch)) + (batch.prototypes is not None)
        with pyro.plate("texts", len(batch), dim=-1):
            pyro.sample("edited", Bernoulli(self.share), obs=edited)
            if batch.prototypes is None:
                return pyro.sample("words", self.from_scratch(len(batch)), obs=words)
            choice = Categorical(logits=zero.expand(len(self.prototypes)), validate_args=False)
            prototype = pyro.sample("prototype", choice, obs=batch.prototypes)
            # Rounding may carry a length drawn by the guide just past max_length.
            length = pyro.sample("length", Uniform(zero, config.max_length * (1 + 1e-6)))
            sphere = HypersphericalUniform(config.latent_size, dtype=zero.dtype, device=zero.device)
            edit = length[..., None] * pyro.sample("direction", sphere)
            return pyro.sample("words", self.editor(self.prototypes(prototype), edit), obs=words)


Built = System[Config, SentenceEditing, PrototypeEditor, EditGuide]


def build(config: Config, task: SentenceEditing) -> tuple[PrototypeEditor, EditGuide]:
    model = PrototypeEditor(config, task)
    noise = config.kappa, config.length_noise, config.max_length
    guide = EditGuide(model.prototypes, task.words, config.latent_size, *noise, task.pretrained)
    return model, guide


class Sharing(Strategy):
    """Joint updates that periodically refit the probability of editing on the development data."""

    def __init__(self, system: Built) -> None:
        super().__init__()
        self.system = system

    def forward(self, step: Step) -> None:
        step.update()
        config, _, model, guide = self.system
        if step.held_out and config.editor_share is None and (step.number + 1) % _REFIT == 0:
            with evaluating(model, guide), seeded(0, config.device):
                share = best_share(self.system, step.held_out, model.share.item())
            model.share.fill_(parallel.agreed(share))


def schedule(system: Built, texts: Examples, _: Examples) -> Schedule:
    config, task, model, guide = system
    sentences = [Stream([edit_of(UNEDITED, text) for text in texts], config.batch_size)]
    pairs = [Stream(task.pairs(texts), config.batch_size)]
    groups = {
        "language model": Group(model.decoder, config.learning_rate),
        "editor": Group(nn.ModuleList([model.editor, guide]), config.learning_rate),
    }
    short = Budget(steps=334, epochs=7, time=0.6)  # short, since it has no early stopping
    first = Phase(
        "language model", Pathwise(), sentences, short, ["language model"], ends_on_average=True
    )
    second = Phase("editor", Pathwise(), pairs, BUDGET, ["editor"], strategy=Sharing(system))
    return Schedule(groups, [first, second])


def _spell(system: Built, values: Tensor) -> list[str]:
    return generation.spell(system.task, system.model.decoder, values)


def _draw(system: Built, count: int) -> dict[str, Tensor]:
    batch = system.task.collate([edit_of(0, Example(()))] * count)
    return {name: x["value"] for name, x in run(poutine.uncondition(system.model), batch).items()}


def encode(system: Built, batch: Edits) -> Tensor:
    """The edit vector that leads from the nearest prototype to each text."""
    return system.guide.center(system.guide.infer(batch))


def predict(system: Built, batch: Edits) -> Rows:
    prototypes = system.model.prototypes(batch.prototypes)
    edits = system.model.editor(prototypes, encode(system, batch))
    values, log_probs = (x[0] for x in edits.beam_search(system.config.beam_size, best_only=True))
    rows = generation.written(system.task, system.model.decoder, values, log_probs, "prediction")
    sources = _spell(system, prototypes)
    return [row | {"prototype": source} for row, source in zip(rows, sources, strict=True)]


def sample(system: Built, count: int, label: Hashable) -> Rows:
    """Samples edited sentences with their prototypes, and never sentences from scratch."""
    generation.refuse_label(label)
    drawn = _draw(system, count)
    sources = _spell(system, system.model.prototypes(drawn["prototype"]))
    rows = generation.written(system.task, system.model.decoder, drawn["words"])
    return generation.reported([{"prototype": x} | y for x, y in zip(sources, rows, strict=True)])


def edit(system: Built, texts: Sequence[Example], count: int) -> Rows:
    config, task, model, guide = system
    text = task.text(texts)
    prototype, *analogy = padded(text.ids, text.real, text.ids.size(1) + 1)
    if analogy:
        edits = model.editor(prototype, guide.center(guide.difference(*analogy)))
        values, log_probs = (x[:count] for x in edits.beam_search(max(count, config.beam_size)))
    else:
        drawn = _draw(system, count)
        edits = model.editor(prototype, drawn["length"][..., None] * drawn["direction"])
        values, log_probs = (x[0] for x in edits.beam_search(config.beam_size, best_only=True))
    found = log_probs.isfinite()
    rows = generation.written(task, model.decoder, values[found], log_probs[found])
    return generation.reported(rows)


ENTRY = Entry(
    name="prototype-editor",
    paper="Guu et al. (2018), Generating Sentences by Editing Prototypes",
    task=SentenceEditing,
    config=Config,
    estimators=("pathwise",),
    build=build,
    schedule=schedule,
    predict=predict,
    abilities=[
        Figures(measure),
        Summary(summarize),
        Sampling(sample),
        Codes(encode),
        Editing(edit),
    ],
)
