"""Train the latent-relation linker with stock Pyro SVI, through belief propagation.

SVI maximises the likelihood. For the paper's margin, use ``Surrogate`` as ``pyro_nlp.train`` does.
"""

import pandas as pd
import pyro
from pyro.infer import SVI, Trace_ELBO
from torch import nn

import pyro_nlp
from pyro_nlp.catalogue.linking import latent_relation_linker
from pyro_nlp.data import Table
from pyro_nlp.tasks import Linkable, Linking

ISLAND = {"entity": "Java_island", "prior": 0.3, "links": ["Bali"]}
LANGUAGE = {"entity": "Java_language", "prior": 0.7, "links": ["Kotlin"]}
DATA = pd.DataFrame(
    {
        "mentions": [
            [
                {"text": "Java", "entity": sense["entity"], "candidates": [ISLAND, LANGUAGE]},
                {"text": other, "entity": other, "candidates": [other]},
            ]
            for sense, other in ((ISLAND, "Bali"), (LANGUAGE, "Kotlin"))
        ]
    }
)


def build() -> tuple[nn.Module, nn.Module, list[Linkable]]:
    config = latent_relation_linker.Config(embedding_size=16)
    examples = Linking.parse(config, Table(DATA), labels=True)
    task = Linking.fit(config, examples)
    model, guide = latent_relation_linker.build(config, task)
    return model, guide, [task.collate(task.encode(examples))]


def train(model: nn.Module, guide: nn.Module, batches: list[Linkable]) -> list[float]:
    svi = SVI(*pyro_nlp.register(model, guide), pyro.optim.Adam({"lr": 0.02}), Trace_ELBO())
    return [sum(svi.step(batch) for batch in batches) for _ in range(25)]


if __name__ == "__main__":
    pyro.set_rng_seed(0)
    model, guide, batches = build()
    losses = train(model, guide, batches)
    print(f"loss {losses[0]:.1f} -> {losses[-1]:.1f}")
    print("p(candidates of Java):", model.eval().scores(batches[0])[:, 0].softmax(-1).tolist())
