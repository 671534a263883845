"""Answers line up with a file's rows, even where some of those are blank."""

import pandas as pd
import planted
import pytest

import pyro_nlp
from pyro_nlp.api import run as module

TEXTS = [None, "rose tulip", None, None, "oven whisk", "mast keel"]


@pytest.fixture(scope="module")
def run():
    frame = planted.topics(30)
    numbers = frame.label.map({name: number for number, name in enumerate(planted.TOPICS)})
    return pyro_nlp.train("classifier", frame.assign(label=numbers), quiet=True)


def read(path):
    readers = {".xlsx": pd.read_excel, ".csv": pd.read_csv, ".parquet": pd.read_parquet}
    return readers[path.suffix](path)


@pytest.mark.parametrize("columns", [["text"], ["text", "other"]])
@pytest.mark.parametrize("given", [".xlsx", ".csv"])
@pytest.mark.parametrize("wanted", [".xlsx", ".csv", ".parquet"])
def test_a_blank_row_keeps_its_place(run, tmp_path, monkeypatch, columns, given, wanted):
    frame, source = pd.DataFrame(dict.fromkeys(columns, TEXTS)), tmp_path / f"in{given}"
    (frame.to_excel if given == ".xlsx" else frame.to_csv)(source, index=False)
    monkeypatch.setattr(module, "_ROWS_AT_ONCE", 1)
    assert run.predict_file(source, tmp_path / f"out{wanted}") == 3
    for found in read(tmp_path / f"out{wanted}"), run.predict(source):
        assert found.prediction.fillna(9).tolist() == [9, 0, 9, 9, 2, 1]
        assert found.text.fillna("").tolist() == frame.text.fillna("").tolist()
    assert run.predict_proba(source)[0].isna().tolist() == frame.text.isna().tolist()


def test_an_empty_line_is_no_row_and_is_written_back(run, tmp_path):
    (tmp_path / "a.csv").write_text("text\nrose\n\n\noven\n\n")
    assert run.predict(tmp_path / "a.csv", tmp_path / "b.csv").prediction.tolist() == [0, 2]
    lines = (tmp_path / "b.csv").read_text().splitlines()
    assert [line[:6] for line in lines] == ["text,p", "rose,0", "", "", "oven,2"]
