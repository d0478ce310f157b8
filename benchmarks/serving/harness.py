"""Start a server on loopback, and load it with wrk from a second process."""

import json
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from sklearn.datasets import load_breast_cancer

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
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    process = subprocess.Popen([sys.executable, "-m", *map(str, arguments), str(port)])
    try:
        while process.poll() is None:
            with socket.socket() as probe:
                if not probe.connect_ex(("127.0.0.1", port)):
                    break
            time.sleep(0.1)
        yield port, process.pid
    finally:
        process.terminate()
        process.wait()


def lua_strings(texts: list[str]) -> str:
    return "{" + ", ".join(f"[==[{text}]==]" for text in texts) + "}"


def wrk(
    folder: Path, url: str, bodies: list[str], connections: int, seconds: int, more: str = ""
) -> dict:
    """Goes round the bodies. Latencies are in µs."""
    script = folder / f"load{connections}.lua"
    script.write_text(f"""
local requests, at = {{}}, 0
init = function()
  for i, body in ipairs({lua_strings(bodies)}) do
    requests[i] = wrk.format("POST", nil, {{["Content-Type"] = "application/json"}}, body)
  end
end
request = function() at = at % #requests + 1; return requests[at] end
{_REPORT}{more}""")
    load = ["-t1", f"-c{connections}", f"-d{seconds}s", "--timeout", "10s", "-s", script]
    output = subprocess.run(["wrk", *load, url], capture_output=True, text=True, check=True).stdout
    return json.loads(output.splitlines()[-1])
