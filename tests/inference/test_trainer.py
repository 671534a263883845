import signal
from dataclasses import replace

import planted
import pytest
import torch

import pyro_nlp
from pyro_nlp.inference import Stream, trainer
from pyro_nlp.tasks import Example


def train(name="rationale", data=None, **options):
    data = planted.cued(48) if data is None else data
    return pyro_nlp.train(name, data, **{"quiet": True, "batch_size": 16, "epochs": 3, **options})


def weights(run):
    return torch.cat([p.flatten() for m in (run.model, run.guide) for p in m.parameters()])


@pytest.fixture
def at_update(monkeypatch):
    """Call ``action(trainer)`` just before the given update, counted over all phases."""

    def arrange(number, action):
        original, calls = trainer.Trainer._update, iter(range(1, 10**6))

        def update(self, *arguments):
            if next(calls) == number:
                action(self)
            return original(self, *arguments)

        monkeypatch.setattr(trainer.Trainer, "_update", update)

    return arrange


def test_batches_cover_each_example_once_with_little_padding():
    examples = [Example(["x"] * (1 + i % 50), i) for i in range(500)]
    stream = Stream(examples, 16)
    batches = stream.batches([0])
    first, second = ([next(batches) for _ in range(32)] for _ in range(2))
    assert sorted(e.label for batch in first for e in batch) == list(range(500))
    assert sum(len(batch) * max(map(len, batch)) for batch in first) < 1.3 * sum(map(len, examples))
    assert first != second
    assert next(stream.batches([0], start=35)) == second[3]
    assert max(replace(stream, examples=[Example(["x"] * 5000)] * 8).sizes()) == 1


@pytest.mark.parametrize("update", [2, 9, 13, 23])
def test_ctrl_c_saves_a_run_that_resumes_to_the_same_end(tmp_path, at_update, update):
    options = {"dev": planted.cued(20, 1), "baseline": "input"}
    unbroken = train(**options)
    at_update(update, lambda _: signal.raise_signal(signal.SIGINT))
    stopped = train(out=tmp_path, **options)
    assert stopped.interrupted and torch.equal(weights(pyro_nlp.load(tmp_path)), weights(stopped))
    resumed = train(out=tmp_path, resume=True, **options)
    assert not resumed.interrupted and torch.equal(weights(resumed), weights(unbroken))
    assert resumed.history.drop(columns="seconds").equals(unbroken.history.drop(columns="seconds"))


def test_a_finished_run_resumes_for_more_epochs(tmp_path):
    data = planted.entities(32)
    train("lstm-crf", data, out=tmp_path, epochs=1, hidden_size=8)
    resumed = train("lstm-crf", data, out=tmp_path, resume=True)
    assert torch.equal(weights(resumed), weights(train("lstm-crf", data, hidden_size=8)))


def test_resume_refuses_other_data_or_options(tmp_path):
    train(out=tmp_path, epochs=1)
    with pytest.raises(pyro_nlp.InputError, match="no checkpoint for this data"):
        train(data=planted.cued(48, 1), out=tmp_path, resume=True)
    with pytest.raises(pyro_nlp.InputError, match="select = 0.2"):
        train(out=tmp_path, resume=True, select=0.5)


@pytest.mark.parametrize(
    "name, data, program, site",
    [
        ("rationale", planted.cued(48), "model", "label"),
        ("rationale", planted.cued(48), "guide", "gates"),
        ("lstm-crf", planted.entities(48), "model", "tags"),
        ("ssvae", planted.topics(48), "model", "words"),
    ],
)
def test_nan_names_its_site_and_keeps_the_checkpoint(
    tmp_path, at_update, name, data, program, site
):
    def spoil(running):
        for parameter in running.programs[program].parameters():
            if parameter.dim():
                parameter.data.fill_(torch.nan)

    at_update(11 if name == "rationale" else 5, spoil)
    with pytest.raises(pyro_nlp.NonFiniteLoss, match=f"site '{site}'.*checkpoint is kept"):
        train(name, data, out=tmp_path)
    assert weights(pyro_nlp.load(tmp_path)).isfinite().all()


def test_overflowed_weights_are_never_saved(tmp_path):
    with pytest.raises(pyro_nlp.NonFiniteLoss, match="A weight"):
        train("partial-crf", planted.entities(8), out=tmp_path, learning_rate=1e39, epochs=1)
    assert not list(tmp_path.iterdir())


def test_early_stopping_returns_the_best_model(monkeypatch):
    monkeypatch.setattr(trainer, "_PATIENT_STEPS", 0)
    contrary = planted.cued(40, 1).assign(label=lambda f: f.label[::-1].values)
    run = train(dev=contrary, epochs=50, patience=3, warm_up_steps=0, learning_rate=0.02)
    scores = run.history.dev_accuracy
    assert len(scores) == scores.idxmax() + 4 < 50
    assert run.evaluate(contrary)["accuracy"] == scores.max() > scores.iloc[-1]


def test_development_data_is_split_off_only_when_labels_allow():
    assert "dev_accuracy" in train("ssvae", planted.topics(300), epochs=1, decoder="bag").history
    few = train("ssvae", planted.topics(300), epochs=1, labels_per_class=5, decoder="bag")
    assert "dev_accuracy" not in few.history
    assert (
        "dev_accuracy" not in train("classifier", planted.topics(300)).history
    )  # It cross-validates.


def test_max_minutes_is_divided_among_the_phases(monkeypatch, caplog):
    clock, original = [0.0], trainer.Trainer._update

    def update(self, *arguments):
        clock[0] += 1
        return original(self, *arguments)

    monkeypatch.setattr(trainer.time, "monotonic", lambda: clock[0])
    monkeypatch.setattr(trainer.Trainer, "_update", update)
    steps = train(epochs=100, max_minutes=0.445).history.groupby("phase", sort=False).step.max()
    assert steps.tolist() == [2, 6, 19]  # 26.7 seconds, in shares of 0.1, 0.3 and 1
    caplog.clear()
    assert train(epochs=100, max_minutes=0.001, batch_size=2).history.step.tolist() == [1] * 3
    assert caplog.text.count("after 1 of its") == 3


def test_clipping_bounds_the_joint_norm(at_update):
    norms = []

    def measure(running):
        gradients = [p.grad.flatten() for p in running.programs.parameters() if p.grad is not None]
        norms.append(torch.cat(gradients).norm().item())

    at_update(2, measure)
    train("lstm-crf", planted.entities(32), clip_norm=0.01, epochs=1)
    assert norms == [pytest.approx(0.01, rel=1e-3)]


def test_training_leaves_the_callers_random_state_alone():
    state = torch.get_rng_state()
    train(epochs=1)
    assert torch.equal(torch.get_rng_state(), state)
