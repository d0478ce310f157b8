"""Open the ports, and start the workers that share them."""

import ipaddress
import os
import socket
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from tomrt.base import system
from tomrt.base.display import printable
from tomrt.base.errors import TomrtError, listed
from tomrt.base.limits import MAX_THREADS
from tomrt.server import request_limits, worker
from tomrt.server.current_model import ModelFile
from tomrt.server.logs import log, start_log
from tomrt.server.supervisor import supervise
from tomrt.server.watcher import Watcher

TOKEN_VARIABLE = "TOMRT_TOKEN"


def serve(file: ModelFile, host: str, port: int, grpc_port: int | None, workers: int) -> None:
    """Serve a model file until SIGTERM or Ctrl-C, following changes to the file."""
    token = os.environ.get(TOKEN_VARIABLE)
    if token is not None and not (token := token.strip()):
        raise TomrtError(
            f"{TOKEN_VARIABLE} is empty. Give it a value, or unset it to serve anyone."
        )
    if not 1 <= workers <= MAX_THREADS:
        raise TomrtError(f"--workers must be from 1 to {MAX_THREADS}, not {workers}.")
    watcher, file = Watcher(file), file.read()
    described, checksum = _checked(file)
    # Else the usual limit of 1,024 would be met before ours, which answers politely.
    system.allow_open_files(2 * request_limits.CONNECTIONS)
    start_log()
    can_share = system.WORKERS_SHARE_SOCKETS if grpc_port is None else system.WORKERS_SHARE_PORTS
    if workers > 1 and not can_share:
        log.warning("workers cannot share a port on this system, so one runs, not %s.", workers)
        workers = 1
    with ExitStack() as stack:
        listener = stack.enter_context(_listen(host, port, "--port"))
        grpc_address = (
            None if grpc_port is None else stack.enter_context(_reserved(host, grpc_port))
        )
        address = listener.getsockname()[0]
        if token is None and not ipaddress.ip_address(address).is_loopback:
            log.warning("anyone who can reach %s may predict. Set %s.", address, TOKEN_VARIABLE)
        log.info("the model's checksum is %s", checksum)
        also = f", and by gRPC at {grpc_address}" if grpc_address else ""
        log.info(printable(f"serving {described} at http://{_address_of(listener)}{also}"))
        endpoints = worker.Endpoints(listener, grpc_address, token)
        if workers == 1:
            worker.run_worker(endpoints, file, watcher)
        else:
            supervise(endpoints, file, watcher, workers)
    log.info("stopped")


def _checked(file: ModelFile) -> tuple[str, str]:
    """Open the model, so that a bad one fails here.

    Returns a phrase for the log, and its checksum.
    """
    model = file.opened()
    return f"{listed(model)} on {model.backend.name}", model.contents.checksum


def _address_of(bound: socket.socket) -> str:
    address, port = bound.getsockname()[:2]
    return f"[{address}]:{port}" if ":" in address else f"{address}:{port}"


@contextmanager
def _reserved(host: str, port: int) -> Iterator[str]:
    """Hold the port that every worker's gRPC server will listen on, and yield its address.

    A first, exclusive bind finds out whether another server has it.
    """
    with _listen(host, port, "--grpc-port") as trial:
        family, address, name = trial.family, trial.getsockname(), _address_of(trial)
    if not system.WORKERS_SHARE_PORTS:
        yield name
        return
    with socket.socket(family) as holder:
        for option in (socket.SO_REUSEADDR, socket.SO_REUSEPORT):
            holder.setsockopt(socket.SOL_SOCKET, option, 1)
        holder.bind(address)
        yield name


def _listen(host: str, port: int, flag: str) -> socket.socket:
    try:
        found = socket.getaddrinfo(host, None, type=socket.SOCK_STREAM)
        family = min(entry[0] for entry in found)  # IPv4, where a name has both.
        return socket.create_server((host, port), family=family, backlog=worker.BACKLOG)
    except (OSError, OverflowError, UnicodeError) as error:
        reason = getattr(error, "strerror", None) or error
        raise TomrtError(
            f"cannot listen on {host}:{port}: {reason}. Choose another --host or {flag}."
        ) from None
