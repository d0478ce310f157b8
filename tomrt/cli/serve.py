"""The command `tomrt serve`, which starts the HTTP and gRPC server."""

from typing import Annotated

import typer

from tomrt.base.extras import require
from tomrt.base.system import EVENT_LOOP
from tomrt.cli.options import BackendName, ModelPath, Precision, Threads


def serve(
    model: ModelPath,
    host: Annotated[str, typer.Option(help="0.0.0.0 lets other machines in.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(help="0 takes any free one.")] = 8000,
    grpc_port: Annotated[
        int | None, typer.Option(help="Also answer the Open Inference Protocol over gRPC here.")
    ] = None,
    workers: Annotated[int, typer.Option(help="Processes. Give each a core.")] = 1,
    backend: BackendName = "auto",
    threads: Threads = None,
    precision: Precision = "float32",
) -> None:
    """Answer predictions over HTTP. Replace the file to swap the model.

    If TOMRT_TOKEN is set, requests must carry it as a bearer token.
    """
    modules = ["aiohttp", "orjson", "prometheus_client", EVENT_LOOP]
    for module in modules + ["grpc"] * (grpc_port is not None):
        require(module, "serve")
    from tomrt.server import startup
    from tomrt.server.current_model import ModelFile

    startup.serve(ModelFile(model, backend, threads, precision), host, port, grpc_port, workers)
