"""The part of a task that writes predictions to a file or a report."""

from typing import Any

import pandas as pd

from ..data import Table
from ..data.formats.writing import Output
from .base import Row
from .pictures import Answer, Passage, Picture


class Showing:
    """Shows predictions. The defaults suit a task that gives each text one answer."""

    def shown(self, example: Any) -> str:
        """The text that a report shows of an example."""
        return example.text or " ".join(example.tokens)

    @staticmethod
    def picture(row: Row) -> list[Picture]:
        """How a report shows one example's predictions, beside its "text"."""
        return [Passage.cut(row["text"]), Answer(row["prediction"], row["confidence"])]

    def beside(self, table: Table, answers: pd.DataFrame) -> pd.DataFrame:
        """Returns the table's rows with their predictions added."""
        if table.find("tokens") is not None:
            answers = answers.drop(columns="tokens", errors="ignore")
        return table.beside(answers)

    @property
    def writes_folder(self) -> bool:
        """Whether ``write`` takes a ``FolderOutput``."""
        return False

    def write(
        self, table: Table, predicted: pd.DataFrame, output: Output, confidence: bool
    ) -> None:
        output.rows(predicted, table)

    def to_fill_in(self, table: Table) -> pd.DataFrame:
        """The table's rows, with an empty column for the answer if they need one."""
        return table.frame.copy()

    def write_to_label(
        self, table: Table, rows: pd.DataFrame, answers: pd.DataFrame, output: Output
    ) -> None:
        """Writes the ``rows`` that ``to_fill_in`` gave. ``answers`` are the model's own."""
        output.rows(rows, table)
