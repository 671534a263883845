"""For each kind of table, its columns and how each reads a system's runs."""

from collections.abc import Callable
from statistics import fmean
from typing import Any

Runs = list[dict[str, Any]]


def each(key: str, scale: float = 1, digits: int = 0) -> Callable[[Runs], str]:
    def cell(runs: Runs) -> str:
        listed = ", ".join(f"{scale * run[key]:.{digits}f}" for run in runs)
        return mean(key, scale, digits)(runs) + (f" ({listed})" if len(runs) > 1 else "")

    return cell


def percent(key: str) -> Callable[[Runs], str]:
    return each(key, 100, 1)


def mean(key: str, scale: float = 1, digits: int = 0) -> Callable[[Runs], str]:
    return lambda runs: f"{scale * fmean(run[key] for run in runs):z.{digits}f}"


def share(key: str) -> Callable[[Runs], str]:
    return mean(key, 100, 1)


def sampled_perplexity(runs: Runs) -> str:
    """With no latent there is nothing to sample, and the bound is exact."""
    prefix = "sampled_" if "kl" in runs[0] else ""
    return mean(f"{prefix}perplexity_per_corpus", digits=1)(runs)


def lift(runs: Runs) -> str:
    return f"{fmean(run['highlight_precision'] / run['random_precision'] for run in runs):.2f}"


def on(corpus: str) -> Callable[[Runs], str]:
    """F1 on one of a run's corpora, with precision and recall."""
    return lambda runs: "{} ({} / {})".format(
        *(mean(key, 100, 1)([run[corpus] for run in runs]) for key in ("f1", "precision", "recall"))
    )


_OVERLAP = {name: mean(name.lower(), 100, 2) for name in ("F1", "Precision", "Recall")}
_CLAIM = {name: share(name.lower()) for name in ("Claimed", "True", "Covered", "Width")}
COLUMNS: dict[str, dict[str, Callable[[Runs], str]]] = {
    "classes": {
        "Accuracy": percent("accuracy"),
        "NLL bound": mean("nll_bound", digits=1),
        "Seconds a run": mean("seconds"),
    },
    "marks": {"F1": percent("f1"), "Precision": share("precision"), "Recall": share("recall")}
    | {"Recall on inner entities": share("inner_recall"), "CPU seconds": mean("seconds")},
    "consensus": {"The labels": percent("labels"), "A classifier on them": percent("model")}
    | {"Mean confidence": share("confidence"), "Labels right": share("accuracy")},
    "keywords": {"Accuracy": percent("accuracy"), "Mean confidence": share("confidence")},
    "claims": {"Trials": lambda runs: str(len(runs)), **_CLAIM},
    "foreign": {
        "Foreign over 0.9": share("sure"),
        "Known over 0.9": share("known_sure"),
        "AUC, novelty": share("auc"),
        "AUC, nearest text": share("nearest_auc"),
        "Known rejected": share("rejected"),
        "Calibration error": mean("ece", digits=3),
    },
    "polluted": {
        "Accuracy": share("dirty_accuracy"),
        "With `--no-allow-foreign`": share("closed_accuracy"),
        "With `--none-label`": share("none_accuracy"),
        "With a class for them": share("class_accuracy"),
        "Foreign among `to_label`'s": share("picked"),
        "Among the closest calls": share("closest_picked"),
    },
    "issues": {"F1 of the list": percent("f1"), "Precision at the top": percent("precision")},
    "several": {
        "Micro-F1": percent("micro_f1"),
        "Macro-F1": share("macro_f1"),
        "Claimed": share("claimed"),
        "Calibration error": mean("ece", digits=3),
    },
    "spans": {
        **_CLAIM,
        "Calibration error": each("ece", digits=3),
        "With no temperature": mean("uncalibrated_ece", digits=3),
        "Times as long": mean("slowdown", digits=2),
    },
    "tags": {
        "Token accuracy": mean("accuracy", 100, 2),
        "Span F1": mean("f1", 100, 2),
        "Seconds": mean("seconds"),
    },
    "joint": {
        **{corpus: on(corpus) for corpus in ("bc5cdr", "ncbi-disease", "bc2gm", "bionlp13cg")},
        "Seconds": mean("seconds"),
    },
    "segments": {
        **_OVERLAP,
        "Epochs": mean("epochs", digits=1),
        "Seconds": mean("seconds"),
    },
    "few-tags": {"Token accuracy": each("accuracy", 100, 2), "Seconds a run": mean("seconds")},
    "brackets": {
        **_OVERLAP,
        "Tags": mean("tag_accuracy", 100, 1),
        "Epochs": mean("epochs", digits=1),
        "Training seconds": mean("seconds"),
        "Test seconds": mean("test_seconds"),
        "Peak MB": mean("peak_megabytes"),
    },
    "arcs": {
        "UAS": each("uas", 100, 2),
        "LAS": each("las", 100, 2),
        "Seconds a run": mean("seconds"),
    },
    "raw": {x: mean(x.lower(), 100, 1) for x in ("Words", "Sentences", "UPOS", "UAS", "LAS")},
    "deletions": {
        "F1 of kept tokens": mean("f1", 100, 2),
        "Exact match": mean("exact_match", 100, 1),
        "ROUGE-1": mean("rouge_1", 100, 1),
        "Seconds": mean("seconds"),
    },
    "links": {
        "F1": each("f1", 100, 2),
        "Shortlist recall": mean("shortlist_recall", 100, 1),
        "Epochs": mean("epochs", digits=1),
        "Seconds": mean("seconds"),
    },
    "translations": {
        "Perplexity": mean("perplexity", digits=2),
        "BLEU": mean("bleu", 100, 1),
        "Updates": mean("updates"),
        "Training seconds": mean("seconds"),
    },
    "alignments": {"Alignment error": percent("aer"), "Seconds a run": mean("seconds")},
    "answers": {
        "Accuracy": percent("accuracy"),
        "From draws": mean("sampled_accuracy", 100, 1),
        "Supporting facts found": mean("support_recall", 100, 1),
        "Seconds a run": mean("seconds"),
    },
    "roles": {
        "Role F1": mean("f1", 100, 1),
        "With gold predicates": mean("given_f1", 100, 1),
        "Predicate F1": mean("predicate_f1", 100, 1),
        "UAS": mean("uas", 100, 1),
        "Valid trees": mean("valid_trees", 100, 1),
        "Seconds": mean("seconds"),
    },
    "gains": {
        "Span F1": mean("f1", 100, 1),
        "UAS": mean("uas", 100, 1),
        "LAS": mean("las", 100, 1),
        "Seconds": mean("seconds"),
    },
    "costs": {
        "Seconds": mean("seconds_1"),
        "Tenfold": mean("seconds_10"),
        "Peak MB": mean("megabytes_1"),
        "Tenfold MB": mean("megabytes_10"),
    },
    "rationales": {
        "Accuracy": percent("accuracy"),
        "Selected": mean("selected", 100, 1),
        "Generator's share": mean("generator_share", 100, 1),
        "Precision": mean("highlight_precision", 100, 1),
        "Random words": mean("random_precision", 100, 1),
        "Ratio": lift,
        "Seconds": mean("seconds"),
    },
    "compressions": {
        "ROUGE-1": percent("rouge_1"),
        "ROUGE-2": mean("rouge_2", 100, 1),
        "ROUGE-L": mean("rouge_l", 100, 1),
        "Words kept": mean("kept", 100, 1),
        "Seconds a run": mean("seconds"),
    },
    "dialogues": {
        "Success": percent("success"),
        "BLEU": percent("bleu"),
        "BLEU with ends": mean("bleu_with_ends", 100, 1),
        "Detail precision": mean("detail_precision", 100, 1),
        "Tracked states": mean("state_accuracy", 100, 1),
        "Main updates": lambda runs: f"{fmean(run['updates']['intentions'] for run in runs):.0f}",
        "Seconds a run": mean("seconds"),
    },
    "programs": {
        "Exact match": percent("exact_match"),
        "Forms in the grammar": mean("in_grammar", 100, 1),
        "Seconds a run": mean("seconds"),
    },
    "topics": {
        "Perplexity per document": mean("perplexity_per_document"),
        "Per corpus": mean("perplexity_per_corpus"),
        "Per document, sampled": mean("sampled_perplexity_per_document"),
        "KL": mean("kl", digits=1),
        "Topics": mean("num_topics"),
        "Coherence": each("coherence", digits=3),
        "Diversity": each("diversity", digits=2),
        "Seconds a run": mean("seconds"),
    },
    "themes": {
        "NMI": each("nmi", digits=3),
        "Coherence": mean("coherence", digits=3),
        "Diversity": mean("diversity", digits=2),
        "Topics": mean("num_topics"),
        "No topic, %": mean("unfit", 100, 1),
        "No topic among reviews, %": mean("foreign", 100),
        "CPU seconds": mean("seconds"),
    },
    "conditionals": {
        "Total variation": each("distance", digits=2),
        "Error of the normaliser, %": mean("normaliser", 100),
    },
    "accuracies": {"Accuracy": percent("accuracy")},
    "binary": {
        "NLL bound": mean("elbo", -1, 1),
        "NLL": mean("nll", digits=1),
        "KL": mean("kl", digits=1),
        "Seconds": mean("seconds"),
    },
    "sentences": {
        "NLL": each("nll", digits=2),
        "NLL bound": mean("elbo", -1, 2),
        "Perplexity": sampled_perplexity,
        "KL": mean("kl", digits=2),
        "MI": each("mutual_information", digits=2),
        "Active units": mean("active_units"),
        "Own code": mean("reconstruction", digits=1),
        "Prior's code": mean("prior_reconstruction", digits=1),
        "Updates": lambda runs: f"{fmean(run['last_epoch']['step'] for run in runs):,.0f}",
    },
}
