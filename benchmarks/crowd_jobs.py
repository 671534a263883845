"""The experiments on annotators who disagree."""

import json
import os
import random
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from runs import SEEDS, Systems
from sklearn.metrics import f1_score

import pyro_nlp
from pyro_nlp.data import find_corpus, schemes
from pyro_nlp.data.tokenizer import tokenize
from pyro_nlp.tasks.running_text import RunningOptions, cuts_of

TUNING = 95  # The abstracts after these are the test set.
Figures = dict[str, dict[str, Any]]  # by system
OURS, MAJORITY, PEER = "`consensus`", "Majority", "Dawid-Skene"


def by_seed(job: Callable[..., Figures], *arguments: Any) -> Systems:
    runs = [job(*arguments, seed) for seed in SEEDS]
    return {name: [run[name] for run in runs] for name in runs[0]}


def abstracts(name: str, workers: int | None = None, seed: int = 0) -> list[dict[str, Any]]:
    path, draw = Path(os.environ["PYRO_NLP_DATA"], "pico-crowd", name), random.Random(seed)
    rows = list(map(json.loads, path.with_suffix(".jsonl").read_text().splitlines()))
    for row in rows if workers else ():
        row["marks"] = dict(draw.sample([*row["marks"].items()], min(workers, len(row["marks"]))))
    return rows


def as_table(rows: Sequence[dict[str, Any]]) -> pd.DataFrame:
    return pd.DataFrame(
        {"text": row["text"], "annotator": name, "label": [[*x, "participants"] for x in marks]}
        for row in rows
        for name, marks in row["marks"].items()
    )


def marked(text: str, marks: Iterable[Sequence[int]]) -> np.ndarray:
    """Whether each token touches a mark."""
    starts, ends = np.array(tokenize(text).offsets).T
    return sum(((starts < b) & (ends > a) for a, b in marks), np.zeros(len(starts))) > 0


def aggregated(answers: pd.DataFrame, seed: int) -> dict[str, pd.Series]:
    """Each task's label, from the columns task, worker and label. The majority draws on a tie."""
    from crowdkit.aggregation import DawidSkene

    draw = random.Random(seed)

    def vote(labels: pd.Series) -> Any:
        counts = Counter(labels)
        return draw.choice([label for label in counts if counts[label] == max(counts.values())])

    majority = answers.groupby("task", sort=False).label.agg(vote)
    return {MAJORITY: majority, PEER: DawidSkene(100).fit_predict(answers)[majority.index]}


def by_token(rows: Sequence[dict[str, Any]], seed: int) -> dict[str, list[np.ndarray]]:
    starts = np.cumsum([0, *(len(tokenize(row["text"])) for row in rows)])
    answers = [
        (start + place, name, int(on))
        for start, row in zip(starts, rows, strict=False)
        for name, marks in row["marks"].items()
        for place, on in enumerate(marked(row["text"], marks))
    ]
    found = aggregated(pd.DataFrame(answers, columns=["task", "worker", "label"]), seed)
    return {name: np.split(x.to_numpy(bool), starts[1:-1]) for name, x in found.items()}


def against_expert(found: Sequence[Sequence[Any]], part: slice) -> dict[str, float]:
    """Token F1. Three abstracts have no expert."""
    pairs = [(x, row) for x, row in zip(found, abstracts("expert-test"), strict=True)][part]
    true = [marked(row["text"], row["marks"]["expert"]) for _, row in pairs if row["marks"]]
    own = np.concatenate([x for x, row in pairs if row["marks"]])
    right = (own & np.concatenate(true)).sum()
    precision, recall = right / own.sum(), right / sum(x.sum() for x in true)
    return {"f1": 2 / (1 / precision + 1 / recall), "precision": precision, "recall": recall}


def _inside(frame: pd.DataFrame) -> list[np.ndarray]:
    places = ([(x["start_char"], x["end_char"]) for x in spans] for spans in frame.spans)
    return list(map(marked, frame.text, places))


def tags(workers: int | None, seed: int, part: slice = slice(TUNING, None)) -> Figures:
    """On the whole training table the consensus owes nothing to the network, so that is brief."""
    table = as_table(rows := abstracts("crowd-test", workers, seed))
    run = pyro_nlp.train("tagger", table, seed=seed, epochs=1, calibrate=False, quiet=True)
    found = {OURS: _inside(run.consensus(table))} | by_token(rows, seed)
    return {name: against_expert(own, part) for name, own in found.items()}


def taggers(seed: int) -> Figures:
    rows = abstracts("crowd-more", None, seed)[:200]
    voted = []
    for row, on in zip(rows, by_token(rows, seed)[MAJORITY], strict=True):
        places, runs = tokenize(row["text"]).offsets, ["I-x" if x else "O" for x in on]
        marks = [(places[a][0], places[b - 1][1]) for a, b, _ in schemes.find_spans(runs)]
        voted.append({"text": row["text"], "marks": {"majority": marks}})
    texts, found = [row["text"] for row in abstracts("expert-test")], {}
    for name, table in ("On the consensus", as_table(rows)), ("On the majority", as_table(voted)):
        run = pyro_nlp.train("tagger", table, seed=seed, epochs=8, calibrate=False, quiet=True)
        found[name] = against_expert(_inside(run.predict(texts)), slice(TUNING, None))
    return found


def _sentences(rows: Sequence[dict[str, Any]]) -> pd.DataFrame:
    """Whether each worker marked anything in each sentence."""
    found = []
    for number, row in enumerate(rows):
        tokens = tokenize(row["text"])
        cuts = [0, *cuts_of(RunningOptions(), tokens), len(tokens)]
        for name, marks in row["marks"].items():
            on = marked(row["text"], marks)
            for a, b in zip(cuts, cuts[1:], strict=False):
                found.append((number, tokens.part(a, b).text, name, int(on[a:b].any())))
    frame = pd.DataFrame(found, columns=["abstract", "text", "annotator", "label"])
    return frame.drop_duplicates(["text", "annotator"])


def _compared(
    table: pd.DataFrame, truth: pd.Series, test: pd.DataFrame, score: Any, seed: int
) -> Figures:
    """The labels against ``truth``, which is by text; and a classifier on each against ``test``."""
    run = pyro_nlp.train("classifier", table, seed=seed, quiet=True)
    answers = table.rename(columns={"text": "task", "annotator": "worker"})
    ours = run.consensus(table).set_index("text")
    labels, found = {OURS: ours.prediction} | aggregated(answers, seed), {}
    for name, own in labels.items():
        if name != OURS:
            frame = pd.DataFrame({"text": own.index, "label": own.to_numpy()})
            run = pyro_nlp.train("classifier", frame, seed=seed, quiet=True)
        found[name] = {
            "labels": score(truth, own[truth.index]),
            "model": score(test.label, run.predict(test[["text"]]).prediction),
        }
    found[OURS]["confidence"] = ours.confidence[truth.index].mean()
    found[OURS]["accuracy"] = _accuracy(truth, ours.prediction[truth.index])
    return found


def _accuracy(true: Any, found: Any) -> float:
    return float(np.mean(np.array(true) == np.array(found)))


def sentences(workers: int | None, seed: int, part: slice = slice(TUNING, None)) -> Figures:
    """The labels are scored on the test abstracts. The models train on all the others."""
    crowd, more = (_sentences(abstracts(x, workers, seed)) for x in ("crowd-test", "crowd-more"))
    expert, chosen = _sentences(abstracts("expert-test")), range(191)[part]
    test = expert[expert.abstract.isin(chosen)]
    truth, columns = test.set_index("text").label, ["text", "annotator", "label"]
    others = pd.concat([crowd[~crowd.abstract.isin(chosen)], more])
    others = others[~others.text.isin(test.text)].drop_duplicates(columns[:2])
    labels = _compared(crowd[columns], truth, test, f1_score, seed)
    models = _compared(others[columns], others.groupby("text").label.max(), test, f1_score, seed)
    return {name: own | {"model": models[name]["model"]} for name, own in labels.items()}


def planted(corpus: str, seed: int) -> Figures:
    """2,000 texts, each with three of five annotators. One of those answers at random, and one
    takes the first class for the second."""
    train, test = (find_corpus(corpus).load(split).frame for split in ("train", "test"))
    train = train.drop_duplicates("text").sample(2000, random_state=seed)
    draw, classes = random.Random(seed), sorted(set(train.label))
    skills = {"careful": 0.85, "fair": 0.7, "confused": 0.7, "hasty": 0.5, "random": 0.0}

    def answer(name: str, label: Any) -> Any:
        label = classes[1] if name == "confused" and label == classes[0] else label
        return label if draw.random() < skills[name] else draw.choice(classes)

    table = pd.DataFrame(
        {"text": text, "annotator": name, "label": answer(name, label)}
        for text, label in zip(train.text, train.label, strict=True)
        for name in draw.sample([*skills], 3)
    )
    return _compared(table, train.set_index("text").label, test, _accuracy, seed)


JOBS: dict[str, Callable[[], Systems]] = {
    **{f"crowd-tags-{n or 'all'}": partial(by_seed, tags, n) for n in (None, 3)},
    **{f"crowd-sentences-{n or 'all'}": partial(by_seed, sentences, n) for n in (None, 3)},
    **{f"planted-{x}": partial(by_seed, planted, x) for x in ("ag-news", "banking77")},
    "crowd-taggers": partial(by_seed, taggers),
}
