"""The stories of annotators and rules, against enumeration and planted error rates."""

import itertools
import math
import random

import pandas as pd
import pytest
import torch
from planted.sources import CLASSES, crowd_of_classes, crowd_of_tags, sentence
from pyro import poutine
from torch.testing import assert_close

import pyro_nlp
from pyro_nlp.catalogue.recipes.tagger.marks import Marks
from pyro_nlp.catalogue.recipes.votes import Votes
from pyro_nlp.data import schemes
from pyro_nlp.tasks.base import Example, Report, Source

QUICK = {"epochs": 1, "calibrate": False, "quiet": True}
SKILLS = {"careful": 0.9, "fair": 0.7, "hasty": 0.5, "random": 0.0}
HABITS = {"careful": (0.05, 0.05), "skims": (0.5, 0.05), "wide": (0.1, 0.6)}  # misses, overruns


@pytest.fixture(scope="module")
def classes():
    table, truth = crowd_of_classes(600, SKILLS)
    return pyro_nlp.train("classifier", table, quiet=True), table, truth


@pytest.fixture(scope="module")
def tags():
    table, truth = crowd_of_tags(300, HABITS)
    return pyro_nlp.train("tagger", table, **QUICK), table, truth


def reports_of(run, answers, source):
    examples = [Example((), reports=[Report(source, answer)]) for answer in answers]
    return run._task.reports(examples, run._task.sources)


def taggings(length, types):
    tags = ["O", *(f"{prefix}-{kind}" for kind in types for prefix in "BIES")]
    for own in itertools.product(tags, repeat=length):
        if all(map(schemes.may_follow, ["O", *own], [*own, "O"])):
            yield list(own)


def test_the_chances_of_all_the_ways_to_mark_a_sentence_add_up_to_one(tags):
    run, every = tags[0], list(taggings(3, ["PART", "TOWN"]))
    for source in run._task.sources:
        each = run.model.sources.log_likelihoods(reports_of(run, every, source))
        for truth in every:
            total = each[:, range(3), run._task.numbered(truth)].sum(1).exp().sum()
            assert total.item() == pytest.approx(1, abs=1e-4)


def test_the_chances_of_all_answers_add_up_to_one(classes):
    run, sets = classes[0], [x for n in range(4) for x in itertools.combinations(CLASSES, n)]
    for source in run._task.sources:
        each = run.model.sources.log_likelihoods(reports_of(run, CLASSES, source))
        assert_close(each.exp().sum(0), torch.ones(3))
    reports = run._task.reports(
        [Example((), reports=[Report(rules := Source("r", True), x)]) for x in sets], [rules]
    )
    for several in False, True:
        (model := Votes(run._task, [rules], None, several)).hear(run._task, [], [reports])
        each = model.log_likelihoods(reports)
        each = each[:, [0, 1, 2], [1, 0, 1]].sum(1, keepdim=True) if several else each
        assert_close(each.exp().sum(0), torch.ones(each.size(1)))


def posterior_by_listing(run, batch, site, values):
    def joint(value):
        story = poutine.condition(run.model, {site: value[None]})
        return poutine.trace(story).get_trace(batch).log_prob_sum()

    with torch.no_grad():
        guide = poutine.trace(run.guide).get_trace(batch).nodes[site]["fn"]
        return guide.log_prob(values[:, None])[:, 0].exp(), torch.stack(
            list(map(joint, values))
        ).softmax(0)


def test_the_taggers_guide_is_the_posterior(tags):
    said = {"careful": "B-TOWN I-TOWN O", "skims": "O O O", "wide": "B-TOWN I-TOWN I-TOWN"}
    frame = pd.DataFrame(
        {"tokens": "Port Ash again", "annotator": [*said], "tags": [*said.values()]}
    )
    values = torch.tensor([tags[0]._task.numbered(x) for x in taggings(3, ["PART", "TOWN"])])
    assert_close(
        *posterior_by_listing(tags[0], tags[0].batch(frame), "tags", values), atol=1e-4, rtol=0
    )


def test_the_classifiers_guide_is_the_posterior(classes):
    frame = pd.DataFrame({"text": "hello", "annotator": ["fair", "hasty"], "label": CLASSES[:2]})
    found, listed = posterior_by_listing(
        classes[0], classes[0].batch(frame), "label", torch.arange(3)
    )
    assert_close(found, listed)
    assert found[0] > found[1] > found[2]


def test_planted_skills_are_recovered_and_the_consensus_beats_the_majority(classes):
    run, table, truth = classes
    found, agreed = run.annotators(), run.consensus(table)
    for name, skill in SKILLS.items():
        assert found.reliability[name] == pytest.approx(skill + (1 - skill) / 3, abs=0.07)
    assert found.agreement.idxmin() == "random" and (found.coverage < 1).all()
    majority = table.groupby("text", sort=False).label.agg(lambda x: x.mode()[0])
    right = agreed.prediction.to_numpy() == truth
    assert right.mean() > (majority.to_numpy() == truth).mean() + 0.05
    assert agreed.confidence.mean() == pytest.approx(right.mean(), abs=0.04)


def test_planted_misses_and_moved_edges_are_recovered(tags):
    run, table, truth = tags
    rates = run.model.sources.now["rates"]
    for number, source in enumerate(run._task.sources):
        misses, overruns = HABITS[source.name]
        assert rates[number, 1:, 0, 0].mean().item() == pytest.approx(misses, abs=0.08)
        continues = rates[number, 0, 1, 1].item()  # It then stops, so a second step is rarer.
        assert continues == pytest.approx(overruns / (1 + overruns), abs=0.08)
    assert sum(a == b for a, b in zip(run.consensus(table).prediction, truth, strict=True)) > 285


def test_to_miss_a_long_entity_costs_little_more_than_to_miss_a_short_one(tags):
    run = tags[0]

    def cost(length):
        reports = reports_of(run, [["O"] * length], Source("skims"))
        truth = run._task.numbered(["I-TOWN"] * length)
        return -run.model.sources.log_likelihoods(reports)[0, range(length), truth].sum().item()

    assert cost(6) < 2 * cost(1) and cost(1) == pytest.approx(-math.log(0.5), abs=0.25)


def test_a_source_says_nothing_of_a_type_that_it_never_marks(tags):
    task, source = tags[0]._task, Source("towns")
    draw = random.Random(0)
    rows = [
        (x, [y if y.endswith("TOWN") else "O" for y in x]) for _, x in map(sentence, [draw] * 20)
    ]
    examples = [Example((), true, reports=[Report(source, said)]) for true, said in rows]
    (model := Marks(task, [source], None)).hear(
        task, examples, [reports := task.reports(examples, [source])]
    )
    each = model.log_likelihoods(reports)
    for tag in "BIES":
        assert_close(each[..., task.numbers[f"{tag}-PART"]], each[..., task.numbers["O"]])
    assert not torch.allclose(each[..., task.numbers["S-TOWN"]], each[..., task.numbers["O"]])


def test_an_annotator_with_five_labels_is_judged_mildly():
    table, truth = crowd_of_classes(200, {"a": 0.9, "b": 0.9, "c": 0.9})
    texts = table.text.unique()[:5]
    wrong = [CLASSES[CLASSES.index(label) - 1] for label in truth[:5]]
    few = pd.concat(
        [
            pd.DataFrame({"text": texts, "annotator": name, "label": labels})
            for name, labels in (("lucky", truth[:5]), ("unlucky", wrong))
        ]
    )
    found = pyro_nlp.train("classifier", pd.concat([table, few]), quiet=True).annotators()
    assert 0.4 < found.reliability["unlucky"] < found.reliability["a"]
    assert found.reliability["lucky"] < 0.98 and len(found.to_check["unlucky"]) == 5


def test_copies_of_a_rule_count_as_one_and_lose_to_a_person():
    table, truth = crowd_of_classes(300, {"person": 1.0}, readers=1)
    table["text"] = [f"{text} urgent" if n % 4 == 0 else text for n, text in enumerate(table.text)]

    def agreed(copies):
        sources = [f"copy {n}" for n in range(copies)]
        rules = pd.DataFrame({"pattern": "urgent", "label": CLASSES[0], "source": sources})
        return pyro_nlp.train("classifier", table, rules=rules, quiet=True).consensus(table)

    one, many = agreed(1), agreed(8)
    assert (many.prediction.to_numpy() == truth).all()
    assert many.confidence.tolist() == pytest.approx(one.confidence.tolist(), abs=0.01)


def test_annotators_of_several_labels_a_text_are_weighed():
    draw, rows, truth = random.Random(0), [], []
    for number in range(300):
        truth.append({label for label in CLASSES if draw.random() < 0.4})
        for name, slips in ("careful", 0.03), ("good", 0.05), ("hasty", 0.35), ("wild", 0.45):
            said = [x for x in CLASSES if (x in truth[-1]) != (draw.random() < slips)]
            rows.append({"text": f"note {number} to read", "annotator": name, "label": said})
    run = pyro_nlp.train("classifier", table := pd.DataFrame(rows), quiet=True)
    assert run.annotators().reliability.tolist() == pytest.approx([0.96, 0.94, 0.6, 0.5], abs=0.05)
    assert (
        sum(set(x) == y for x, y in zip(run.consensus(table).prediction, truth, strict=True)) > 255
    )
    values = torch.tensor(list(itertools.product([0.0, 1.0], repeat=3)))
    assert_close(*posterior_by_listing(run, run.batch(table[:4]), "labels", values))


def test_plain_tags_from_a_random_annotator_are_outweighed():
    draw, rows, truth = random.Random(0), [], []
    for _ in range(100):
        words = draw.choices(range(30), k=6)
        truth.append([("NOUN", "VERB", "ADJ")[word % 3] for word in words])
        for name, skill in ("careful", 0.95), ("fair", 0.8), ("random", 0.0):
            said = [
                x if draw.random() < skill else draw.choice(truth[0] + truth[-1]) for x in truth[-1]
            ]
            rows.append({"tokens": [f"w{word}" for word in words], "annotator": name, "tags": said})
    run = pyro_nlp.train("tagger", table := pd.DataFrame(rows), **QUICK)
    assert run.annotators().reliability.is_monotonic_decreasing
    assert sum(a == b for a, b in zip(run.consensus(table).prediction, truth, strict=True)) > 90
