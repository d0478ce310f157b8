"""Open the port, and start the workers that share it."""

import ipaddress
import logging
import multiprocessing
import multiprocessing.connection
import os
import resource
import signal
import socket
import tempfile
import time
from contextlib import suppress
from multiprocessing.process import BaseProcess
from pathlib import Path

from tomrt.base.display import printable
from tomrt.base.errors import TomrtError, listed
from tomrt.base.limits import MAX_THREADS
from tomrt.server import limits, worker
from tomrt.server.watched_model import WatchedModel

TOKEN_VARIABLE = "TOMRT_TOKEN"

log = logging.getLogger("tomrt")


def serve(watched: WatchedModel, host: str, port: int, workers: int) -> None:
    """Until SIGTERM or Ctrl-C."""
    token = os.environ.get(TOKEN_VARIABLE)
    if token is not None and not (token := token.strip()):
        raise TomrtError(
            f"{TOKEN_VARIABLE} is empty. Give it a value, or unset it to serve anyone."
        )
    if not 1 <= workers <= MAX_THREADS:
        raise TomrtError(f"--workers must be from 1 to {MAX_THREADS}, not {workers}.")
    _allow_many_files()
    worker.start_log()
    with _listen(host, port) as listener:
        address, port = listener.getsockname()[:2]
        if token is None and not ipaddress.ip_address(address).is_loopback:
            log.warning("anyone who can reach %s may predict. Set %s.", address, TOKEN_VARIABLE)
        url = f"http://{f'[{address}]' if ':' in address else address}:{port}"
        backend = watched.model.backend.name
        log.info(printable(f"serving {listed(watched.model)} on {backend} at {url}"))
        if workers == 1:
            worker.run(listener, watched, token, None)
        else:
            _supervise(listener, watched, token, workers)
    log.info("stopped")


def _listen(host: str, port: int) -> socket.socket:
    try:
        found = socket.getaddrinfo(host, None, type=socket.SOCK_STREAM)
        family = min(entry[0] for entry in found)  # IPv4, where a name has both.
        return socket.create_server((host, port), family=family, backlog=worker.BACKLOG)
    except (OSError, OverflowError, UnicodeError) as error:
        reason = getattr(error, "strerror", None) or error
        raise TomrtError(
            f"cannot listen on {host}:{port}: {reason}. Choose another --host or --port."
        ) from None


def _allow_many_files() -> None:
    """Else the usual limit of 1,024 would be met before ours, which answers politely."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = 2 * limits.CONNECTIONS if hard < 0 else min(hard, 2 * limits.CONNECTIONS)
    if 0 <= soft < wanted:
        with suppress(OSError, ValueError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))


def _supervise(
    listener: socket.socket, watched: WatchedModel, token: str | None, count: int
) -> None:
    stopping = []
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: stopping.append(True))
    with tempfile.TemporaryDirectory(prefix="tomrt-metrics-") as folder:

        def start() -> BaseProcess:
            arguments = (listener, watched, token, Path(folder))
            process = multiprocessing.get_context("spawn").Process(
                target=worker.run, args=arguments
            )
            process.start()
            return process

        workers = [start() for _ in range(count)]
        while not stopping:
            if multiprocessing.connection.wait([process.sentinel for process in workers], 0.2):
                time.sleep(0.5)  # So that one that cannot start does not spin.
            for place, process in enumerate(workers):
                if not process.is_alive() and not stopping:
                    log.error(
                        "worker %s ended with %s; starting another", process.pid, process.exitcode
                    )
                    workers[place] = start()
        listener.close()
        for process in workers:
            process.terminate()
        for process in workers:
            process.join()
