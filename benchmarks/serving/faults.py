"""Awkward clients and dying workers, for the soak test. Each check says whether it went rightly."""

import gzip
import json
import os
import signal
import socket
import time
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path

from benchmarks.serving.harness import TASK, ask, descendants

ROUTE = f"/v2/models/{TASK}/infer"


@cache
def _bomb() -> bytes:
    return gzip.compress(b" " * (500 << 20))


def _half_closed(port: int, text: str) -> bytes:
    with socket.create_connection(("127.0.0.1", port), timeout=60) as connection:
        connection.sendall(text.encode())
        connection.shutdown(socket.SHUT_WR)
        return connection.makefile("rb").read()


def _at_once(port: int, route: str, body: str) -> list[tuple[int, bytes]]:
    with ThreadPoolExecutor(16) as pool:
        return list(pool.map(lambda _: ask(port, route, body), range(16)))


def awkward_clients(port: int, small: str, middling: str, cold_task: str) -> dict[str, bool]:
    """`cold_task` has not been compiled, and takes the `small` body too."""
    head = f"POST http://127.0.0.1{ROUTE} HTTP/1.1\r\nHost: x\r\nContent-Length: {len(small)}"
    misshapen = small.replace("[[", "[[], [")
    unknown = ask(port, "/predict/nobody", small)
    errors = {
        413: ask(port, ROUTE, _bomb(), Content_Encoding="gzip"),
        415: ask(port, ROUTE, small, Content_Encoding="rot13"),
        400: ask(port, ROUTE, misshapen),
        404: unknown,
    }
    cold = _at_once(port, ROUTE.replace(TASK, cold_task), small)
    return {
        "a whole URL, then half closed": b'"outputs"'
        in _half_closed(port, f"{head}\r\n\r\n{small}"),
        "a bad header": b'{"error"' in _half_closed(port, "GET /v2 HTTP/1.1\r\nbad\r\n\r\n"),
        **{f"a {code}": s == code and "error" in json.loads(b) for code, (s, b) in errors.items()},
        "no names in a 404": TASK.encode() not in unknown[1],
        "the description": ask(port, "/openapi.json")[0] == 200,
        "16 first requests": {status for status, _ in cold} == {200},
        "16 middling requests": {status for status, _ in _at_once(port, ROUTE, middling)} == {200},
    }


def after_a_workers_death(port: int, process: int, body: str) -> set[str]:
    """The checksums of the models that answer."""
    named = ((each, Path(f"/proc/{each}/cmdline").read_bytes()) for each in descendants(process))
    os.kill(next(each for each, command in named if b"spawn_main" in command), signal.SIGKILL)
    time.sleep(5)
    predictions = (answer for _ in range(8) for _, answer in _at_once(port, ROUTE, body))
    return {json.loads(answer)["parameters"]["checksum"] for answer in predictions}
