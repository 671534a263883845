"""Train the anchored CRF parser with stock Pyro SVI. The ELBO is the likelihood of the trees."""

import pandas as pd
import pyro
from pyro.infer import SVI, Trace_ELBO
from torch import nn

import pyro_nlp
from pyro_nlp.catalogue.parsing import anchored_crf_parser
from pyro_nlp.data import Table
from pyro_nlp.tasks import Bracketed, GrammarParsing

DATA = pd.DataFrame(
    {
        "tree": [
            "(S (NP (DT the) (NN fox)) (VP (VBZ runs)))",
            "(S (NP (DT a) (JJ grey) (NN heron)) (VP (VBZ sees) (NP (DT the) (NN fox))))",
        ]
    }
)


def build() -> tuple[nn.Module, nn.Module, list[Bracketed]]:
    config = anchored_crf_parser.Config(hidden_size=16, character_size=16)
    examples = GrammarParsing.parse(config, Table(DATA), labels=True)
    task = GrammarParsing.fit(config, examples)
    model, guide = anchored_crf_parser.build(config, task)
    return model, guide, [task.collate(task.encode(examples))]


def train(model: nn.Module, guide: nn.Module, batches: list[Bracketed]) -> list[float]:
    svi = SVI(*pyro_nlp.register(model, guide), pyro.optim.Adam({"lr": 0.02}), Trace_ELBO())
    return [sum(svi.step(batch) for batch in batches) for _ in range(25)]


if __name__ == "__main__":
    pyro.set_rng_seed(0)
    model, guide, batches = build()
    losses = train(model, guide, batches)
    print(f"loss {losses[0]:.1f} -> {losses[-1]:.1f}")
    print(
        "p(gold trees):",
        guide.eval().posterior(batches[0]).log_prob(batches[0].tree).exp().tolist(),
    )
