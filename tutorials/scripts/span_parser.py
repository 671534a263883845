"""Train the span parser with stock Pyro SVI.

SVI maximises the likelihood. For the paper's margin, use ``Surrogate`` as ``pyro_nlp.train`` does.
"""

import pandas as pd
import pyro
from pyro.infer import SVI, Trace_ELBO
from torch import nn

import pyro_nlp
from pyro_nlp.catalogue.parsing import span_parser
from pyro_nlp.data import Table
from pyro_nlp.tasks import Bracketed, Constituency

DATA = pd.DataFrame(
    {
        "tree": [
            "(S (NP (DT the) (NN fox)) (VP (VBZ runs)))",
            "(S (NP (DT a) (JJ grey) (NN heron)) (VP (VBZ sees) (NP (DT the) (NN fox))))",
        ]
    }
)


def build() -> tuple[nn.Module, nn.Module, list[Bracketed]]:
    config = span_parser.Config(hidden_size=16, character_size=16, width=32, layers=1)
    examples = Constituency.parse(config, Table(DATA), labels=True)
    task = Constituency.fit(config, examples)
    model, guide = span_parser.build(config, task)
    return model, guide, [task.collate(task.encode(examples))]


def train(model: nn.Module, guide: nn.Module, batches: list[Bracketed]) -> list[float]:
    svi = SVI(*pyro_nlp.register(model, guide), pyro.optim.Adam({"lr": 0.02}), Trace_ELBO())
    return [sum(svi.step(batch) for batch in batches) for _ in range(25)]


if __name__ == "__main__":
    pyro.set_rng_seed(0)
    model, guide, batches = build()
    losses = train(model, guide, batches)
    print(f"loss {losses[0]:.1f} -> {losses[-1]:.1f}")
    trees, _ = model.eval().scorer(batches[0])
    print("p(gold trees):", trees.log_prob(batches[0].tree).exp().tolist())
