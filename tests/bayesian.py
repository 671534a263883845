"""An entry whose posterior is known: means with a standard normal prior, which rows observe."""

from dataclasses import dataclass

import pandas as pd
import pyro
import pyro.distributions as dist
import torch
from torch import nn

from pyro_nlp.catalogue import Entry, UnlabelledText
from pyro_nlp.inference import Pathwise, TrainingOptions
from pyro_nlp.tasks import Classification, DocumentOptions

STATES = 8  # as many as a batch has rows


@dataclass(frozen=True, kw_only=True)
class Config(DocumentOptions, TrainingOptions):
    batch_size: int = STATES


class Means(nn.Module):
    """A row of n words reads n. Every one of the means must explain it."""

    def forward(self, batch):
        with pyro.plate("states", STATES):
            means = pyro.sample("means", dist.Normal(0.0, 1.0))
        with pyro.plate("rows", len(batch), dim=-1):
            readings = batch.text.lengths[:, None].float().expand(-1, STATES)
            pyro.sample("readings", dist.Normal(means, 1.0).to_event(1), obs=readings)


class Point(nn.Module):
    def __init__(self, _=None):
        super().__init__()
        self.loc = nn.Parameter(torch.zeros(STATES))

    def forward(self, batch):
        with pyro.plate("states", STATES):
            return {"means": pyro.sample("means", dist.Delta(self.loc))}


def entry(guide=Point, model=Means, **own):
    return Entry(
        "bayesian",
        task=Classification,
        config=Config,
        build=lambda *_: (made := model(), guide(made)),
        predict=lambda _, batch: torch.full((len(batch), 2), 0.5),
        abilities=[UnlabelledText()],
        **{"objective": Pathwise()} | own,
    )


def rows(*lengths, labelled=None):
    labels = ["ab"[i % 2] if i < (labelled or len(lengths)) else None for i in range(len(lengths))]
    return pd.DataFrame({"text": [" ".join(["word"] * n) for n in lengths], "label": labels})
