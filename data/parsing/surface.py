"""The surface form of sentences: tokens, the words within them, and spacing."""

import unicodedata
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ..formats.conll import ConllTable

_NO_SPACE = "SpaceAfter=No"


class Written(NamedTuple):
    """A surface token. A multiword token, such as "didn't" or "du", has several ``words``."""

    form: str
    words: tuple[str, ...]
    space: bool  # after it


def written(table: ConllTable, row: int) -> list[Written]:
    words, lines, found, done = table.fields(row), table.token_lines[row], [], 0
    for place, (own, line) in enumerate(zip(words, lines, strict=True)):
        if place >= done:
            above = table.source[line - 1].split("\t") if line else [""]
            first, _, last = above[0].partition("-")
            joint = len(above) > 9 and first == own[0] and last.isdecimal() and int(last) > place
            token, done = (above, int(last)) if joint else (own, place + 1)
            forms = tuple(fields[1] for fields in words[place:done])
            found.append(Written(token[1], forms, _NO_SPACE not in token[9].strip().split("|")))
    return found


def text_of(tokens: Sequence[Written]) -> str:
    return "".join(token.form + " " * token.space for token in tokens)


def block(
    name: str, tokens: Sequence[Written], fields: Sequence[Sequence[str]], notes: Sequence[str]
) -> Iterator[str]:
    """A sentence's lines in CoNLL-U, which asks for NFC and for single spaces.

    :param fields: each word's UPOS, HEAD and DEPREL; ``notes`` is its MISC, or empty.
    """
    tokens = [x._replace(form=_clean(x.form), words=tuple(map(_clean, x.words))) for x in tokens]
    yield from (f"# sent_id = {name}", f"# text = {text_of(tokens).rstrip()}")
    number = 0
    for form, words, space in tokens:
        spacing = "" if space else _NO_SPACE
        if len(words) > 1:
            yield "\t".join([f"{number + 1}-{number + len(words)}", form, *"_" * 7, spacing or "_"])
        for word in words:
            (upos, head, relation), note = fields[number], notes[number]
            misc = "|".join(filter(None, [note, spacing * (len(words) == 1)])) or "_"
            number += 1
            yield "\t".join([str(number), word, "_", upos, "_", "_", head, relation, "_", misc])
    yield ""


def _clean(form: str) -> str:
    return unicodedata.normalize("NFC", " ".join(form.split())) or "_"
