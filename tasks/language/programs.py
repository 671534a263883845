from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import Self

from ...data import InputError, tokenize
from ...data.files import read_text
from ...data.hashing import hashed
from ...data.language.actions import CLOSE, Transitions, actions, form_of, symbol
from ...data.language.forms import (
    Form,
    FormError,
    Notation,
    is_atom,
    is_spaced,
    notation_of,
    read_form,
    walk,
    write_form,
)
from ...data.language.grammar import Grammar, induce
from ...data.options import OnResume
from ...data.tokenizer import lowered
from ..base import Example, Row, Schema
from ..metrics import accuracy
from ..pairs import Pair, PairOptions, PairTask

_MOST_WORDS = 3000  # in the reconstruction's vocabulary


@dataclass(frozen=True, kw_only=True)
class ParsingOptions(PairOptions):
    grammar: OnResume[str | None] = None  # a grammar file; by default it is induced from the forms


class SemanticParsing(PairTask[ParsingOptions]):
    """Targets are sequences of the actions that build a form's tree."""

    name = corpus_task = "semantic-parsing"
    from_files = ("grammar",)

    def __init__(self, config: ParsingOptions, schema: Schema) -> None:
        super().__init__(config, schema)
        self.grammar, self.notation = Grammar(schema["grammar"]), schema["notation"]
        self.transitions = Transitions(self.grammar, self.symbols, schema["atoms"])
        self._quotes = {c.head for c in self.grammar.constructors} & {'"', "'"}
        self._literals = {word for kind in self.grammar.types.values() for word in kind.literals}

    @classmethod
    def classes(cls, config: ParsingOptions, example: Example) -> Iterable[Hashable]:
        return tokenize(example.label)

    @classmethod
    def fit(cls, config: ParsingOptions, examples: Sequence[Example]) -> Self:
        labeled = [example for example in examples if example.label is not None]
        notation = notation_of(example.label for example in labeled)
        forms = [_form(example, notation) for example in labeled]
        atoms = [[x for x in walk(form) if isinstance(x, str)] for form in forms]

        def copied(cased: bool) -> int:
            pairs = zip(atoms, (_words(example, cased) for example in labeled), strict=True)
            return sum(atom in words for found, words in pairs for atom in found)

        cased = copied(True) > copied(False)
        if config.grammar is None:
            grammar = induce(zip(forms, (_words(e, cased) for e in labeled), strict=True))
        else:
            grammar = Grammar(read_text(Path(config.grammar)), config.grammar)
        targets = [_actions(grammar, *pair) for pair in zip(forms, labeled, strict=True)]
        seen = sorted({atom for found in atoms for atom in found})
        literals = [word for kind in grammar.types.values() for word in kind.literals]
        required = [CLOSE, *map(symbol, grammar.constructors), *literals, *seen]
        sources = [_words(example, cased) for example in examples]
        schema = cls._schema(examples, sources, targets, _MOST_WORDS, required)
        schema |= {"grammar": grammar.text, "atoms": seen, "notation": notation, "cased": cased}
        return cls(config, schema | {"spaced": is_spaced(example.label for example in labeled)})

    def other_inputs(self) -> str:
        return self.grammar.text

    def _hides(self, symbol: str) -> bool:
        return super()._hides(symbol) and symbol not in self._literals

    def stored(self) -> Schema:
        atoms = sorted(hashed(x) if self._hides(x) else x for x in self.schema["atoms"])
        return super().stored() | {"atoms": atoms}

    def _source_symbols(self, example: Example) -> list[str]:
        return _words(example, self.schema["cased"])

    def _target_symbols(self, example: Pair) -> list[str] | InputError:
        form = _form(example, self.notation)
        try:
            return _actions(self.grammar, form, example)
        except InputError as error:  # In evaluation, such a form only counts as missed.
            return error

    def _copyable(self, example: Pair) -> list[int]:
        pairs = zip(example.source, self._source_symbols(example), strict=True)
        return [*(i if is_atom(x) and self._quotes.isdisjoint(x) else -1 for i, x in pairs), -1]

    def written(self, symbols: Sequence[str]) -> str:
        """The form that a derivation builds, as the training data would write it."""
        form = form_of(self.grammar, symbols)
        assert form is not None
        return self._text(form)

    def as_text(self, symbols: Sequence[str]) -> str:
        form = form_of(self.grammar, symbols)
        return " ".join(symbols) if form is None else self._text(form)

    def _text(self, form: Form) -> str:
        """Writes a form canonically, so that equal trees have equal texts."""
        return write_form(form, self.notation, self.schema["spaced"])

    def _written(self, symbols: list[str], example: Pair) -> str:
        return self.written(symbols)

    def measure(self, examples: Sequence[Pair], rows: Sequence[Row]) -> dict[str, float]:
        gold = [self._text(_form(example, self.notation)) for example in examples]
        return {
            "exact_match": accuracy(gold, [row["prediction"] for row in rows]),
            "in_grammar": fmean(not isinstance(e.target, InputError) for e in examples),
        }

    def score(self, figures: dict[str, float]) -> float:
        return figures["exact_match"]


def _words(example: Example, cased: bool) -> list[str]:
    return [token if cased else lowered(token) for token in example.tokens]


def _place(example: Example) -> str:
    return example.place if isinstance(example, Pair) else repr(example.label)


def _form(example: Example, notation: Notation) -> Form:
    try:
        return read_form(example.label, notation)
    except FormError as error:
        pattern = "(head a b)" if notation == "lisp" else "head(a, b)"
        raise InputError(
            f"{_place(example)}: cannot read the form, as {error}. Write it as {pattern}."
        ) from None


def _actions(grammar: Grammar, form: Form, example: Example) -> list[str]:
    try:
        return actions(grammar, form)
    except FormError as error:
        raise InputError(f"{_place(example)}: {error}. Mend the form or the grammar.") from None
