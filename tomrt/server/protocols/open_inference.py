"""The Open Inference Protocol over HTTP: JSON, with or without binary tensors after it."""

from collections.abc import Iterator
from functools import partial
from typing import Any

from numpy.typing import NDArray

from tomrt.base.errors import TomrtError
from tomrt.server.protocols import inference_requests, tensors
from tomrt.server.protocols.inference_requests import Document
from tomrt.server.protocols.messages import JSON, ParsedRequest, Reply, decode_json, encode_json
from tomrt.server.served import ServedTask

HEADER_LENGTH = "Inference-Header-Content-Length"


def parse(task: ServedTask, body: bytes, header_length: str | None, small: bool) -> ParsedRequest:
    cut = len(body)
    if header_length is not None:
        digits = header_length.isascii() and header_length.isdigit() and len(header_length) < 12
        if not digits or (cut := int(header_length)) > len(body):
            raise TomrtError(f"{HEADER_LENGTH} must be the length of the body's JSON part.")
    request = decode_json(body[:cut])
    write = partial(_reply, tensors.parameters(request).get("binary_data_output", False))
    return inference_requests.parse_inputs(
        task, request, _data(request, memoryview(body)[cut:]), write, small
    )


def _data(request: Document, binary: memoryview) -> Iterator[tensors.Cells]:
    for tensor in request["inputs"]:
        size = tensors.parameters(tensor).get("binary_data_size")
        if size is None:
            yield tensors.from_list(tensor, tensor.get("data"))
            continue
        fits = type(size) is int and 0 <= size <= len(binary)
        yield tensors.from_bytes(tensor, binary[:size] if fits else None)
        binary = binary[size:]
    if binary:
        raise TomrtError("the body is longer than its inputs. Check each binary_data_size.")


def _reply(
    in_binary: object, head: Document, outputs: list[tuple[Document, NDArray[Any], Document]]
) -> Reply:
    blobs = []
    for described, values, settings in outputs:
        if settings.get("binary_data", in_binary):
            blobs.append(tensors.as_bytes(values))
            described["parameters"] = {"binary_data_size": len(blobs[-1])}
        else:
            described["data"] = values.ravel().tolist()
    text = encode_json(head | {"outputs": [described for described, _, _ in outputs]})
    if not blobs:
        return Reply(200, text, JSON)
    headers = {"Content-Type": "application/octet-stream", HEADER_LENGTH: str(len(text))}
    return Reply(200, b"".join([text, *blobs]), headers)
