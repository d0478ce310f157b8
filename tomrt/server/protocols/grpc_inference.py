"""The Open Inference Protocol over gRPC: from a message's bytes to its response's."""

from collections.abc import Iterator
from functools import partial
from typing import Any

from google.protobuf.message import DecodeError
from numpy.typing import NDArray

from tomrt.base.errors import TomrtError
from tomrt.server.protocols import descriptions, inference_requests, tensors
from tomrt.server.protocols.grpc_messages import MESSAGES
from tomrt.server.protocols.inference_requests import Document
from tomrt.server.protocols.messages import ParsedRequest, Reply
from tomrt.server.served import ServedModel, ServedTask

_CONTENTS = {"BOOL": "bool_contents", "INT64": "int64_contents", "FP64": "fp64_contents"}


def decoded(kind: str, body: bytes) -> Any:
    """The message of this kind that `body` holds."""
    try:
        return MESSAGES[kind].FromString(body)
    except DecodeError:
        raise TomrtError("the message is not the protocol's. Check the client's version.") from None


def encoded(kind: str, **fields: Any) -> bytes:
    """The bytes of a message of this kind."""
    return bytes(MESSAGES[kind](**fields).SerializeToString())


def repository_index(model: ServedModel) -> bytes:
    return encoded("Index", models=descriptions.repository(model))


def parse(task: ServedTask, body: bytes, header_length: str | None, small: bool) -> ParsedRequest:
    message = decoded("InferRequest", body)
    request = {
        "id": message.id or None,
        "parameters": _parameters(message),
        "inputs": [
            {
                "name": t.name,
                "datatype": t.datatype,
                "shape": list(t.shape),
                "parameters": _parameters(t),
            }
            for t in message.inputs
        ],
        "outputs": [{"name": y.name, "parameters": _parameters(y)} for y in message.outputs],
    }
    write = partial(_reply, bool(message.raw))
    return inference_requests.parse_inputs(task, request, _data(message, request), write, small)


def _parameters(owner: Any) -> Document:
    return {key: value for key, own in owner.parameters.items() for _, value in own.ListFields()}


def _data(message: Any, request: Document) -> Iterator[tensors.Cells]:
    if message.raw and len(message.raw) != len(message.inputs):
        raise TomrtError("raw_input_contents needs one entry for each input, or none.")
    for place, tensor in enumerate(request["inputs"]):
        if message.raw:
            yield tensors.from_bytes(tensor, message.raw[place])
            continue
        cells = [cell for _, own in message.inputs[place].contents.ListFields() for cell in own]
        if tensor["datatype"] == "BYTES":
            cells = [c.decode(errors="replace") if type(c) is bytes else c for c in cells]
        yield tensors.from_list(tensor, cells)


def _reply(
    is_raw: bool, head: Document, outputs: list[tuple[Document, NDArray[Any], Document]]
) -> Reply:
    """The response message, with its tensors raw or typed, as the request's were."""
    for described, values, _ in () if is_raw else outputs:
        field, cells = _CONTENTS.get(described["datatype"]), values.ravel().tolist()
        described["contents"] = (
            {field: cells} if field else {"bytes_contents": map(str.encode, cells)}
        )
    head["parameters"] = {key: {"string_param": text} for key, text in head["parameters"].items()}
    raw = [tensors.as_bytes(values) for _, values, _ in outputs if is_raw]
    return Reply(
        200, encoded("InferResponse", **head, outputs=[y[0] for y in outputs], raw=raw), {}
    )
