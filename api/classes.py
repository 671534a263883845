"""A run's methods for classes: their probabilities and their scores."""

import logging
from collections import Counter
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from ..data import InputError
from ..data.options import flag
from ..tasks import Example
from .built import Built
from .folder import Json
from .host import isolated
from .sources import Source

Meetings = Mapping[tuple[Hashable, Hashable], int]  # how often a true class met a predicted one
NOTHING = "(none)"  # the other side of an entity that was missed, or that is not there
_log = logging.getLogger(__name__)


class ClassMethods(Built):
    @isolated()
    def predict_proba(
        self, data: Source, *, split: str = "test", **options: object
    ) -> pd.DataFrame:
        """A row for each row of ``data``, with a column for each class.

        Each row sums to 1, unless a text may have several labels.
        """
        run = self._using(options)
        table = run._table(data, split)
        return table.aligned(run._chances(run._examples(table, False)).set_axis(table.names))

    @isolated()
    def scores(
        self, data: Source, *, split: str = "test", accept_terms: bool = False, **options: object
    ) -> pd.DataFrame:
        """``precision``, ``recall``, ``f1`` and ``support`` on the labelled rows.

        There is a row for each class, tag or type of entity that is true or predicted there.
        """
        return _scores(self._using(options)._meetings(data, split, accept_terms))

    @isolated()
    def confusion(
        self, data: Source, *, split: str = "test", accept_terms: bool = False, **options: object
    ) -> pd.DataFrame:
        """Counts on the labelled rows: true classes down, predicted ones across.

        An entity whose ends the other side lacks meets the class "(none)".
        """
        met = self._using(options)._meetings(data, split, accept_terms)
        names = _classes(met)
        places = {name: place for place, name in enumerate(names)}
        counts = np.zeros((len(names), len(names)), np.int64)
        for (true, predicted), count in met.items():
            counts[places[true], places[predicted]] = count
        return pd.DataFrame(counts, pd.Index(names, name="true"), pd.Index(names, name="predicted"))

    def _scorable(self, data: Source, split: str, accept_terms: bool) -> list[Example]:
        table = self._table(data, split, flag("accept_terms", accept_terms))
        rows = self._examples(table, True)
        if not (examples := self._task.scorable(rows)):
            raise InputError(f"{table.name} has no labelled row. Use predict for unlabelled text.")
        if len(examples) < len(rows):
            _log.warning(
                "%s: scored the %d of %d rows that have labels.",
                table.name,
                len(examples),
                len(rows),
            )
        return examples

    def _meetings(self, data: Source, split: str, accept_terms: bool) -> Meetings:
        self._task.answers([], [])  # A task that has none says so before any work.
        examples = self._scorable(data, split, accept_terms)
        true, predicted = self._task.answers(examples, self._predictions(examples))
        return Counter((true.get(x, NOTHING), predicted.get(x, NOTHING)) for x in true | predicted)

    def _chances(self, examples: list[Example]) -> pd.DataFrame:
        with self._evaluating():
            parts = [
                self._task.chances(self._entry.predict(self._system, batch)).set_axis(numbers)
                for numbers, _, batch in self._batches(examples)
            ]
        return pd.concat(parts).sort_index()


def _classes(met: Meetings) -> list[Hashable]:
    """Numbers in their order, then names in theirs."""
    names = {name for pair in met for name in pair}
    numbers = sorted(name for name in names if isinstance(name, int | float))
    return [*numbers, *sorted(names - {*numbers}, key=lambda name: (name == NOTHING, str(name)))]


def described(
    words: Mapping[Hashable, list[str]], confusion: Iterable[Sequence[Any]]
) -> list[Json]:
    """Each class with its words and, if cross-validation met it, its scores."""
    met = {(true, guess): count for true, guess, count in confusion}
    scores: dict[Hashable, Any] = _scores(met).to_dict("index")
    return [{"class": name, "words": own, **scores.get(name, {})} for name, own in words.items()]


def _scores(met: Meetings) -> pd.DataFrame:
    true, predicted = Counter[Hashable](), Counter[Hashable]()
    for (first, second), count in met.items():
        true[first] += count
        predicted[second] += count
    names = [name for name in _classes(met) if name != NOTHING]
    right = np.array([met.get((name, name), 0) for name in names])
    support, given = (np.array([side[name] for name in names], int) for side in (true, predicted))
    columns = {
        "precision": right / given.clip(1),
        "recall": right / support.clip(1),
        "f1": 2 * right / (support + given).clip(1),
        "support": support,
    }
    return pd.DataFrame(columns, pd.Index(names, name="class"))
