"""A run's methods for topics."""

import logging
from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import compress
from numbers import Integral

import pandas as pd

from ..catalogue import Topics, TopWords
from ..data import InputError, Table
from ..data.errors import suggestion
from ..data.formats.writing import writing
from ..data.groups import Period, elapsed, groups_of
from ..data.options import Count, checked
from ..data.tokenizer import normalize
from ..tasks import Example
from ..tasks.base import NO_TOPIC, NO_TOPIC_NAME
from .destinations import destination
from .folder import Json
from .host import isolated
from .latents import LatentMethods
from .prevalence import prevalence
from .sources import File, Source, input_paths

_NAMING, _SHOWN = 3, 10  # words
_OF_THE_PAGE = "presence", "place"
_FEW_FIT = "Shares are among the texts that fit a topic. In these groups, many do not: %s."
_log = logging.getLogger(__name__)


class TopicMethods(LatentMethods):
    _documents: Sequence[Example] = ()  # a topic model's training texts, which are never saved

    @isolated()
    def topics(
        self,
        data: Source | None = None,
        *,
        words: int = 10,
        documents: int = 5,
        split: str = "test",
        **options: object,
    ) -> pd.DataFrame:
        """A row for each topic: its name, top ``words``, share, coherence and top ``documents``.

        Documents are named by file or by row index, with an excerpt of each. They are those of
        ``data``, or else the training documents. A run that was loaded has none of those.
        """
        self._able(Topics)
        words, documents = checked("words", words, Count), checked("documents", documents, Count)
        run, examples = self._using(options), self._documents
        if data is not None:
            examples = run._examples(run._table(data, split), False)
        rows = pd.DataFrame(self._described(examples, words, documents))
        return rows.drop(columns=list(_OF_THE_PAGE), errors="ignore").rename_axis("topic")

    @isolated()
    def proportions(self, data: Source, *, split: str = "test", **options: object) -> pd.DataFrame:
        """Each document's topic proportions: a row for each row of ``data``, which sums to 1."""
        find, run = self._able(Topics).proportions, self._using(options)
        table = run._table(data, split)
        return table.aligned(run._vectors(find, "topic", table))

    @isolated()
    def prevalence(
        self,
        data: Source,
        by: str,
        output: File | None = None,
        *,
        period: Period | None = None,
        day_first: bool | None = None,
        split: str = "test",
        **options: object,
    ) -> pd.DataFrame:
        """Each topic's mean ``share`` in each group of texts, with a 95% interval.

        :param by: a column. Its dates are binned into periods, and other values are groups.
        :param output: a file to write too.
        :param period: day, week, month, quarter or year; by default the shortest of which there
            are at most 30. With "none", dates are groups like other values.
        :param day_first: whether 03/04/2025 is in April, if the column does not show it.
        """
        self._able(Topics)
        run, inputs = self._using(options), input_paths(data)
        path = None if output is None else destination(output, inputs)
        table = run._table(data, split)
        groups = _groups(table, by, period, day_first)
        found, _ = run._prevalence(run._examples(table, False), groups)
        found = found.rename(columns={"group": f"by_{by}" if by in found.columns[1:] else by})
        if path is not None:
            rows = found.map(lambda x: str(x) if isinstance(x, pd.Period) else x).round(6)
            with writing(path, *inputs[:1]) as out, run._reading.applied():
                out.rows(rows, Table(rows, delimiter=table.delimiter))
        return found

    @isolated()
    def rename_topics(self, names: Mapping[int | str, str]) -> None:
        """Give topics new names, each by its number or its present name. ``save`` keeps them."""
        self._able(Topics)
        if not isinstance(names, Mapping | pd.Series):
            raise InputError("Give rename_topics a dict, as in {0: 'Billing'}.")
        old, changed = self._topic_names(), {}
        for topic, name in names.items():
            typed = str(topic) if isinstance(topic, str | Integral) else ""
            number = int(typed) if typed.isdecimal() else -1
            number = old.index(topic) if isinstance(topic, str) and topic in old else number
            if not 0 <= number < len(old):
                hint = suggestion(str(topic), old) if isinstance(topic, str) else ""
                raise InputError(
                    f"There is no topic {topic!r}. Give its name, or its number from 0 to "
                    f"{len(old) - 1}. {hint}"
                )
            if not (isinstance(name, str) and name.strip()):
                raise InputError(f"The new name of topic {topic!r} is {name!r}. Give some text.")
            changed[str(number)] = name.strip()
        new = [NO_TOPIC_NAME, *(changed.get(str(number), name) for number, name in enumerate(old))]
        for name in (name for name in changed.values() if new.count(name) > 1):
            raise InputError(f"The name {name!r} is taken. Give each topic its own.")
        self._summary["topic_names"] = self._summary.get("topic_names", {}) | changed

    def _topic_names(self) -> list[str]:
        """The user's, or else each topic's best words. No two are the same."""
        with self._evaluating():
            listed = self._able(TopWords).rank(self._system, _SHOWN)
        given = dict(enumerate(self._able(Topics).named(self._system)))
        given |= {int(number): x for number, x in self._summary.get("topic_names", {}).items()}
        names: list[str] = []
        for number, words in enumerate(listed.values()):
            name = _name([word for word in words if not self._task.is_rare(word)]) or "Topic"
            is_taken = name in (*names, *given.values(), "Topic")
            names.append(given.get(number, f"{name} ({number})" if is_taken else name))
        return names

    def _predictions(self, examples: Sequence[Example]) -> list[Json]:
        rows = super()._predictions(examples)
        if not self._entry.ability(Topics):
            return rows
        names = dict(enumerate(self._topic_names())) | {NO_TOPIC: NO_TOPIC_NAME}
        return [
            {"prediction": row["prediction"], "topic_name": names.get(row["prediction"]), **row}
            for row in rows
        ]

    def _described(self, examples: Sequence[Example], words: int, documents: int) -> list[Json]:
        """Without examples, the figures are those that training recorded."""
        with self._evaluating():
            if examples:
                rows = self._able(Topics).describe(self._system, examples, words, documents)
            else:
                listed = self._able(TopWords).rank(self._system, words)
                rows = [{"words": topic} for topic in listed.values()]
                for row, kept in zip(rows, self._summary.get("topics", ()), strict=False):
                    row |= kept | row | {"documents": [], "excerpts": []}
        return [{"name": name} | row for name, row in zip(self._topic_names(), rows, strict=True)]

    def _prevalence(
        self, examples: Sequence[Example], groups: Sequence[object]
    ) -> tuple[pd.DataFrame, Counter[object]]:
        """Also returns how many texts of each group fit a topic."""
        if blank := sum(group is None for group in groups):
            _log.warning("%d rows are left out, since their cell in that column is empty.", blank)
        rows, names = pd.DataFrame(super()._predictions(examples)), self._topic_names()
        shares = rows[[f"topic_{number}" for number in range(len(names))]].to_numpy(float)
        fits = (rows["prediction"] != NO_TOPIC).to_numpy()
        counted = Counter(compress(groups, fits))
        sizes = Counter(group for group in groups if group is not None)
        if few := [f"{x} ({counted[x]} of {n})" for x, n in sizes.items() if counted[x] < 0.8 * n]:
            _log.warning(_FEW_FIT, ", ".join(few[:10]))
        found = prevalence(shares, fits, groups)
        found.insert(2, "name", [names[number] for number in found["topic"]])
        return found, counted

    def _about_topics(
        self,
        data: Source | None,
        split: str,
        by: str | None,
        period: Period | None,
        day_first: bool | None,
    ) -> Json:
        """What ``inspect`` adds. Its figures are of ``data``, or else of the training texts."""
        found, examples = Json(), list[Example]()
        if data is None and by is not None:
            raise InputError("--by names a column of the texts' file. Give that file too.")
        with self._caching():
            if data is not None:
                table = self._table(data, split)
                groups = None if by is None else _groups(table, by, period, day_first)
                examples = self._examples(table, False)
                found["texts"] = len(examples)
                if groups is not None:
                    found["prevalence"] = _as_json(*self._prevalence(examples, groups), by)
            details = self._described(examples, _SHOWN, 5)
        return found | {"topics": [topic["words"] for topic in details], "topic_details": details}


def _groups(
    table: Table, by: object, period: Period | None, day_first: bool | None
) -> list[object]:
    period = checked("period", period, Period | None)
    day_first = checked("day_first", day_first, bool | None)
    if not isinstance(by, str | Integral):
        raise InputError(f"by (--by) is a {type(by).__name__}; give the name of a column.")
    return groups_of(table, str(by), period, day_first)


def _as_json(found: pd.DataFrame, sizes: Counter[object], by: str | None) -> Json:
    """The "time" of a period or a year counts from the first one."""
    order = found["group"].unique().tolist()
    times = elapsed(order)
    rows = found.dropna().astype({"group": str})
    return {
        "by": by,
        "groups": [
            {"group": str(group), "texts": sizes[group], "time": time}
            for group, time in zip(order, times, strict=True)
        ],
        "rows": rows.to_dict("records"),
    }


def _name(words: Sequence[str]) -> str:
    """The first words, but none that repeats part of an earlier one."""
    kept: list[str] = []
    for word in words:
        parts = set(word.replace("-", " ").split())
        earlier = {part for other in kept for part in other.replace("-", " ").split()}
        if not any(a == b or _inflects(a, b) for a in parts for b in earlier):
            kept.append(word)
    return ", ".join(kept[:_NAMING])


def _inflects(first: str, second: str) -> bool:
    """Whether two words differ only in a short ending."""
    short, long = sorted(map(normalize, (first, second)), key=len)
    stem = short[:-1] if len(short) > 5 else short
    return len(stem) >= 3 and len(long) - len(stem) <= 3 and long.startswith(stem)
