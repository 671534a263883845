"""Measure the project's figures: ``python benchmarks/run.py [PATTERN ...]``.

Each job writes ``results/NAME.json`` when it ends and is skipped while that file exists, so an
interrupted queue resumes. The results page is rebuilt after each job.
"""

import argparse
import json
import os
import platform
import subprocess
from fnmatch import fnmatch
from importlib.metadata import version
from pathlib import Path

import torch
from jobs import JOBS
from report import RESULTS, write_page


def processor() -> str:
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    names = [line.split(":")[1].strip() for line in lines if line.startswith("model name")]
    return names[0] if names else platform.processor()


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
    commit = subprocess.run(["git", "rev-parse", "--short", "HEAD"], capture_output=True, text=True)
    setting = {
        "commit": commit.stdout.strip(),
        "processor": processor(),
        "cores": os.cpu_count(),
        "threads": arguments.threads,
        "versions": {package: version(package) for package in ("torch", "pyro-ppl")},
    }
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
