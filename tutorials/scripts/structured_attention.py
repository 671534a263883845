"""Train syntactic attention with stock Pyro SVI, with the trees as sample sites.

The guide proposes them from their prior, and TraceGraph_ELBO credits each with the label.
"""

import pandas as pd
import pyro
from pyro.infer import SVI, TraceGraph_ELBO
from torch import nn

import pyro_nlp
from pyro_nlp.catalogue.attention import structured_attention
from pyro_nlp.data import Table
from pyro_nlp.tasks import Compared, Entailment

DATA = pd.DataFrame(
    [
        ("a red fox runs", "a fox runs", "entailment"),
        ("a fox runs", "no fox runs", "contradiction"),
        ("a heron waits", "an old heron waits", "neutral"),
    ],
    columns=["source", "target", "label"],
)


def build() -> tuple[nn.Module, nn.Module, list[Compared]]:
    config = structured_attention.Config(embedding_size=16, hidden_size=16, latent=True)
    examples = Entailment.parse(config, Table(DATA), labels=True)
    task = Entailment.fit(config, examples)
    return *structured_attention.build(config, task), [task.collate(task.encode(examples))]


def train(model: nn.Module, guide: nn.Module, batches: list[Compared]) -> list[float]:
    model, guide = pyro_nlp.register(model, guide)
    svi = SVI(model, guide, pyro.optim.Adam({"lr": 0.01}), TraceGraph_ELBO())
    return [sum(svi.step(batch) for batch in batches) for _ in range(30)]


if __name__ == "__main__":
    pyro.set_rng_seed(0)
    model, guide, batches = build()
    losses = train(model, guide, batches)
    print(f"loss {losses[0]:.1f} -> {losses[-1]:.1f}")
    print("p(label):", model.eval().logits(batches[0]).softmax(-1).detach())
