from .base import B, C
from .batching import Batching
from .scoring import Scoring
from .showing import Showing


class Task(Batching[C, B], Scoring, Showing):
    """Turns tables into batches, and a model's output into predictions and figures.

    A new task sets ``name``, ``corpus_task`` and ``min_labels_for_dev``, and writes six methods:
    ``parse`` for ``Reading``, ``fit`` and ``collate`` for ``Batching``, and ``decode``, ``measure``
    and ``score`` for ``Scoring``. If it has labels, it also writes ``classes``. The other members,
    and all of ``Showing``, have defaults.
    """
