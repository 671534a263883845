"""Column files and treebanks that hold more than words."""

import pytest

from pyro_nlp.data import InputError, read_sentences
from pyro_nlp.data.formats.conll import sentence_parts
from pyro_nlp.data.parsing.brackets import parse_tree

TOKENS, TAGS = [["In", "Ulm"], ["#", "#top", "5"]], [["O", "B-LOC"], ["O", "O", "O"]]


def saved(folder, content, name="a.conll"):
    (folder / name).write_text(content, "utf-8")
    return folder / name


def written(line, above=""):
    sentences = (enumerate(zip(*pair, strict=True), 1) for pair in zip(TOKENS, TAGS, strict=True))
    return "\n".join(
        above + "".join(line.format(n=n, token=x, tag=y) + "\n" for n, (x, y) in own)
        for own in sentences
    )


@pytest.mark.parametrize("name", ["a.conll", "a.tsv", "a.txt"])
@pytest.mark.parametrize("line", ["{token}\t{tag}", "{n}\t{token}\t{tag}", "{n} {token} _ {tag}"])
@pytest.mark.parametrize(
    "above", ["", "# sent_id = 1\n# text = In Ulm\n", "# newdoc\n", "# id 7\tdomain=de\n"]
)
def test_numbers_and_comments_are_no_words_and_are_written_back(tmp_path, name, line, above):
    path = saved(tmp_path, content := written(line, above), name)
    table = read_sentences(path)
    assert (table.find("tokens"), table.find("tags")) == (TOKENS, TAGS)
    assert table.filled({table.tag_field: TAGS}) == content
    assert [x for part in sentence_parts(path, 1) for x in part.find("tokens")] == TOKENS


def test_a_numbered_file_may_have_a_source_above_and_no_tags(tmp_path):
    table = read_sentences(saved(tmp_path, written("{n}\t{token}", "#\tsource\t[2009]\n")))
    assert table.find("tokens") == TOKENS
    assert table.filled({table.tag_field: TAGS}) == written(
        "{n}\t{token}\t{tag}", "#\tsource\t[2009]\n"
    )


@pytest.mark.parametrize(
    "content, name, message",
    [
        ("7\tIn\tO\n7\tUlm\tB-LOC\n8\tSo\tO\n", "a.tsv", "first column holds numbers"),
        ("1-1\t0-2\tIn\tO\n1-2\t3-6\tUlm\tB-LOC\n", "a.tsv", "first column holds numbers"),
        ("news/a 0 In O\n" * 6, "a.conll", "first column holds names"),
        ("T1\tLOC 3 6\tUlm\n", "a.txt", "brat"),
        ("R1\tNear Arg1:T1 Arg2:T2\n", "a.ann", "brat"),
    ],
)
def test_a_first_column_of_anything_else_is_refused(tmp_path, content, name, message):
    with pytest.raises(InputError, match=message):
        read_sentences(saved(tmp_path, content, name))


@pytest.mark.parametrize(
    "line", [" \tO", "\u3000\tO", "\u3000 O", "\xa0\tO", "1\t \t_\tO" + "\t_" * 6]
)
def test_a_token_that_is_a_space_stays_one(tmp_path, line):
    table = read_sentences(saved(tmp_path, f"{line}\n"))
    assert table.find("tokens")[0][0].isspace()
    assert table.filled({table.tag_field: [["X"]]}) == line.replace("O", "X") + "\n"


@pytest.mark.parametrize(
    "inner, outer",
    [
        ("(NP-SBJ *pro*)", "(ID story,1.2)"),
        ("(NP-OB1 *T*-1) (C 0) (WNP-1 0) (VB *)", "(METADATA (AUTHOR x) (DATE y))"),
        ("(NP (-NONE- *)) (CODE <P_12>) (NP *)", ""),
        ("(CODE (SYM SpeakerA1) (. .)) (-DFL- E_S) (ADVP (ADV *ICH*-2))", ""),
    ],
)
def test_nodes_that_are_no_words_are_left_out(inner, outer):
    frame = "( (IP (NP (CD 0) (SYM *)) {} (VP (UH *sigh*) (ID so))) {})"
    tree = parse_tree(frame.format(inner, outer), "here")
    assert tree == parse_tree(frame.format("", ""), "here")
    assert tree.tokens == ["0", "*", "*sigh*", "so"]
