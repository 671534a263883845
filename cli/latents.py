"""The commands that look into a run's topics and codes."""

import json as json_module
import logging
from pathlib import Path
from typing import Annotated, Any

import tyro
from tyro.conf import Positional

from .. import api
from ..api.report import usual_path
from ..data.files import Quoting

_log = logging.getLogger(__name__)


def inspect(
    run: Positional[Path],
    file: Positional[Path | None] = None,
    output: Path | None = None,
    json: bool = False,
    text_column: str | None = None,
    encoding: str | None = None,
    quoting: Quoting | None = None,
    device: str = "cpu",
) -> None:
    """Write a run's report as one HTML file, and print its figures, warnings and topics.

    Args:
        run: the run's folder
        file: texts to show with their predictions, since a run holds none
        output: the report's file; by default RUN/report.html or, given a file, RUN-report.html
        json: write no report, and print JSON with the options and history too
        text_column: where the text is, if not where it was in training
        encoding: the file's, such as cp1250; by default it is guessed
        quoting: whether quotation marks in a TSV file enclose cells; by default, whichever fits
        device: a torch device
    """
    loaded = api.load(run, device=device)
    options: Any = {"text_column": text_column, "encoding": encoding, "quoting": quoting}
    if json:
        print(json_module.dumps(loaded.inspect(file, **options), indent=1))
        return
    page = loaded.report(file, **options)
    report = page.found
    page.save(output := output or usual_path(run.expanduser(), has_text=file is not None))
    print(f"{'model':24} {report['model']}")
    last = report["history"][-1] if report["history"] else {}
    for name, value in report.get("figures", last).items():
        print(f"{name:24} {round(value, 4) if isinstance(value, float) else value}")
    for note, count in report.get("screened", {}).items():
        print(f"{count} {note}")
    for number, words in enumerate(report.get("topics", ())):
        print(f"\n{number}: {' '.join(words)}")
        for topic in report["topic_details"][number : number + 1]:
            print(f"   share {topic['share']:.3f}, coherence {topic['coherence']:.3f}")
            for name, excerpt in zip(topic["documents"][:3], topic["excerpts"], strict=False):
                print(f"   {name}: {excerpt[:80]}")
    for warning in report.get("warnings", ()):
        print(f"\nWarning: {warning}")
    print(f"\nWrote {output}")


def encode(
    run: Positional[Path],
    file: Positional[Path],
    output: Path,
    text_column: str | None = None,
    encoding: str | None = None,
    quoting: Quoting | None = None,
    device: str = "cpu",
) -> None:
    """Write a copy of a file with each text's code, in the columns code_0, code_1 and so on.

    Args:
        run: the run's folder
        file: the texts
        output: the file to write
        text_column: where the text is, if not where it was in training
        encoding: the file's, such as cp1250; by default it is guessed
        quoting: whether quotation marks in a TSV file enclose cells; by default, whichever fits
        device: a torch device
    """
    rows = api.load(run, device=device).encode(
        file, output, text_column=text_column, encoding=encoding, quoting=quoting
    )
    _log.info("Wrote %d codes to %s", len(rows), output)


def interpolate(
    run: Positional[Path],
    first: Positional[str],
    last: Positional[str],
    steps: int = 7,
    device: str = "cpu",
) -> None:
    """Print the likeliest sentences on the way from one sentence's code to another's.

    Args:
        run: the run's folder
        first: a sentence
        last: another
        steps: how many to print, both ends included
        device: a torch device
    """
    print(*api.load(run, device=device).interpolate(first, last, steps).text, sep="\n")


def impute(run: Positional[Path], text: Positional[str], device: str = "cpu") -> None:
    """Fill in a sentence's missing words.

    Args:
        run: the run's folder
        text: a sentence with _ for each missing word
        device: a torch device
    """
    print(api.load(run, device=device).impute(text))


def edit(
    run: Positional[Path],
    prototype: Positional[str],
    number: Annotated[int, tyro.conf.arg(aliases=["-n"])] = 5,
    like: tuple[str, str] | None = None,
    seed: int | None = None,
    device: str = "cpu",
) -> None:
    """Print edits of a sentence, from a prototype editor.

    Args:
        run: the run's folder
        prototype: the sentence to edit
        number: how many
        like: a sentence before and after an edit, to be made in place of random ones
        seed: makes the draw repeatable
        device: a torch device
    """
    edits = api.load(run, device=device).edit(prototype, number, like=like, seed=seed)
    print(*edits.text, sep="\n")
