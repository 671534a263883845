"""Logical forms as trees, in two notations: ``(head a b)`` is "lisp", ``head(a, b)`` is "call"."""

import re
from collections.abc import Iterable, Iterator
from typing import Literal, NamedTuple

Notation = Literal["lisp", "call"]
QUOTES = ('"', "'")
_STRING = r""""[^"]*"|'[^']*'"""
_PIECES = re.compile(rf"{_STRING}|[(),]|[^\s(),]+")
_DEEPEST = 100


class Node(NamedTuple):
    """A tree node. A bare bracket's head is "", and a quoted string's is its quotation mark."""

    head: str
    children: tuple["Form", ...]


Form = Node | str


class FormError(ValueError):
    """A logical form is malformed. The caller adds its location to the message."""


def notation_of(texts: Iterable[str]) -> Notation:
    """Return the majority notation. A "lisp" form opens with a bracket and has no commas."""
    bracketed = [pieces for pieces in map(_PIECES.findall, texts) if "(" in pieces]
    lisp = sum(pieces[0] == "(" and "," not in pieces for pieces in bracketed)
    return "lisp" if 2 * lisp >= len(bracketed) else "call"


def is_spaced(texts: Iterable[str]) -> bool:
    """Whether most closing brackets have a space before them, as in tokenised corpora."""
    joined = "\n".join(texts)
    return 2 * joined.count(" )") > joined.count(")")


def is_atom(word: str) -> bool:
    """Whether a word can stand in a form outside quotation marks."""
    return re.fullmatch(r"""[^\s(),"'][^\s(),]*""", word) is not None


def read_form(text: str, notation: Notation) -> Form:
    pieces = _PIECES.findall(text)[::-1]

    def term(depth: int) -> Form:
        if depth > _DEEPEST:
            raise FormError(f"it nests more than {_DEEPEST} deep")
        if not pieces:
            raise FormError("a bracket is not closed")
        piece = pieces.pop()
        if piece == "(":
            named = notation == "lisp" and pieces and is_atom(pieces[-1])
            return Node(pieces.pop() if named else "", children(depth))
        if re.fullmatch(_STRING, piece):
            return Node(piece[0], tuple(piece[1:-1].split()))
        if not is_atom(piece):
            raise FormError(f"{piece!r} is out of place")
        if notation == "call" and pieces[-1:] == ["("]:
            pieces.pop()
            return Node(piece, children(depth))
        if notation == "call" and pieces and is_atom(pieces[-1]) and not re.search(r"\w", piece):
            return Node(piece, (term(depth + 1),))  # a prefix operator, such as Prolog's \+
        return piece

    def children(depth: int) -> tuple[Form, ...]:
        found: list[Form] = []
        while pieces[-1:] != [")"]:
            if found and pieces and notation == "call" and (piece := pieces.pop()) != ",":
                raise FormError(f"a comma is missing before {piece!r}")
            found.append(term(depth + 1))
        pieces.pop()
        return tuple(found)

    form = term(0)
    if pieces:
        raise FormError(f"{pieces[-1]!r} follows its end")
    return form


def write_form(form: Form, notation: Notation, spaced: bool = False) -> str:
    if isinstance(form, str):
        return form
    gap = " " if spaced else ""
    parts = [write_form(child, notation, spaced) for child in form.children]
    if form.head in QUOTES:
        pieces = [form.head, " ".join(parts), form.head]
    elif notation == "lisp":
        pieces = ["(", " ".join([form.head, *parts]).strip(), ")"]
    else:
        pieces = [form.head, "(", f"{gap}, ".join(parts), ")"]
    return gap.join(filter(None, pieces))


def walk(form: Form) -> Iterator[Form]:
    yield form
    if isinstance(form, Node):
        for child in form.children:
            yield from walk(child)
