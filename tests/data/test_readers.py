import json

import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pyro_nlp.data import InputError, Text, read_sentences, read_table, tokenize, write_table
from pyro_nlp.data.files import Reading
from pyro_nlp.data.tokenizer import offsets

properties = settings(max_examples=60, derandomize=True, deadline=None, database=None)
CONLLU = """# text = Can't go
1-2\tCan't\t_\t_\t_\t_\t_\t_\t_\t_
1\tCa\tcan\tAUX\tMD\t_\t3\taux\t_\t_
2\tn't\tnot\tPART\tRB\t_\t3\tadvmod\t_\t_
2.1\twe\twe\tPRON\t_\t_\t_\t_\t_\t_
3\tgo\tgo\tVERB\tVB\t_\t0\troot\t_\tSpaceAfter=No

"""


def saved(folder, name, content):
    (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return folder / name


@pytest.mark.parametrize(
    "text, tokens",
    [
        ("Don't pay $3.50, ok?", ["Don't", "pay", "$", "3.50", ",", "ok", "?"]),
        ("हिन्दी भाषा।", ["हिन्दी", "भाषा", "।"]),
        ("東京へGoで行く", ["東", "京", "へ", "Go", "で", "行", "く"]),
        ("น้ำดี", ["น้ำ", "ดี"]),
        ("مَرْحَبًا، 한국어 мир", ["مَرْحَبًا", "،", "한국어", "мир"]),
        ("cafe\u0301\u00a0👩‍🔬!", ["cafe\u0301", "👩‍🔬", "!"]),
    ],
)
def test_tokens_in_any_script(text, tokens):
    assert tokenize(text) == tokens == [text[start:end] for start, end in offsets(text)]


@properties
@given(st.text(st.characters(categories=["L", "N", "P", "S", "Zs"])))
def test_the_tokeniser_loses_only_spaces(text):
    assert "".join("".join(tokenize(text)).split()) == "".join(text.split())


def test_bags_are_sparse_counts_of_known_words():
    counts = Text.of([[3, 2, 3, 0], [], [4]], 10**9).counts
    assert counts.indices().tolist() == [[0, 0, 2], [2, 3, 4]]
    assert counts.values().tolist() == [1, 2, 1]


@properties
@given(
    st.lists(st.tuples(*[st.text('aé0 ,;"\t\n\u2028', max_size=6)] * 2), min_size=1, max_size=4),
    st.sampled_from([".csv", ".tsv", ".jsonl"]),
)
def test_tables_survive_writing_and_reading(tmp_path_factory, rows, suffix):
    path = tmp_path_factory.mktemp("tables") / f"rows{suffix}"
    write_table(pd.DataFrame(rows, columns=["text", "label"]), path)
    kept = [row for row in rows if suffix == ".jsonl" or "".join(row).strip()]
    with Reading(quoting="csv").applied():
        assert list(map(tuple, read_table(path).frame.values)) == kept


@pytest.mark.parametrize(
    "name, content",
    [
        ("a.csv", '\ufeffText , label\r\n"one, two",007\r\n\r\nNA,\r\n'),
        ("a.csv", "text;label\none, two;007\nNA;\n"),
        ("a.tsv", "text\tlabel\none, two\t007\nNA\t"),
        ("a.jsonl", '{"text": "one, two", "label": "007"}\n\n{"text": "NA"}\n'),
    ],
)
def test_cells_come_back_as_typed(tmp_path, name, content):
    table = read_table(saved(tmp_path, name, content))
    assert (table.find("text"), table.find("label")) == (["one, two", "NA"], ["007", None])


def test_a_frames_own_cell_types_are_written(tmp_path):
    frame = pd.DataFrame({"day": [pd.Timestamp("2020-01-02")], "n": pd.array([None], "Int64")})
    write_table(frame, tmp_path / "a.jsonl")
    write_table(frame, tmp_path / "a.csv")
    assert json.loads((tmp_path / "a.jsonl").read_text()) == {"day": "2020-01-02 00:00:00"}
    assert (tmp_path / "a.csv").read_text() == "day,n\n2020-01-02 00:00:00,\n"


def test_a_stray_quotation_mark_swallows_no_tsv_row(tmp_path):
    table = read_table(saved(tmp_path, "a.tsv", 'text\tlabel\n"open\tx\n"so" what\ty\n'))
    assert table.find("text") == ['"open', '"so" what']


@pytest.mark.parametrize(
    "read, name, content, message",
    [
        (read_table, "a.csv", 'text,label\n"a\nb",x\nc,d,e\n', "line 4: 3 fields"),
        (read_table, "a.csv", 'text,label\na,x\n"b,y\nc,z\n', "line 3: .*Close each quoted"),
        (read_table, "a.csv", "", "is empty"),
        (read_sentences, "a.conll", "", "has no tokens"),
        (read_table, "a.jsonl", json.dumps({"text": "a"}) + "\n{oops\n", "line 2: "),
        (read_table, "a.jsonl", "[1]\n", "item 1: not an object"),
        (read_table, "a.pdf", "text\n", "cannot read .pdf"),
        (read_sentences, "a.conll", "a O\nb\n\nc O\n", "line 2: 1 fields"),
        (read_sentences, "a.conllu", CONLLU.replace("\tMD", ""), "line 3: 9 fields"),
        (read_sentences, "a.conllu", CONLLU[:-1] + CONLLU, "line 9: the ID is '1', not 4"),
    ],
)
def test_errors_name_the_file_and_line(tmp_path, read, name, content, message):
    with pytest.raises(InputError, match=f"{name}.*{message}"):
        read(saved(tmp_path, name, content))


@pytest.mark.parametrize("name", ["a.conllu", "a.conll"])
@pytest.mark.parametrize("content", [CONLLU, CONLLU.replace("\n", "\r\n")])
def test_conllu_changes_only_its_tags(tmp_path, name, content):
    table = read_sentences(saved(tmp_path, name, content))
    assert table.frame.values.tolist() == [[["Ca", "n't", "go"], ["AUX", "PART", "VERB"]]]
    filled = table.filled({table.tag_field: [["AUX", "ADV", "VERB"]]})
    assert filled == content.replace("PART", "ADV")
    assert "\tSpaceAfter=No|Confidence=0.5" in table.filled({}, [[{"Confidence": "0.5"}] * 3])
    assert read_sentences(tmp_path / name, "xpos").find("tags") == [["MD", "RB", "VB"]]


@pytest.mark.parametrize("name", ["a.conll", "a.tsv", "a.txt"])
@pytest.mark.parametrize("gap", [" ", "\t"])
def test_conll_columns(tmp_path, name, gap):
    content = '-DOCSTART- X O\n\ntext N O\n# S B-A\n \n" P O'.replace(" ", gap)
    table = read_sentences(saved(tmp_path, name, content))
    assert table.frame.values.tolist() == [[["text", "#"], ["O", "B-A"]], [['"'], ["O"]]]
    assert read_sentences(tmp_path / name, "2").find("tags") == [["N", "S"], ["P"]]


@pytest.mark.parametrize(
    "lines", [["It snows here"], ["It snows"], ["Oslo", "Lima"], ["It snows here", "", "Go home"]]
)
def test_prose_is_not_mistaken_for_columns(tmp_path, lines):
    table = read_sentences(saved(tmp_path, "a.txt", "\n".join(lines) + "\n"))
    assert table.find("text") == [line for line in lines if line]
