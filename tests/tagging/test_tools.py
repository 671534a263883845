"""The annotation tools' own habits: their order, their counting, and rows that nobody has read."""

import csv
import json

import pandas as pd
import pytest

from pyro_nlp import InputError
from pyro_nlp.data import Table, read_sentences, tokenize
from pyro_nlp.data.formats.exports import for_tool
from pyro_nlp.tasks import Tagging, TaggingOptions


def parsed(rows):
    table = rows if isinstance(rows, Table) else Table(pd.DataFrame(rows, dtype=object))
    return Tagging.parse(TaggingOptions(), table, True)


def entities(rows):
    return [e.entities and [(e.text[a:b], x) for a, b, x in e.entities] for e in parsed(rows)]


def region(text, name, **more):
    return {"start": text.index(name), "end": text.index(name) + len(name), "text": name, **more}


@pytest.mark.parametrize("suffix", [".json", ".csv", ".tsv"])
@pytest.mark.parametrize("field", ["text", "body"])
def test_label_studios_flat_exports(tmp_path, suffix, field):
    text, rows = "From Ulm to Gera", []
    for number, label in (3, "NEW"), (12, "OLD"):
        regions = [region(text, "Ulm", labels=[label]), region(text, "Gera", labels=[])]
        rows.append(
            {
                **{field: text, "topic": "Ulm", "id": 1, "annotator": 1, "annotation_id": number},
                "created_at": f"2024-03-0{1 + (label == 'NEW')}T10:00:00.000000Z",
                "label": regions,
                "mood": [region(text, "Ulm", choices=["a", "b"]), "a"],
                "stars": [region(text, "Ulm", rating=4)],
            }
        )
    with (path := tmp_path / f"a{suffix}").open("w", newline="") as file:
        if suffix == ".json":
            json.dump(rows, file)
        else:
            separator = "," if suffix == ".csv" else "\t"
            writer = csv.writer(file, delimiter=separator, quoting=csv.QUOTE_NONNUMERIC)
            writer.writerow(rows[0])
            for row in rows:
                writer.writerow(json.dumps(x) if isinstance(x, list) else x for x in row.values())
    assert entities(read_sentences(path)) == [[("Ulm", "NEW")], None]
    assert parsed(read_sentences(path))[0].notes == ["entities left out: they have no label"]


def test_label_studios_newest_answer_counts_and_a_taxonomy_yields_to_a_label():
    def answer(day, *values):
        result = [{"value": region("Ulm", "Ulm", **value)} for value in values]
        return {"created_at": f"2024-03-0{day}T10:00:00Z", "result": result}

    new = answer(2, {"taxonomy": [["a", "b"]]}, {"labels": ["NEW"]}, {"rating": 3})
    task = {
        "data": {"url": "a.b", "body": "Ulm"},
        "annotations": [new, answer(1, {"labels": ["X"]})],
    }
    assert entities([task]) == [[("Ulm", "NEW")]]


@pytest.mark.parametrize(
    "view, answers, expected",
    [
        ("ner_manual", [["aA"], ["bB"], []], ["aA", "bB"]),
        ("ner_manual", [["aA", "bB"], ["cA"]], ["cA"]),
        ("ner_manual", [["aA"], ["bB"], ["cA"]], ["bB", "cA"]),
        ("ner_manual", [["aA"], ["aB"]], ["aB"]),
        ("review", [["aA"], ["bB"]], ["bB"]),
        ("ner", [["aA"], ["bA"]], ["aA", "bA"]),
    ],
)
def test_prodigys_passes_add_up_and_its_corrections_replace(view, answers, expected):
    common = {"text": "a b c", "_input_hash": 1, "_view_id": view, "answer": "accept"}
    rows = [common | {"spans": [region("a b c", x, label=y) for x, y in own]} for own in answers]
    assert entities(rows) == [None] * (len(rows) - 1) + [list(map(tuple, expected))]


LEAD = "👩\u200d👧 Cafe\u0301 नमस्ते.\r\nIn "  # 22 code points, 24 UTF-16 units and 16 graphemes


@pytest.mark.parametrize("start", [22, 24, 21, 23, 16])
def test_offsets_are_read_as_their_tool_counted_them(start, caplog):
    assert entities([{"text": f"{LEAD}Gera today", "label": [[start, start + 4, "A"]]}]) == [
        [("Gera", "A")]
    ]
    assert ("are read so" in caplog.text) == (start != 22)


def test_where_tokens_cannot_tell_doccanos_own_export_counts_utf_16():
    row = {"text": "😀我去北京了", "label": [[3, 5, "A"]]}
    assert entities([row]) == [[("北京", "A")]]
    assert entities([row | {"Comments": []}]) == [[("去北", "A")]]


def test_offsets_that_fit_no_one_counting_are_refused():
    rows = [{"text": "😀😀 In Gera today", "label": [[x, x + 4, "A"]]} for x in (6, 6, 8)]
    with pytest.raises(InputError, match="row 2: these offsets count UTF-16"):
        parsed(rows)
    with pytest.raises(InputError, match="row 0: the A would be 'ra t'"):  # It counts bytes.
        parsed([{"text": "Grüße aus Gera today", "label": [[12, 16, "A"]]}])
    assert entities([{"text": "어제 서울에", "label": [[3, 5, "A"]]}]) == [[("서울", "A")]]


@pytest.mark.parametrize(
    "marked, unread",
    [
        ([1, 0] * 20 + [0] * 60, range(39, 100)),
        ([0] * 30 + [1] * 20, range(30)),
        ([1] * 30 + [0] * 70 + [1], range(30, 100)),
        ([1] * 30 + [0] * 9, []),
        (([1] + [0] * 14) * 9, []),
        ([1] * 200 + [0] * 60 + [1] * 200, []),
    ],
)
def test_a_stretch_that_nobody_has_read_is_unlabelled(marked, unread, caplog):
    rows = [{"text": "Ulm", "label": [[0, 3, "A"]] * x} for x in marked]
    assert [i for i, e in enumerate(parsed(rows)) if e.label is None] == list(unread)
    assert (f"row {min(unread, default=0)}: this row" in caplog.text) == bool(unread)
    assert all(e.label for e in parsed([row | {"answer": "accept"} for row in rows]))


def exported(tool, text, name):
    span = {"start_char": text.index(name), "end_char": text.index(name) + len(name), "label": "A"}
    return for_tool(tool, text, tokenize(text).offsets, [span], {})


def test_doccano_gets_its_own_units():
    assert exported("doccano", f"{LEAD}Gera", "Gera")["label"] == [[24, 28, "A"]]
    assert exported("doccano-graphemes", f"{LEAD}Gera", "Gera")["label"] == [[16, 20, "A"]]


def test_spacy_and_prodigy_get_a_token_for_all_but_single_spaces():
    text = " To  San\nJuan, \u200b so \n"
    expected = [" ", "To", " ", "San", "\n", "Juan", ",", "\u200b", "so", "\n"]
    tokens = exported("spacy", text, "San\nJuan")["tokens"]
    assert [text[x["start"] : x["end"]] for x in tokens] == expected
    task = exported("prodigy", text, "San\nJuan")
    assert "".join(x["text"] + " " * x["ws"] for x in task["tokens"]) == text
    assert (task["spans"][0]["token_start"], task["spans"][0]["token_end"]) == (3, 5)
