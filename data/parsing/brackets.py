"""Penn-bracketed trees. Nothing here recurses."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import islice
from pathlib import Path

import pandas as pd

from ..errors import InputError
from ..files import numbered_lines, read_lines, suffix
from ..formats.reading import table_parts
from ..tables import TEXT_SUFFIXES, Table, in_parts, is_table

Bracket = tuple[int, int, str]  # first token, one past the last, label
TREE_SUFFIXES = ".mrg", ".tree", ".ptb"
WRAPPERS = "", "TOP", "ROOT", "S1"
_WORD = r"[^\s()]+"  # with ASCII spaces alone, since other kinds may lie within a word
_PIECE = re.compile(rf"\(\s*({_WORD})\s+({_WORD})\s*\)|(\()\s*({_WORD})?|(\)|{_WORD})", re.ASCII)
_BETWEEN = re.compile(r"(?:\s|(?:\*x\*|#).*)*")  # trees: spaces, headers and comments
_BRACKET = re.compile(r"[()]")
_ESCAPES = str.maketrans({"(": "-LRB-", ")": "-RRB-", **dict.fromkeys(" \t\r\n\f\v", "_")})
_DEEPEST = 5000
# The Penn historical corpora and their kin put an empty element where its phrase would have words.
_TRACE = re.compile(r"\*(?:T|ICH|PRO|pro|EXP|exp|RNR|PPA|OP|CL|U|con|arb|\?)\*(?:[-=]\d+)*|\*-\d+")
_EMPTY = re.compile(r"(?:0|\*(?:[^\W\d]+\*)?)(?:[-=]\d+)*")
_PHRASE = re.compile(r"(?:WH?)?(?:[CINPQV]P|AD[JV]P|CONJP|C|S|SBAR)")
_ELIDED = re.compile(r"(?:VB|BE|HV|DO|MD)\w?|TO|P")  # words whose place a star may hold
_NOTES = "CODE", "METADATA"


@dataclass(frozen=True)
class Tree:
    """A tree without its empty elements, identifiers, notes, function tags or outer wrapper."""

    tokens: Sequence[str]
    tags: Sequence[str]
    brackets: Sequence[Bracket]  # each before those inside it
    wrapper: str | None = field(default=None, compare=False)  # the outer bracket's label


def escape(token: str) -> str:
    return token.translate(_ESCAPES) or "_"


@lru_cache(maxsize=4096)
def _category(label: str) -> str:
    """NP, from NP-SBJ-1 or NP=2."""
    return re.sub(r"(?<=.)[-=].*", "", label)


def _is_word(tag: str, word: str, above: Sequence[list]) -> bool:
    """Return whether a leaf is a real word, given the brackets that are open ``above`` it."""
    category = _category(tag)
    if tag in ("-NONE-", "-DFL-", *_NOTES) or _TRACE.fullmatch(word):
        return False
    if tag == "ID" and len(above) == 1 and above[0][2] in WRAPPERS:
        return False
    if word == "*" and _ELIDED.fullmatch(category):
        return False
    return not (_EMPTY.fullmatch(word) and _PHRASE.fullmatch(category))


def parse_tree(text: str, where: str, as_written: bool = False) -> Tree:
    """Parse one bracketed tree. With ``as_written``, keep every leaf, even empty elements."""
    note = 0  # how many brackets were open once that of a note had opened
    tokens, tags, found, pending = list[str](), list[str](), list[list](), list[list]()
    for number, (tag, word, opens, label, other) in enumerate(_PIECE.findall(text)):
        if (number and not pending) or (other and not (other == ")" and pending)):
            raise InputError(
                f"{where}: {word or label or other or opens!r} is out of place. Write one tree, "
                "with each word as (TAG word), and brackets in the text as -LRB- and -RRB-."
            )
        if opens:
            pending.append([len(tokens), None, _category(label)])
            found.append(pending[-1])
            note = note or len(pending) * (label in _NOTES)
            if len(pending) > _DEEPEST:
                raise InputError(
                    f"{where}: this tree is over {_DEEPEST:,} deep. Check its brackets."
                )
        elif other:
            note *= note < len(pending)
            pending.pop()[1] = len(tokens)
        elif as_written or not note and _is_word(tag, word, pending):
            tags.append(tag)
            tokens.append(word)
    if pending:
        raise InputError(f"{where}: {len(pending)} brackets are never closed. Close them.")
    wrapper = found.pop(0)[2] if found and found[0][2] in WRAPPERS else None
    brackets = [(start, end, label) for start, end, label in found if start < end and label]
    return Tree(tokens, tags, brackets, wrapper)


def write_tree(tree: Tree, label_of: Callable[[int], str] | None = None) -> str:
    """Write a tree on one line. ``label_of`` maps a bracket's index to the label to write."""
    opened, closed = [""] * len(tree.tokens), [0] * len(tree.tokens)
    for number, (start, end, label) in enumerate(tree.brackets):
        opened[start] += f"({label_of(number) if label_of else label} "
        closed[end - 1] += 1
    leaves = zip(opened, tree.tags, tree.tokens, closed, strict=True)
    text = " ".join(f"{left}({tag} {escape(token)}){')' * n}" for left, tag, token, n in leaves)
    rooted = tree.brackets and tree.brackets[0][:2] == (0, len(tree.tokens))
    return text if tree.wrapper is None and rooted else f"({tree.wrapper or ''} {text})"


def read_trees(*paths: Path) -> Table:
    return next(_treebanks(paths, None))


def tree_parts(path: Path, size: int | None = None) -> Iterator[Table]:
    """Read bracketed files into tables with a ``tree`` column, or else a table or plain text."""
    if path.is_dir():
        found = [p for p in sorted(path.rglob("*.*")) if suffix(p) in TREE_SUFFIXES]
        if not found and any(path.rglob("*.parquet")):
            return table_parts(path, size)
        if not found:
            raise InputError(f"{path} holds no .mrg, .tree or .ptb file. Give one that does.")
        return _treebanks(found, size)
    if is_table(path):
        return table_parts(path, size)
    top = "".join(islice(read_lines(path), 100))
    if suffix(path) in TEXT_SUFFIXES and not re.match(r"\s*\(\s*[^\s()]*\s*\(", top):
        return table_parts(path, size)
    return _treebanks([path], size)


def _treebanks(paths: Sequence[Path], size: int | None) -> Iterator[Table]:
    trees = ((f"{path}, line {line}", tree) for path in paths for line, tree in _split(path))
    for start, part in in_parts(trees, size):
        index = pd.RangeIndex(start, start + len(part))
        frame = pd.DataFrame({"tree": [tree for _, tree in part]}, index, dtype=object)
        yield _Treebank(frame, str(paths[0]), fixed_columns=True, places=[x for x, _ in part])


@dataclass(frozen=True, kw_only=True)
class _Treebank(Table):
    places: Sequence[str] = field(repr=False)

    def where(self, row: int) -> str:
        return self.places[row]


def _split(path: Path) -> Iterator[tuple[int, str]]:
    """Each tree's first line and text. Trees may span lines, or share one."""
    pieces, first, depth = list[str](), 0, 0
    for number, line in numbered_lines(path):
        start = 0
        while start < len(line):
            if not depth:
                if (gap := _BETWEEN.match(line, start)) and (start := gap.end()) == len(line):
                    break
                if line[start] != "(":
                    raise InputError(
                        f"{path}, line {number}: {line[start : start + 20].split()[0]!r} is "
                        "outside any tree. Balance the brackets, or name a file of sentences .txt."
                    )
                pieces, first = [], number
            end = len(line)
            for bracket in _BRACKET.finditer(line, start):
                depth += 1 if bracket[0] == "(" else -1
                if not depth:
                    end = bracket.end()
                    break
            pieces.append(line[start:end])
            start = end
            if not depth:
                yield first, "\n".join(pieces)
    if depth:
        raise InputError(f"{path}, line {first}: this tree is never closed. Close its brackets.")
