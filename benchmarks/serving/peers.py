"""Servers to compare with: `python -m benchmarks.serving.peers NAME FOLDER PORT`."""

import sys
from pathlib import Path

from tomrt.modelfile.reader import read_model

HOST = "127.0.0.1"
_HEADERS = {"Content-Type": "application/json"}


def empty_aiohttp(folder: Path, port: int) -> None:
    import asyncio

    import uvloop
    from aiohttp import web

    async def handle(request: web.BaseRequest) -> web.Response:
        return web.Response(body=b"{}", headers=_HEADERS)

    async def serve() -> None:
        await asyncio.get_running_loop().create_server(
            web.Server(handle, access_log=None), HOST, port
        )
        await asyncio.Event().wait()

    uvloop.run(serve())


async def _asgi(scope: dict, receive: object, send: object) -> None:
    headers = [(b"content-type", b"application/json"), (b"content-length", b"2")]
    await send({"type": "http.response.start", "status": 200, "headers": headers})
    await send({"type": "http.response.body", "body": b"{}"})


def _uvicorn(app: object, port: int) -> None:
    import uvicorn

    fastest = {"loop": "uvloop", "http": "httptools", "access_log": False, "lifespan": "off"}
    uvicorn.run(app, host=HOST, port=port, log_level="warning", **fastest)


def empty_uvicorn(folder: Path, port: int) -> None:
    _uvicorn(_asgi, port)


async def rsgi(scope: object, protocol: object) -> None:
    await protocol()  # Unlike the others, it takes in a body only when asked.
    protocol.response_bytes(200, list(_HEADERS.items()), b"{}")


def empty_granian(folder: Path, port: int) -> None:
    from granian import Granian

    Granian(
        "benchmarks.serving.peers:rsgi", HOST, port, interface="rsgi", log_enabled=False
    ).serve()


def fastapi(folder: Path, port: int, in_threads: bool = False) -> None:
    import numpy as np
    from fastapi import FastAPI
    from pydantic import BaseModel

    from tomrt.backends import sessions
    from tomrt.schema.scaling import scaling

    (schema,) = read_model(folder / "m.onnx").tasks
    names, labels = [column.name for column in schema.columns], schema.targets[0].labels
    centre, scale, low, high = scaling(schema.columns)
    session, app = sessions.start((folder / "plain.onnx").read_bytes(), 1), FastAPI()

    class Rows(BaseModel):
        rows: list[dict[str, float]]

    class Answers(BaseModel):
        predictions: list[str]
        probabilities: list[list[float]]

    def predict(body: Rows) -> Answers:
        cells = np.array([[row[name] for name in names] for row in body.rows])
        values = ((cells - centre) / scale).clip(low, high).astype(np.float32)
        (found,) = session.run(None, {"values": values})
        return Answers(
            predictions=[labels[i] for i in found.argmax(1)], probabilities=found.tolist()
        )

    async def on_the_loop(body: Rows) -> Answers:
        return predict(body)

    app.post(f"/predict/{schema.name}")(predict if in_threads else on_the_loop)
    _uvicorn(app, port)


PEERS = {
    "empty aiohttp": empty_aiohttp,
    "empty uvicorn": empty_uvicorn,
    "empty granian": empty_granian,
    "FastAPI, async def": fastapi,
    "FastAPI, def": lambda folder, port: fastapi(folder, port, in_threads=True),
}

if __name__ == "__main__":
    PEERS[sys.argv[1]](Path(sys.argv[2]), int(sys.argv[3]))
