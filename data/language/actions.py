"""Trees as sequences of actions: apply a constructor, write a word, or close a list."""

from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

import torch

from ..vocabulary import END, UNKNOWN, Vocabulary
from .forms import QUOTES, Form, FormError, Node, is_atom
from .grammar import Constructor, Field, Grammar, Type

CLOSE = " )"  # No word has a space, so no word is taken for this or for a constructor.
_ENDLESS = 10**6
_DONE, _ROOT, _NONE = 0, 1, -1  # fields: after the tree, of the root, and after a node's last


def symbol(constructor: Constructor) -> str:
    return f" {constructor}"


def is_word(action: str) -> bool:
    return not action.startswith(" ")


def actions(grammar: Grammar, form: Form, kind: str | None = None) -> list[str]:
    """Return the depth-first derivation of ``form``, preferring earlier alternatives."""
    kind = kind or grammar.root
    choices = grammar.types[kind]
    if isinstance(form, str):
        if choices.open or form in choices.literals:
            return [form]
        raise FormError(f"{form!r} cannot stand where the grammar wants {kind!r}")
    failure = FormError(
        f"{form.head!r} with {len(form.children)} arguments cannot stand where the grammar wants "
        f"{kind!r}"
    )
    for constructor in (c for c in choices.constructors if c.head == form.head):
        spare = len(form.children) - sum(not each.times for each in constructor.fields)
        most = sum({"": 0, "?": 1, "*": _ENDLESS}[each.times] for each in constructor.fields)
        if not 0 <= spare <= most:
            continue
        found, children = [symbol(constructor)], iter(form.children)
        try:
            for inner, times in constructor.fields:
                for _ in range(spare if times else 1):
                    found += actions(grammar, next(children), inner)
                found += [CLOSE] * (times == "*" or (times == "?" and not spare))
            return found
        except FormError as error:
            failure = error
    raise failure


def form_of(grammar: Grammar, derivation: Sequence[str]) -> Form | None:
    """The inverse of ``actions``; None unless the symbols make one whole tree."""
    constructors = {symbol(c): c for c in grammar.constructors}
    remaining = iter(derivation)

    def build(first: str) -> Form:
        if first == CLOSE:
            raise FormError("there is no list to close")
        if first not in constructors:
            return first
        children = []
        for _, times in constructors[first].fields:
            while (following := next(remaining)) != CLOSE or not times:
                children.append(build(following))
                if times != "*":
                    break
        return Node(constructors[first].head, tuple(children))

    try:
        form = build(next(remaining))
        return form if actions(grammar, form) and next(remaining, None) is None else None
    except (StopIteration, FormError):
        return None


class Frontier(NamedTuple):
    """The field that the next action fills."""

    field: int
    parent: int  # how many actions there were once its node was begun
    owed: int  # the fewest actions that the tree needs after that node
    rest: "Frontier | None"  # what follows that node


class Transitions:
    """A grammar as an automaton over action ids.

    ``costs [F, V]`` gives, for each field and action, the fewest actions needed to finish the
    field's node, or a huge number if the action is forbidden. ``word_costs [F]`` does the same for
    a copied word. A parser uses them to rule out trees that exceed its length limit.

    :param atoms: the words that may be generated where the grammar allows any.
    """

    start = Frontier(_ROOT, 0, 0, Frontier(_DONE, 0, 0, None))

    def __init__(self, grammar: Grammar, symbols: Vocabulary, atoms: Collection[str]) -> None:
        fields, heads = [Field(grammar.root)] * 2, ["", ""]
        self._following, self._first = [_NONE, _NONE], dict[int, int]()
        (self._close,) = symbols.encode([CLOSE])
        for constructor in grammar.constructors:
            (number,), size = symbols.encode([symbol(constructor)]), len(constructor.fields)
            if size:
                self._first[number] = len(fields)
                self._following += [*range(len(fields) + 1, len(fields) + size), _NONE]
            fields += constructor.fields
            heads += [constructor.head] * size
        self._after_item = [
            i if f.times == "*" else self._following[i] for i, f in enumerate(fields)
        ]
        least = _least(grammar)
        self._need = [0] * (len(fields) + 1)  # The extra one is found at _NONE.
        for i in reversed(range(_ROOT, len(fields))):
            own = 1 if fields[i].times else least[fields[i].type]
            self._need[i] = own + self._need[self._following[i]]

        self.costs = torch.full((len(fields), len(symbols)), _ENDLESS, dtype=torch.int32)
        self.word_costs = torch.full((len(fields),), _ENDLESS, dtype=torch.int32)
        self.costs[_DONE, END] = 0
        rows: dict[tuple[str, str], tuple[list[int], torch.Tensor]] = {}
        for i, (kind, times) in list(enumerate(fields))[_ROOT:]:
            key = kind, heads[i] if heads[i] in QUOTES else ""
            if key not in rows:
                ids = list(_ids(grammar.types[kind], symbols, atoms, key[1]))
                inside = [self._need[self._first.get(number, _NONE)] for number in ids]
                rows[key] = ids, torch.tensor(inside, dtype=torch.int32)
            later = 1 + self._need[self._after_item[i]]
            self.costs[i, rows[key][0]] = rows[key][1] + later
            self.word_costs[i] = later if grammar.types[kind].open else _ENDLESS
            if times:
                self.costs[i, self._close] = 1 + self._need[self._following[i]]

    def advance(self, frontier: Frontier, action: int, taken: int) -> Frontier:
        """The frontier after ``action``, which is action number ``taken``, counting from 1."""
        field, parent, owed, rest = frontier
        if rest is None:
            return frontier
        field = (self._following if action == self._close else self._after_item)[field]
        after = rest if field == _NONE else Frontier(field, parent, owed, rest)
        if action in self._first:
            return Frontier(self._first[action], taken, owed + self._need[field], after)
        return after


def _ids(kind: Type, symbols: Vocabulary, atoms: Collection[str], quote: str) -> Iterator[int]:
    yield from symbols.encode([*map(symbol, kind.constructors), *kind.literals])
    if kind.open:
        yield UNKNOWN
        yield from symbols.encode(x for x in atoms if (quote not in x if quote else is_atom(x)))


def _least(grammar: Grammar) -> dict[str, int]:
    """The fewest actions that make each type."""
    least = {name: 1 if t.open or t.literals else _ENDLESS for name, t in grammar.types.items()}
    for _ in grammar.types:
        for name, kind in grammar.types.items():
            for constructor in kind.constructors:
                size = 1 + sum(1 if times else least[inner] for inner, times in constructor.fields)
                least[name] = min(least[name], size)
    return least
