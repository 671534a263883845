"""The experiments on ``lidm``."""

import time
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from runs import SEEDS, Systems
from sklearn.feature_extraction.text import TfidfVectorizer

import pyro_nlp
from pyro_nlp.data.language.templates import value_of
from pyro_nlp.tasks.language.success import judge
from pyro_nlp.tasks.turns import Episode

CORPUS, MINUTES = "camrest676", 3.5


def _train(**options: Any) -> tuple[pyro_nlp.Run, dict[str, Any]]:
    start, options = time.monotonic(), {"max_minutes": MINUTES, **options}
    run = pyro_nlp.train("lidm", CORPUS, quiet=True, **options)
    steps = run.history.groupby("phase", sort=False).step.max().to_dict()
    return run, {"options": options, "seconds": time.monotonic() - start, "updates": steps}


def _peers(run: pyro_nlp.Run) -> dict[str, dict[str, float]]:
    """Other replies, judged with the same trackers' entities."""
    domain = run._task.domain
    train, test = (run.batch(CORPUS, split=split) for split in ("train", "test"))
    known, asked = (run.model.tracking.outlooks(batch) for batch in (train, test))

    def describe(batch: Any, outlooks: Any) -> list[list[str]]:
        return [
            [*map(str, turn.user.ids), *outlook.wish.requests, *outlook.wish.constraints]
            for turn, outlook in zip(batch.turns, outlooks, strict=True)
        ]

    vectorizer = TfidfVectorizer(analyzer=list)
    stored = vectorizer.fit_transform(describe(train, known))
    likeness = (vectorizer.transform(describe(test, asked)) @ stored.T).toarray()
    likeness += np.equal.outer(*([min(len(x.matches), 2) for x in xs] for xs in (asked, known)))
    everything = [value_of(field) for field in (domain.key, *domain.details)]
    replies = {
        "Nearest training turn": [train.turns[row].tokens for row in likeness.argmax(1)],
        "Every fact at every turn": [everything] * len(test),
        "The corpus's own replies": [turn.tokens for turn in test.turns],
    }
    ends = np.cumsum([len(dialogue.turns) for dialogue in test.dialogues])
    parts = [slice(start, end) for start, end in zip([0, *ends], ends, strict=False)]
    recorded = [[turn.tokens for turn in dialogue.turns] for dialogue in test.dialogues]
    return {
        name: judge(
            [
                Episode(dialogue.label.goal, said[part], [x.entity for x in asked[part]])
                for dialogue, part in zip(test.dialogues, parts, strict=True)
            ],
            recorded,
            domain,
        )
        for name, said in replies.items()
    }


def lidm(name: str, peers: bool = False, **options: Any) -> Systems:
    """Each run is scored with its policy from before tuning, and after."""
    systems: Systems = {}
    for seed in SEEDS:
        run, notes = _train(seed=seed, **options)
        found = {
            f"{name}, tuned": notes | run.evaluate(CORPUS),
            f"{name}, before tuning": notes | run.evaluate(CORPUS, untuned=True),
        }
        if peers:
            plain = run.evaluate(CORPUS, request_bonus=0)
            found |= {f"{name}, tuned, decoded with no request bonus": notes | plain, **_peers(run)}
        for system, figures in found.items():
            systems.setdefault(system, []).append(figures)
    return systems


def one_intention() -> Systems:
    runs = (_train(seed=seed, intentions=1) for seed in SEEDS)
    return {"`--intentions 1`": [notes | run.evaluate(CORPUS) for run, notes in runs]}


JOBS: dict[str, Callable[[], Systems]] = {
    "lidm-score": partial(lidm, "`lidm`", peers=True),
    "lidm-no-bonus": partial(lidm, "`--request-bonus 0`", request_bonus=0),
    "lidm-enumerate": partial(lidm, "`--estimator enumerate`", estimator="enumerate"),
    "lidm-one-intention": one_intention,
    "lidm-paper": partial(
        lidm,
        "`--unlabeled-weight 0.1 --attention none --request-bonus 0`",
        unlabeled_weight=0.1,
        attention="none",
        request_bonus=0,
    ),
}
