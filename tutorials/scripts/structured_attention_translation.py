"""Train segmentation attention with stock Pyro SVI. Gradients pass through the marginals."""

import pandas as pd
import pyro
from pyro.infer import SVI, Trace_ELBO
from torch import nn

import pyro_nlp
from pyro_nlp.catalogue.attention import structured_attention_translation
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
    config = structured_attention_translation.Config(embedding_size=16, hidden_size=16, min_count=1)
    examples = Translation.parse(config, Table(DATA), labels=True)
    task = Translation.fit(config, examples)
    return *structured_attention_translation.build(config, task), [
        task.collate(task.encode(examples))
    ]


def train(model: nn.Module, guide: nn.Module, batches: list[Bitext]) -> list[float]:
    model, guide = pyro_nlp.register(model, guide)
    svi = SVI(model, guide, pyro.optim.Adam({"lr": 0.01}), Trace_ELBO())
    return [sum(svi.step(batch) for batch in batches) for _ in range(30)]


if __name__ == "__main__":
    pyro.set_rng_seed(0)
    model, guide, batches = build()
    losses = train(model, guide, batches)
    print(f"loss {losses[0]:.1f} -> {losses[-1]:.1f}")
    print("transitions:", model.translator.attention.transitions.detach())
