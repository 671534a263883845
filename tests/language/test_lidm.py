"""The dialogue model: its estimators, its phases, and talking to it."""

import io
import json
import os
import shutil
import signal
from dataclasses import replace

import pandas as pd
import planted
import pyro
import pytest
import torch
from draws import assert_unbiased
from forcing import mean_gradient
from planted.dialogues import DOMAIN, FOLDER, OPTIONS, campsites
from pyro.distributions import Categorical

import pyro_nlp
from pyro_nlp.catalogue.language import lidm
from pyro_nlp.catalogue.language.tracking import tracked
from pyro_nlp.cli import main
from pyro_nlp.inference import LeaveOneOut, trainer
from pyro_nlp.inference.rewards import ExpectedReward
from pyro_nlp.tasks.language.success import reward

SMALL = {**OPTIONS, "epochs": 2, "batch_size": 16, "hidden_size": 8, "dropout": 0.2, "quiet": True}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """A run that enumerates, trained from a user's own files, which are then deleted."""
    home = tmp_path_factory.mktemp("lidm")
    files = shutil.copytree(FOLDER, home / "files")
    campsites(180).to_json(files / "talk.jsonl", orient="records", lines=True)
    options = (
        planted.OPTIONS["lidm"] | OPTIONS | {name: files / x.name for name, x in DOMAIN.items()}
    )
    options |= {"estimator": "enumerate", "train": files / "talk.jsonl", "out": home / "run"}
    main(["train", "lidm", *(f"--{name.replace('_', '-')}={x}" for name, x in options.items())])
    shutil.rmtree(files)
    return home / "run"


@pytest.fixture
def run(folder):
    return pyro_nlp.load(folder)


@pytest.fixture
def last_intention_pays(monkeypatch):
    """Barely trained, every intention gives the same reply, and tuning would have nothing to do."""
    monkeypatch.setattr(lidm, "Rewards", lambda _: lambda x, _: 1.0 * (intention_of(x) == 2))


def intention_of(trace):
    return trace.nodes["intention"]["value"]


def flat(module):
    return torch.cat([p.detach().flatten() for p in module.parameters()])


def test_a_conversation_remembers_and_fills_in_the_database(run):
    talk = run.chat()
    nothing = talk.say("A desert pitch please")
    assert (nothing.text, nothing.matches, nothing.entity) == ("Sorry, we have no desert.", 0, None)
    assert talk.say("A woodland pitch please").text == "For which season?"
    assert talk.say("In winter").text.startswith("Try Pine Rest")
    last = talk.say("What is the combination?", intentions=99)
    assert last.text.rstrip(".") == "Well, the gate code is K-512" and last.requests == [
        "gate code"
    ]
    assert last.constraints == {"terrain": "forest", "season": "winter"}
    probabilities = [each.probability for each in last.likeliest]
    assert probabilities == sorted(probabilities, reverse=True)
    assert sum(probabilities) == pytest.approx(1) and len({x.text for x in last.likeliest}) > 2
    scripted = run.predict(pd.DataFrame({"turns": [[text for text, _ in talk.history]]}))
    assert scripted.prediction[0] == [reply.text for _, reply in talk.history]
    talk.reset()
    assert talk.say("A lakeside pitch please").constraints == {"terrain": "lakeside"}


def test_the_entity_is_the_one_named_and_no_reply_needs_a_fact_it_lacks(run):
    talk = run.chat()
    assert talk.say("A forest pitch in summer").entity["site"] == "Owl Hollow"
    reply = talk.say("What is the gate code of Fern Gap?", intentions=6)
    assert reply.entity["site"] == "Fern Gap"
    assert not any("[value_gate_code]" in each.template for each in reply.likeliest)


def test_a_new_name_under_the_same_constraints_teaches_moving_to_the_next_match(run):
    wish = {"terrain": "forest", "season": "summer"}
    turns = [
        {"user": "A forest pitch in summer", "system": "Try Owl Hollow.", "inform": wish},
        {"user": "In summer", "system": "Try Fern Gap."},
        {"user": "In winter", "system": "Try Pine Rest.", "inform": {"season": "winter"}},
    ]
    batch = run.batch(pd.DataFrame({"turns": [turns]}))
    assert batch.flags[:, -1].tolist() == [0, 1, 0]
    for bias, second in (-100, "Owl Hollow"), (100, "Fern Gap"):
        run.model.tracking.trackers.flags.bias.data[-1] = bias
        chosen = [outlook.entity["site"] for outlook in run.model.tracking.outlooks(batch)]
        assert chosen == ["Owl Hollow", second, "Pine Rest"]


def test_the_commands(folder, tmp_path, monkeypatch, capsys):
    typed = "A lakeside pitch in summer\n\n/reset\nA desert pitch please\n/quit\nhello\n"
    monkeypatch.setattr("sys.stdin", io.StringIO(typed))
    main(["chat", str(folder), "--intentions", "2"])
    lines = capsys.readouterr().out.splitlines()
    assert len(lines) == 8 and lines[0].startswith("Try Heron Bank") and lines[0] in lines[2]
    assert lines[5] == "  beliefs: terrain=desert; matches: 0"

    given, written = tmp_path / "in.json", tmp_path / "out.json"
    campsites(20, 1).assign(id=range(20)).to_json(given, orient="records", indent=1)
    main(["evaluate", str(folder), str(given), "--json", "--untuned"])
    figures = json.loads(capsys.readouterr().out)
    assert figures["success"] == figures["human_success"] == 1 and figures["bleu"] > 0.7
    main(["predict", str(folder), str(given), "--output", str(written)])
    for old, new in zip(*(json.loads(path.read_text()) for path in (given, written)), strict=True):
        assert old.items() <= new.items()
        assert new["prediction"][-1].rstrip(".") == old["turns"][-1]["system"].rstrip(".")


def test_only_a_dialogue_model_chats():
    other = pyro_nlp.train("classifier", planted.topics(6), epochs=1, quiet=True)
    with pytest.raises(pyro_nlp.InputError, match="not a dialogue model"):
        other.chat()


def test_evaluation_reads_no_label_no_guide_and_no_reply_before_its_time(run):
    frame = campsites(12, 2)
    wrong = {"inform": {"terrain": "desert"}, "request": ["season"]}
    spoiled = [[turn | wrong for turn in turns] for turns in frame.turns]
    for turns in spoiled:
        turns[-1]["system"] = "Sorry, we have no desert."
    spoiled = pd.DataFrame({"turns": spoiled})

    def as_evaluated(data):
        return run._predictions(run._examples(run._table(data, "test"), labels=True))

    before = as_evaluated(frame)
    for part in run.guide.user, run.guide.reply, run.guide.logits:
        for weight in part.parameters():
            weight.data.fill_(torch.nan)
    assert as_evaluated(spoiled) == before
    assert run.evaluate(frame)["success"] == 1 and run.evaluate(spoiled)["success"] == 0


def test_the_trackers_agree_on_whole_dialogues_and_turn_by_turn(run):
    frame = campsites(8, 3)
    whole = run.model.tracking.outlooks(run.batch(frame))
    stepwise = run.predict(frame)
    assert [x.wish.constraints for x in whole] == [b["inform"] for b in stepwise.beliefs.sum()]
    assert [x.entity for x in whole] == stepwise.entities.sum()


def written_out_bound(run, batch):
    """The negative bound, and some weights of guide, policy and decoder."""
    model, guide = run.model, run.guide
    for layer in guide.logits[2], model.policy.learned[1]:  # Neither is sure any longer.
        layer.reset_parameters()
    weights = [guide.logits[2].bias, model.policy.learned[1].bias, model.speaker.intentions.weight]
    state, memory = model.state(batch)
    recorded = pyro.poutine.trace(model).get_trace(batch).nodes["reply"]["value"]
    likelihood = model.speaker(torch.arange(6)[:, None], state, memory).log_prob(recorded).T
    q, prior = guide.posterior(batch), Categorical(logits=model.policy(state))
    return -(q.probs * (likelihood - 0.1 * (q.logits - prior.logits))).sum(), weights


def estimator(run, name, samples):
    config = replace(run.config, estimator=name, samples=samples, baseline="leave-one-out")
    return lidm._bound(run._system._replace(config=config))


def test_both_estimators_give_the_gradient_of_the_written_out_bound(run):
    batch = run.batch(campsites(1), labels=False)
    exact, weights = written_out_bound(run, batch)
    summed, sampled = estimator(run, "enumerate", 2), estimator(run, "score", 200)
    programs = run.model, run.guide, batch
    assert_unbiased(lambda: summed(*programs), exact, weights, sharper_than=1e-3, repeats=20)
    assert_unbiased(lambda: sampled(*programs), exact, weights, sharper_than=0.5, repeats=80)


def test_the_score_function_is_exact_on_average_over_every_pair_of_draws(run):
    batch = run.batch(pd.DataFrame({"turns": [campsites(1).turns[0][:1]]}), labels=False)
    exact, weights = written_out_bound(run, batch)
    pairs = torch.cartesian_prod(torch.arange(6), torch.arange(6))[..., None]
    loss, found = mean_gradient(
        estimator(run, "score", 2), run.model, run.guide, batch, "intention", pairs, weights
    )
    wanted = torch.cat([part.flatten() for part in torch.autograd.grad(exact, weights)])
    assert loss.item() == pytest.approx(exact.item(), rel=1e-3)
    assert (found - wanted).norm() < 1e-3 * wanted.norm()


def test_the_reward_objective_has_the_gradient_of_the_expected_reward():
    logits, payoffs = torch.randn(2, 3, requires_grad=True), torch.tensor([1.0, 4.0, -2.0])

    def model(_):
        with pyro.plate("rows", 2, dim=-1):
            pyro.sample("choice", Categorical(logits=logits))

    def payoff(trace, _):
        return payoffs[trace.nodes["choice"]["value"]]

    objective = ExpectedReward("choice", payoff, LeaveOneOut(), samples=2000)
    exact = -(logits.softmax(-1) @ payoffs).sum()
    assert_unbiased(lambda: objective(model, None, None), exact, [logits], sharper_than=0.1)


def test_each_phase_trains_its_own_parts_and_resumes_to_the_same_end(
    tmp_path, monkeypatch, last_intention_pays
):
    data, original, seen, stopping = campsites(12), trainer.Trainer._update, {}, []

    def update(self, phase, batches):
        if stopping and self.progress.step == 1:
            signal.raise_signal(signal.SIGINT)
        model, guide = self.programs.values()
        parts = {
            "trackers": model.tracking,
            "encoder": model.encoder,
            "policy": model.policy.learned,
            "change": model.policy.change,
            "speaker": model.speaker,
            "guide": guide.logits,
            "baseline": self.objectives,
        }
        before = {name: flat(part) for name, part in parts.items()}
        loss = original(self, phase, batches)
        moved = {name for name, part in parts.items() if not torch.equal(flat(part), before[name])}
        seen.setdefault(phase.name, set()).update(moved)
        for name in parts.keys() - {"change", "baseline"} if phase.name == "tuning" else ():
            assert not parts[name].training
            assert all(weight.grad is None for weight in parts[name].parameters())
        return loss

    monkeypatch.setattr(trainer.Trainer, "_update", update)
    options = {**SMALL, "dev": campsites(3, 1), "batch_size": 8, "intentions": 3}
    unbroken = pyro_nlp.train("lidm", data, **options)
    networks = {"encoder", "policy", "speaker", "guide"}
    assert seen == {
        "trackers": {"trackers"},
        "clusters": networks,
        "intentions": networks | {"baseline"},
        "tuning": {"change"},
    }
    assert all(weight.requires_grad for weight in unbroken.model.parameters())
    stopping.append(True)
    stops = 0
    while (run := pyro_nlp.train("lidm", data, out=tmp_path, resume=stops, **options)).interrupted:
        stops += 1
    assert stops == 4 and torch.equal(flat(run._programs), flat(unbroken._programs))

    (tmp_path / "other.json").write_text('{"forest": ["woodland", "jungle"]}')
    options["paraphrases"] = tmp_path / "other.json"
    with pytest.raises(pyro_nlp.InputError, match="no checkpoint for this data"):
        pyro_nlp.train("lidm", data, out=tmp_path, resume=True, **options)


def test_tuning_follows_the_reward_and_keeps_the_policy_it_started_from(last_intention_pays):
    data = campsites(12)
    unannotated = [[{"user": t["user"], "system": t["system"]} for t in x] for x in data.turns]
    options = {
        **SMALL,
        "intentions": 3,
        "epochs": 4,
        "unlabeled": pd.DataFrame({"turns": unannotated}),
    }
    tuned, plain = (pyro_nlp.train("lidm", data, untuned=x, **options) for x in (False, True))
    assert tuned.predict(data, untuned=True).equals(plain.predict(data))
    batch = plain.batch(data)
    before, after = (x.model.policy(x.model.state(batch)[0]).softmax(-1) for x in (plain, tuned))
    assert (after[:, 2] > 1.5 * before[:, 2]).all()


def test_each_draw_earns_the_reward_of_its_own_reply(run):
    dialogues = run.batch(campsites(2, 4)).dialogues
    turns = tracked(run._task, run.model.tracking, dialogues)
    batch = run._task.collate([replace(each[-1], label=None) for each in turns])
    every = torch.arange(6)[:, None].expand(6, 2)
    with torch.no_grad(), pyro.plate("draws", 6, dim=-2):
        trace = pyro.poutine.trace(pyro.condition(run.model, {"intention": every})).get_trace(batch)
        earned = lidm.Rewards(run._system)(trace, batch)
    for column, dialogue in enumerate(dialogues):
        talk = run.chat()
        replies = [talk.say(text, intentions=6) for text, _ in dialogue.said][-1].likeliest
        for reply in replies:
            wanted = reward(batch.turns[column], reply.template.split(), "site")
            assert earned[reply.intention, column].item() == pytest.approx(wanted)
    assert earned.max() == 0.5 and earned.min() < 0.2


@pytest.mark.skipif(not os.environ.get("PYRO_NLP_DATA"), reason="set PYRO_NLP_DATA")
def test_the_trackers_learn_camrest():
    run = pyro_nlp.train("lidm", "camrest676", epochs=1, hidden_size=16, untuned=True, quiet=True)
    last = run.history.iloc[-1]
    assert last.dev_state_accuracy > 0.6 and last.dev_human_success > 0.8
