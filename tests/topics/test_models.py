"""The parts of the topic models, and what a user gets from them."""

import json
import math
import random

import pandas as pd
import planted
import pytest
import torch
from draws import assert_counts
from planted.texts import THEMES, documents
from pyro import poutine
from sklearn.metrics import normalized_mutual_info_score

import pyro_nlp
from pyro_nlp import InputError
from pyro_nlp.catalogue.topics.rsb_tf import Growing
from pyro_nlp.data import Bags
from pyro_nlp.tasks import TopicModelling, TopicOptions
from pyro_nlp.tasks.topics.bags import Bag
from pyro_nlp.tasks.topics.coherence import coherence, copies, diversity


def train(name, data, **options):
    return pyro_nlp.train(name, data, quiet=True, **planted.texts.OPTIONS[name] | options)


def story(run, **given):
    batch = run.batch(documents(1))
    return poutine.trace(poutine.condition(run.model, given)).get_trace(batch).nodes


@pytest.mark.parametrize(
    "breaks, expected",
    [([0, -math.log(4), math.log(3)], [0.5, 0.1, 0.3, 0.1]), ([200, 200, 0], [1, 0, 0, 0])],
)
def test_sticks_break_in_log_space(breaks, expected):
    run = train("gsb", documents(6), epochs=1, num_topics=4)
    run.model.linear.bias.data = torch.tensor(breaks).float()
    theta = story(run, code=torch.zeros(1, 4))["theta"]["value"]
    assert theta[0].tolist() == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize(
    "name, options, mixes_logits",
    [
        ("nvlda", {}, False),
        ("prodlda", {}, True),
        ("gsm", {}, False),
        ("gsm", {"decoder": "document"}, True),
    ],
)
def test_a_mixture_averages_probabilities_and_a_product_logits(name, options, mixes_logits):
    run = train(name, documents(30), epochs=5, num_topics=2, **options)
    first, second, both = (
        story(run, theta=torch.tensor([theta]))["words"]["fn"].logits.softmax(-1)
        for theta in ([1.0, 0.0], [0.0, 1.0], [0.5, 0.5])
    )
    geometric = (first * second).sqrt()
    means = [(first + second) / 2, geometric / geometric.sum()]
    torch.testing.assert_close(both, means[mixes_logits])
    assert not torch.allclose(both, means[not mixes_logits], atol=1e-4)


def test_the_graph_shows_theta_between_code_and_words_and_not_as_observed():
    graph = train("gsm", documents(6), epochs=1).inspect()["graph"]
    assert [(x["name"], x["observed"]) for x in graph] == [
        ("code", False),
        ("theta", False),
        ("words", True),
    ]


def test_diversity_is_the_mean_angle_less_its_variance():
    model = train("gsm", documents(6), epochs=1, num_topics=3, embedding_size=2).model
    model.topics.table.data = torch.tensor([[1.0, 0.0], [0.0, 3.0], [-2.0, 2.0]])
    assert model.penalty().item() == pytest.approx(-0.1 * (math.pi / 3 - math.pi**2 / 72))


def test_the_sphere_replaces_the_prior_from_outside_the_story():
    run = train("prodlda", documents(6), epochs=1, num_topics=4, alpha=0.5, posterior="vmf")
    sites = story(run)
    code, radius = sites["code"]["value"], (4 * 1.5) ** 0.5  # The Gaussian's variance is 1.5.
    assert code.norm().item() == pytest.approx(1)
    assert sites["code"]["fn"].log_prob(code).item() == pytest.approx(-math.log(2 * math.pi**2))
    torch.testing.assert_close(sites["theta"]["value"], (radius * code).softmax(-1))


def test_the_laplace_prior_has_the_papers_variance():
    run = train("nvlda", documents(6), epochs=1, num_topics=4, alpha=0.5)
    prior = poutine.trace(run.model).get_trace(run.batch(documents(1))).nodes["code"]["fn"]
    assert prior.variance[0].tolist() == pytest.approx([(1 - 2 / 4) / 0.5 + 4 / 0.5 / 16] * 4)


def test_a_topic_is_added_when_the_last_one_gains_more_than_gamma():
    texts = documents(30)
    run = train("rsb-tf", texts, num_topics=3, gamma=1e9)
    count, batch = run.model.count, run.batch(texts)

    def loss(active, gamma=1e9):
        count.fill_(active)
        torch.manual_seed(0)
        return Growing(count, gamma)(run.model, run.guide, batch).item()

    ratio = (loss(2) - loss(3)) / loss(3)
    assert ratio > 0.01
    assert loss(3, 1.01 * ratio) == loss(3) and count == 3
    loss(3, 0.99 * ratio)
    assert count == 4 and run.proportions(texts).shape == (30, 4)


def test_thinning_keeps_each_bags_share_of_tokens():
    bags = Bags.of([[0, 2], [1], [1]], [[6000, 4000], [7], [7]], 3)
    kept = bags.thinned(torch.tensor([0.3, 1.0, 0.0]))
    assert_counts(kept.repeats, [6000, 4000, 7, 7], [0.3, 0.3, 1, 0])


def test_coherence_and_diversity_by_hand():
    texts = ["a b e", "a b e", "a c e", "d e"]
    topics = [["a", "b"], ["b", "c"], ["a", "e"], ["a", "b", "c"]]
    ab, ac = math.log(4 / 3) / math.log(2), math.log(4 / 3) / math.log(4)
    found = coherence(topics, [text.split() for text in texts])
    assert found == pytest.approx([ab, -1, 0, (ab + ac - 1) / 3])
    assert diversity(topics) == 4 / 9 and copies([*topics, ["b", "a"]]) == 1


def test_stop_words_rare_words_and_common_words(tmp_path):
    texts = [f"the usual {('rain', 'goal')[n % 2]}{' the' * (n % 2)} 42 !" for n in range(400)]
    texts = [text.replace("the usual", "usual") for text in texts] + ["hapax"]
    (tmp_path / "stop.txt").write_text("Rain\n")

    def kept(**options):
        bags = [Bag.of(text.split()) for text in texts]
        return set(TopicModelling.fit(TopicOptions(**options), bags).symbols) - {"rain", "goal"}

    assert kept() == set() and kept(min_documents=1) == {"hapax"} and kept(max_share=1) == {"usual"}
    assert kept(stop_words="none") == {"the"}
    assert kept(stop_words=tmp_path / "stop.txt", only_listed=True) == {"the"}
    with pytest.raises(pyro_nlp.InputError, match="give a language, none, a file or a list"):
        kept(stop_words="stop.text")
    with pytest.raises(pyro_nlp.InputError, match="--min-documents 1"):
        kept(min_documents=300)


def test_topics_from_a_folder_at_the_command_line(command, tmp_path, caplog):
    for number, (text, theme) in enumerate(documents(90).values):
        (tmp_path / "notes" / theme).mkdir(exist_ok=True, parents=True)
        (tmp_path / "notes" / theme / f"{number}.txt").write_text(f"The {text.title()}.\n")
    for name, text in {"empty.txt": "", "short.md": "Of the", "scan.pdf": "%PDF"}.items():
        (tmp_path / "notes" / name).write_text(text)
    command("train prodlda --train notes --num-topics 3 --epochs 150 --learning-rate 0.02 --out r")
    assert "left out 1 files" in caplog.text and "collapsed" not in caplog.text
    report = json.loads(command("inspect r notes --json"))
    assert sorted(map(sorted, report["topics"])) == sorted(map(sorted, THEMES.values()))
    for topic in report["topic_details"]:
        assert {topic["words"][0] in THEMES[x.split("/")[0]] for x in topic["documents"]} == {True}
    assert report["topic_details"][0]["documents"][0] in command("inspect r notes")
    figures = json.loads(command("evaluate r notes --json"))
    assert figures["diversity"] == 1 and figures["coherence"] > 0.6
    command("predict r notes --output shares.csv")
    written = pd.read_csv("shares.csv", index_col="file").filter(regex=r"topic_\d")
    shares = pyro_nlp.load("r").proportions("notes")
    pd.testing.assert_frame_equal(shares, written, atol=1e-5, check_names=False)
    assert shares.loc["empty.txt"].tolist() == pytest.approx([1 / 3] * 3) and len(shares) == 92


def test_too_many_topics_are_reported_with_remedies(caplog):
    run = train("nvlda", documents(60), num_topics=20)
    assert "topics have collapsed" in caplog.text and "--num-topics" in caplog.text
    assert run.inspect()["warnings"][-1] in caplog.text


def test_words_and_stop_words_are_one_in_any_case(tmp_path):
    (tmp_path / "stop.txt").write_text("İÇİN\ndaß", "utf-8")
    texts = ["ışık için straße", "IŞIK İçin STRASSE straße DASS", "ışık deniz", "deniz"]
    options = {"stop_words": tmp_path / "stop.txt", "num_topics": 2, "epochs": 1, "out": tmp_path}
    run = pyro_nlp.train("prodlda", frame := pd.DataFrame({"text": texts}), **options)
    assert sorted(run.top_words()[0]) == ["deniz", "straße", "ışık"]
    assert run.batch(frame[1:2]).text.repeats.tolist() == [1, 2]
    (tmp_path / "stop.txt").write_text("deniz")
    with pytest.raises(InputError, match="other --stop-words"):
        pyro_nlp.train("prodlda", frame, resume=True, **options)


@pytest.mark.parametrize("name", ["prodlda", "gsb"])
def test_texts_of_three_words_still_give_their_topics(name):
    draw = random.Random(0)
    words = [[f"{a}{b}word" for b in "abcdefgh"] for a in "abcdefghijkl"]
    truth = [number % 12 for number in range(280)]
    texts = [" ".join(draw.sample(words[number], 3)) for number in truth]
    options = {"num_topics": 12, "epochs": 40, "batch_size": 70, "quiet": True}
    run = pyro_nlp.train(name, texts, **options)
    assert normalized_mutual_info_score(truth, run.predict(texts).prediction) > 0.95
    assert list(run.history.phase.unique()) == ["clusters", "elbo"]
    plain = pyro_nlp.train(name, texts, full_length=0, **options)
    assert normalized_mutual_info_score(truth, plain.predict(texts).prediction) < 0.9
    assert list(plain.history.phase.unique()) == ["elbo"]
