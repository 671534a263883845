"""Write docs/results.md from results/*.json and results.template.md, and the README's figures.

In the template, a line ``{{table KIND JOB ...}}`` becomes a table of those jobs' systems; ``LABEL =
JOB ... | LABEL = JOB ...`` gives it several settings.
``{{figure JOB KEY [SYSTEM]}}`` is one figure of a job's first system, or of that number's.
``{{corpora PREFIX CORPUS ...}}`` and ``{{pairs CORPUS ... | LABEL = PREFIX ...}}`` compare
classifiers across corpora, and ``{{taggers CORPUS ...}}`` taggers.
"""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import product
from pathlib import Path
from statistics import fmean

from columns import COLUMNS, Runs, mean

HERE = Path(__file__).parent
RESULTS, PAGE = HERE / "results", HERE.parent / "docs" / "results.md"
README, PICTURE = HERE.parent / "README.md", HERE.parent / "docs" / "few-labels.svg"
_DIGITS = {"nll": 1, "perplexity": 2, "perplexity_per_document": 0, "coherence": 2}  # not shares
_DIGITS |= {"nmi": 2, "seconds": 0, "megabytes": 0, "input_megabytes": 0}


def markdown(headers: list[str], rows: list[dict[str, str]]) -> str:
    lines = [headers, ["---"] * len(headers), *([row.get(h, "") for h in headers] for row in rows)]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def _systems(job: str) -> dict[str, Runs]:
    path = RESULTS / f"{job}.json"
    return json.loads(path.read_text())["systems"] if path.exists() else {}


def _groups(line: str) -> Iterator[tuple[str, list[str]]]:
    """The label and the words of each part of ``LABEL = WORD ... | LABEL = WORD ...``."""
    for part in line.split("|"):
        label, _, words = part.rpartition(" = ")
        yield label.strip(), words.split()


def _row(kind: str, runs: Runs) -> Iterator[tuple[str, str]]:
    for header, cell in COLUMNS[kind].items():
        with suppress(KeyError):
            yield header, cell(runs)


def table(kind: str, line: str) -> str:
    rows = []
    for label, jobs in _groups(line):
        first = {"Setting": label} if label else {}
        for job in jobs:
            last = {"Job": f"`{job}`"}
            for name, runs in _systems(job).items():
                rows.append({**first, "System": name, **dict(_row(kind, runs)), **last})
                first = last = {}
    headers = "Setting", "System", *COLUMNS[kind], "Job"
    return markdown([h for h in headers if any(h in row for row in rows)], rows)


def by_corpus(prefix: str, *corpora: str) -> str:
    """A row for each job ``PREFIX-CORPUS``, a column for each system, and the means."""
    figures: dict[str, dict[str, float]] = {}
    for corpus in corpora:
        if systems := _systems(f"{prefix}-{corpus}"):
            ours, baseline = list(systems.values())[:2]
            gains = [a["accuracy"] - b["accuracy"] for a, b in zip(ours, baseline, strict=True)]
            row = {x: 100 * fmean(run["accuracy"] for run in runs) for x, runs in systems.items()}
            row["Gain"] = 100 * fmean(gains)
            if len(gains) > 1:
                row["Worst draw's gain"] = 100 * min(gains)
                row["Cross-validated"] = 100 * fmean(run["cv_accuracy"] for run in ours)
            row["Calibration error"] = fmean(run["ece"] for run in ours)
            figures[corpus] = row | {"CPU seconds": fmean(run["cpu"] for run in ours)}
    headers = list(next(iter(figures.values()), ()))
    figures["Mean"] = {x: fmean(row[x] for row in figures.values()) for x in headers}
    digits = {"Calibration error": 3, "CPU seconds": 0}
    rows = [
        {"Corpus": corpus} | {x: f"{value:z.{digits.get(x, 1)}f}" for x, value in row.items()}
        for corpus, row in figures.items()
    ]
    return markdown(["Corpus", *headers], rows)


def pairs(line: str) -> str:
    """A row for each corpus. Each column has the accuracies of a job's first two systems."""
    (_, corpora), *columns = _groups(line)
    rows = [{"Corpus": corpus} for corpus in corpora]
    for row, (label, (prefix,)) in product(rows, columns):
        systems = list(_systems(f"{prefix}-{row['Corpus']}").values())
        row[label] = " / ".join(map(mean("accuracy", 100, 1), systems[:2]))
    return markdown(list(rows[0]), rows)


def taggers(*corpora: str) -> str:
    """A row for each corpus and size, with each tagger's F1, seconds and words a second."""
    rows = []
    for corpus, size in product(corpora, ("200", "1000", "all")):
        systems = _systems(f"entities-{corpus}-{size}") | _systems(f"spacy-{corpus}-{size}")
        rows.append({"Corpus": corpus, "Sentences": size})
        rows[-1] |= {f"F1, {name}": mean("f1", 100, 1)(runs) for name, runs in systems.items()}
        for header, cell in (
            ("Seconds", mean("seconds")),
            ("Thousand words a second", mean("words", 1e-3)),
        ):
            rows[-1][header] = " / ".join(map(cell, systems.values()))
    return markdown(list(rows[0]), rows)


def figure(job: str, key: str, system: str = "0") -> str:
    """One system's mean. A share is given as a percentage, and a key ``CORPUS.KEY`` is nested."""
    if not (systems := _systems(job)):
        return "not run"
    runs = list(systems.values())[int(system)]
    *corpus, key = key.split(".")
    runs = [run[corpus[0]] for run in runs] if corpus else runs
    if key == "signature":
        return runs[0][key]
    return mean(key, 1, _DIGITS[key])(runs) if key in _DIGITS else mean(key, 100, 1)(runs)


def page() -> str:
    results = [json.loads(path.read_text()) for path in RESULTS.glob("*.json")]
    machines = {
        f"{r['threads']} thread of an {r['processor']} with {r['cores']} cores, torch "
        f"{r['versions']['torch']} and Pyro {r['versions']['pyro-ppl']}"
        for r in results
    }
    text = (HERE / "results.template.md").read_text()
    text = text.replace("{{machine}}", "; or ".join(sorted(machines)))
    text = re.sub(r"\{\{figure (.*?)\}\}", lambda found: figure(*found[1].split()), text)
    text = re.sub(r"\{\{corpora (.*)\}\}", lambda found: by_corpus(*found[1].split()), text)
    text = re.sub(r"\{\{taggers (.*)\}\}", lambda found: taggers(*found[1].split()), text)
    text = re.sub(r"\{\{pairs ([^}]*)\}\}", lambda found: pairs(found[1]), text)
    return re.sub(r"\{\{table (\S+)([^}]*)\}\}", lambda found: table(*found.groups()), text)


def readme() -> str:
    """With each ``<!--JOB KEY [SYSTEM]-->figure<!---->`` brought up to date."""

    def filled(found: re.Match[str]) -> str:
        return f"<!--{found[1]}-->{figure(*found[1].split())}<!---->"

    return re.sub(r"<!--(?!lead )([^>]+)-->[^<]*<!---->", filled, README.read_text())


def draw() -> None:
    """The README's picture."""
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    unseen = "20ng", "rationales-movies"
    corpora = "bbc-news", "ag-news", "yelp-sentences", "banking77", "sst", "trec", *unseen
    picture = Figure((9, 2.8), layout="constrained")
    axes, colours = picture.subplots(), ("#1f6feb", "#9aa4b2", "#e3a008")
    for system, name in enumerate(("classifier", "logistic regression", "naive Bayes EM")):
        heights = [float(figure(f"few-{corpus}", "accuracy", str(system))) for corpus in corpora]
        places = [n + 0.28 * (system - 1) for n in range(len(corpora))]
        bars = axes.bar(places, heights, 0.28, color=colours[system], label=name)
        axes.bar_label(bars, fmt="%.0f", fontsize=9)
    names = [*corpora[:-2], *(f"{x}\n(not used in design)" for x in ("20ng", "movies"))]
    axes.set(xticks=range(len(corpora)), xticklabels=names, yticks=[], ylim=(0, 125))
    axes.tick_params(labelsize=8)
    axes.set_title("Test accuracy (%) from 5 or 10 labels a class, and unlabelled text", loc="left")
    axes.spines[["top", "left", "right"]].set_visible(False)
    axes.legend(frameon=False, ncols=3, loc="upper right")
    with rc_context({"svg.hashsalt": "pyro-nlp", "svg.fonttype": "none"}):
        picture.savefig(PICTURE, metadata={"Date": None})


def write_page() -> None:
    PAGE.write_text(page())
    README.write_text(readme())
    draw()


if __name__ == "__main__":
    write_page()
