"""Train the CRF autoencoder by mixed EM: stock Pyro SVI for the encoder, and counts for theta."""

import pandas as pd
import pyro
import torch
from pyro.infer import SVI, Trace_ELBO
from torch import nn

import pyro_nlp
from pyro_nlp.catalogue.tagging import crf_autoencoder
from pyro_nlp.data import Table
from pyro_nlp.tasks import Regenerated, SemiSupervisedTagging

DATA = pd.DataFrame(
    [
        ("the fox runs", "DET NOUN VERB"),
        ("a heron waits", "DET NOUN VERB"),
        ("a fox", None),
        ("the boat waits", None),
    ],
    columns=["text", "tags"],
)


def build() -> tuple[nn.Module, nn.Module, list[Regenerated]]:
    config = crf_autoencoder.Config(
        hidden_size=16, character_size=16, dropout=0, output_dropout=0, rarity=0
    )
    examples = SemiSupervisedTagging.parse(config, Table(DATA), labels=True)
    task = SemiSupervisedTagging.fit(config, examples)
    model, guide = crf_autoencoder.build(config, task)
    return model, guide, [task.collate(task.encode(x)) for x in (examples[:2], examples[2:])]


def train(model: nn.Module, guide: nn.Module, batches: list[Regenerated]) -> list[float]:
    svi = SVI(*pyro_nlp.register(model, guide), pyro.optim.Adam({"lr": 0.02}), Trace_ELBO())
    losses = []
    for _ in range(8):
        losses += [sum(svi.step(batch) for batch in batches) for _ in range(3)]
        counts = torch.zeros_like(model.theta.frequencies)
        for batch in batches:
            weights = guide.posterior(batch).marginals.detach()
            if batch.tags is not None:
                weights = nn.functional.one_hot(batch.tags, weights.size(-1)).float()
            counts.index_add_(0, batch.forms.flat, weights[batch.text.real])
        model.theta.fit(counts)
    return losses


if __name__ == "__main__":
    pyro.set_rng_seed(0)
    model, guide, batches = build()
    losses = train(model, guide, batches)
    print(f"loss {losses[0]:.1f} -> {losses[-1]:.1f}")
    print("tags of the untagged text:", guide.posterior(batches[1]).mode.tolist())
