"""Entries with global latents, Pyro's own modules, and optimisers other than Adam."""

import copy
import pickle
from functools import partial
from pathlib import Path

import pyro
import pyro.distributions as dist
import pytest
import torch
from bayesian import STATES, Means, entry, rows
from forcing import interrupted_at
from pyro.infer import autoguide
from pyro.nn import PyroModule, PyroParam, PyroSample
from torch import nn
from torch.testing import assert_close

import pyro_nlp
from pyro_nlp import InputError
from pyro_nlp.catalogue import entries
from pyro_nlp.guides import NoGuide
from pyro_nlp.inference import Budget, FromPrior, Group, Pathwise, Phase, Schedule, Stream
from pyro_nlp.inference.checkpoint import weights_of

LENGTHS = [1] * 5 + [2] * 3 + [4] * 11 + [9] * 2
DATA = rows(*LENGTHS)


@pytest.fixture(autouse=True)
def no_entries_left(monkeypatch):
    monkeypatch.setattr("pyro_nlp.catalogue.registry._added", {})


def train(own, data=DATA, **options):
    return pyro_nlp.train(own, data, quiet=True, clip_norm=1e9, **options)


@pytest.mark.parametrize("batch_size", [4, STATES, 100])
@pytest.mark.parametrize("labelled", [None, 5])
def test_the_prior_counts_once_for_all_the_rows(batch_size, labelled):
    """The mode of the posterior is the sum over the count plus one, whatever the batches."""
    options = {"batch_size": batch_size, "learning_rate": 0.01 * min(batch_size, 8) ** 0.5}
    steps = -(-(len(LENGTHS) - (labelled or 0)) // batch_size)
    own = entry(optimizer=torch.optim.SGD)
    run = train(
        own, rows(*LENGTHS, labelled=labelled), epochs=600 // steps, average=0.999, **options
    )
    assert run.guide.loc.tolist() == pytest.approx([sum(LENGTHS) / 22] * STATES, abs=0.04)


def test_a_plate_that_states_the_size_of_the_data_is_left_as_it_is():
    class Stated(nn.Module):
        def forward(self, batch):
            with pyro.plate("states", STATES):
                means = pyro.sample("means", dist.Normal(0.0, 1.0))
            with pyro.plate("rows", 99, subsample=torch.arange(len(batch))):
                pyro.sample("readings", dist.Normal(means, 1.0).to_event(1), obs=torch.ones(STATES))

    run = train(
        entry(model=Stated, optimizer=torch.optim.LBFGS), rows(1, 1, 1), learning_rate=1.0, epochs=3
    )
    assert_close(run.guide.loc.detach(), torch.full([STATES], 0.99), atol=1e-4, rtol=0)


GUIDES = {
    "normal": autoguide.AutoNormal,
    "point": autoguide.AutoDelta,
    "multivariate": autoguide.AutoMultivariateNormal,
    "messenger": autoguide.AutoNormalMessenger,
    "expanded start": partial(autoguide.AutoNormal, init_loc_fn=autoguide.init_to_mean),
}


@pytest.mark.parametrize("name", GUIDES)
def test_an_autoguide_trains_saves_and_loads(name, tmp_path):
    own = entry(GUIDES[name])
    run = train(own, epochs=60, learning_rate=0.1, batch_size=100, out=tmp_path)
    other = train(own, epochs=1)  # Two runs of one entry share nothing.

    def drawn(each):
        torch.manual_seed(0)
        return each.guide(each.batch(DATA))["means"].detach()

    assert drawn(run).mean() > 2.5 and drawn(other).mean() < 1
    for again in pyro_nlp.load(tmp_path), pickle.loads(pickle.dumps(run)), copy.deepcopy(run):
        assert_close(drawn(again), drawn(run))
    assert not pyro.get_param_store().keys() and "Model" in run.report().sections


def test_an_autoguide_learns_the_posteriors_spread():
    run = train(entry(autoguide.AutoNormal), epochs=400, learning_rate=0.03, average=0.998)
    spread = run.guide.scales.means.mean().item()
    assert spread == pytest.approx(22**-0.5, rel=0.15)


def test_a_pyro_module_learns_its_parameters_beside_its_priors(tmp_path):
    class Classifier(PyroModule):
        def __init__(self):
            super().__init__()
            self.slope = PyroSample(dist.Normal(0.0, 3.0))
            self.edge = PyroParam(torch.tensor(1.0), dist.constraints.positive)

        def forward(self, batch):
            logits = self.slope * (batch.text.lengths - self.edge)
            labels = None if batch.labels is None else batch.labels.float()
            with pyro.plate("rows", len(batch), dim=-1):
                pyro.sample("label", dist.Bernoulli(logits=logits), obs=labels)

    own = entry(autoguide.AutoNormal, Classifier)
    train(own, rows(*[2, 6] * 10), epochs=60, learning_rate=0.1, out=tmp_path)
    run = pyro_nlp.load(tmp_path)
    assert 3 < run.model.edge < 5 and run.guide.median()["slope"] > 1


@pytest.mark.parametrize(
    "name", sorted({x.task.name: name for name, x in entries().items()}.values())
)
def test_every_task_makes_up_rows_for_an_autoguide(name):
    run = pyro_nlp.load(Path(__file__).parent / "saved_runs" / "format-3" / name)
    assert len(run._task.made_up(4)) == 4


class InTheStore(Means):
    def forward(self, batch):
        pyro.param("spare", torch.zeros(()))
        super().forward(batch)


class Plateless(nn.Module):
    def forward(self, batch):
        with pyro.plate("states", STATES):
            means = pyro.sample("means", dist.Normal(0.0, 1.0))
        readings = batch.text.lengths.float()
        pyro.sample(
            "readings", dist.Normal(means[0], 1.0).expand([len(batch)]).to_event(1), obs=readings
        )


class Local(Means):
    def forward(self, batch):
        super().forward(batch)
        with pyro.plate("more rows", len(batch), dim=-1):
            pyro.sample("own", dist.Normal(0.0, 1.0))


@pytest.mark.parametrize(
    "own, advice",
    [
        (entry(model=InTheStore), "Make it an nn.Parameter"),
        (entry(model=Plateless), "no plate shows"),
        (entry(autoguide.AutoNormal, Local), r"'own'\], but the guide's"),
    ],
)
def test_what_would_train_wrongly_is_refused(own, advice):
    with pytest.raises(InputError, match=advice):
        train(own)


OPTIMIZERS = {
    "SGD": partial(torch.optim.SGD, momentum=0.9),
    "own rate": partial(torch.optim.Adagrad, lr=0.5),
    "function": lambda parameters: torch.optim.RMSprop(parameters, 0.05),
    "L-BFGS": partial(torch.optim.LBFGS, max_iter=2, line_search_fn="strong_wolfe"),
}


@pytest.mark.parametrize("name", OPTIMIZERS)
def test_a_phase_steps_as_its_optimiser_does_alone_and_resumes(name, tmp_path, monkeypatch):
    def schedule(system, labeled, _):
        streams, objective = [Stream(labeled, 100)], Pathwise()
        phase = Phase("own", objective, streams, Budget(6), optimizer=OPTIMIZERS[name])
        return Schedule({"all": Group(system.guide, 0.05)}, [phase])

    own, loc = entry(objective=None, schedule=schedule), torch.zeros(STATES, requires_grad=True)
    optimizer = OPTIMIZERS[name]([loc], **{"lr": 0.05} if name in ("SGD", "L-BFGS") else {})

    def loss():
        optimizer.zero_grad()
        squares = (torch.tensor(LENGTHS)[:, None] - loc).square().sum() + loc.square().sum()
        (found := squares / 2 / len(LENGTHS)).backward()
        return found

    for _ in range(6):
        optimizer.step(loss)
    whole = train(own)
    assert_close(whole.guide.loc, loc, atol=1e-3, rtol=0)
    with interrupted_at(monkeypatch, "own", 2):
        assert train(own, out=tmp_path).interrupted
    resumed = train(own, out=tmp_path, resume=True)
    assert_close(weights_of(resumed.guide), weights_of(whole.guide), atol=0, rtol=0)


def test_sparse_gradients_train():
    class Table(nn.Module):
        def __init__(self):
            super().__init__()
            self.table = nn.Embedding(10, 1, sparse=True, _weight=torch.zeros(10, 1))

        def forward(self, batch):
            with pyro.plate("rows", len(batch), dim=-1):
                means = self.table(batch.text.lengths)[:, 0]
                pyro.sample("reading", dist.Normal(means, 1.0), obs=torch.ones(len(batch)))

    own = entry(lambda _: NoGuide(), Table, objective=FromPrior(), optimizer=torch.optim.SparseAdam)
    weights = train(own, epochs=50, learning_rate=0.1, batch_size=100).model.table.weight[:, 0]
    assert weights.tolist() == pytest.approx([float(n in LENGTHS) for n in range(10)], abs=0.1)
