"""A classifier of the catalogue as a scikit-learn estimator."""

from collections.abc import Iterable, Mapping, Sequence
from numbers import Real
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from ..catalogue.entry import AnyEntry
from ..catalogue.registry import AS_GIVEN, FOR_TABLES, FOR_TEXTS, SEVERAL_LABELS
from ..data import InputError
from ..data.formats.cells import LISTS, plain
from ..tasks.labels import Classes
from .folder import Json
from .training import entry_of, train

Texts = Iterable[str] | pd.DataFrame


class TextClassifier(ClassifierMixin, BaseEstimator):
    """Takes texts, not vectors: a list, a Series, or a table of one column.

    A label of None, NaN or "" marks an unlabelled text. For several labels a text, ``y`` is an
    indicator matrix, in which an unlabelled row is all NaN. Predictions are then such a matrix too.

    :param model: as for ``train``; so are ``encoder``, ``seed`` and the other ``options``.
    :param missing_label: another such mark, as -1 is in scikit-learn's semi-supervised estimators,
        or None if there is no other. Unless it is given, a -1 that could be either is an error.
    :ivar classes_: in the order of ``predict_proba``'s columns.
    :ivar run_: the trained ``Run``.
    """

    def __init__(
        self,
        model: str | AnyEntry = FOR_TEXTS,
        *,
        encoder: str | None = None,
        seed: int = 0,
        options: Mapping[str, object] | None = None,
        missing_label: object = ...,
    ) -> None:
        self.model, self.encoder, self.seed, self.options = model, encoder, seed, options
        self.missing_label = missing_label

    multilabel_ = False

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.string, tags.input_tags.one_d_array = True, True
        tags.input_tags.two_d_array = False
        tags.classifier_tags.multi_label = True
        return tags

    def fit(self, X: Texts, y: ArrayLike) -> Self:
        texts = _texts(X)
        if not entry_of(self.model, {}).task.classifies_texts:
            raise InputError(f"model is {self.model!r}; give a classifier, such as {FOR_TEXTS!r}.")
        if not isinstance(self.options, Mapping | None):
            raise InputError(f"options is {self.options!r}; give a dict.")
        for name in sorted(FOR_TABLES.intersection(self.options or ())):
            raise InputError(f"options has {name}. For several labels, give y as a matrix instead.")
        if (matrix := _indicators(y, len(texts), self.missing_label)) is None:
            labels = self._unmarked(_labels(y, len(texts), self.missing_label))
            self.classes_ = _classes(labels)
        else:
            labels = [None if np.isnan(x[0]) else np.flatnonzero(x).tolist() for x in matrix]
            self.classes_ = np.arange(matrix.shape[1])
        self.multilabel_ = matrix is not None
        options: Json = {"seed": self.seed, "quiet": True, **AS_GIVEN}
        options.update(self.options or {}, **SEVERAL_LABELS if self.multilabel_ else {})
        if self.encoder is not None:
            options.update(encoder=self.encoder)
        frame = pd.DataFrame({"text": texts, "label": labels}, dtype=object)
        self.run_ = train(self.model, frame, **options)
        if not self.multilabel_:
            self.classes_ = _classes(self._with_class(labels))
        return self

    def predict_proba(self, X: Texts) -> NDArray[np.float64]:
        check_is_fitted(self, "run_")
        found = self.run_.predict_proba(pd.Series(_texts(X), dtype=object))
        # A class whose texts were all empty has no column, and two spellings may share one.
        numbers = list(map(Classes(found.columns.tolist(), exact=True).number, self.classes_))
        chances, values = np.zeros((len(found), len(numbers))), found.to_numpy()
        for number in set(numbers) - {None}:
            chances[:, numbers.index(number)] = values[:, number]
        return chances

    def predict(self, X: Texts) -> NDArray[Any]:
        chances = self.predict_proba(X)
        return (chances > 0.5).astype(int) if self.multilabel_ else self.classes_[chances.argmax(1)]

    def score(self, X: Texts, y: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """The share of the labelled texts that get their label, or exactly their labels."""
        texts = _texts(X)
        check_is_fitted(self, "run_")
        matrix = _indicators(y, len(texts), self.missing_label)
        if self.multilabel_ and (matrix is None or matrix.shape[1] != len(self.classes_)):
            raise InputError(f"Give y as in fit: a matrix with {len(self.classes_)} columns.")
        if matrix is not None and self.multilabel_:
            labels = [None if np.isnan(row[0]) else row for row in matrix]
        else:
            labels = _labels(y, len(texts), self.missing_label)
            labels = self._with_class(self._unmarked(labels, self.classes_.tolist()))
        if not (rows := [row for row, label in enumerate(labels) if label is not None]):
            raise InputError("y has no label to score. Give some.")
        same = self.predict([texts[i] for i in rows]) == np.array([labels[i] for i in rows], object)
        right = same.reshape(len(rows), -1).all(1)
        weights = None if sample_weight is None else np.asarray(sample_weight, float)[rows]
        return float(np.average(right.astype(float), weights=weights))

    def _with_class(self, labels: list[Any]) -> list[Any]:
        """With None for a label that says that a text has no class."""
        return [None if self.run_._task.is_none(label) else label for label in labels]

    def _unmarked(self, labels: list[Any], classes: Sequence[Any] = ()) -> list[Any]:
        """With None for the mark of an unlabelled text."""
        mark = self.missing_label
        if mark is ...:
            mark = -1 if -1 in labels and _is_mark({*labels, *classes} - {-1}, classes) else None
        elif not isinstance(mark := plain(mark), str | Real | None):
            raise InputError(f"missing_label is {mark!r}; give a number, a name or None.")
        return [None if label == mark else label for label in labels]


def _classes(labels: list[Any]) -> NDArray[Any]:
    known = list(dict.fromkeys(label for label in labels if label is not None))
    if len(known) < 2:
        raise InputError(f"y has the classes {known}; give two or more.")
    if len({isinstance(label, str) for label in known}) > 1:
        raise InputError("y mixes names and numbers. Mark an unlabelled text with None.")
    return np.array(sorted(known), object if isinstance(known[0], str) else None)


def _indicators(y: Any, count: int, mark: object) -> NDArray[np.float64] | None:
    """``y`` as 0 and 1, with NaN in its unlabelled rows; None if it has one label a text."""
    nested = isinstance(y, list | tuple) and any(isinstance(row, LISTS) for row in y)
    if not nested and getattr(y, "shape", ())[1:] in ((), (1,)):
        return None
    try:
        matrix = np.array(y.toarray() if hasattr(y, "nnz") else y, float)
    except (ValueError, TypeError):
        matrix = np.zeros(0)
    missing = np.isnan(matrix) | (matrix == (mark if isinstance(mark, Real) else np.nan))
    if matrix.ndim != 2 or not (missing.all(1) | np.isin(matrix, (0, 1)).all(1)).all():
        raise InputError(
            "y has several values a text, but is no indicator matrix. Give rows of 0 and 1, as "
            "MultiLabelBinarizer makes them, and a row of NaN for an unlabelled text."
        )
    if len(matrix) != count:
        raise InputError(f"X has {count} texts and y {len(matrix)} rows. Give one for each.")
    return np.where(missing, np.nan, matrix)


def _is_mark(others: set[Any], classes: Sequence[Any]) -> bool:
    """Whether a -1 among these labels marks an unlabelled text. Among names it can be no class."""
    if any(isinstance(label, str) for label in others):
        return True
    has_own_mark, numbers = None in others, others - {None}
    if -1 in classes or has_own_mark or len(numbers) < 2 or any(x < 0 or x % 1 for x in numbers):
        return False
    raise InputError(
        "y has the label -1, which may be a class or mark an unlabelled text. Say which: "
        "TextClassifier(missing_label=None) for a class, or missing_label=-1 for the mark."
    )


def _column(values: Any, name: str) -> list[Any]:
    """Cells, not an array of strings, which would be as wide as the longest."""
    listed = isinstance(values, Iterable) and not isinstance(values, str | bytes | Mapping)
    shape = getattr(values, "shape", ())
    if not listed or shape[1:] not in ((), (1,)) or hasattr(values, "nnz"):
        raise InputError(
            f"{name} is a {type(values).__name__} of shape {shape}. Give a list, a Series or one "
            "column, with no vectoriser before it."
        )
    return list(np.asarray(values, object)[:, 0] if shape[1:] else values)


def _texts(X: Texts) -> list[Any]:
    return _column(X, "X")


def _labels(y: ArrayLike, count: int, mark: object) -> list[Any]:
    labels = list(map(plain, _column(y, "y")))
    if len(labels) != count:
        raise InputError(f"X has {count} texts and y {len(labels)} labels. Give one for each.")
    for label in (x for x in labels if not isinstance(x, str | Real | None)):
        raise InputError(f"y holds {label!r}. Give one name or number for each text.")
    marks = {"nan"} if mark is None or isinstance(mark, str) else {"nan", "-1"}
    if isinstance(y, np.ndarray) and y.dtype.kind == "U" and (odd := marks & {*labels}):
        raise InputError(
            f'numpy has made the text {min(odd)!r} of a label in y. Mark no label with "", '
            "or give y as a list."
        )
    return labels
