"""What the benchmarks share: arguments, the `tomrt` command, and the results folder."""

import argparse
import json
import statistics
import subprocess
import sys
from pathlib import Path
from typing import Any

from tomrt.bench.machine import describe
from tomrt.bench.timing import interleave
from tomrt.files.paths import atomic_write

RESULTS = Path(__file__).parent / "results"


def parser(description: str | None, data: str | None = None) -> argparse.ArgumentParser:
    found = argparse.ArgumentParser(description=description)
    if data:
        found.add_argument("--data", type=Path, required=True, help=data)
    found.add_argument("--results", type=Path, default=RESULTS, help="where results are written")
    return found


def tomrt(*arguments: object) -> str:
    """Run the command as a user would, and return what it prints."""
    command = [sys.executable, "-m", "tomrt", *map(str, arguments)]
    finished = subprocess.run(command, stdout=subprocess.PIPE, text=True)
    if finished.returncode:
        sys.exit(finished.returncode)
    return finished.stdout


def save(path: Path, results: dict[str, Any]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with atomic_write(path) as file:
        file.write(json.dumps({"machine": describe(), **results}, indent=1).encode() + b"\n")


def medians(calls: dict[Any, Any], seconds: float = 1.0) -> dict[Any, float]:
    """Median seconds of each (call, inputs), timed in turns."""
    return {name: statistics.median(t) for name, t in interleave(calls, seconds).items()}
