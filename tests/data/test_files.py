"""Files as people save them, in parts and whole; and readers under random damage."""

import gzip
import itertools
import json

import openpyxl
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pyro_nlp.data import InputError, Table, files, read_sentences, read_table, schemes, write_table
from pyro_nlp.data.attention.propositions import proposition_parts
from pyro_nlp.data.attention.stories import story_parts
from pyro_nlp.data.formats.conll import sentence_parts
from pyro_nlp.data.formats.reading import table_parts
from pyro_nlp.data.formats.vectors import read_vectors
from pyro_nlp.data.pairs import pair_parts
from pyro_nlp.data.parsing.brackets import parse_tree, tree_parts
from pyro_nlp.tasks import Tagging, TaggingOptions

properties = settings(max_examples=80, derandomize=True, deadline=None, database=None)
TEXTS, LABELS = ["café, “open”; late", "two\nlines", "NA"], ["007", "1.50", None]
ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "utf-32", "cp1252"]


def saved(folder, name, content):
    content = content if isinstance(content, bytes) else content.encode()
    (folder / name).write_bytes(gzip.compress(content) if name.endswith(".gz") else content)
    return folder / name


@properties
@given(
    st.sampled_from(ENCODINGS),
    st.sampled_from(["\n", "\r\n", "\r"]),
    st.sampled_from(",;\t"),
    st.sampled_from([[], ["Reviews, 2020"], ["Reviews|", "|"], ["", "sep=|"]]),
    st.sampled_from(["text|label", " Text | LABEL", '"text"|"label"']),
    st.sampled_from([[], [""], ["|", " "]]),
    st.sampled_from(["a.csv", "a.CSV", "a.csv.gz"]),
)
def test_any_mixture_of_habits_reads_as_the_clean_file(
    tmp_path_factory, encoding, end, mark, titles, header, gaps, name
):
    titles = [f'"{x}"' if "," in x else x for x in titles]
    rows = [f'"{text}"|{label or ""}' for text, label in zip(TEXTS, LABELS, strict=True)]
    content = end.join([*titles, header, rows[0], *gaps, *rows[1:], *gaps]).replace("|", mark)
    with files.Reading(encoding=None if "utf" in encoding else encoding).applied():
        table = read_table(saved(tmp_path_factory.mktemp("a"), name, content.encode(encoding)))
    assert (table.find("text"), table.find("label")) == (TEXTS, LABELS)


@pytest.mark.parametrize("name", ["a.xlsx", "a.parquet", "a.tsv.gz", "a.jsonl.gz"])
def test_other_formats_keep_cells_as_typed(tmp_path, name):
    write_table(pd.DataFrame({"text": TEXTS, "label": LABELS}), tmp_path / name)
    table = read_table(tmp_path / name)
    assert (table.find("text"), table.find("label")) == (TEXTS, LABELS)
    assert [len(part.frame) for part in table_parts(tmp_path / name, 2)] == [2, 1]


def test_a_workbook_as_people_lay_it_out(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["Notes on this file"])
    sheet = book.create_sheet("Data")
    for row in ["Reviews"], [], ["Text", "Label"], ["a", 7], [], ["b", 2.5], ["c", True], ["d"]:
        sheet.append(row)
    sheet["B4"].number_format = "000"
    book.save(tmp_path / "a.xlsx")
    table = read_table(tmp_path / "a.xlsx")
    assert table.find("label") == ["007", 2.5, True, None] and table.lines == [4, 6, 7, 8]
    book.create_sheet("More").append(["text"])
    book.save(tmp_path / "a.xlsx")
    with pytest.raises(InputError, match="sheets .'Data', 'More'"):
        read_table(tmp_path / "a.xlsx")


def test_folders_name_the_classes(tmp_path):
    (tmp_path / "01").mkdir()
    saved(tmp_path / "01", "a.txt", "café".encode("utf-16"))
    saved(tmp_path, "b.txt.gz", "loose")
    table = read_table(tmp_path)
    assert (table.find("text"), table.find("label")) == (["café", "loose"], ["01", None])


def test_formulas_stay_text_and_come_back_as_typed(tmp_path):
    formulas = ["=1+1", "+SUM(A1)", "-2+3", "@A(1)", "-cmd|' /C x'!A0", " =A1", "'=1"]
    frame = pd.DataFrame({"text": [*formulas, "-1", "+", "@ana hello", "'tis"]})
    for name in "a.csv", "a.xlsx":
        write_table(frame, tmp_path / name)
        assert read_table(tmp_path / name).find("text") == frame.text.tolist()
    lines = (tmp_path / "a.csv").read_text().splitlines()[1:]
    assert lines == [f"'{x}" for x in formulas] + frame.text.tolist()[len(formulas) :]
    cells = openpyxl.load_workbook(tmp_path / "a.xlsx").active["A"]
    assert {cell.data_type for cell in cells} == {"s"}


@pytest.mark.parametrize(
    "name, content, message",
    [
        ("a.csv", "text\né\n".encode() * 90_000 + b"\xe9", "line 180001: not utf-8.*--encoding"),
        ("a.csv", b"text\n" + b"ok\n" * 20 + b"a\0b", "line 22 has a zero byte"),
        ("a.csv", "text\nok\n".encode("utf-16")[:-1], "cut short"),
        ("a.csv", gzip.compress(b"text\nok\n")[:-9], "cut short"),
        ("a.csv", b"PK\3\4\x14\0", "workbook or an archive"),
        ("a.csv", "body,kind\nhello,text\n", "line 2 looks like a header"),
        ("a.xlsx", "text\n", "cannot be read as a workbook"),
        ("a.parquet", "text\n", "cannot be read as Parquet"),
        ("a.jsonl", "[" * 100_000, "line 1: .*nest too deeply"),
    ],
    ids=range(9),
)
def test_what_is_ambiguous_or_damaged_is_named(tmp_path, name, content, message):
    with pytest.raises(InputError, match=f"{name}.*{message}"):
        read_table(saved(tmp_path, name, content))


@pytest.mark.parametrize("header", ["text,label", "text;label", "text\tlabel", "text"])
@pytest.mark.parametrize(
    "titles",
    [
        "Tickets, March 2024\n",
        "Tickets, March, 2024\n\n",
        "Exported,today\nBy;us\n\n",
        "A, b\nC, d\n",
    ],
)
def test_a_title_may_hold_commas(tmp_path, titles, header):
    row = header.replace("text", "goal").replace("label", "sport")
    assert read_table(saved(tmp_path, "a.csv", f"{titles}{header}\n{row}\n")).find("text") == [
        "goal"
    ]


def test_rows_above_a_header_are_no_titles(tmp_path):
    for above in "a,x\n", "a,x\n" * 4 + "\n":
        with pytest.raises(InputError, match="looks like a header"):
            read_table(saved(tmp_path, "a.csv", f"{above}text,label\nb,y\n"))


def test_limits_are_refused_by_name(tmp_path, monkeypatch):
    with pytest.raises(InputError, match="here: this tree is over 5,000 deep"):
        parse_tree("(S " * 6000 + "(N a)" + ")" * 6000, "here")
    long = Table(pd.DataFrame({"tokens": [["a"] * 100_001]}))
    with pytest.raises(InputError, match="row 0 has 100,001 tokens"):
        Tagging.examples(TaggingOptions(), long, False)
    monkeypatch.setattr(files, "LONGEST_LINE", 20)
    with pytest.raises(InputError, match="line 2 has over 20 characters"):
        read_table(saved(tmp_path, "a.txt", "short\n" + "long " * 50))


@pytest.mark.parametrize("scheme", ["iob1", "bio", "iobes"])
def test_conll_habits_give_the_same_entities(tmp_path, scheme):
    words, found = ["#", "Ana", "Bo", "Li", "text"], [(1, 2, "PER"), (2, 4, "PER")]
    tags = schemes.write_tags(map(schemes.Span._make, found), 5, scheme)
    habits = [" ", "\t", "  "], ["\n", "\r\n"], [0, 1], [0, 1, 3], ["a.conll", "a.tsv", "a.txt.gz"]
    for gap, end, marker, blanks, name in itertools.product(*habits):
        block = [word + gap + tag for word, tag in zip(words, tags, strict=True)]
        lines = (
            [f"-DOCSTART-{gap}-X-{gap}O", ""] * marker + [*block, ""] * 9 + block + [""] * blanks
        )
        table = read_sentences(saved(tmp_path, name, end.join(lines).encode("utf-16")))
        assert table.find("tokens") == [words] * 10
        assert [schemes.find_spans(x) for x in table.find("tags")] == [found] * 10


_WORD = "\t_\tX\t_\t_\t0\troot\t_\t_"
SAMPLES = {
    "a.csv": (table_parts, 'Title\ntext,label\n"a\nb",x\nc,y\n\nd,z\n'),
    "a.tsv": (lambda p, n: pair_parts(p, n, "source"), "a b\tc d\ne f\tg\nh i\t\n"),
    "a.txt": (lambda p, n: pair_parts(p, n, "source"), "a b\tc\n\nd\ne\tf\n"),
    "a.jsonl": (table_parts, "".join(json.dumps({"text": x}) + "\n" for x in "abc")),
    "a.conll": (sentence_parts, "-DOCSTART- O\n\na O\nb B-X\n\n# O\n\n\nc O\n\nd O"),
    "a.conllu": (proposition_parts, f"# x\n1\ta{_WORD}\ta.1\tV\n\n# y\n1\tb{_WORD}\t_\n\n" * 2),
    "a.mrg": (tree_parts, "( (S (N a)\n (V b)))\n(S (N c)) (S (N d))\n"),
    "a.story": (story_parts, "1 A.\n2 B?\tc\t1\n3 C?\td\t1\n1 E.\n2 F?\tg\t1\n"),
}


@pytest.mark.parametrize("name", SAMPLES)
def test_parts_add_up_to_the_whole(tmp_path, name):
    read, content = SAMPLES[name]
    (whole,) = read(saved(tmp_path, name, content), None)
    parts = list(read(tmp_path / name, 2))
    assert len(parts) == 2 and pd.concat(part.frame for part in parts).equals(whole.frame)
    places = [part.where(row) for part in parts for row in range(len(part.frame))]
    assert places == [whole.where(row) for row in range(len(whole.frame))]
    if "conll" in name:
        assert "".join(part.filled({}) for part in parts) == whole.filled({})


@pytest.mark.parametrize("name", [*SAMPLES, "a.vec"])
@properties
@given(
    st.lists(st.tuples(st.integers(0, 99), st.sampled_from(b'\t\n\r ",;()#1_\0\xe9')), max_size=6),
    st.integers(0, 200),
)
def test_damage_gives_a_result_or_a_message(tmp_path_factory, name, edits, length):
    read, content = SAMPLES.get(name, (lambda p, _: read_vectors(p), "2 2\na 1 2\nb 3 4\n"))
    damaged = bytearray(content.encode())
    for place, byte in edits:
        damaged[place % len(damaged)] = byte
    path = saved(tmp_path_factory.getbasetemp(), name, bytes(damaged[:length]))
    try:
        assert list(read(path, 2))
    except InputError as error:
        assert name in str(error)
