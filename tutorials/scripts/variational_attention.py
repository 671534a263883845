"""Train variational attention with stock Pyro SVI, summing over each word's alignment."""

import pandas as pd
import pyro
from pyro.infer import SVI, TraceEnum_ELBO, config_enumerate
from torch import nn

import pyro_nlp
from pyro_nlp.catalogue.attention import variational_attention
from pyro_nlp.data import Table
from pyro_nlp.tasks import Bitext, Translation

DATA = pd.DataFrame(
    [
        ("der Reiher schläft", "the heron sleeps"),
        ("der Fuchs schläft", "the fox sleeps"),
        ("der Fuchs wartet", "the fox waits"),
    ],
    columns=["source", "target"],
)


def build() -> tuple[nn.Module, nn.Module, list[Bitext]]:
    config = variational_attention.Config(embedding_size=16, hidden_size=16, min_count=1)
    examples = Translation.parse(config, Table(DATA), labels=True)
    task = Translation.fit(config, examples)
    return *variational_attention.build(config, task), [task.collate(task.encode(examples))]


def train(model: nn.Module, guide: nn.Module, batches: list[Bitext]) -> list[float]:
    model, guide = pyro_nlp.register(model, guide)
    svi = SVI(
        model,
        config_enumerate(guide),
        pyro.optim.Adam({"lr": 0.01}),
        TraceEnum_ELBO(max_plate_nesting=1),
    )
    return [sum(svi.step(batch) for batch in batches) for _ in range(30)]


if __name__ == "__main__":
    pyro.set_rng_seed(0)
    model, guide, batches = build()
    losses = train(model, guide, batches)
    print(f"loss {losses[0]:.1f} -> {losses[-1]:.1f}")
    print("source positions:", guide.eval().posterior(batches[0]).mode.tolist())
