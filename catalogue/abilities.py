"""What only some models can do. An entry lists its own, and a run's methods ask for them.

Each function takes the entry's ``System`` first, and runs without dropout or gradients.
"""

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any, ClassVar, Generic, NamedTuple

import pandas as pd
from torch import Tensor
from typing_extensions import TypeVar

from ..data import Table
from ..inference.traces import Batch
from ..tasks import Reply
from ..tasks.base import Examples, Row

Rows = list[Row]
S = TypeVar("S", default=Any, contravariant=True)


class Ability(Generic[S]):
    """The base of all abilities."""

    lack: ClassVar[str]  # completes "This model ..."


@dataclass(frozen=True)
class UnlabelledText(Ability[S]):
    """Passes the unlabelled rows to the entry's schedule, unless the config turns that off.

    :param wanted: from the config.
    """

    wanted: Callable[[Any], bool] = lambda config: True


@dataclass(frozen=True)
class Figures(Ability[S]):
    """Computes the figures of ``evaluate``, in place of the task's.

    :param measure: from examples, and whether the costly figures are wanted too.
    """

    measure: Callable[[S, Examples, bool], dict[str, float]]


@dataclass(frozen=True)
class Diagnostics(Ability[S]):
    """Adds figures to those that the task gives ``evaluate``.

    :param diagnose: from a batch, each figure's value for each row.
    """

    diagnose: Callable[[S, Batch], dict[str, Tensor]]


@dataclass(frozen=True)
class Summary(Ability[S]):
    """Records findings as training ends, for ``inspect`` to show.

    :param summarize: from training and development examples, JSON with "figures", "warnings" and
        the "findings" that end training.
    """

    summarize: Callable[[S, Examples, Examples], Row]


@dataclass(frozen=True)
class Calibration(Ability[S]):
    """Adjusts the model's confidences as training ends, and records how good it is.

    :param calibrate: from the labelled, unlabelled and development examples, JSON as ``Summary``'s.
    :param time: from the labelled and development examples, its share of ``--max-minutes``.
    """

    calibrate: Callable[[S, Examples, Examples, Examples], Row]
    time: Callable[[S, Examples, Examples], float] = lambda system, labeled, dev: 0.0


@dataclass(frozen=True)
class LabelIssues(Ability[S]):
    """Finds labels that are likely to be wrong, for ``run.label_issues``.

    :param judge: from labelled and unlabelled examples, the model's own answer for each labelled
        one, and the probability that its label is wrong.
    """

    judge: Callable[[S, Examples, Examples], tuple[list[Any], Tensor]]
    lack = "does not check labels"


class Settled(NamedTuple):
    rows: Rows  # for each example its prediction, and its "doubt"
    sources: Row  # what a run keeps of their error rates
    table: Rows  # for each source, its figures


@dataclass(frozen=True)
class Consensus(Ability[S]):
    """Learns from annotators and rules. The entry's task must be a ``Reporting``.

    :param settle: from a task and its examples with their reports, the posterior over their labels.
        It fits the sources' error rates, unless it is given a trained system.
    """

    settle: Callable[[Any, Examples, S | None], Settled]
    lack = "does not compare annotators"


@dataclass(frozen=True)
class Sampling(Ability[S]):
    """Generates texts, for ``run.sample``.

    :param draw: from a count and a class or None, a row with a "text" for each draw.
    """

    draw: Callable[[S, int, Hashable], Rows]
    lack = "does not generate text"


@dataclass(frozen=True)
class TopWords(Ability[S]):
    """Lists the words of each class or topic, for ``run.top_words``.

    :param rank: from a count, the most telling words of each class or topic.
    """

    rank: Callable[[S, int], dict[Hashable, list[str]]]
    lack = "has no topics"


@dataclass(frozen=True)
class Topics(Ability[S]):
    """Serves ``run.topics`` and ``run.proportions``. The entry needs ``TopWords`` too.

    :param describe: from examples, and how many words and documents to list, a row for each topic.
    :param proportions: from a batch, ``[B, K]``.
    :param named: the names of the first topics, if the user has given them some.
    """

    describe: Callable[[S, Examples, int, int], Rows]
    proportions: Callable[[S, Batch], Tensor]
    named: Callable[[S], list[str]] = lambda system: []
    lack = "has no topics"


@dataclass(frozen=True)
class Codes(Ability[S]):
    """Gives each text its latent vector, for ``run.encode``.

    :param encode: from a batch, ``[B, K]``.
    """

    encode: Callable[[S, Batch], Tensor]
    lack = "gives a text no code"


@dataclass(frozen=True)
class Interpolation(Ability[S]):
    """Decodes the codes between those of two texts, for ``run.interpolate``.

    :param between: from two examples and a number of steps, a row for each step.
    """

    between: Callable[[S, Examples, int], Rows]
    lack = "does not interpolate"


@dataclass(frozen=True)
class Imputation(Ability[S]):
    """Fills in missing words, for ``run.impute``.

    :param fill: from an example with gaps, the whole text.
    """

    fill: Callable[[S, Any], str]
    lack = "does not fill in words"


@dataclass(frozen=True)
class Editing(Ability[S]):
    """Generates edits of a sentence, for ``run.edit``.

    :param edit: from a prototype, perhaps with a text before and after an edit, and a count.
    """

    edit: Callable[[S, Examples, int], Rows]
    lack = "does not edit"


@dataclass(frozen=True)
class Dialogue(Ability[S]):
    """Holds a conversation, for ``run.chat``.

    :param respond: from what it remembers (at first None), the user's turn and how many replies to
        list: the reply, and what to remember next.
    """

    respond: Callable[[S, Any, str, int], tuple[Reply, object]]
    lack = "is not a dialogue model"


@dataclass(frozen=True)
class AttentionMaps(Ability[S]):
    """Gives attention weights, for ``run.attention`` and the report's heat maps.

    :param maps: from an example, its weights by name.
    :param follows: from the config and a table, whether the maps follow the table's own answers.
    """

    maps: Callable[[S, Any], dict[str, pd.DataFrame]]
    follows: Callable[[Any, Table], bool] = lambda config, table: False
    lack = "has no attention to show"
