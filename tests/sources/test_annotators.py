"""Who said what, in tables and in annotation tools' files; and the consensus that comes out."""

import json

import pandas as pd
import pytest
from planted.sources import crowd_of_classes

import pyro_nlp
from pyro_nlp import InputError
from pyro_nlp.cli import main

QUICK = {"epochs": 1, "calibrate": False, "quiet": True}
TOWNS = ["Oslo", "Lima", "Cork", "Graz", "Bonn", "Kobe", "Baku", "Riga"]
# Two annotators mark each town, and the last to answer marks another word.
SAID = [
    (number, f"In {town} it rains.", name, (3, 7) if name != "cy" else (11, 16))
    for number, town in enumerate(TOWNS)
    for name in ("al", "bo", "cy")
]


def write(path, rows):
    path.parent.mkdir(exist_ok=True)
    path.write_text("\n".join(map(json.dumps, rows)))
    return path


def grouped(item):
    return [(text, [item(x) for x in SAID if x[1] == text]) for _, text, *_ in SAID[::3]]


def region(span):
    return {"start": span[0], "end": span[1], "labels": ["TOWN"]}


def studio(folder):
    def answer(said):
        return {"completed_by": {"email": said[2]}, "result": [{"value": region(said[3])}]}

    return write(
        folder / "a.jsonl", ({"data": {"text": x}, "annotations": y} for x, y in grouped(answer))
    )


def studio_flat(folder):
    rows = (
        {"id": n, "text": text, "annotator": name, "annotation_id": i + 1, "label": [region(span)]}
        for i, (n, text, name, span) in enumerate(SAID)
    )
    return write(folder / "a.jsonl", rows)


def prodigy(folder):
    rows = (
        {"text": text, "spans": [{"start": a, "end": b, "label": "TOWN"}], "answer": "accept"}
        | {"_input_hash": n, "_view_id": "ner_manual", "_annotator_id": name}
        for n, text, name, (a, b) in SAID
    )
    return write(folder / "a.jsonl", rows)


def doccano(folder):
    for user in "al", "bo", "cy":
        rows = (
            {"id": n, "text": text, "label": [[*span, "TOWN"]]}
            for n, text, name, span in SAID
            if name == user
        )
        write(folder / "export" / f"{user}.jsonl", rows)
    return folder / "export"


def older_doccano(folder):
    def mark(said):
        return {
            "label": "TOWN",
            "start_offset": said[3][0],
            "end_offset": said[3][1],
            "user": said[2],
        }

    return write(folder / "a.jsonl", ({"text": x, "annotations": y} for x, y in grouped(mark)))


def spreadsheet(folder):
    rows = "".join(f'{name};{text};"[[{a}, {b}, ""TOWN""]]"\n\n' for _, text, name, (a, b) in SAID)
    (path := folder / "a.csv").write_text(f"Marks of May\nAnnotator;Text;Label\n{rows}")
    return path


@pytest.mark.parametrize(
    "form", [studio, studio_flat, prodigy, doccano, older_doccano, spreadsheet]
)
def test_two_who_agree_outweigh_the_last_to_answer(form, tmp_path):
    run = pyro_nlp.train("tagger", path := form(tmp_path), **QUICK)
    agreed, found = run.consensus(path), run.annotators()
    assert [[x["text"] for x in spans] for spans in agreed.spans] == [[town] for town in TOWNS]
    assert (agreed.annotators == 3).all() and "annotator" not in agreed
    assert found.index.tolist() == ["al", "bo", "cy"] and found.reliability.idxmin() == "cy"
    assert found.agreement.tolist() == [0.5, 0.5, 0]


@pytest.mark.parametrize("tool", ["doccano", "prodigy", "spacy", "brat"])
def test_a_consensus_is_exported_as_data_that_trains_again(tool, tmp_path):
    pyro_nlp.train("tagger", path := prodigy(tmp_path), out=tmp_path / "run", **QUICK)
    output = tmp_path / ("agreed" if tool == "brat" else "agreed.jsonl")
    main(
        list(map(str, ["consensus", tmp_path / "run", path, "--output", output, "--export", tool]))
    )
    run = pyro_nlp.load(tmp_path / "run")
    assert run.scores(output).support["TOWN"] == len(TOWNS)
    assert [x[0]["text"] for x in run.predict(output, keep_tags=True).spans] == TOWNS


@pytest.fixture(scope="module")
def crowd():
    table, truth = crowd_of_classes(150, {"<b>al</b>": 0.9, "bo": 0.9, "cy": 0.3})
    table["id"] = table.index // 3
    return pyro_nlp.train("classifier", table, quiet=True), table, truth


def test_a_consensus_has_each_text_once_in_order_with_its_own_columns(crowd):
    run, table, _ = crowd
    agreed = run.consensus(shuffled := table.sample(frac=1, random_state=0))
    assert agreed.text.tolist() == shuffled.text.unique().tolist()
    assert [*agreed] == ["text", "id", "prediction", "confidence", "doubt", "annotators"]
    assert agreed.sort_values("id").prediction.tolist() == run.consensus(table).prediction.tolist()
    assert "against the annotators' consensus" in run.inspect()["findings"][0]


def test_a_row_with_no_annotator_is_trusted_and_a_later_answer_corrects_an_earlier(crowd):
    rows = [("one", "bo", "bills"), ("one", "<b>al</b>", "bills"), ("one", None, "loans")]
    rows += [("two", "bo", "bills"), ("two", "bo", "cards"), ("three", "newcomer", "loans")]
    agreed = crowd[0].consensus(pd.DataFrame(rows, columns=["text", "annotator", "label"]))
    assert agreed.prediction.tolist() == ["loans", "cards", "loans"]
    assert agreed.annotators.tolist() == [2, 1, 1] and agreed.confidence.iloc[0] == 1


def test_a_saved_run_judges_as_it_did(crowd, tmp_path):
    run, table, _ = crowd
    run.save(tmp_path / "run")
    other = pyro_nlp.load(tmp_path / "run")
    pd.testing.assert_frame_equal(other.annotators(), run.annotators())
    pd.testing.assert_frame_equal(other.consensus(table[:30]), run.consensus(table[:30]))


def test_the_report_shows_the_sources_and_the_texts_in_doubt(crowd):
    run, table, _ = crowd
    page = run.report(table, rows=3)
    worst = run.consensus(table).nlargest(3, "doubt").text
    assert all(text in page["Worth another look"]._repr_html_() for text in worst)
    assert "&lt;b&gt;al" in run.report()["Annotators and rules"]._repr_html_()
    assert "<b>al</b>" not in page._repr_html_()


@pytest.mark.parametrize("tool", ["doccano", "prodigy", "spacy"])
def test_classes_are_exported_as_each_tool_reads_them(crowd, tool, tmp_path):
    run, table, _ = crowd
    agreed = run.consensus(table, tmp_path / "agreed.jsonl", export=tool)
    assert run.consensus(tmp_path / "agreed.jsonl").prediction.tolist() == [*agreed.prediction]


def test_label_studios_classes_are_read_by_annotator_and_its_ground_truth_is_trusted(
    crowd, tmp_path
):
    _, table, truth = crowd

    def answer(name, label, **more):
        return {"completed_by": name, "result": [{"value": {"choices": [label]}}], **more}

    tasks = [
        {"data": {"text": text}, "annotations": list(map(answer, own.annotator, own.label))}
        for text, own in table.groupby("text", sort=False)
    ]
    other = "loans" if truth[0] != "loans" else "bills"
    tasks[0]["annotations"].insert(0, answer("bo", other, ground_truth=True))
    run = pyro_nlp.train("classifier", path := write(tmp_path / "a.jsonl", tasks), quiet=True)
    agreed = run.consensus(path, tmp_path / "out.json", export="label-studio")
    assert agreed.prediction.iloc[0] == other and (agreed.prediction == truth).mean() > 0.9
    first = json.loads((tmp_path / "out.json").read_text())[0]
    assert first["predictions"][0]["result"][0]["value"] == {"choices": [other]}


def test_one_annotator_alone_is_trusted(crowd):
    table = crowd[1][crowd[1].annotator == "bo"]
    runs = [pyro_nlp.train("classifier", x, quiet=True) for x in (table, table[["text", "label"]])]
    pd.testing.assert_frame_equal(*(run.predict_proba(table) for run in runs))
    with pytest.raises(InputError, match="no sources to compare"):
        runs[0].annotators()


def test_annotators_may_agree_that_a_text_has_no_class(crowd):
    table = crowd[1].replace({"label": {"loans": "other"}})
    run = pyro_nlp.train("classifier", table, none_label="other", quiet=True)
    for part in table, table[:30]:
        agreed = run.consensus(part)
        assert ((agreed.prediction == "other") == (crowd[2] == "loans")[: len(agreed)]).mean() > 0.8


def with_more(*rows):
    usual = [(f"Ann went to Rome w{n}", [[0, 3, "PER"], [12, 16, "LOC"]]) for n in range(20)]
    found = [(text, name, marks) for text, marks in usual for name in "abc"]
    found += [(text, *x) for text, each in rows for x in zip("abc", each, strict=True)]
    return pd.DataFrame(found, columns=["text", "annotator", "label"])


def test_neither_a_stray_type_nor_the_words_outweigh_annotators_who_agree():
    eve, bank, both = [[0, 3, "PER"]], [[0, 11, "LOC"]], [[0, 3, "PER"], [3, 7, "LOC"]]
    table = with_more(
        ("Eve went to lunch", [eve, eve, [*eve, [12, 17, "ORG"]]]),
        ("Bank of Ann opened", [bank] * 3),
        ("AnnRome went", [both, both, [[0, 5, "PER"]]]),
    )
    agreed = pyro_nlp.train("tagger", table, **QUICK).consensus(table).spans[-3:]
    found = [[[x["start_char"], x["end_char"], x["label"]] for x in spans] for spans in agreed]
    assert found == [eve, bank, both]


def test_one_annotators_stray_label_among_several_is_outvoted():
    rows = [(f"note {n}", x, ["a", "b"][: 1 + n % 2]) for n in range(20) for x in "xyz"]
    rows[0] = "note 0", "x", ["a", "typo"]
    table = pd.DataFrame(rows, columns=["text", "annotator", "label"])
    assert pyro_nlp.train("classifier", table, quiet=True).consensus(table).prediction[0] == ["a"]


def test_the_trained_model_judges_a_new_table_of_any_size(crowd):
    run, new = crowd[0], crowd_of_classes(200, {"bo": 1.0}, readers=1, seed=1)[0]
    new.loc[2:, "label"] = None
    new.loc[2, ["annotator", "label"]] = None, "fraud"
    agreed = run.consensus(new)
    assert agreed.prediction[3:].tolist() == run.predict(new[["text"]]).prediction[3:].tolist()
    assert agreed.prediction[2] == "fraud"


def test_prodigys_unnamed_sittings_are_one_annotator(tmp_path):
    rows = [json.loads(line) for line in prodigy(tmp_path).read_text().splitlines()]
    rows = [row | {"_annotator_id": f"2024-01-0{n % 3 + 1}_10-00-00"} for n, row in enumerate(rows)]
    run = pyro_nlp.train("tagger", write(tmp_path / "b.jsonl", rows), **QUICK)
    assert run.inspect()["screened"] == {"answers left out for a later one on the same text": 16}
