"""Run `tomrt serve` on loopback, and talk to it."""

import http.client
import json
import os
import re
import socket
import subprocess
import sys
import time
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import psutil
from prometheus_client.parser import text_string_to_metric_families

from tests.systems import ON_WINDOWS
from tomrt.model.predictors import load_predictors
from tomrt.server.served import ServedModel

BIRD = {"wing": 24.5, "island": "South", "mass": 3_000, "ringed": True}
ONE = {"rows": [BIRD]}
STOPS_WHEN_ASKED = """
import os, signal, threading, time
def watch():
    while not os.path.exists({!r}):
        time.sleep(0.05)
    signal.raise_signal(signal.SIGINT)
threading.Thread(target=watch, daemon=True).start()
"""


def served(path):
    return ServedModel(load_predictors(path, "native"))


def wait_for(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)
    return found


@dataclass
class Server:
    process: subprocess.Popen
    log: Path
    port: int

    def ask(self, path, body=None, headers=None, method=None):
        """The status, and the JSON or text."""
        data = body if body is None or not isinstance(body, dict | list) else json.dumps(body)
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=60)
        connection.request(method or ("GET" if body is None else "POST"), path, data, headers or {})
        with connection.getresponse() as response:
            text = response.read().decode()
        connection.close()
        return response.status, json.loads(text) if text[:1] in ("{", "[") else text

    @property
    def grpc_address(self):
        return re.search(r"gRPC at (\S+)", self.log.read_text())[1]

    def children(self):
        """The processes that it has spawned to work."""
        found = psutil.Process(self.process.pid).children()
        return [child for child in found if "spawn_main" in " ".join(child.cmdline())]

    def stop(self):
        """In good order. Windows cannot send it a signal, so there it is asked to raise one."""
        self.log.with_suffix(".stop").touch() if ON_WINDOWS else self.process.terminate()

    def raw(self, request):
        """All that comes back to a client that sends this and closes its sending side."""
        with socket.create_connection(("127.0.0.1", self.port), timeout=5) as connection:
            connection.sendall(request)
            connection.shutdown(socket.SHUT_WR)
            return connection.makefile("rb").read()

    def counter(self, name, headers=None, **labels):
        families = text_string_to_metric_families(self.ask("/metrics", headers=headers)[1])
        found = [sample for family in families for sample in family.samples if sample.name == name]
        return sum(sample.value for sample in found if labels.items() <= sample.labels.items())

    def begin(self, path, length):
        """A socket on which a request's head has been sent."""
        connection = socket.create_connection(("127.0.0.1", self.port), timeout=60)
        connection.sendall(
            f"POST {path} HTTP/1.1\r\nHost: x\r\nContent-Length: {length}\r\n\r\n".encode()
        )
        return connection


@contextmanager
def serving(model, log, *flags, limits=None, **environment):
    (asked := log.with_suffix(".stop")).unlink(missing_ok=True)
    code = STOPS_WHEN_ASKED.format(str(asked)) * ON_WINDOWS
    code += (
        f"from tomrt.server import request_limits; vars(request_limits).update({limits or {}}); "
    )
    code += "from tomrt.cli import main; main()"
    command = [sys.executable, "-c", code, "serve", model, "--port", "0", *flags]
    with log.open("w") as errors:
        process = subprocess.Popen(command, stderr=errors, env=os.environ | environment)
    server = Server(process, log, 0)
    try:
        address = r"http://127\.0\.0\.1:([0-9]+)"
        wait_for(lambda: re.search(address, log.read_text()) or process.poll() is not None)
        assert process.poll() is None, log.read_text()
        server.port = int(re.search(address, log.read_text())[1])
        server.ask("/v2/health/ready")
        yield server
    finally:
        server.stop()
        process.wait(60)
