from dataclasses import dataclass

import pyro
import torch
from torch import Tensor

from ...data import InputError, Text
from ...data.options import Positive, Scale, Weight
from ...guides import PriorGuide
from ...networks.arcs import TaggedEmbedding
from ...networks.transitions.machines import ArcStandard
from ...tasks import Attached, DependencyOptions, DependencyParsing, Treebanked
from ..entry import Entry, System
from ..spelling import embedding
from .stepping import PAPER, GlobalTransitions, TransitionOptions, schedule


@dataclass(frozen=True, kw_only=True)
class Config(DependencyOptions, TransitionOptions):
    global_time: Scale = 1.5  # the global phase's time limit, relative to the local phase's
    global_rate: Positive = 0.001  # Adam's learning rate once the model is global
    rarity: Weight = 2.0  # a word seen n times is unknown with probability rarity / (rarity + n)


class TransitionParser(GlobalTransitions):
    """Globally normalised transition-based parser (Andor et al., 2016).

    decisions ~ exp(sum of rho(state, decision)) / Z: shift, left arc or right arc    [B, 2N]

    Departures, beside those of its base class: there is one hidden layer of 128 units, not two of
    1,024, and the beam holds 8 sequences, not 32. Words have a character BiLSTM and no pre-trained
    vectors. The parser reads the file's own parts of speech, not a tagger's k best. Training uses
    Adam, dropout and weight averaging.
    """

    machine: ArcStandard

    def forward(self, batch: Treebanked) -> Tensor:
        vectors = self.inputs(batch.text, batch.upos)
        with pyro.plate("sentences", len(batch), dim=-1):
            return pyro.sample("decisions", self.over(vectors, batch.text), obs=self.gold(batch))

    def gold(self, batch: Treebanked) -> Tensor | None:
        if batch.tree is None or batch.relations is None:
            return None
        lengths = batch.text.lengths.tolist()
        trees = zip(batch.tree.tolist(), batch.relations.tolist(), lengths, strict=True)
        paths = [self.machine.oracle(heads[:n], relations[:n]) for heads, relations, n in trees]
        if [len(path) for path in paths] != [2 * n for n in lengths]:
            raise InputError("A tree has crossing arcs or several roots. Leave its sentence out.")
        return Text.of(paths, self.machine.decisions, batch.tree.device).ids


Built = System[Config, DependencyParsing, TransitionParser]


def build(config: Config, task: DependencyParsing) -> tuple[TransitionParser, PriorGuide]:
    inputs = TaggedEmbedding(embedding(config, task), task.upos, config.dropout / 2)
    model = TransitionParser(config, ArcStandard(task.allowed().numpy()), inputs)
    return model, PriorGuide("tree", model)


def predict(system: Built, batch: Treebanked) -> Attached:
    trees = system.model.decisions(batch)
    paths, shares = trees.beam_search(system.config.beam_size)
    lengths = batch.text.lengths.clamp(min=1).repeat(len(paths))
    built = system.model.machine.arcs(paths.flatten(0, 1).cpu().numpy(), lengths.cpu().numpy())
    heads, relations = (torch.from_numpy(x).to(paths).unflatten(0, shares.shape) for x in built)
    return Attached(heads[0], relations[0], (shares.exp()[..., None] * (heads == heads[0])).sum(0))


ENTRY = Entry(
    name="global-transition",
    paper=PAPER,
    task=DependencyParsing,
    config=Config,
    estimators=("beam",),
    build=build,
    schedule=schedule,
    predict=predict,
)
