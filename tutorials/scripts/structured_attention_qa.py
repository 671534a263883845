"""Train the chain over facts with stock Pyro SVI. Nothing is sampled: the loss is the answers'."""

import pandas as pd
import pyro
from pyro.infer import SVI, Trace_ELBO
from torch import nn

import pyro_nlp
from pyro_nlp.catalogue.attention import structured_attention_qa
from pyro_nlp.data import Table
from pyro_nlp.tasks import QuestionAnswering, Stories

DATA = pd.DataFrame(
    [
        ("The key is in the box. The box is in the attic.", "Where is the key?", "attic"),
        ("The box is in the shed. The key is in the box.", "Where is the key?", "shed"),
    ],
    columns=["facts", "question", "label"],
)


def build() -> tuple[nn.Module, nn.Module, list[Stories]]:
    config = structured_attention_qa.Config(hidden_size=16, hops=2)
    examples = QuestionAnswering.parse(config, Table(DATA), labels=True)
    task = QuestionAnswering.fit(config, examples)
    return *structured_attention_qa.build(config, task), [task.collate(task.encode(examples))]


def train(model: nn.Module, guide: nn.Module, batches: list[Stories]) -> list[float]:
    model, guide = pyro_nlp.register(model, guide)
    svi = SVI(model, guide, pyro.optim.Adam({"lr": 0.01}), Trace_ELBO())
    return [sum(svi.step(batch) for batch in batches) for _ in range(40)]


if __name__ == "__main__":
    pyro.set_rng_seed(0)
    model, guide, batches = build()
    losses = train(model, guide, batches)
    print(f"loss {losses[0]:.1f} -> {losses[-1]:.1f}")
    print("hops by facts:", model.attention(*model.eval().read(batches[0])).weights.detach())
