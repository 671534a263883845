"""Grammars of logical forms, in a subset of ASDL: read from text, or induced from forms."""

import json
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from ..errors import InputError, suggestion
from ..files import split_lines
from .forms import QUOTES, Form, Node, is_atom, walk

TOKEN = "token"  # the primitive type: any one word
_NAME = r'"(?:[^"\\]|\\.)*"|[^\s"#=|(),]+'
_PIECES = re.compile(rf"#.*|{_NAME}|\S")
_CLOSED_AFTER = 20  # A field filled this often, and never by copying, gets a closed set of words.


class Field(NamedTuple):
    type: str
    times: str = ""  # "" for one, "?" for at most one, "*" for any number


class Constructor(NamedTuple):
    head: str
    fields: tuple[Field, ...]

    def __str__(self) -> str:
        return f"{_written(self.head)}({', '.join(''.join(each) for each in self.fields)})"


@dataclass
class Type:
    constructors: list[Constructor] = field(default_factory=list)
    literals: list[str] = field(default_factory=list)
    open: bool = False  # whether any word may


class Grammar:
    """Rules ``type = alternative | ...``, of which the first is the root's.

    An alternative is a constructor ``head(field, ...)``, another type, or a literal word. A field
    is a type, then ``?`` or ``*`` if it is optional or a list, then a name if wanted.

    :param name: where the text is from, for errors.
    """

    def __init__(self, text: str, name: str = "the grammar") -> None:
        self.text, rules = text, _rules(text, name)
        self.root, self.types = next(iter(rules)), {TOKEN: Type(open=True)}
        for kind in rules:
            self.types[kind] = found = Type()
            included = [kind]
            for each in included:
                for line, choice in rules[each]:
                    if isinstance(choice, Constructor):
                        _check(choice, [*rules, TOKEN], f"{name}, line {line}")
                        found.constructors.append(choice)
                    elif choice == TOKEN:
                        found.open = True
                    elif choice not in rules:
                        found.literals.append(_unquoted(choice))
                    elif choice not in included:
                        included.append(choice)

    @property
    def constructors(self) -> list[Constructor]:
        return list(dict.fromkeys(c for kind in self.types.values() for c in kind.constructors))


def _rules(text: str, name: str) -> dict[str, list[tuple[int, Constructor | str]]]:
    rules: dict[str, list[tuple[int, Constructor | str]]] = {}
    for number, line in enumerate(split_lines(text), 1):
        pieces = [piece for piece in _PIECES.findall(line) if not piece.startswith("#")]
        where = f"{name}, line {number}"
        if pieces[1:2] == ["="] and pieces[0].isidentifier():
            if pieces[0] in (*rules, TOKEN):
                raise InputError(f"{where}: {pieces[0]!r} is already a type. Define each once.")
            rules[pieces[0]], pieces = [], ["|", *pieces[2:]]
        if not pieces:
            continue
        if pieces[0] != "|" or not rules:
            raise InputError(f"{where}: start with `type =`, or with | to continue a rule.")
        bars = [i for i, piece in enumerate(pieces) if piece == "|"]
        for start, end in zip(bars, [*bars[1:], len(pieces)], strict=True):
            rules[next(reversed(rules))].append((number, _choice(pieces[start + 1 : end], where)))
    if not rules:
        raise InputError(f"{name} has no rule. Write one as `type = head(field, ...) | ...`.")
    return rules


def _choice(pieces: list[str], where: str) -> Constructor | str:
    try:
        head = _unquoted(pieces[0]) if pieces and re.fullmatch(_NAME, pieces[0]) else None
    except ValueError:
        head = None
    if head is not None and len(pieces) == 1 and is_atom(head):
        return pieces[0]
    if head is not None and pieces[1:2] == ["("] and pieces[-1] == ")":
        parts = " ".join(pieces[2:-1]).split(",") if pieces[2:-1] else []
        found = [re.fullmatch(r" ?(\w+) ?([?*]?) ?(\w+ ?)?", part) for part in parts]
        if all(found) and (is_atom(head) or head in ("", *QUOTES)):
            return Constructor(head, tuple(Field(each[1], each[2]) for each in found if each))
    raise InputError(
        f"{where}: cannot read {' '.join(pieces)!r}. Write a type, a word or head(type, type*), "
        "with double quotes around a word that holds = or | or #."
    )


def _check(constructor: Constructor, types: Collection[str], where: str) -> None:
    for kind, _ in constructor.fields:
        if kind not in types:
            raise InputError(f"{where}: there is no type {kind!r}. {suggestion(kind, types)}")
        if constructor.head in QUOTES and kind != TOKEN:
            raise InputError(f"{where}: a quoted string holds only words. Give it {TOKEN} fields.")
    if sum(bool(times) for _, times in constructor.fields) > 1:
        raise InputError(f"{where}: {constructor} is ambiguous. Give only one field a * or a ?.")


def _unquoted(piece: str) -> str:
    return json.loads(piece) if piece.startswith('"') else piece


def _written(word: str) -> str:
    return word if re.fullmatch(r"[\w$:]+", word) else json.dumps(word, ensure_ascii=False)


def induce(examples: Iterable[tuple[Form, Collection[str]]]) -> Grammar:
    """Induce a grammar that derives all the forms, each given with its utterance's words.

    A head keeps the arities that it was seen with, or takes a list if it had three or more. Each
    argument may be any node, any word or either, according to what was seen there.
    """
    examples = list(examples)
    nodes = [(x, words) for form, words in examples for x in walk(form) if isinstance(x, Node)]
    arities: dict[str, set[int]] = defaultdict(set)
    for node, _ in nodes:
        arities[node.head].add(len(node.children))
    lists = {head for head, seen in arities.items() if len(seen) > 2 or head in QUOTES}
    places: dict[tuple[str, int], dict[int, list[tuple[Form, Collection[str]]]]] = {}
    for node, words in nodes:
        last = min(arities[node.head]) if node.head in lists else len(node.children)
        filled = places.setdefault((node.head, last), defaultdict(list))
        for i, child in enumerate(node.children):
            filled[min(i, last)].append((child, words))
    closed: dict[tuple[str, ...], str] = {}

    def kind(fillers: Sequence[tuple[Form, Collection[str]]]) -> str:
        atoms = [(form, words) for form, words in fillers if isinstance(form, str)]
        if len(atoms) < len(fillers):
            return "any" if atoms else "node"
        if len(atoms) < _CLOSED_AFTER or any(atom in words for atom, words in atoms):
            return TOKEN
        return closed.setdefault(tuple(sorted({x for x, _ in atoms})), f"set{len(closed) + 1}")

    constructors = []
    for (head, last), filled in sorted(places.items()):
        size = last + (head in lists)
        kinds = [TOKEN if head in QUOTES else kind(filled[i]) for i in range(size)]
        fields = (Field(each, "*" * (i == last)) for i, each in enumerate(kinds))
        constructors.append(str(Constructor(head, tuple(fields))))
    rules = [f"form = {kind(examples)}"]
    if constructors:
        rules += [f"any = node | {TOKEN}", "node = " + "\n  | ".join(constructors)]
    for atoms, name in closed.items():
        rules.append(f"{name} = " + " | ".join(json.dumps(x, ensure_ascii=False) for x in atoms))
    return Grammar("\n".join(rules) + "\n", "the induced grammar")
