"""Entities as offsets in raw text, in and out."""

import itertools
import json

import pandas as pd
import pytest
from planted.structures import SMALL

import pyro_nlp
from pyro_nlp import InputError
from pyro_nlp.cli import main
from pyro_nlp.data import Table, read_table
from pyro_nlp.tasks import Tagging, TaggingOptions

NAMES = {"Oslo": "PLACE", "San Juan": "PLACE", "P-101": "PART", "Zoë": "PERSON"}
FRAMES = ["We saw {} today. It rained.", "Nothing new. They like {}!", "Was {} there?"]


def marked(text, *names):
    return text, [[text.index(x), text.index(x) + len(x), NAMES[x]] for x in names]


ROWS = [marked(frame.format(name), name) for frame, name in itertools.product(FRAMES, NAMES)]
ROWS += [marked("It rained.")]


def objects(spans, start="start", end="end"):
    return [{start: a, end: b, "label": label} for a, b, label in spans]


def studio(text, spans):
    return [{"start": a, "end": b, "text": text[a:b], "labels": [x]} for a, b, x in spans]


def task_of(text, spans, **answer):
    result = [{"type": "labels", "value": value} for value in studio(text, spans)]
    result += [{"type": "relation"}, {"type": "choices", "value": {"choices": ["fine"]}}]
    return {"data": {"body": text}, "annotations": [{"result": result, **answer}]}


def words(text):
    return [{"text": x, "start": 0, "end": 1, "id": 0} for x in text.split()]


TOOLS = {
    "doccano.jsonl": lambda x, y: {"id": 1, "text": x, "label": y, "Comments": []},
    "doccano-old.jsonl": lambda x, y: {"data": x, "labels": y},
    "doccano-relations.jsonl": lambda x, y: {
        "text": x,
        "entities": objects(y, "start_offset", "end_offset"),
        "relations": [],
    },
    "prodigy.jsonl": lambda x, y: (
        {"text": x, "tokens": words(x), "answer": "accept"} | ({"spans": objects(y)} if y else {})
    ),
    "spacy.jsonl": lambda x, y: {
        "text": x,
        "ents": objects(y),
        "tokens": words(x),
        "sents": [{"start": 0, "end": 1}],
    },
    "spacy-pairs.jsonl": lambda x, y: [x, {"entities": y}],
    "spacy-pairs.json": lambda x, y: [x, {"entities": y}],
    "studio.json": task_of,
    "studio-min.json": lambda x, y: {"text": x, "ner": studio(x, y), "annotator": 1},
    "studio-controls.json": lambda x, y: (
        {"text": x, "annotation_id": 1} | {m[2]: studio(x, [m]) for m in y}
    ),
    "spacy-groups.jsonl": lambda x, y: {"text": x, "ents": [], "spans": {"sc": objects(y)}},
    "merged.jsonl": lambda x, y: {
        "text": x,
        "label" if "We" in x else "entities": y,
        "tags": ["news"],
    },
    "with-tokens.jsonl": lambda x, y: {"text": x, "tokens": x.split(), "label": y},
    "prodigy.csv": lambda x, y: {"text": x, "tokens": words(x), "spans": objects(y)},
    "studio.csv": lambda x, y: {"text": x, "label": json.dumps(studio(x, y))},
}


def saved(path, records):
    if path.suffix == ".csv":
        pd.DataFrame(records).to_csv(path, index=False)
    else:
        lines = [records] if path.suffix == ".json" else records
        path.write_text("\n".join(map(json.dumps, lines)))
    return path


def doccano(rows):
    return pd.DataFrame(rows, columns=["text", "label"])


def entities(table):
    return [
        e.entities and list(map(list, e.entities))
        for e in Tagging.parse(TaggingOptions(), table, True)
    ]


def train(data, name="tagger", **options):
    return pyro_nlp.train(name, data, **{"epochs": 1, "quiet": True, **options})


@pytest.fixture(scope="module")
def run():
    return train(doccano(ROWS * 6), **SMALL | {"epochs": 12, "batch_size": 8})


@pytest.mark.parametrize("tool", TOOLS)
def test_each_tools_export_is_read_scored_and_predicted(tool, run, tmp_path):
    path = saved(tmp_path / tool, [TOOLS[tool](*row) for row in ROWS])
    assert entities(read_table(path)) == [spans for _, spans in ROWS]
    assert run.evaluate(path)["f1"] == 1
    found = [
        [[x["start_char"], x["end_char"], x["label"]] for x in row]
        for row in run.predict(path).spans
    ]
    assert found == [spans for _, spans in ROWS]


@pytest.mark.parametrize(
    "name", ["partial-crf", "semi-markov-crf", "crf-autoencoder", "global-transition-tagger"]
)
def test_every_tagger_trains_on_offsets(name):
    run = train([(text, {"entities": spans}) for text, spans in ROWS], name)
    assert run.scores(doccano(ROWS)).support.to_dict() == {"PART": 3, "PERSON": 3, "PLACE": 6}


def test_a_spans_text_is_its_slice_whatever_comes_before(run):
    text = "👩\u200d👩\u200d👧 ﬁne.\r\n\r\n  Cafe\u0301\u200b. "
    text += "We saw P-101 today.\r\nWas San\r\nJuan there?"
    row = run.predict([text]).iloc[0]
    assert {"P-101", "San\r\nJuan"} <= {span["text"] for span in row.spans}
    for span in row.spans:
        assert text[span["start_char"] : span["end_char"]] == span["text"]
        assert "".join(row.tokens[span["start"] : span["end"]]) == "".join(span["text"].split())
    assert "San\r\nJuan<sub>PLACE" in run.report([text])._repr_html_()
    assert "start_char" not in run.predict([["We", "saw", "Oslo", "today"]]).spans[0][0]


def test_a_row_is_tagged_a_sentence_at_a_time(run, monkeypatch):
    parts = ["We saw Oslo today.", "They like Zoë!", "Was P-101 there?"]
    whole, each = run.predict([" ".join(parts)]).iloc[0], run.predict(parts)
    assert whole.confidence == pytest.approx(each.confidence.sum(), abs=1e-5)
    assert len(run.batch([" ".join(parts)], labels=False)) == 3
    assert len(run.batch([" ".join(parts)], labels=False, split_sentences=False)) == 1
    assert len(run.batch([whole.tokens], labels=False)) == 1
    monkeypatch.setattr(Tagging, "most_tokens", 10)  # The limit is on a sentence.
    assert len(run.predict(["It rained. " * 40]).prediction[0]) == 120


def test_whatever_training_changes_is_counted():
    rows = [
        {"text": "Oslos harbour", "spans": objects([[0, 4, "PLACE"]])},
        {
            "text": "San Juan Bank",
            "spans": objects([[0, 13, "FIRM"], [0, 13, "FIRM"], [0, 13, "PLACE"]]),
        },
        {"text": "in Oslo now", "spans": objects([[2, 8, "PLACE"], [7, 8, "PLACE"]])},
        {"text": "See Yes! Bank now.", "spans": objects([[4, 13, "FIRM"]])},
        {"text": "wrong", "spans": objects([[0, 5, "WRONG"]]), "answer": "reject"},
        {"text": "skipped", "answer": "ignore"},
    ]
    run = train(rows)
    assert run.inspect()["screened"] == {
        "tokens cut: an entity starts or ends within them": 1,
        "entities left out: they repeat another": 1,
        "entities left out: they cross another, or have the same ends": 1,
        "entities changed: spaces at their ends were trimmed": 1,
        "entities left out: they hold no token": 1,
        "rejected or skipped answers left out": 2,
    }
    batch = run.batch(rows)
    tags = [
        [run._task.tags[n] for n in row[: len(x)]]
        for row, x in zip(batch.tags, batch.text.tokens, strict=True)
    ]
    assert batch.text.tokens[0] == ["Oslo", "s", "harbour"] and tags[0] == ["S-PLACE", "O", "O"]
    assert tags[1] == ["B-FIRM", "I-FIRM", "E-FIRM"] and tags[3][1:4] == tags[1]


def test_f1_is_on_the_users_own_offsets(run, caplog):
    """One entity ends within a token and one lies within another. Neither can be found."""
    rows = [
        {"text": "We saw Oslo today.", "spans": objects([[7, 10, "PLACE"]])},
        {"text": "Was San Juan there?", "spans": objects([[4, 12, "PLACE"], [8, 12, "PERSON"]])},
        {"text": "Was Oslo there?", "answer": "reject"},
    ]
    found = run.evaluate(rows)
    assert (found["precision"], found["recall"]) == pytest.approx((1 / 2, 1 / 3))
    assert "1 rejected or skipped" in caplog.text
    assert run.scores(rows).recall.to_dict() == {"PERSON": 0, "PLACE": 0.5}


def test_label_studios_true_or_last_answer_counts():
    first, second = (task_of("Oslo", [[0, 4, x]])["annotations"][0] for x in "AB")
    cancelled = {"result": [], "was_cancelled": True}
    answers = (
        [first, second],
        [first | {"ground_truth": True}, second],
        [first, cancelled],
        [cancelled],
        [],
    )
    table = Table(pd.DataFrame({"data": [{"text": "Oslo"}] * 5, "annotations": answers}))
    assert entities(table) == [[[0, 4, "B"]], [[0, 4, "A"]], [[0, 4, "A"]], None, None]


def test_a_file_of_predictions_is_scored_on_its_own_labels(run, tmp_path):
    wrong = doccano([(text, [[0, 2, "PLACE"]]) for text, _ in ROWS])
    run.predict(wrong, tmp_path / "out.jsonl")
    frame = read_table(tmp_path / "out.jsonl").frame
    assert run.evaluate(frame[["text", "label", "spans"]])["f1"] == 0


@pytest.mark.parametrize(
    "text",
    [
        "我去了北京。\n\n他在上海。\n",
        "\tWe saw Oslo.\n\tIt rained.\n",
        "We saw Oslo.\nWe saw Zoë.\n\nIt rained hard.\n",
    ],
)
def test_prose_of_any_shape_is_not_taken_for_columns(text, run, tmp_path):
    (tmp_path / "a.txt").write_text(text, "utf-8")
    assert run.predict(tmp_path / "a.txt").text.tolist() == [x for x in text.splitlines() if x]


@pytest.mark.parametrize(
    "spans, message",
    [
        ([[0, 9, "A"]], "0 to 9"),
        ([[3, 1, "A"]], "3 to 1"),
        ([[0, 4]], "cannot read"),
        ([[0.5, 4, "A"]], "cannot read"),
        ([[0, 4, ""]], "cannot read"),
        ([{"start": 0, "end": 4}], "cannot read"),
        ([{"start": 0, "end": 3, "label": "A", "text": "Oslo"}], "has 'Osl' there"),
    ],
)
def test_a_bad_entity_names_its_line(spans, message, tmp_path):
    path = saved(
        tmp_path / "a.jsonl", [{"text": "Oslo", "label": x} for x in ([[0, 4, "A"]], spans)]
    )
    with pytest.raises(InputError, match=f"line 2: .*{message}"):
        train(path)


@pytest.mark.parametrize(
    "tool", ["doccano", "doccano-graphemes", "prodigy", "spacy", "label-studio"]
)
def test_predictions_go_back_to_each_tool(tool, run, tmp_path):
    run.save(tmp_path / "run")
    source = saved(tmp_path / "in.jsonl", [{"meta": {"id": 7}, "text": text} for text, _ in ROWS])
    out = tmp_path / ("out.json" if tool == "label-studio" else "out.jsonl")
    main(["predict", str(tmp_path / "run"), str(source), "--output", str(out), "--export", tool])
    if tool == "label-studio":  # Accepting a prediction there makes it an annotation.
        tasks = json.loads(out.read_text())
        assert tasks[0]["data"] == {"id": 7, "text": ROWS[0][0]}
        saved(out, [{"data": x["data"], "annotations": x["predictions"]} for x in tasks])
    assert entities(read_table(out)) == [spans for _, spans in ROWS]
    with pytest.raises(InputError, match="End the name"):
        run.predict(source, tmp_path / "out.csv", export=tool)


@pytest.mark.parametrize("suffix", ["-LOC", ""])
def test_bmes_tags_are_entities(suffix):
    tags = [x if x == "O" else x + suffix for x in "OBMEOS"]
    frame = pd.DataFrame({"tokens": [list("去哈尔滨和京")] * 30, "tags": [tags] * 30})
    row = train(frame, **SMALL | {"epochs": 10}).predict(["去哈尔滨和京"]).iloc[0]
    assert row.prediction == tags and [span["text"] for span in row.spans] == ["哈尔滨", "京"]
