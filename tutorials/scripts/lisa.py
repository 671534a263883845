"""Train LISA with stock Pyro SVI. Every site is observed, so the ELBO is the likelihood."""

import pandas as pd
import pyro
from pyro.infer import SVI, Trace_ELBO
from torch import nn

import pyro_nlp
from pyro_nlp.catalogue.attention import lisa
from pyro_nlp.data import Table
from pyro_nlp.tasks import Propositions, RoleLabelling

DATA = pd.DataFrame(
    [
        ("the fox runs", "DET NOUN VERB", "2 3 0", [{"predicate": 2, "roles": "_ ARG0 V"}]),
        ("herons eat fish", "NOUN VERB NOUN", "2 0 2", [{"predicate": 1, "roles": "ARG0 V ARG1"}]),
    ],
    columns=["text", "upos", "heads", "frames"],
)


def build() -> tuple[nn.Module, nn.Module, list[Propositions]]:
    config = lisa.Config(width=16, heads=2, layers=2, character_size=16)
    examples = RoleLabelling.parse(config, Table(DATA), labels=True)
    task = RoleLabelling.fit(config, examples)
    return *lisa.build(config, task), [task.collate(task.encode(examples))]


def train(model: nn.Module, guide: nn.Module, batches: list[Propositions]) -> list[float]:
    model, guide = pyro_nlp.register(model, guide)
    svi = SVI(model, guide, pyro.optim.Adam({"lr": 0.01}), Trace_ELBO())
    return [sum(svi.step(batch) for batch in batches) for _ in range(30)]


if __name__ == "__main__":
    pyro.set_rng_seed(0)
    model, guide, batches = build()
    losses = train(model, guide, batches)
    print(f"loss {losses[0]:.1f} -> {losses[-1]:.1f}")
    text = batches[0].text
    print("heads:", model.head(model.eval().lower(text)[1], text.real).argmax(-1).tolist())
