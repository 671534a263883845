"""Whether the recipes' accuracies, confidences, novelty, suggestions and label issues hold."""

import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial
from itertools import product
from typing import Any

import numpy as np
import pandas as pd
import peers
from few_label_jobs import calibration_error, encoding_once
from practice_jobs import MINILM
from runs import SEEDS, Systems
from scipy.sparse import csr_array, hstack
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import f1_score, roc_auc_score
from sklearn.model_selection import cross_val_predict
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import make_union
from sklearn.preprocessing import MultiLabelBinarizer, normalize

import pyro_nlp
from pyro_nlp.api import Run
from pyro_nlp.data import find_corpus, schemes

CORPORA = "rationales-yelp-hat", "20ng", "yelp-sentences", "10kgnad", "banking77"
POOL, TESTED = 1500, 1000
Frame = pd.DataFrame


@cache
def corpus(name: str, split: str) -> Frame:
    return find_corpus(name).load(split).frame[["text", "label"]]


def parts(name: str, seed: int) -> tuple[Frame, Frame]:
    """A pool and a test set that are alike, from the corpus's two splits shuffled together."""
    splits = ["test"] if name == "banking77" else ["train", "test"]
    rows = pd.concat([corpus(name, x) for x in splits], ignore_index=True).drop_duplicates("text")
    rows = rows.sample(frac=1, random_state=seed)
    tested = min(TESTED, len(rows) // 3)
    return rows[tested : tested + POOL], rows[:tested]


def trained(pool: Frame, known: pd.Index, **options: Any) -> Run:
    given = pool.assign(label=pool.label[known])
    return pyro_nlp.train("classifier", given, quiet=True, **options)


def accuracy(run: Run, test: Frame) -> float:
    return float((run.predict(test).prediction == test.label).mean())


def suggested(run: Run, pool: Frame, known: pd.Index) -> pd.Index:
    return run.to_label(pool.assign(label=pool.label[known]), 50).index


def closest_calls(run: Run, pool: Frame, known: pd.Index) -> pd.Index:
    rest = pool.drop(known)
    chances = np.sort(run.predict_proba(rest, allow_foreign=False))
    return rest.index[np.argsort(chances[:, -1] - chances[:, -2])[:50]]


def at_random(_: Run, pool: Frame, known: pd.Index) -> pd.Index:
    return pool.index.drop(known)[:50]


def after_rounds(pool: Frame, pick: Callable[[Run, Frame, pd.Index], pd.Index]) -> Run:
    """Starts from two labels a class, or 30 at least, and adds 50 three times."""
    known = pool.groupby("label").head(max(2, 30 // pool.label.nunique())).index
    for _ in range(3):
        known = known.append(pick(trained(pool, known), pool, known))
    return trained(pool, known)


def _forwarded(pool: Frame) -> Run:
    copies = pool[:60].assign(text="Fwd: " + pool.text[:60])
    both = pd.concat([copies, pool], ignore_index=True)
    return trained(both, both.index[:120])


LABELLINGS: dict[str, Callable[[Frame], Run]] = {
    "150 at random": lambda pool: trained(pool, pool.index[:150]),
    "5 or 10 a class": lambda pool: trained(
        pool, pool.groupby("label").head(10 if pool.label.nunique() <= 10 else 5).index
    ),
    '60, each again after "Fwd: "': _forwarded,
    "Three rounds of suggestions": partial(after_rounds, pick=suggested),
}


def claim(run: Run, true: float, key: str = "accuracy") -> dict[str, float]:
    """A run that gives no figure counts as claiming anything from 0 to 1."""
    figures = run.inspect().get("figures", {})
    low, high = figures.get("cv_low", 0.0), figures.get("cv_high", 1.0)
    found = {"true": true, "claimed": figures.get(f"cv_{key}", 0.5), "low": low, "high": high}
    return found | {"covered": float(low <= true <= high), "width": high - low}


def coverage(corpora: Sequence[str] = CORPORA, seeds: Sequence[int] = (2, 3)) -> Systems:
    systems: Systems = defaultdict(list)
    for name, seed, (how, fit) in product(corpora, seeds, LABELLINGS.items()):
        pool, test = parts(name, seed)
        run = fit(pool)
        systems[how].append({"corpus": name} | claim(run, accuracy(run, test)))
    return systems | {"All": [trial for own in systems.values() for trial in own]}


def loop(name: str) -> Systems:
    picks = {"`to_label`": suggested, "The closest calls": closest_calls, "Random": at_random}
    draws = [parts(name, seed) for seed in SEEDS]
    return {
        how: [{"accuracy": accuracy(after_rounds(pool, pick), test)} for pool, test in draws]
        for how, pick in picks.items()
    }


def _features(run: Run, rows: Frame) -> Any:
    """The model's own: the encoder's vectors if it has one, or else its n-grams."""
    batch = run.batch(rows[["text"]], labels=False)
    if batch.vectors.size(1):
        return batch.vectors.numpy()
    starts, columns, values, width = batch.ngrams
    found = csr_array((values.numpy(), columns.numpy(), starts.numpy()), (len(rows), width))
    return normalize(found[:, np.arange(width) != batch.inventory.constant])


def _foreign_cases(seed: int) -> Iterator[tuple[str, Frame, Frame, Frame]]:
    """The setting, known texts to train on and to test, and foreign ones."""

    def mixed(*names: str) -> Frame:
        rows = pd.concat([corpus(x, "test").sample(200, random_state=seed) for x in names])
        return rows.sample(frac=1, random_state=seed)

    train, test = (
        corpus("banking77", x).sample(frac=1, random_state=seed) for x in ("train", "test")
    )
    for count in 10, 50:
        classes = train.label.drop_duplicates().sample(count, random_state=seed)
        own = [x[x.label.isin(classes)] for x in (train, test)]
        others = test[~test.label.isin(classes)][:800]
        yield f"{count} of banking77's classes, beside the others", own[0][:POOL], own[1], others
    others = mixed("yelp-sentences", "bbc-news", "sst", "trec")
    yield "Those 50, beside other corpora", own[0][:POOL], own[1], others
    others = mixed("yelp-sentences", "rationales-movies", "20ng", "banking77")
    yield "bbc-news, beside other corpora", *parts("bbc-news", seed), others


def foreign(encoder: str | None, cases: Callable[[int], Any] = _foreign_cases) -> Systems:
    """Ten labels a class. The pool is clean, and then a third foreign."""
    systems: Systems = defaultdict(list)
    for seed in SEEDS:
        for setting, pool, test, others in cases(seed):
            pool, test = pool.reset_index(drop=True), test[:500]
            known, others, more = pool.groupby("label").head(10).index, others[:400], others[400:]
            with encoding_once():
                run = trained(pool, known, encoder=encoder)
                both = pd.concat([test, others], ignore_index=True)
                found, is_foreign = run.predict(both), both.index >= len(test)
                cosines = _features(run, both) @ _features(run, pool.loc[known]).T
                right = (found.prediction == found.label)[~is_foreign].to_numpy()
                figures = {
                    "sure": (found.confidence[is_foreign] > 0.9).mean(),
                    "known_sure": (found.confidence[~is_foreign] > 0.9).mean(),
                    "auc": roc_auc_score(is_foreign, found.novelty),
                    "nearest_auc": roc_auc_score(is_foreign, -csr_array(cosines).max(1).toarray()),
                    "rejected": run.predict(test, reject=0.05).prediction.isna().mean(),
                    "ece": calibration_error(found.confidence[~is_foreign].to_numpy(), right),
                    "accuracy": right.mean(),
                }
                if encoder is None:
                    figures |= _polluted(pool, known, more.assign(label="other"), both, is_foreign)
            systems[setting].append({key: float(x) for key, x in figures.items()})
    return systems


def _polluted(
    pool: Frame, known: pd.Index, more: Frame, both: Frame, is_foreign: np.ndarray
) -> dict[str, float]:
    rest = pool.drop(known)[: 2 * len(more)]
    dirty = pd.concat([pool.loc[known], more[: len(rest) // 2], rest], ignore_index=True)
    labelled, test = dirty.index[: len(known)], both[~is_foreign]
    run, with_others = trained(dirty, labelled), dirty.index[: len(known) + 30]
    found = run.predict(both)
    return {
        "dirty_accuracy": accuracy(run, test),
        "closed_accuracy": accuracy(trained(dirty, labelled, allow_foreign=False), test),
        "dirty_sure": (found.confidence[is_foreign] > 0.9).mean(),
        "picked": (dirty.label[suggested(run, dirty, labelled)] == "other").mean(),
        "closest_picked": (dirty.label[closest_calls(run, dirty, labelled)] == "other").mean(),
        "none_accuracy": accuracy(trained(dirty, with_others, none_label="other"), test),
        "class_accuracy": accuracy(trained(dirty, with_others), test),
    }


def _words_pairs_and_pieces() -> Any:
    return make_union(
        TfidfVectorizer(sublinear_tf=True, ngram_range=(1, 2)),
        TfidfVectorizer(sublinear_tf=True, analyzer="char_wb", ngram_range=(3, 5)),
    )


def label_issues(name: str) -> Systems:
    """Of 600 labels in ten classes at most, a tenth become another class at random."""
    from cleanlab.filter import find_label_issues

    systems: Systems = defaultdict(list)
    for seed in SEEDS:
        draw, rows = np.random.default_rng(seed), pd.concat(parts(name, seed))
        rows = rows[rows.label.isin(rows.label.unique()[:10])][:600].reset_index(drop=True)
        labels, classes = pd.factorize(rows.label)
        wrong = draw.permutation(len(rows)) < len(rows) // 10
        labels = (labels + wrong * draw.integers(1, len(classes), len(rows))) % len(classes)
        noisy = rows.assign(label=classes[labels])
        run = pyro_nlp.train("classifier", noisy, quiet=True)
        features = _words_pairs_and_pieces().fit_transform(rows.text)
        regression = LogisticRegression(C=100, solver="newton-cg", tol=1e-3)
        probs = cross_val_predict(regression, features, labels, cv=5, method="predict_proba")
        theirs = np.flatnonzero(find_label_issues(labels, probs, n_jobs=1))
        ranked = run.label_issues(noisy, len(rows))
        for system, listed, order in (
            ("`label_issues`", run.label_issues(noisy).index, ranked.index),
            ("cleanlab", theirs, probs[np.arange(len(rows)), labels].argsort()),
        ):
            found = {"f1": f1_score(wrong, rows.index.isin(listed))}
            systems[system].append(found | {"precision": wrong[order[: wrong.sum()]].mean()})
    return systems


def multi_label(folds: int, encoder: str | None) -> Systems:
    """A draw labels that many twelfths of the training texts, and leaves the rest unlabelled."""
    train, test = corpus("nlupp-banking", "train"), corpus("nlupp-banking", "test")
    binarizer, systems = MultiLabelBinarizer().fit([*train.label, *test.label]), defaultdict(list)
    truth, grams = binarizer.transform(test.label), _words_pairs_and_pieces().fit(train.text)

    def scored(guesses: np.ndarray) -> dict[str, float]:
        kinds = "micro", "macro"
        return {f"{x}_f1": f1_score(truth, guesses, average=x, zero_division=0) for x in kinds}

    for seed in SEEDS:
        known = np.roll(train.index, -seed * len(train) // 3)[: folds * len(train) // 12]
        with encoding_once():
            run = trained(train, pd.Index(known), encoder=encoder)
            probs = run.predict_proba(test).reindex(columns=binarizer.classes_, fill_value=0)
            sides = {"n-grams": [grams.transform(x.text) for x in (train.loc[known], test)]}
            if encoder:
                vectors = [_features(run, x) for x in (train.loc[known], test)]
                both = [hstack(x).tocsr() for x in zip(sides["n-grams"], vectors, strict=True)]
                sides = {"the vectors": vectors, "both": both}
        probs = probs.to_numpy()
        own = scored(probs > 0.5) | {
            "ece": calibration_error(probs[probs > 0.1], truth[probs > 0.1])
        }
        systems["`classifier`"].append(own | claim(run, own["micro_f1"], "micro_f1"))
        if not encoder:
            alone = pyro_nlp.train("classifier", train.loc[known], quiet=True).predict(test)
            systems["`classifier`, labels alone"].append(
                scored(binarizer.transform(alone.prediction))
            )
        for name, (given, asked) in sides.items():
            peer = LogisticRegression(C=100, class_weight="balanced", solver="liblinear")
            fitted = OneVsRestClassifier(peer).fit(given, binarizer.transform(train.label[known]))
            systems[f"One-vs-rest regression on {name}"].append(scored(fitted.predict(asked)))
    return systems


def entities(name: str, count: int = 200, split: str = "test") -> Systems:
    test, systems = find_corpus(name).load(split).frame[:1500], defaultdict(list)
    for seed in SEEDS:
        tagged, start = peers.some_sentences(name, count, seed), time.monotonic()
        run = pyro_nlp.train("tagger", tagged, seed=seed, quiet=True)
        seconds = time.monotonic() - start
        figures = claim(run, run.evaluate(test)["f1"], "f1")
        figures |= {"seconds": seconds, "slowdown": seconds / run.history.seconds.iloc[-1]}
        figures |= {"temperature": run.model.temperature.item(), "ece": _span_error(run, test)}
        run.model.temperature.fill_(1.0)
        systems[name].append(figures | {"uncalibrated_ece": _span_error(run, test)})
    return systems


def _span_error(run: Run, test: Frame) -> float:
    pairs = [
        (
            span["confidence"],
            (span["start"], span["end"], span["label"]) in schemes.find_spans(tags),
        )
        for tags, spans in zip(test.tags, run.predict(test).spans, strict=True)
        for span in spans
    ]
    return calibration_error(*np.array(pairs).T)


JOBS: dict[str, Callable[[], Systems]] = {
    "coverage": coverage,
    "foreign": partial(foreign, None),
    "foreign-minilm": partial(foreign, MINILM),
    **{f"loop-{x}": partial(loop, x) for x in ("banking77", "10kgnad", "yelp-sentences")},
    **{f"issues-{x}": partial(label_issues, x) for x in ("banking77", "10kgnad", "yelp-sentences")},
    **{f"nlupp-{x}": partial(multi_label, x, None) for x in (2, 8)},
    **{f"nlupp-minilm-{x}": partial(multi_label, x, MINILM) for x in (2, 8)},
    **{f"spans-{x}": partial(entities, x) for x in ("bc5cdr", "wnut17", "bionlp13cg")},
}
