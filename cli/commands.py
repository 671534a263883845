"""Each command turns its arguments into one call of the Python API, and prints the result."""

import json as json_module
import logging
import sys
from dataclasses import asdict, dataclass, field, make_dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

import tyro
from tyro.conf import FlagCreatePairsOff, OmitArgPrefixes, Positional

from .. import api
from ..catalogue import entries, find_entry
from ..data import CORPORA, InputError, find_corpus
from ..data.errors import suggestion
from ..data.files import Quoting
from ..inference import NonFiniteLoss, parallel
from . import latents
from .chat import chat

_log = logging.getLogger(__name__)
_SEVERAL = "data", "train", "dev"


def dispatch(command: str, arguments: list[str]) -> None:
    try:
        if command == "train":
            train(arguments)
        elif command in COMMANDS:
            _parse(COMMANDS[command], command, arguments)
        else:
            hint = suggestion(command, [*COMMANDS, "train"])
            raise InputError(f"There is no command {command!r}. {hint}")
    except InputError as error:
        print(f"pyro-nlp: {error}", file=sys.stderr)
        sys.exit(1 if isinstance(error, NonFiniteLoss) else 2)


def _parse(target: Any, command: str, arguments: list[str], **settings: Any) -> Any:
    prog = f"pyro-nlp {command}"
    return tyro.cli(
        target, prog=prog, args=arguments, config=(FlagCreatePairsOff, OmitArgPrefixes), **settings
    )


def list_(json: bool = False, corpora: bool = False) -> None:
    """Show the models.

    Args:
        json: print JSON
        corpora: show the corpora that --data knows instead
    """
    rows: list[dict[str, Any]] = [
        {"name": e.name, "task": e.task.name, "paper": e.paper, "estimators": list(e.estimators)}
        for e in entries().values()
    ]
    if corpora:
        keys = "name", "task", "credit", "terms"
        rows = [{key: getattr(corpus, key) for key in keys} for corpus in CORPORA.values()]
    if json:
        print(json_module.dumps(rows, indent=1))
        return
    width = max(len(row["name"]) for row in rows)
    for name, task, source, *_ in (row.values() for row in rows):
        print(f"{name:{width}}  {task:24}  {source}")


@dataclass(frozen=True, kw_only=True)
class _Inputs:
    # a corpus, or several for partial-crf; `pyro-nlp list --corpora` names them
    data: tuple[str, ...] = ()
    # a file to train on instead, or several for partial-crf; for unlabelled text, or a folder
    train: tuple[Path, ...] = ()
    dev: tuple[Path, ...] = ()  # a file for early stopping, or several for partial-crf
    unlabeled: Path | None = None  # a file of more text
    out: Path | None = None  # the run's folder; runs/MODEL by default
    resume: bool = False  # continue the run in that folder
    overwrite: bool = False  # replace the run in that folder
    accept_terms: bool = False  # agree to the corpus's terms, should it need downloading
    quiet: bool = False  # show no progress bar
    encoding: str | None = None  # of the text files, such as cp1250; by default it is guessed
    # Whether quotation marks in a TSV file enclose cells; by default, whichever reading fits.
    quoting: Quoting | None = None


def train(arguments: list[str]) -> None:
    if not arguments or arguments[0].startswith("-"):
        usage = f"usage: pyro-nlp train {{{','.join(entries())}}} [--help] ..."
        if {"-h", "--help"}.isdisjoint(arguments):
            raise InputError(f"Name the model first.\n{usage}")
        print(usage)
        return
    entry = find_entry(arguments[0])
    model: Any = "model", entry.config
    if base := vars(entry.config).get("described_by"):  # The help is in that class's comments.
        model = "model", base, field(default=base(**asdict(entry.config())))
    both = make_dataclass("Train", [("run", _Inputs), model])
    parsed = _parse(both, f"train {entry.name}", _gathered(arguments[1:]), description=entry.paper)
    # A resumed run keeps its saved options, so only those that were typed are passed on.
    typed = {a[2:].split("=")[0].replace("-", "_") for a in arguments if a.startswith("--")}
    options = {
        name: value
        for name, value in (asdict(parsed.run) | asdict(parsed.model)).items()
        if name in typed
    }
    options["out"] = out = parsed.run.out or Path("runs") / entry.name
    for name in (name for name in _SEVERAL if name in options):
        given = options[name]
        if name == "data":
            given = [find_corpus(x).name for names in given for x in names.split(",")]
        if not given or (len(given) > 1 and not entry.task.takes_several):
            raise InputError(f"--{name} has {len(given)} values. Give {entry.name} one.")
        options[name] = list(given) if len(given) > 1 else given[0]
    run = api.train(entry.name, **options)
    if parallel.rank():
        return
    for label, words in run.top_words().items():
        print(f"{label}: {' '.join(words)}")
    print(f"Saved to {out}")
    if run.interrupted:
        _log.warning("Interrupted. The best model so far is saved; --resume continues.")
        sys.exit(130)


def _gathered(arguments: list[str]) -> list[str]:
    """``--train a --train b`` as ``--train a b``, since the parser would keep only the last."""
    rest: list[str] = []
    flags: dict[str, list[str]] = {}
    current = rest
    for argument in arguments:
        flag, equals, value = argument.partition("=")
        if flag.startswith("--") and flag[2:] in _SEVERAL:
            current = flags.setdefault(flag, [flag])
            current += [value] if equals else []
        else:
            current = rest if argument.startswith("-") else current
            current.append(argument)
    return [*rest, *(argument for group in flags.values() for argument in group)]


def evaluate(
    run: Positional[Path],
    file: Positional[Path | None] = None,
    data: str | None = None,
    split: Literal["train", "dev", "test"] = "test",
    json: bool = False,
    text_column: str | None = None,
    label_column: str | None = None,
    source_column: str | None = None,
    target_column: str | None = None,
    beam_size: int | None = None,
    decoding: str | None = None,
    word_bonus: float | None = None,
    untuned: bool = False,
    importance_samples: int | None = None,
    given_parse: bool = False,
    given_predicates: bool = False,
    accept_terms: bool = False,
    encoding: str | None = None,
    quoting: Quoting | None = None,
    device: str = "cpu",
) -> None:
    """Score a run.

    Args:
        run: the run's folder
        file: a file, with labels if the model was trained on them
        data: a corpus instead
        split: that corpus's split
        json: print JSON
        text_column: where the text is, if not where it was in training
        label_column: likewise for the label
        source_column: likewise for a pair's source
        target_column: likewise for its target
        beam_size: hypotheses kept by a model that writes sequences
        decoding: extractive or abstractive, for compression
        word_bonus: nats for each word that is written; below 0 it shortens
        untuned: use a dialogue model's policy as it was before tuning
        importance_samples: draws for an autoencoder's NLL
        given_parse: let lisa attend along the file's heads
        given_predicates: let lisa take the file's predicates
        accept_terms: agree to the corpus's terms, should it need downloading
        encoding: the file's, such as cp1250; by default it is guessed
        quoting: whether quotation marks in a TSV file enclose cells; by default, whichever fits
        device: a torch device
    """
    if (file is None) == (data is None):
        raise InputError("Give the data once: either FILE or --data NAME.")
    figures = api.load(run, device=device).evaluate(
        file or find_corpus(str(data)).name,
        split=split,
        accept_terms=accept_terms,
        text_column=text_column,
        label_column=label_column,
        source_column=source_column,
        target_column=target_column,
        beam_size=beam_size,
        decoding=decoding,
        word_bonus=word_bonus,
        untuned=untuned or None,
        importance_samples=importance_samples,
        given_parse=given_parse or None,
        given_predicates=given_predicates or None,
        encoding=encoding,
        quoting=quoting,
    )
    lines = [
        f"{name:{max(map(len, figures))}}  {round(value, 4)}" for name, value in figures.items()
    ]
    print(json_module.dumps(figures) if json else "\n".join(lines))


def predict(
    run: Positional[Path],
    file: Positional[Path],
    output: Path,
    confidence: bool = False,
    text_column: str | None = None,
    source_column: str | None = None,
    target_column: str | None = None,
    beam_size: int | None = None,
    decoding: str | None = None,
    word_bonus: float | None = None,
    untuned: bool = False,
    align: Literal["guide", "prior", "posterior"] | None = None,
    given_parse: bool = False,
    given_predicates: bool = False,
    encoding: str | None = None,
    quoting: Quoting | None = None,
    device: str = "cpu",
) -> None:
    """Write a copy of a file with the predictions filled in.

    Args:
        run: the run's folder
        file: the file to label
        output: the file to write
        confidence: add confidences to a CoNLL file too; a table always has them
        text_column: where the text is, if not where it was in training
        source_column: likewise for a pair's source
        target_column: likewise for its target, where that is input
        beam_size: hypotheses kept by a model that writes sequences
        decoding: extractive or abstractive, for compression
        word_bonus: nats for each word that is written; below 0 it shortens
        untuned: use a dialogue model's policy as it was before tuning
        align: make a translator link the words of the file's pairs, by this distribution
        given_parse: let lisa attend along the file's heads
        given_predicates: let lisa take the file's predicates
        encoding: the file's, such as cp1250; by default it is guessed
        quoting: whether quotation marks in a TSV file enclose cells; by default, whichever fits
        device: a torch device
    """
    count = api.load(run, device=device).predict_file(
        file,
        output,
        confidence=confidence,
        text_column=text_column,
        source_column=source_column,
        target_column=target_column,
        beam_size=beam_size,
        decoding=decoding,
        word_bonus=word_bonus,
        untuned=untuned or None,
        align=align,
        given_parse=given_parse or None,
        given_predicates=given_predicates or None,
        encoding=encoding,
        quoting=quoting,
    )
    _log.info("Wrote %d predictions to %s", count, output)


def sample(
    run: Positional[Path],
    number: Annotated[int, tyro.conf.arg(aliases=["-n"])] = 5,
    label: str | None = None,
    seed: int | None = None,
    device: str = "cpu",
) -> None:
    """Draw texts from a generative model: a line each, after any latent and a tab.

    Args:
        run: the run's folder
        number: how many
        label: the class to draw from; any by default
        seed: makes the draw repeatable
        device: a torch device
    """
    for row in api.load(run, device=device).sample(number, label=label, seed=seed).values:
        print(*row, sep="\t")


COMMANDS: dict[str, Any] = {  # beside train, whose options depend on its model
    "list": list_,
    "evaluate": evaluate,
    "predict": predict,
    "inspect": latents.inspect,
    "sample": sample,
    "encode": latents.encode,
    "interpolate": latents.interpolate,
    "impute": latents.impute,
    "edit": latents.edit,
    "chat": chat,
}
