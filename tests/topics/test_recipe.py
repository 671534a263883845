"""The recipe for topics: its model, its steering, and what it says of a text."""

import json
import math
import random

import numpy as np
import pandas as pd
import pytest
import torch
from planted.texts import THEMES, documents
from pyro import poutine
from sklearn.metrics import adjusted_rand_score

import pyro_nlp
from pyro_nlp import InputError
from pyro_nlp.networks.transformer import Transformer

LETTERS = "abcdefghijklmnopqrst"


def train(data, **options):
    return pyro_nlp.train("topics", data, quiet=True, **{"epochs": 5} | options)


def posts(count, rows, seed=0):
    """Five words of a theme's own twenty, and two that all share. The first themes are larger."""
    draw = random.Random(seed)
    truth = draw.choices(range(count), [1 / (2 + n) for n in range(count)], k=rows)
    own = [[f"{LETTERS[n]}{x}word" for x in draw.choices(LETTERS, k=5)] for n in truth]
    return [" ".join(x + [f"{y}any" for y in draw.sample(LETTERS, 2)]) for x in own], truth


@pytest.fixture(scope="module")
def run():
    return train(documents(90))


@pytest.mark.parametrize("count", [2, 5, 9])
def test_the_count_is_chosen_from_the_data(count):
    texts, truth = posts(count, 500)
    run = train(texts)
    assert len(run.topics()) == count and "chosen from the data" in run.inspect()["findings"][1]
    assert adjusted_rand_score(truth, run.predict(texts).prediction) > 0.98


def test_topics_that_share_words_are_not_merged_away():
    """Each post also has three words of any theme, so that many links run between the topics."""
    (texts, _), draw = posts(6, 300), random.Random(0)
    words = " ".join(texts).split()
    texts = [" ".join(text.split()[2:] + draw.sample(words, 3)) for text in texts]
    assert 5 <= len(train(texts).topics()) <= 8


def test_a_long_texts_proportions_are_the_shares_of_its_words(run):
    draw, (first, second, _) = random.Random(1), THEMES.values()
    texts = [
        " ".join(draw.choices(first, k=n) + draw.choices(second, k=200 - n)) for n in (60, 170)
    ]
    own = run.predict([first[0]]).prediction[0]
    assert run.proportions(texts).iloc[:, own].tolist() == pytest.approx([0.3, 0.85], abs=0.03)


def test_the_reported_likelihood_is_that_of_the_story(run):
    """Two words' probability needs only theta's second moments."""
    model, words = run.model, [run._task.symbols.index(x) for x in ("apple", "pear")]
    beta, a = model.beta()[:, words].detach(), model.concentrations()
    moments = (a[:, :, None] * a[:, None] + torch.diag_embed(a)) / (a[0].sum() * (a[0].sum() + 1))
    exact = model.topic_logits().exp() @ (moments @ beta[:, 1] @ beta[:, 0])
    figures = run.evaluate(["apple pear"], importance_samples=3000)
    assert figures["nll"] == pytest.approx(-math.log(exact.item()), abs=0.1)
    assert -figures["elbo"] >= figures["nll"]


def test_a_text_that_fits_no_topic_is_shown_as_such(run):
    texts = ["", "of the", "giraffes dislike cold porridge", "apple stock rose after strong sales"]
    found = run.predict([*texts, "apple", "an apple and a pear for lunch"])
    assert found.prediction[:4].tolist() == [-1] * 4 and set(found.topic_name[:4]) == {"No topic"}
    assert found.confidence[:4].tolist() == [0] * 4 and found.confidence[4:].min() > 0.75
    assert "4 of the texts fit no topic" in run.report(found.text)._repr_html_()


def test_an_encoder_finds_topics_that_the_words_do_not_show(encoder, monkeypatch):
    draw, truth = random.Random(0), [n % 3 for n in range(150)]
    texts = [f"{' '.join(draw.sample(LETTERS, 3)).replace(' ', 'x ')}x {n}" for n in range(150)]

    def compute(source, rows, pooled):
        noise = torch.Generator().manual_seed(len(rows))
        themes = [truth[int(x[-1])] if x and x[-1].isdigit() else 0 for x in rows]
        means = torch.eye(source.size)[themes, None]
        return list(means + 0.1 * torch.randn(means.shape, generator=noise))

    monkeypatch.setattr(Transformer, "_compute", compute)
    run, plain = (train(texts, num_topics=3, encoder=x) for x in (encoder, None))
    assert adjusted_rand_score(truth, run.predict(texts).prediction) == 1
    assert adjusted_rand_score(truth, plain.predict(texts).prediction) < 0.1
    assert poutine.trace(run.model).get_trace(run.batch(texts[:2])).nodes["vector"]["is_observed"]


def test_seeds_name_their_topics_and_the_others_stay_free():
    texts, truth = posts(6, 500)
    run = train(texts, seeds={"Small": ["FAword", "fbword"], "Large": "aaword"})
    found, truth = run.predict(texts), np.array(truth)
    assert adjusted_rand_score(truth, found.prediction) > 0.98
    assert run.topics().name[:2].tolist() == ["Small", "Large"]
    assert ((found.topic_name == "Small") == (truth == 5)).mean() > 0.99
    assert {word[0] for word in run.top_words()[0]} == {"f"}


def test_seeds_keep_a_theme_that_is_too_small_to_get_a_topic_unaided():
    texts, truth = posts(8, 500)
    rare = np.array(truth) == 7
    plain = train(texts, num_topics=4).predict(texts).prediction
    assert rare[plain == plain[rare].mode()[0]].mean() < 0.5
    found = train(texts, num_topics=4, seeds={"Rare": ["haword", "hbword"]}).predict(texts)
    assert (found.topic_name[rare] == "Rare").mean() > 0.95


@pytest.mark.parametrize(
    "name, content",
    [
        ("", "Fruit: apple, pear; Trains:signal"),
        ("s.txt", "Fruit: apple, pear\r\n\r\nTrains: signal\r\n"),
        ("s.json", '{"Fruit": ["apple", "pear"], "Trains": "signal"}'),
        ("s.csv", "Name;Words\nFruit;apple\n;\nFruit;pear\nTrains;signal\n"),
    ],
)
def test_seeds_at_the_command_line_are_saved_in_the_run(command, tmp_path, name, content):
    documents(30).to_csv("texts.csv")
    if name:
        (tmp_path / name).write_text(content)
    command(f"train topics --train texts.csv --epochs 1 --out r --seeds '{name or content}'")
    expected = {"Fruit": ["apple", "pear"], "Trains": ["signal"]}
    assert json.loads((tmp_path / "r" / "run.json").read_text())["config"]["seeds"] == expected


@pytest.mark.parametrize(
    "options, message",
    [
        ({"seeds": {"Space": ["comet"]}}, "No text has any seed of 'Space'"),
        ({"seeds": {"Fruit": []}}, "lacks a name or words"),
        ({"seeds": "missing.txt"}, "--seeds"),
        ({"seeds": ["apple"]}, "--seeds"),
        ({"seeds": "a: apple; b: pear; c: plum", "num_topics": 2}, "give 3 or more"),
    ],
)
def test_bad_seeds_are_refused(options, message):
    with pytest.raises(InputError, match=message):
        train(documents(9), **options)


def test_a_name_is_from_the_best_words_and_a_new_one_is_saved(command, tmp_path):
    documents(60).to_csv("texts.csv")
    command("train topics --train texts.csv --epochs 1 --out r")
    topics = (run := pyro_nlp.load("r")).topics()
    assert topics.name.tolist() == [", ".join(words[:3]) for words in topics.words]
    run.rename_topics({topics.name[1]: "Second"})
    run.save("copy")
    assert pyro_nlp.load("copy").predict(topics.words[1][:1]).topic_name[0] == "Second"
    for wrong, message in (
        ({3: "x"}, "no topic 3"),
        ({0: "Second"}, "taken"),
        ({0: ""}, "some text"),
    ):
        with pytest.raises(InputError, match=message):
            run.rename_topics(wrong)
    command("name r 2 Third")
    command("train topics --train texts.csv --epochs 2 --out r --resume")
    assert pyro_nlp.load("r").topics().name[2] == "Third"


def test_few_texts_give_no_more_topics_than_differ(caplog):
    run = train(pd.Series(["rain wind", "goal match", "apple pear"] * 4), num_topics=8)
    assert len(run.topics()) == 3 and "too few for 8 topics" in caplog.text


def test_a_text_with_many_copies_has_a_topic_of_its_own():
    texts = posts(4, 400)[0] + ["Printer out of toner"] * 200
    topics = train(texts).topics().set_index("texts")
    assert "toner" in topics.name[200] and topics.share[200] == pytest.approx(1 / 3, abs=0.02)


def test_a_rare_seed_does_not_name_a_topic_of_other_texts():
    texts = posts(4, 400)[0] + ["aaword stolen abword", "stolen wallet acword", "stolen"]
    topic = train(texts, seeds={"Theft": ["stolen"]}, num_topics=5).topics().loc[0]
    assert topic.words[0] == "stolen" and topic.texts <= 4


def test_a_topics_typical_texts_are_its_own_and_have_no_boilerplate():
    banner = "Caution: this message came from outside, so open none of its links or files. "
    texts = [banner + text.title() for text in posts(3, 200)[0]]
    excerpts = train(texts).topics(texts[:1]).excerpts
    assert sorted(excerpts) == [[], [], [texts[0].removeprefix(banner)]]
