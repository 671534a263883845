"""A run's methods for codes."""

from collections.abc import Callable

import pandas as pd
import torch

from ..catalogue import Codes, Editing, Imputation, Interpolation, System
from ..data import InputError, Table
from ..data.formats.writing import writing
from ..data.options import Natural, Size, checked
from ..inference.traces import Batch
from ..tasks import Example
from .built import Built
from .destinations import destination
from .host import isolated
from .sources import File, Source, input_paths


class LatentMethods(Built):
    @isolated()
    def encode(
        self, data: Source, output: File | None = None, *, split: str = "test", **options: object
    ) -> pd.DataFrame:
        """Each text's code, the mode of its posterior: a row for each row of ``data``.

        :param output: a file to write too, with the codes after the columns of ``data``.
        """
        encode, run = self._able(Codes).encode, self._using(options)
        inputs = input_paths(data)
        path = None if output is None else destination(output, inputs)
        table = run._table(data, split)
        codes = run._vectors(encode, "code", table)
        if path is not None:
            with writing(path, *inputs[:1]) as out, run._reading.applied():
                out.rows(table.beside(codes.round(6)), table)
        return table.aligned(codes)

    @isolated()
    def interpolate(self, first: str, last: str, steps: int = 7, **options: object) -> pd.DataFrame:
        """The likeliest ``text`` at each ``position`` on the way from one code to another."""
        between = self._able(Interpolation).between
        if (steps := checked("steps", steps, Size)) < 2:
            raise InputError(f"steps (--steps) is {steps}; give 2 or more, one for each end.")
        with self._evaluating():
            system = self._using(options)._system
            return pd.DataFrame(between(system, self._typed(first, last), steps))

    @isolated()
    def impute(self, text: str, **options: object) -> str:
        """``text`` with a likely word in place of each ``_`` that stands alone."""
        fill = self._able(Imputation).fill
        with self._evaluating():
            return str(fill(self._using(options)._system, *self._typed(text)))

    @isolated()
    def edit(
        self,
        prototype: str,
        n: int = 5,
        *,
        like: tuple[str, str] | None = None,
        seed: int | None = None,
        **options: object,
    ) -> pd.DataFrame:
        """``n`` random edits of ``prototype``, each the likeliest text under a drawn edit vector.

        :param like: a text before and after an edit. The result is then the ``n`` likeliest
            outcomes of making that edit to the prototype, or as many as there are.
        """
        edit = self._able(Editing).edit
        n = checked("n", n, Size)
        if like is not None and not (isinstance(like, list | tuple) and len(like) == 2):
            raise InputError("like (--like) takes two texts: one before an edit, and one after.")
        with self._evaluating(fresh_seed(seed)):
            system = self._using(options)._system
            return pd.DataFrame(edit(system, self._typed(prototype, *like or ()), n))

    def _typed(self, *texts: str) -> list[Example]:
        for text in (text for text in texts if not isinstance(text, str)):
            raise InputError(f"The text is a {type(text).__name__}. Give a string.")
        return self._examples(self._table(list(texts), "test"), False)

    def _vectors(
        self, function: Callable[[System, Batch], torch.Tensor], prefix: str, table: Table
    ) -> pd.DataFrame:
        order, parts = [], []
        with self._evaluating():
            for numbers, _, batch in self._batches(self._examples(table, False)):
                order += numbers
                parts.append(function(self._system, batch).cpu())
        vectors = torch.cat(parts)[torch.tensor(order).argsort()].double().numpy()
        return pd.DataFrame(vectors, index=table.names).add_prefix(f"{prefix}_")


def fresh_seed(seed: int | None) -> int:
    return int(torch.randint(2**62, ())) if seed is None else checked("seed", seed, Natural)
