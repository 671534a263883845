"""Measure the project's figures: ``python benchmarks/run.py [PATTERN ...]``.

Each job writes ``results/NAME.json`` when it ends and is skipped while that file exists, so an
interrupted queue resumes. The results page is rebuilt after each job.
"""

import argparse
import json
from fnmatch import fnmatch

import torch
from jobs import JOBS
from machine import machine
from report import RESULTS, write_page


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("patterns", nargs="*", default=["*"], help=", ".join(JOBS))
    parser.add_argument("--again", action="store_true", help="redo jobs that have a result")
    parser.add_argument("--threads", type=int, default=1)
    arguments = parser.parse_args()
    names = [name for pattern in arguments.patterns for name in JOBS if fnmatch(name, pattern)]
    if not names:
        parser.error(f"no job matches; choose from {', '.join(JOBS)}")
    torch.set_num_threads(arguments.threads)
    setting = {**machine(), "threads": arguments.threads}
    RESULTS.mkdir(exist_ok=True)
    for name in names:
        path = RESULTS / f"{name}.json"
        if arguments.again or not path.exists():
            result = {**setting, "systems": JOBS[name]()}
            path.write_text(json.dumps(result, indent=1) + "\n")
            print(f"Wrote {path.name}", flush=True)
            write_page()


if __name__ == "__main__":
    main()
