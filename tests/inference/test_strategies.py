"""Which parameters each step updates, and when aggressive training stops."""

from itertools import count

import planted
import pytest
import torch
from torch.nn.utils import parameters_to_vector

import pyro_nlp
from pyro_nlp.inference import Aggressive, KLControl, Pathwise, trainer
from pyro_nlp.inference.strategies import Step
from pyro_nlp.inference.trainer import Trainer


def step(strategy, losses, time_used=0.0):
    """The updates of one step, as (groups, extra), if they have these losses."""
    calls, losses = [], iter(losses)

    def update(groups=None, extra=False):
        calls.append((groups, extra))
        return next(losses)

    strategy(Step(0, update, (), time_used, solve=None))
    return calls


@pytest.mark.parametrize(
    "losses, inner",
    [(count(), 30), (count(0, -1), 99), ([3] * 15 + [2] * 15 + [1] * 29 + [1.1] * 9, 60)],
)
def test_the_inner_loop_ends_when_the_loss_rises_or_before_100(losses, inner):
    calls = step(Aggressive(lambda _: 0.0, 5), losses)
    assert calls == [(["guide"], True)] * inner + [(["model"], False)]


def test_updates_turn_joint_for_good_when_the_information_first_falls():
    measured = iter([1.0, 2.0, 1.9, 5.0])
    strategy = Aggressive(lambda _: next(measured), interval=2)
    joint = [step(strategy, count()) == [(None, False)] for _ in range(10)]
    assert joint == [False] * 6 + [True] * 4 and next(measured) == 5.0


def test_updates_turn_joint_after_a_third_of_the_time():
    strategy = Aggressive(lambda _: 0.0, 100)
    assert [len(step(strategy, count(), used)) for used in (0.3, 0.34, 0.4)] == [31, 31, 1]


def train(name, **options):
    options = {**planted.texts.OPTIONS[name], "batch_size": 6, "epochs": 2, **options}
    return pyro_nlp.train(name, planted.texts.documents(12), quiet=True, **options)


def test_the_option_caps_the_inner_loop():
    last = train("nvdm", updates="aggressive", inner_steps=3, epochs=1).history.iloc[-1]
    assert (last.aggressive_steps, last.guide_updates) == (2, 6)


@pytest.mark.parametrize("updates", ["alternating", "aggressive"])
def test_a_resting_network_does_not_move(monkeypatch, updates):
    original, moves = Trainer._update, []

    def update(self, phase, batches):
        before = {k: parameters_to_vector(v.parameters()) for k, v in self.programs.items()}
        loss = original(self, phase, batches)
        after = {k: parameters_to_vector(v.parameters()) for k, v in self.programs.items()}
        moves.append("+".join(k for k in before if not torch.equal(before[k], after[k])))
        return loss

    monkeypatch.setattr(Trainer, "_update", update)
    train(
        "nvdm",
        full_length=0,
        updates=updates,
        interval=1,
        epochs=1 if updates == "aggressive" else 2,
    )
    assert set(moves) == {"guide", "model"} and moves.count("model") == 2
    assert moves == (["guide"] * (1 if updates == "alternating" else 4) + ["model"]) * 2


@pytest.mark.parametrize(
    "name, options",
    [("prodlda", {"updates": "aggressive", "interval": 1}), ("rsb-tf", {"gamma": 1e-9})],
)
def test_a_run_resumes_to_the_same_end(tmp_path, monkeypatch, name, options):
    whole, original = train(name, **options), Trainer._step

    def interrupting(self, *arguments):
        original(self, *arguments)
        self.interrupted = self.progress.step == 3

    with monkeypatch.context() as patch:
        patch.setattr(Trainer, "_step", interrupting)
        assert train(name, out=tmp_path, **options).interrupted
    resumed = train(name, out=tmp_path, resume=True, **options)
    for part in "model", "guide":
        saved = [getattr(run, part).state_dict().values() for run in (whole, resumed)]
        assert all(map(torch.equal, *saved))


@pytest.mark.parametrize("updates, settled", [("joint", 225), ("aggressive", 250)])
def test_annealing_ends_by_three_quarters_of_the_joint_time(monkeypatch, updates, settled):
    steps, original = [], Pathwise.loss

    def loss(self, model, guide, batch, step):
        steps.append(step)
        return original(self, model, guide, batch, step)

    monkeypatch.setattr(Pathwise, "loss", loss)
    monkeypatch.setattr(trainer.time, "monotonic", lambda: float(len(steps)))  # a second an update
    train(
        "nvdm",
        full_length=0,
        updates=updates,
        interval=99,
        inner_steps=99,
        epochs=999,
        anneal_steps=10**6,
        max_minutes=5,
    )
    assert steps[settled - 2] < 10**6 <= steps[settled + 2]


def test_sigmoid_annealing_is_slow_at_both_ends():
    weight = KLControl(("code",), 100, start=0.0, shape="sigmoid").weight
    assert [weight(n) for n in (0, 50, 100, 500)] == pytest.approx([0, 0.5, 1, 1])
    assert 0 < weight(10) < 0.02 and weight(90) == pytest.approx(1 - weight(10))
