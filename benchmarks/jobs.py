"""The experiments. A job returns, for each system, a list of runs and their test figures."""

from collections.abc import Callable
from functools import partial
from typing import Any

import attention_jobs
import baseline_jobs
import dialogue_jobs
import few_label_jobs
import pair_jobs
import parsing_jobs
import practice_jobs
import script_jobs
import sentence_jobs
import tagging_jobs
import topic_jobs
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


def rationale(corpus: str, runs: int, also_on: str | None = None) -> Systems:
    return {
        name: [
            trained("rationale", corpus, also_on, seed=seed, select=select, max_minutes=15)
            for seed in range(runs)
        ]
        for name, select in (("`rationale`", 0.3), ("Full text", 1.0))
    }


def rationale_variant(flag: str, **options: Any) -> Systems:
    figures = trained("rationale", "rationales-movies", select=0.3, max_minutes=5, **options)
    return {f"`{flag}`": [figures]}


JOBS: dict[str, Callable[[], Systems]] = {
    "ssvae-bag": ssvae_bag,
    "ssvae-estimators": ssvae_estimators,
    "ssvae-cnn": partial(ssvae_decoder, "cnn"),
    "ssvae-lstm": partial(ssvae_decoder, "lstm"),
    "rationale-yelp-sentences": partial(rationale, "yelp-sentences", 1, "rationales-yelp-hat"),
    "rationale-yelp-hat": partial(rationale, "rationales-yelp-hat", 3),
    "rationale-movies": partial(rationale, "rationales-movies", 3),
    "rationale-independent": partial(rationale_variant, "--gate independent", gate="independent"),
    "rationale-crf": partial(rationale_variant, "--gate crf", gate="crf"),
    "rationale-no-warm-up": partial(rationale_variant, "--warm-up-steps 0", warm_up_steps=0),
    **attention_jobs.JOBS,
    **baseline_jobs.JOBS,
    **dialogue_jobs.JOBS,
    **few_label_jobs.JOBS,
    **pair_jobs.JOBS,
    **tagging_jobs.JOBS,
    **parsing_jobs.JOBS,
    **practice_jobs.JOBS,
    **topic_jobs.JOBS,
    **sentence_jobs.JOBS,
    **script_jobs.JOBS,
}
