"""Entities within entities, and brat's folders."""

import itertools
import json
import random

import pandas as pd
import pyro
import pytest
import torch
from torch.testing import assert_close

import pyro_nlp
from pyro_nlp import InputError
from pyro_nlp.catalogue.recipes.tagger.nested import NestedEntities
from pyro_nlp.data import read_table

QUICK = {"epochs": 1, "calibrate": False, "quiet": True}


def crosses(a, b):
    return a[0] < b[0] < a[1] < b[1] or b[0] < a[0] < b[1] < a[1]


def listed(outer, inner, gaps, length):
    """The score of every set of entities of which no two cross, and its value."""
    spans = [
        (a, b) for a in range(length) for b in range(a + 1, min(a + outer.size(1), length) + 1)
    ]
    for kinds in itertools.product(range(-1, outer.size(2)), repeat=len(spans)):
        chosen = {span: kind for span, kind in zip(spans, kinds, strict=True) if kind >= 0}
        if not any(itertools.starmap(crosses, itertools.combinations(chosen, 2))):
            value = torch.zeros(2, *outer.shape).double()
            for (a, b), kind in chosen.items():
                within = any(c <= a and b <= d for c, d in chosen.keys() - {(a, b)})
                value[int(within), a, b - a - 1, kind] = 1
            free = [i for i in range(length) if not any(a <= i < b for a, b in chosen)]
            yield (value * torch.stack([outer, inner])).sum() + gaps[free].sum(), value.flatten()


@pytest.mark.parametrize("shape", [(1, 1, 2), (3, 3, 2), (4, 3, 1), (4, 4, 1), (5, 2, 1)])
def test_nested_entities_match_enumeration(shape):
    tables = [torch.randn(size).double() for size in (shape, shape, shape[:1])]
    for length in {shape[0], max(shape[0] - 1, 1)}:
        scores, values = map(torch.stack, zip(*listed(*tables, length), strict=True))
        crf = NestedEntities(*tables, torch.tensor(length))
        assert_close(crf.log_prob(values), scores.log_softmax(0))
        assert_close(crf.marginals, scores.softmax(0) @ values)
        assert_close(crf.mode.double(), values[scores.argmax()])


def story(draw):
    person, town = draw.choice(["Ada", "Ben", "Cleo", "Dov"]), draw.choice(["Oslo", "Lima", "Cork"])
    frame, marked = draw.choice(
        [
            ("We saw the mayor of {t} today.", {"the mayor of {t}": "PER", "{t}": "GPE"}),
            (
                "It was the house of the son of {p}.",
                {"the house of the son of {p}": "FAC", "the son of {p}": "PER", "{p}": "PER"},
            ),
            ("Then {p} left {t}.", {"{p}": "PER", "{t}": "GPE"}),
        ]
    )
    text = frame.format(p=person, t=town)
    names = ((name.format(p=person, t=town), label) for name, label in marked.items())
    return {"text": text, "label": [[text.index(x), text.index(x) + len(x), y] for x, y in names]}


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    draw, path = random.Random(0), tmp_path_factory.mktemp("nested") / "run"
    frame = pd.DataFrame(story(draw) for _ in range(100))
    pyro_nlp.train("tagger", frame[:80], dev=frame[50:80], epochs=12, out=path, quiet=True)
    return pyro_nlp.load(path), frame[80:]


def test_the_tagger_keeps_entities_at_every_depth(trained):
    run, frame = trained
    found = run.predict(frame)
    for text, true, spans in zip(frame.text, frame.label, found.spans, strict=True):
        assert sorted([x["start_char"], x["end_char"], x["label"]] for x in spans) == sorted(true)
        assert all(text[x["start_char"] : x["end_char"]] == x["text"] for x in spans)
        assert all(0.5 < x["confidence"] <= 1 for x in spans)
    assert run.evaluate(frame) == {
        "f1": 1,
        "precision": 1,
        "recall": 1,
        "inner_recall": 1,
        "accuracy": 1,
        "examples": 20,
    }
    (row,) = run.predict(["We saw the mayor of Oslo today."]).to_dict("records")
    assert run.consensus(["We saw the mayor of Oslo today."]).spans[0] == row["spans"]
    assert row["prediction"] == ["O", "O", "B-PER", "I-PER", "I-PER", "I-PER", "O", "O"]
    assert run.report(frame)["Predictions"]._repr_html_().count("GPE") >= 1


def test_given_tags_bind_the_outermost_entities(trained):
    row = {"text": "We saw the mayor of Oslo today.", "tags": "? ? O O O ? ? ?"}
    (spans,) = trained[0].predict(pd.DataFrame([row])).spans
    assert [(x["text"], x["label"]) for x in spans] == [("Oslo", "GPE")]


def test_a_nested_taggers_guide_is_the_posterior_given_marks(trained):
    frame = pd.concat([trained[1].assign(annotator=name) for name in ("al", "bo")])
    run = pyro_nlp.train("tagger", frame, **QUICK)
    agreed = run.consensus(frame)
    assert agreed.spans.map(len).tolist() == frame.drop_duplicates("text").label.map(len).tolist()
    batch, gaps = run.batch(frame[frame.text == frame.text.iloc[0]]), []
    with torch.no_grad():
        for _ in range(5):  # Under the exact posterior, every sample gives the same evidence.
            gaps.append(pyro.infer.Trace_ELBO().loss(run.model, run.guide, batch))
    assert gaps == pytest.approx(gaps[:1] * 5, abs=1e-3)


def test_formats_that_cannot_nest_say_so(trained, tmp_path, caplog):
    run, text = trained[0], "We saw the mayor of Oslo today ."
    (source := tmp_path / "a.conll").write_text("".join(f"{x} O\n" for x in text.split()))
    run.predict(source, tmp_path / "b.conll")
    assert "1 entities within others are left out" in caplog.text
    assert "Oslo I-PER" in (tmp_path / "b.conll").read_text()
    run.predict([text], tmp_path / "c.jsonl", export="spacy")
    row = json.loads((tmp_path / "c.jsonl").read_text())
    assert len(row["ents"]) == 1 and len(row["spans"]["sc"]) == 2


def test_brats_folders_go_there_and_back(trained, tmp_path):
    run, frame = trained
    frame = pd.concat(
        [frame, pd.DataFrame({"text": ["Then Ada left Oslo.\r\nThen Ben left Cork."]})]
    )
    run.predict(frame, tmp_path / "first", export="brat")
    assert run.evaluate(tmp_path / "first")["f1"] == 1
    assert run.predict_file(tmp_path / "first", tmp_path / "second", export="brat") == 21
    first, second = (
        {x.name: x.read_bytes() for x in (tmp_path / y).iterdir()} for y in ("first", "second")
    )
    assert first == second and b"\tPER 26 29\tBen\n" in first["000021.ann"]
    with pytest.raises(InputError, match="first exists"):
        run.predict(frame, tmp_path / "first", export="brat")


def brat(folder, lines):
    (folder / "a.txt").write_text("red and green tea cups\nfrom Oslo")
    (folder / "a.ann").write_text("\n".join(lines))
    return folder


def test_crossing_and_discontinuous_entities_are_counted_and_named(tmp_path, caplog):
    lines = ["T1\tX 8 17\tgreen tea", "T2\tX 14 22\ttea cups", "T3\tX 0 3;14 17\tred tea"]
    lines += ["T4\tY 23 27;28 32\tfrom Oslo", "R1\tNear Arg1:T1 Arg2:T2"]
    run = pyro_nlp.train("tagger", brat(tmp_path, lines), **QUICK)
    assert run.inspect()["screened"] == {
        "entities left out: they are discontinuous": 1,
        "entities left out: they cross another, or have the same ends": 1,
    }
    assert "'tea cups' (X)" in caplog.text and "'red and green tea' (X)" in caplog.text
    assert run.scores(tmp_path).support.to_dict() == {"X": 3, "Y": 1}


def test_a_flat_tagger_names_the_inner_entities_that_it_leaves_out(trained, caplog):
    pyro_nlp.train("lstm-crf", trained[1], epochs=1, quiet=True)
    assert "(GPE) is one of the entities left out: they lie within another" in caplog.text


@pytest.mark.parametrize(
    "line, message",
    [
        ("T1\tX eight\tgreen", r"a.ann, line 1: this is not brat's"),
        ("T1\tX 0 3\ttea", "has 'red' there"),
    ],
)
def test_a_broken_annotation_is_refused(tmp_path, line, message):
    with pytest.raises(InputError, match=message):
        pyro_nlp.train("tagger", brat(tmp_path, [line]), **QUICK)


@pytest.mark.parametrize("start", [0, 1])
def test_brats_offsets_may_count_a_byte_order_mark(tmp_path, start):
    (tmp_path / "a.txt").write_text("Zoë ran", "utf-8-sig")
    (tmp_path / "a.ann").write_text(f"T1\tPER {start} {start + 3}\tZoë", "utf-8")
    assert read_table(tmp_path).frame.entities[0] == [
        {"start": 0, "end": 3, "label": "PER", "text": "Zoë"}
    ]
