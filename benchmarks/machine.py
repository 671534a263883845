"""What a result was measured on."""

import os
import platform
import subprocess
from importlib.metadata import version
from pathlib import Path
from typing import Any


def _processor() -> str:
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    names = [line.split(":")[1].strip() for line in lines if line.startswith("model name")]
    return names[0] if names else platform.processor()


def machine(*packages: str) -> dict[str, Any]:
    return {
        "commit": subprocess.getoutput(f"git rev-parse --short HEAD 2>{os.devnull}"),
        "processor": _processor(),
        "cores": os.cpu_count(),
        "versions": {package: version(package) for package in ("torch", "pyro-ppl", *packages)},
    }
