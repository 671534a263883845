"""The experiments. A job returns, for each system, a list of runs and their test figures."""

from collections.abc import Callable
from functools import partial

import attention_jobs
import baseline_jobs
import constraint_jobs
import crowd_jobs
import dialogue_jobs
import few_label_jobs
import pair_jobs
import parsing_jobs
import practice_jobs
import rule_jobs
import script_jobs
import sentence_jobs
import tagging_jobs
import topic_jobs
import topic_recipe_jobs
import trust_jobs
from runs import Systems, seeds, trained, with_and_without_text


def ssvae_bag() -> Systems:
    bag = partial(seeds, "ssvae", "ag-news", labels_per_class=10, decoder="bag")
    return {"`--decoder bag`": bag(), "Labels alone": bag(ignore_unlabeled=True)}


def ssvae_estimators() -> Systems:
    return {
        f"`--estimator {name}`": seeds("ssvae", "ag-news", labels_per_class=10, estimator=name)
        for name in ("gumbel", "score")
    }


def ssvae_decoder(decoder: str) -> Systems:
    options = {"labels_per_class": 25, "decoder": decoder, "estimator": "gumbel", "max_words": 40}
    systems = with_and_without_text("ssvae", "ag-news", epochs_alone=100, max_minutes=2, **options)
    return {f"{decoder}: {name}": runs for name, runs in systems.items()}


def rationale(corpus: str, minutes: float, also_on: str | None = None) -> Systems:
    return {
        name: [trained("rationale", corpus, also_on, select=select, max_minutes=minutes)]
        for name, select in (("`rationale`", 0.3), ("Full text", 1.0))
    }


def rationale_gate(gate: str) -> Systems:
    figures = trained("rationale", "rationales-movies", select=0.3, max_minutes=5, gate=gate)
    return {f"`--gate {gate}`": [figures]}


JOBS: dict[str, Callable[[], Systems]] = {
    "ssvae-bag": ssvae_bag,
    "ssvae-estimators": ssvae_estimators,
    "ssvae-cnn": partial(ssvae_decoder, "cnn"),
    "ssvae-lstm": partial(ssvae_decoder, "lstm"),
    "rationale-yelp-sentences": partial(rationale, "yelp-sentences", 10, "rationales-yelp-hat"),
    "rationale-movies": partial(rationale, "rationales-movies", 5),
    "rationale-independent": partial(rationale_gate, "independent"),
    "rationale-crf": partial(rationale_gate, "crf"),
    **attention_jobs.JOBS,
    **baseline_jobs.JOBS,
    **constraint_jobs.JOBS,
    **crowd_jobs.JOBS,
    **rule_jobs.JOBS,
    **dialogue_jobs.JOBS,
    **few_label_jobs.JOBS,
    **pair_jobs.JOBS,
    **tagging_jobs.JOBS,
    **parsing_jobs.JOBS,
    **practice_jobs.JOBS,
    **topic_jobs.JOBS,
    **topic_recipe_jobs.JOBS,
    **trust_jobs.JOBS,
    **sentence_jobs.JOBS,
    **script_jobs.JOBS,
}
