"""Start a server on loopback, and load it with wrk from a second process."""

import http.client
import json
import shutil
import socket
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path

from sklearn.datasets import load_breast_cancer

from benchmarks.common import memory
from tomrt.export import to_onnx
from tomrt.training import Table, fit

TASK = "cancer"
_REPORT = """
done = function(summary, latency)
  local e = summary.errors
  io.write(string.format('\\n{"per second": %f, "p50": %d, "p99": %d, "requests": %d, ',
    summary.requests / summary.duration * 1e6, latency:percentile(50), latency:percentile(99),
    summary.requests))
  io.write(string.format('"refused": %d, "dropped": %d, "wrong": %d}', e.status,
    e.connect + e.read + e.write + e.timeout, thread:get("wrong") or 0))
end
setup = function(only) thread = only end
"""


def train(path: Path, seed: int = 0) -> list[dict[str, float]]:
    """A model of 30 numeric columns and two classes. Gives its rows."""
    bunch = load_breast_cancer()
    rows = [{f"x{i}": cell for i, cell in enumerate(row)} for row in bunch.data.tolist()]
    labelled = [
        row | {"y": bunch.target_names[y]} for row, y in zip(rows, bunch.target, strict=True)
    ]
    to_onnx(fit([Table(TASK, labelled, "y")], seed, steps=90, progress=False), path)
    return rows


@contextmanager
def running(*arguments: object) -> Iterator[tuple[int, int]]:
    """`python -m` with these arguments and then a port. Gives that port and the process ID."""
    if not shutil.which("wrk"):
        sys.exit("error: wrk makes the load, and is not installed. On Debian: apt install wrk")
    port = free_port()
    with started([sys.executable, "-m", *map(str, arguments), str(port)], port) as process:
        yield port, process


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def descendants(process: int) -> list[int]:
    tasks = Path(f"/proc/{process}/task").glob("*/children")
    children = [int(child) for task in tasks for child in task.read_text().split()]
    return [each for child in children for each in (child, *descendants(child))]


def megabytes(process: int) -> float:
    """Resident, in it and in every process under it."""
    return sum(memory(each, "VmRSS") for each in (process, *descendants(process))) / 1e6


def ask(port: int, path: str, body: str | bytes | None = None, **headers: str) -> tuple[int, bytes]:
    with closing(http.client.HTTPConnection("127.0.0.1", port, timeout=60)) as connection:
        named = {name.replace("_", "-"): text for name, text in headers.items()}
        connection.request(
            "GET" if body is None else "POST",
            path,
            body,
            {"Content-Type": "application/json"} | named,
        )
        response = connection.getresponse()
        return response.status, response.read()


@contextmanager
def started(command: list[str], port: int, **options: object) -> Iterator[int]:
    process = subprocess.Popen(command, **options)
    try:
        while process.poll() is None:
            with socket.socket() as probe:
                if not probe.connect_ex(("127.0.0.1", port)):
                    break
            time.sleep(0.1)
        yield process.pid
    finally:
        process.terminate()
        process.wait()


def lua_strings(texts: Sequence[str]) -> str:
    return "{" + ", ".join(f"[==[{text}]==]" for text in texts) + "}"


def wrk(
    folder: Path,
    url: str,
    bodies: list[str],
    connections: int,
    seconds: int,
    more: str = "",
    paths: Sequence[str] = (),
) -> dict:
    """Goes round the bodies, each at its own path if there are `paths`. Latencies are in µs."""
    script = folder / f"load{connections}.lua"
    script.write_text(f"""
local requests, at, paths = {{}}, 0, {lua_strings(paths)}
init = function()
  for i, body in ipairs({lua_strings(bodies)}) do
    requests[i] = wrk.format("POST", paths[i], {{["Content-Type"] = "application/json"}}, body)
  end
end
request = function() at = at % #requests + 1; return requests[at] end
{_REPORT}{more}""")
    load = ["-t1", f"-c{connections}", f"-d{seconds}s", "--timeout", "10s", "-s", script]
    output = subprocess.run(["wrk", *load, url], capture_output=True, text=True, check=True).stdout
    return json.loads(output.splitlines()[-1])
