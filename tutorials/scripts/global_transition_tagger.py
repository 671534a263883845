"""Train the globally normalised tagger with stock Pyro SVI: locally first, then against a beam.

SVI compares gold with the final beam. ``pyro_nlp.train`` has early updates, by ``Surrogate``.
"""

import pandas as pd
import pyro
from pyro.infer import SVI, Trace_ELBO
from torch import nn

import pyro_nlp
from pyro_nlp.catalogue.transitions import global_transition_tagger
from pyro_nlp.data import Table
from pyro_nlp.tasks import Sentences, Tagging

DATA = pd.DataFrame(
    [
        ("Ships leave Buenos Aires daily", "O O B-LOC I-LOC O"),
        ("It snows in Oslo", "O O O B-LOC"),
        ("Lima lies north of La Paz", "B-LOC O O O B-LOC I-LOC"),
    ],
    columns=["text", "tags"],
)


def build() -> tuple[nn.Module, nn.Module, list[Sentences]]:
    config = global_transition_tagger.Config(hidden_size=16, character_size=16, beam_size=4)
    examples = Tagging.parse(config, Table(DATA), labels=True)
    task = Tagging.fit(config, examples)
    model, guide = global_transition_tagger.build(config, task)
    return model, guide, [task.collate(task.encode(examples))]


def train(model: nn.Module, guide: nn.Module, batches: list[Sentences]) -> list[float]:
    svi = SVI(*pyro_nlp.register(model, guide), pyro.optim.Adam({"lr": 0.02}), Trace_ELBO())
    losses = []
    for model.local in True, False:
        losses += [sum(svi.step(batch) for batch in batches) for _ in range(12)]
    return losses


if __name__ == "__main__":
    pyro.set_rng_seed(0)
    model, guide, batches = build()
    losses = train(model, guide, batches)
    print(f"loss {losses[0]:.1f} -> {losses[-1]:.1f}")
    print("best decisions:", model.eval().decisions(batches[0]).beam_search(4)[0][0].tolist())
