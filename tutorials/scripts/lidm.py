"""Train the latent intention dialogue model with stock Pyro SVI: trackers first, then replies."""

import pandas as pd
import pyro
from pyro.infer import SVI, Trace_ELBO, TraceGraph_ELBO
from torch import nn

import pyro_nlp
from pyro_nlp.catalogue import System
from pyro_nlp.catalogue.language import lidm
from pyro_nlp.data.dialogues import DialogueTable
from pyro_nlp.data.domain import Domain
from pyro_nlp.tasks.dialogue import Dialogues
from pyro_nlp.tasks.turns import Turns

TEAS = [
    {"name": "Sencha", "colour": "green", "price": "4.20"},
    {"name": "Assam", "colour": "black", "price": "3.10"},
]
DOMAIN = Domain({"colour": ["green", "black"]}, ["price"], "name", TEAS, paraphrases={})
CONFIG = lidm.Config(intentions=3, hidden_size=16, dropout=0)


def dialogue(name: str, colour: str, price: str) -> list[dict[str, object]]:
    return [
        {"user": f"A {colour} tea", "system": f"Try {name}.", "inform": {"colour": colour}},
        {"user": "How much?", "system": f"It costs {price}.", "request": ["price"]},
    ]


def corpus() -> tuple[Dialogues, list[Turns]]:
    """A batch with the labels, and one without, whose intentions are latent."""
    table = DialogueTable(pd.DataFrame({"turns": [dialogue(**tea) for tea in TEAS]}), domain=DOMAIN)
    parts = [Dialogues.parse(CONFIG, table, labels) for labels in (True, False)]
    task = Dialogues.fit(CONFIG, parts[0])
    return task, [task.collate(task.encode(part)) for part in parts]


def build() -> tuple[nn.Module, nn.Module, list[Turns]]:
    task, batches = corpus()
    return *lidm.build(CONFIG, task), batches


def train(model: nn.Module, guide: nn.Module, batches: list[Turns]) -> list[float]:
    def trackers(batch: Turns) -> None:
        pyro.module(f"trackers-{id(model)}", model.tracking).story(batch)

    svi = SVI(trackers, lambda batch: None, pyro.optim.Adam({"lr": 0.02}), Trace_ELBO())
    for _ in range(20):
        svi.step(batches[0])
    # The model reads the trackers without gradients, so from here on they stay as they are.
    elbo = TraceGraph_ELBO(max_plate_nesting=1)
    svi = SVI(*pyro_nlp.register(model, guide), pyro.optim.Adam({"lr": 0.02}), elbo)
    return [sum(svi.step(batch) for batch in batches) for _ in range(25)]


if __name__ == "__main__":
    pyro.set_rng_seed(0)
    model, guide, batches = build()
    losses = train(model, guide, batches)
    print(f"loss {losses[0]:.1f} -> {losses[-1]:.1f}")
    system = System(CONFIG, corpus()[0], model, guide)
    for replies in lidm.ENTRY.predict(system, batches[1]):
        print(*replies)
