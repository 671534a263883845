"""The ``pyro-nlp`` command. Results go to standard output, progress to standard error."""

import gc
import io
import logging
import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from .. import __version__

_MOST_THREADS = 8
_USAGE = """usage: pyro-nlp COMMAND ...

Latent-variable and structured NLP models in Pyro.

commands:
  list         show the models, or the corpora
  train        train a model:       train MODEL (--data NAME | --train FILE) [--out DIR]
  evaluate     score a run:         evaluate DIR (FILE | --data NAME)
  predict      label a file:        predict DIR FILE --output FILE
  suggest      pick rows to label:  suggest DIR FILE [-n N] --output FILE
  consensus    merge annotators:    consensus DIR FILE --output FILE
  inspect      draw a report:       inspect DIR [FILE] [--by COLUMN] [--json]
  prevalence   topics by group:     prevalence DIR FILE --by COLUMN [--output FILE]
  name         rename a topic:      name DIR TOPIC NAME
  sample       generate text:       sample DIR [-n N]
  encode       texts to vectors:    encode DIR FILE --output FILE
  interpolate  blend sentences:     interpolate DIR TEXT TEXT [--steps N]
  impute       fill in words:       impute DIR "the _ was good"
  edit         vary a sentence:     edit DIR TEXT [-n N] [--like BEFORE AFTER]
  chat         talk to a run:       chat DIR [--intentions N]
  warm         compile the CRFs' kernels ahead of their first use

`pyro-nlp COMMAND --help` lists a command's options, `pyro-nlp train MODEL --help` a model's.
Every command takes --entry FILE.py, for a model of your own."""


@contextmanager
def _starting() -> Iterator[None]:
    """Around the first import of torch, unless a program that calls us has made it."""
    if "torch" in sys.modules:
        yield
        return
    # Threads that wait for each other spin, so one that has no core of its own stalls them all.
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    os.environ.setdefault("OMP_NUM_THREADS", str(min(max((cores or 1) // 2, 1), _MOST_THREADS)))
    os.environ.setdefault("GOMP_SPINCOUNT", "10000")
    gc.disable()  # Imports make little garbage, and looking for it takes a fifth of their time.
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


def main(argv: Sequence[str] | None = None) -> None:
    arguments = list(sys.argv[1:] if argv is None else argv)
    if arguments[:1] in ([], ["-h"], ["--help"], ["--version"]):  # These need no torch.
        print(__version__ if arguments[:1] == ["--version"] else _USAGE)
        return
    if isinstance(sys.stdout, io.TextIOWrapper):  # A pipe on Windows cannot hold every word.
        sys.stdout.reconfigure(errors="backslashreplace")
    logging.basicConfig(format="%(message)s")
    first = os.environ.get("RANK", "0") == "0"  # Under torchrun, one process speaks.
    logging.getLogger(__name__.partition(".")[0]).setLevel(logging.INFO if first else logging.ERROR)
    try:
        with _starting():
            from .parsing import dispatch

        dispatch(arguments[0], arguments[1:])
    except KeyboardInterrupt:
        sys.exit(130)
    except BrokenPipeError:  # As in `pyro-nlp sample ... | head`.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(141)
