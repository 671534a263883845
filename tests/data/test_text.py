"""Encodings, quotation marks, lists in cells, files of vectors, and words in any case."""

import numpy as np
import pandas as pd
import pytest

from pyro_nlp.data import InputError, Table, Words, read_table
from pyro_nlp.data.files import Reading
from pyro_nlp.data.formats.vectors import read_vectors
from pyro_nlp.data.tokenizer import normalize

SENTENCES = {
    "cp1250": "Wczoraj późnym wieczorem poszliśmy całą rodziną nad jezioro, żeby odpocząć.",
    "cp1251": "Вчера поздно вечером мы всей семьёй пошли к озеру, чтобы отдохнуть.",
    "cp1252": "Hier soir, très tard, nous sommes allés à côté du lac où l’été commençait.",
    "shift_jis": "昨日の夜遅く、家族みんなで湖へ行ってゆっくり休みました。",
}


def saved(folder, name, content):
    (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return folder / name


@pytest.mark.parametrize("plain_rows", [0, 30_000])
@pytest.mark.parametrize("encoding", SENTENCES)
def test_what_is_not_unicode_is_read_only_under_its_name(tmp_path, encoding, plain_rows):
    rows = ["plain words"] * plain_rows + [SENTENCES[encoding]] * 3
    path = saved(tmp_path, "a.txt", "\n".join(rows).encode(encoding))
    with pytest.raises(InputError, match=f"line {plain_rows + 1}: .*--encoding cp1252"):
        read_table(path)
    with Reading(encoding=encoding).applied():
        assert read_table(path).find("text") == rows


def test_a_stray_byte_is_named_and_changes_no_other_line(tmp_path):
    with pytest.raises(InputError, match=r"line 201: not utf-8, at 'caf\?'.*stray"):
        read_table(saved(tmp_path, "a.txt", "Tür\n".encode() * 200 + b"caf\xe9\n"))


def test_a_given_encoding_is_obeyed(tmp_path, caplog):
    path = saved(tmp_path, "a.txt", b"ok\ncaf\xe9")
    with Reading(encoding="cp1251").applied():
        assert read_table(path).find("text") == ["ok", "cafй"] and not caplog.text
        assert read_table(saved(tmp_path, "b.txt", "\ufeffé")).find("text") == ["é"]
    with Reading(encoding="utf-8").applied(), pytest.raises(InputError, match="line 2: not utf-8"):
        read_table(path)


@pytest.mark.parametrize(
    "name, content, texts",
    [
        ("a.tsv", 'text,label\n"a, b",x\n', ["a, b"]),
        ("a.tsv", 'text\n"a, b"\nc, d\n', ["a, b", "c, d"]),
        ("a.csv", '"a, b, c";text\n1;x, y\n', ["x, y"]),
        ("a.csv", 'text,"a;b;c;d"\nx,1\n', ["x"]),
        ("a.csv", "label|text\nx|a, b\n", ["a, b"]),
        ("a.tsv", 'text\tlabel\n"a\nb"\tx\n"""c"""\ty\n', ["a\nb", '"c"']),
        ("a.tsv", 'text\tlabel\n"a\tb"\tx\n', ["a\tb"]),
        ("a.tsv", 'text\tlabel\n"Hello."\tx\nyes\ty\n', ['"Hello."', "yes"]),
        ("a.tsv", 'text\tlabel\n"a, b"\tx\nyes\ty\n', ["a, b", "yes"]),
        ("a.tsv", '"text"\t"label"\n"a"\t1\n', ["a"]),
        ("a.tsv", 'text\na\n""\nb\n', ["a", "b"]),
        ("a.csv", 'On 5" phones\ntext,label\na,x\n', ["a"]),
        (
            "a.tsv",
            'text\tlabel\n"so" he said\tx\n5" disk\ty\n"a"\tz\n',
            ['"so" he said', '5" disk', '"a"'],
        ),
    ],
)
def test_separators_and_quotation_marks(tmp_path, name, content, texts):
    assert read_table(saved(tmp_path, name, content)).find("text") == texts


def test_where_both_readings_of_a_tsv_file_fit_the_option_chooses(tmp_path):
    path = saved(tmp_path, "a.tsv", 'text\tlabel\nfine\tw\n"open\tx\nclose"\ty\n')
    with pytest.raises(InputError, match="line 3.*--quoting none"):
        read_table(path)
    with pytest.raises(InputError, match="line 2.*runs on to line 4"):
        read_table(saved(tmp_path, "b.tsv", 'text\tlabel\n"a\tx\t\nshort\n5"\ty\n'))
    for quoting, texts in ("none", ['"open', 'close"']), ("csv", ["open\tx\nclose"]):
        with Reading(quoting=quoting).applied():
            assert read_table(path).find("text") == ["fine", *texts]


@pytest.mark.parametrize("items", [["it's", '"', "a, b", "[", "é\\"] * 9, [0, 10, 2], ["a"], []])
def test_a_list_in_a_cell_is_that_list(items):
    table, array = Table(pd.DataFrame({"tokens": [None]})), np.array(items)
    for cell in (
        items,
        array,
        str(items),
        str(array),
        str(list(array)),
        pd.Series(items).to_json(orient="values"),
    ):
        assert table.items(cell, 0) == list(map(str, items)), cell


def test_brackets_among_words_are_words_and_a_broken_list_is_refused():
    table = Table(pd.DataFrame({"text": ["['a', 'b']"]}))
    for cell in (
        "[ 1 ]",
        "[CLS] a [SEP]",
        "[ ' so ' ]",
        "( a , b )",
        "[citation needed]",
        "[1-5]",
        '[ "a" b ]',
    ):
        assert table.items(cell, 0) == cell.split()
    for cell in (
        str(np.arange(2000)),
        str(np.array(["a"] * 2000)),
        "[B-PER, O]",
        "['a', 'b]",
        "['a', 'b",
        repr(np.array(["a"])),
    ):
        with pytest.raises(InputError, match="row 0.*looks like a list"):
            table.items(cell, 0)
    assert table.sentences() == [["a", "b"]]
    with pytest.raises(InputError, match="the text is a list"):
        table.texts("text")


@pytest.mark.parametrize("header", [b"", b"4 2\n"])
def test_vectors_may_have_a_space_in_a_word_or_a_word_that_is_cut(tmp_path, header):
    lines = "new york 1 2\nroute 66 3 4\nмир 5 6\n".encode() + "мир".encode()[:-1] + b" 7 8\n"
    path = saved(tmp_path, "a.vec", header + lines)
    for wanted in None, lambda *_: True:
        found = {word: x.tolist() for word, x in read_vectors(path, wanted).items()}
        assert found == {"new york": [1, 2], "route 66": [3, 4], "мир": [5, 6]}
    with pytest.raises(InputError, match="line 1: not UTF-8"):
        read_vectors(saved(tmp_path, "b.vec", "да 1 2".encode("cp1251")))


@pytest.mark.parametrize(
    "forms",
    [
        ["straße", "STRASSE", "STRAẞE", "Straße"],
        ["için", "İÇİN", "İçin"],
        ["ışık", "IŞIK", "Işık"],
        ["οδός", "ΟΔΟΣ", "Οδός", "ΟΔΌΣ"],
        ["μάιος", "ΜΑΪΟΣ"],
        ["café", "CAFE\u0301"],
    ],
    ids=lambda forms: forms[0],
)
def test_a_word_is_one_in_any_case_and_is_shown_as_it_is_spelled(forms):
    words = Words.fit([*forms[1:], *forms, "cafe"])
    assert words.counts == {forms[0]: 2 * len(forms) - 1, "cafe": 1}
    assert set(words.encode(forms)) == {2}


def test_folding_is_stable_for_every_letter():
    for letter in filter(str.isalpha, map(chr, range(0x2000))):
        assert normalize(letter.upper()) == normalize(letter) == normalize(normalize(letter)), (
            letter
        )
