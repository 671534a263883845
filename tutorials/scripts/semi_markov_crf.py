"""Train the semi-Markov CRF with stock Pyro SVI. The ELBO is the likelihood of the segments."""

import pandas as pd
import pyro
from pyro.infer import SVI, Trace_ELBO
from torch import nn

import pyro_nlp
from pyro_nlp.catalogue.tagging import semi_markov_crf
from pyro_nlp.data import Table
from pyro_nlp.tasks import Segmentation, Segmented

DATA = pd.DataFrame(
    [
        ("Ships leave Buenos Aires daily", "O O B-LOC I-LOC O"),
        ("It snows in Oslo", "O O O B-LOC"),
        ("Lima lies north of La Paz", "B-LOC O O O B-LOC I-LOC"),
    ],
    columns=["text", "tags"],
)


def build() -> tuple[nn.Module, nn.Module, list[Segmented]]:
    config = semi_markov_crf.Config(hidden_size=16, character_size=16, max_segment=3)
    examples = Segmentation.parse(config, Table(DATA), labels=True)
    task = Segmentation.fit(config, examples)
    model, guide = semi_markov_crf.build(config, task)
    return model, guide, [task.collate(task.encode(examples))]


def train(model: nn.Module, guide: nn.Module, batches: list[Segmented]) -> list[float]:
    svi = SVI(*pyro_nlp.register(model, guide), pyro.optim.Adam({"lr": 0.02}), Trace_ELBO())
    return [sum(svi.step(batch) for batch in batches) for _ in range(25)]


if __name__ == "__main__":
    pyro.set_rng_seed(0)
    model, guide, batches = build()
    losses = train(model, guide, batches)
    print(f"loss {losses[0]:.1f} -> {losses[-1]:.1f}")
    print(
        "p(gold segments):",
        guide.eval().posterior(batches[0]).log_prob(batches[0].segments).exp().tolist(),
    )
