"""What the benchmarks share: arguments, the `tomrt` command, and the results folder."""

import argparse
import json
import re
import statistics
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

from tomrt.base.paths import atomic_write
from tomrt.bench.machine import describe_machine
from tomrt.bench.timing import interleave

RESULTS = Path(__file__).parent / "results"


def parser(description: str | None, data: str | None = None) -> argparse.ArgumentParser:
    found = argparse.ArgumentParser(description=description)
    if data:
        found.add_argument("--data", type=Path, required=True, help=data)
    found.add_argument("--results", type=_folder, default=RESULTS, help="where results are written")
    return found


def _folder(name: str) -> Path:
    Path(name).mkdir(parents=True, exist_ok=True)
    return Path(name)


def tomrt(*arguments: object) -> str:
    """Run the command as a user would, and return what it prints."""
    command = [sys.executable, "-m", "tomrt", *map(str, arguments)]
    finished = subprocess.run(command, stdout=subprocess.PIPE, text=True)
    if finished.returncode:
        sys.exit(finished.returncode)
    return finished.stdout


def memory(process: int, kind: str) -> int:
    """In bytes, on Linux: "VmRSS" now, or "VmHWM" at its peak. 0 once the process has ended."""
    found = re.search(rf"{kind}:\s+([0-9]+)", Path(f"/proc/{process}/status").read_text())
    return 1024 * int(found[1]) if found else 0


def watch(*arguments: object) -> tuple[float, int]:
    """Run the command, and return its seconds and its peak memory."""
    command, started, peak = (
        [sys.executable, "-m", "tomrt", *map(str, arguments)],
        time.perf_counter(),
        0,
    )
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
        while process.poll() is None:
            peak = memory(process.pid, "VmHWM") or peak
            time.sleep(0.05)
    if process.returncode:
        sys.exit(process.returncode)
    return time.perf_counter() - started, peak


def save(path: Path, results: dict[str, Any]) -> None:
    with atomic_write(path) as file:
        file.write(
            json.dumps({"machine": describe_machine(), **results}, indent=1).encode() + b"\n"
        )


def medians(calls: dict[Any, Any], seconds: float = 1.0) -> dict[Any, float]:
    """Median seconds of each (call, inputs), timed in turns."""
    return {name: statistics.median(t) for name, t in interleave(calls, seconds).items()}
