"""Train the partial CRF with stock Pyro SVI.

The guide is the exact posterior, so without dropout the ELBO is the exact marginal likelihood. SVI
estimates its gradient from one draw of the tags, where ``ExactEvidence`` needs none.
"""

import pandas as pd
import pyro
from pyro.infer import SVI, Trace_ELBO
from torch import nn

import pyro_nlp
from pyro_nlp.catalogue.tagging import partial_crf
from pyro_nlp.data import Table
from pyro_nlp.tasks import PartialSentences, PartialTagging

PLACES = pd.DataFrame(
    {"text": ["Ana left Oslo", "It snows in Lima"], "tags": ["O O B-LOC", "O ? O B-LOC"]}
)
PEOPLE = pd.DataFrame({"text": ["Ana sings", "Omar left Lima"], "tags": ["B-PER O", "B-PER O O"]})


def build() -> tuple[nn.Module, nn.Module, list[PartialSentences]]:
    config = partial_crf.Config(
        hidden_size=16, character_size=16, dropout=0, output_dropout=0, rarity=0
    )
    examples = PartialTagging.parse(
        config, PartialTagging.combine([Table(PLACES), Table(PEOPLE)]), labels=True
    )
    task = PartialTagging.fit(config, examples)
    model, guide = partial_crf.build(config, task)
    return model, guide, [task.collate(task.encode(examples))]


def train(model: nn.Module, guide: nn.Module, batches: list[PartialSentences]) -> list[float]:
    svi = SVI(*pyro_nlp.register(model, guide), pyro.optim.Adam({"lr": 0.02}), Trace_ELBO())
    return [sum(svi.step(batch) for batch in batches) for _ in range(40)]


if __name__ == "__main__":
    pyro.set_rng_seed(0)
    model, guide, batches = build()
    losses = train(model, guide, batches)
    print(f"loss {losses[0]:.1f} -> {losses[-1]:.1f}")
    print("tags given the annotation:", guide.posterior(batches[0]).mode.tolist())
