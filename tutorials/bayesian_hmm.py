# %% [markdown]
# # Parts of speech with no tags: a Bayesian hidden Markov model
#
# EM fits a hidden Markov model's tables by maximum likelihood, and gives every rare word to
# whichever state happens to suit its few sentences. Here the tables are latent variables with a
# prior, and one of Pyro's autoguides learns their posterior. Do the states then agree better with a
# treebank's parts of speech?
#
# This file is a notebook for `jupytext`, a script, and an entry for any command:
# `pyro-nlp train bayesian-hmm --entry bayesian_hmm.py --train sentences.txt --states 30`.
# The comparison reads the English treebank ParTUT, of Universal Dependencies.
#
# ## The model
#
# The task `TagInduction` reads any file that a tagger reads, and hides its tags from training.

# %%
from dataclasses import dataclass

import pandas as pd
import pyro
import torch
from pyro.distributions import Categorical, Normal
from pyro.infer.autoguide import AutoNormal, init_to_median
from torch import nn

import pyro_nlp
from pyro_nlp.catalogue import Entry, System
from pyro_nlp.distributions import HiddenMarkov, LinearChainCRF
from pyro_nlp.guides import NoGuide
from pyro_nlp.inference import (
    Budget,
    FromPrior,
    KLControl,
    Pathwise,
    Phase,
    Schedule,
    Solved,
    Stream,
    TrainingOptions,
)
from pyro_nlp.tasks import Example, InductionOptions, Sentences, Tagged, TagInduction, from_chain

Tables = dict[str, torch.Tensor]


@dataclass(frozen=True, kw_only=True)
class Config(InductionOptions, TrainingOptions):
    spread: float = 2.5  # the prior's standard deviation of a logit
    smoothing: float = 0.0  # what EM adds to every count
    batch_size: int = 128
    learning_rate: float = 0.1


def centres(config: Config, task: TagInduction) -> Tables:
    """Logits under which all states are alike, and give words as often as the corpus does."""
    size, words = config.states, (task.frequencies() + 1).log()
    return {
        "initial": torch.zeros(size),
        "transitions": torch.zeros(size, size),
        "emissions": words.repeat(size, 1),
    }


def sentences(tables: Tables, batch: Sentences) -> HiddenMarkov:
    """The distribution of the words, with the states summed out."""
    emissions = Categorical(logits=tables["emissions"])
    return HiddenMarkov(tables["initial"], tables["transitions"], emissions, batch.text.lengths)


def observe(tables: Tables, batch: Sentences) -> None:
    with pyro.plate("sentences", len(batch), dim=-1):
        pyro.sample("words", sentences(tables, batch), obs=batch.text.ids)


class BayesianHMM(nn.Module):
    def __init__(self, config: Config, task: TagInduction) -> None:
        super().__init__()
        self.centres, self.spread = centres(config, task), config.spread

    def forward(self, batch: Sentences) -> None:
        tables = {
            name: pyro.sample(
                name, Normal(centre.to(batch.text.ids.device), self.spread).to_event()
            )
            for name, centre in self.centres.items()
        }
        observe(tables, batch)


# %% [markdown]
# The three tables lie outside the plate of sentences. The trainer sees that, and charges their KL
# once for the whole corpus, whatever the batch size. The guide is `AutoNormal`, and an entry's
# `predict` returns a `Tagged`, which `from_chain` makes of the states' posterior.
#
# At its full weight, the KL would hold all the states at the prior before they could tell words
# apart. So the weight rises over the first 1,000 updates.


# %%
def build(config: Config, task: TagInduction) -> tuple[BayesianHMM, AutoNormal]:
    model = BayesianHMM(config, task)
    return model, AutoNormal(model, init_loc_fn=init_to_median(num_samples=50), init_scale=0.01)


def tagged(tables: Tables, batch: Sentences) -> Tagged:
    return from_chain(sentences(tables, batch).posterior(batch.text.ids))


ENTRY = Entry(
    "bayesian-hmm",
    task=TagInduction,
    config=Config,
    build=build,
    objective=Pathwise(kl=[KLControl(("initial", "transitions", "emissions"), 1000)]),
    budget=Budget(steps=1500),
    predict=lambda system, batch: tagged(system.guide.median(), batch),
)

# %% [markdown]
# ## EM
#
# The baseline has the same story, with tables that are parameters. The gradient of a chain's log
# partition function by a score is that part's expected count, and a `Solved` step sets the tables
# from those counts.


# %%
class PlainHMM(nn.Module):
    def __init__(self, config: Config, task: TagInduction) -> None:
        super().__init__()
        start = {name: x + 0.5 * torch.randn_like(x) for name, x in centres(config, task).items()}
        self.tables = nn.ParameterDict({name: x.log_softmax(-1) for name, x in start.items()})

    def forward(self, batch: Sentences) -> None:
        observe(self.tables, batch)


def by_em(system: System, examples: list[Example], _: list[Example]) -> Schedule:
    tables, text = system.model.tables, system.task.collate(examples).text

    def solve() -> float:
        with torch.enable_grad():
            emissions = nn.functional.embedding(text.ids, tables["emissions"].T)
            states = LinearChainCRF(
                emissions, tables["transitions"], text.lengths, start=tables["initial"]
            )
            likelihood = states.log_partition.sum()
            counts = torch.autograd.grad(likelihood, list(tables.values()))
        for table, own in zip(tables.values(), counts, strict=True):
            table.copy_((own + system.config.smoothing + 1e-9).log().log_softmax(-1))
        return -likelihood.item() / len(text)

    whole = [Stream(examples, len(examples), bucketed=False)]
    return Schedule({}, [Phase("em", FromPrior(), whole, Budget(300), strategy=Solved(solve))])


EM = Entry(
    "hmm-em",
    task=TagInduction,
    config=Config,
    build=lambda config, task: (PlainHMM(config, task), NoGuide()),
    schedule=by_em,
    predict=lambda system, batch: tagged(system.model.tables, batch),
)

# %% [markdown]
# ## The comparison
#
# Each model learns 17 states from the training sentences, as many as there are tags. Many-to-one
# accuracy gives each state the tag that it meets most often. V-measure also asks that a tag be not
# spread over several states. EM with smoothing is the simplest cure for its overfitting.
# That, and the prior's spread, were chosen on the development sentences.

# %%
CORPUS = "ud-english-partut"
SEEDS = 3
EPOCHS = None  # by default, as each entry's budget says
if __name__ == "__main__":  # A command that reads the entry from this file skips the rest.
    systems = {"Bayesian": (ENTRY, {}), "EM": (EM, {}), "smoothed EM": (EM, {"smoothing": 0.02})}
    runs = {
        (name, seed): pyro_nlp.train(entry, CORPUS, seed=seed, epochs=EPOCHS, quiet=True, **options)
        for name, (entry, options) in systems.items()
        for seed in range(SEEDS)
    }
    table = pd.DataFrame({key: run.evaluate(CORPUS) for key, run in runs.items()}).T
    print(table.drop(columns="examples").groupby(level=0).agg(["mean", "min", "max"]).round(3))

# %% [markdown]
# These are the percentages on the test sentences, as the mean and range of three seeds:
#
# | | Many-to-one accuracy | V-measure |
# |---|---|---|
# | Bayesian | 63.1 (60.9 to 67.6) | 56.8 (54.5 to 60.5) |
# | EM | 61.3 (57.5 to 65.1) | 42.5 (38.1 to 46.6) |
# | smoothed EM | 65.7 (61.2 to 68.0) | 47.3 (42.6 to 50.1) |
#
# The Bayesian model has the higher V-measure with every seed. In many-to-one accuracy it gains
# nothing: the ranges overlap, and smoothed EM has the best mean.
