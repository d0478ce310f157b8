"""The Open Inference Protocol: each task is a model, with the tensors of its one-task export."""

import json
from functools import partial
from importlib.metadata import version
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tomrt.base.errors import TomrtError, listed
from tomrt.cells.names import has_column
from tomrt.inference.decoding import ClassDecoder
from tomrt.inference.predictor import Predictor
from tomrt.inference.shapley import shapley_values
from tomrt.kernels.folded import Floats
from tomrt.schema import Number, extra_names, source_of
from tomrt.server.protocols import tensors
from tomrt.server.protocols.messages import (
    JSON,
    Question,
    Reply,
    check_explained,
    check_size,
    decode,
    encode,
    read_cells,
)

HEADER_LENGTH = "Inference-Header-Content-Length"
# A task has one version, whichever file it came from.
VERSION = "1"


def server_metadata() -> dict[str, Any]:
    return {"name": "tomrt", "version": version("tomrt"), "extensions": ["binary_tensor_data"]}


def model_metadata(predictor: Predictor) -> dict[str, Any]:
    numeric = {
        source_of(c): isinstance(c, Number) and not c.source for c in predictor.schema.columns
    }
    outputs = _outputs(predictor, np.zeros((1, predictor.outputs))).items()
    levels = predictor.schema.quantiles
    classes = {decoder.name: decoder.labels for decoder in predictor.classifiers}
    return {
        "name": predictor.name,
        "versions": [VERSION],
        "platform": "tomrt",
        "inputs": [
            {"name": name, "datatype": "FP64" if is_number else "BYTES", "shape": [-1]}
            for name, is_number in numeric.items()
        ],
        "outputs": [tensors.describe(n, y) | {"shape": [-1, *y.shape[1:]]} for n, y in outputs],
        "properties": {"classes": json.dumps(classes)}
        | ({"quantiles": json.dumps(levels)} if levels else {}),
    }


def parse(predictor: Predictor, body: bytes, header_length: str | None, small: bool) -> Question:
    cut = len(body)
    if header_length is not None:
        digits = header_length.isascii() and header_length.isdigit() and len(header_length) < 12
        if not digits or (cut := int(header_length)) > len(body):
            raise TomrtError(f"{HEADER_LENGTH} must be the length of the body's JSON part.")
    request = decode(body[:cut])
    inputs = request.get("inputs")
    if type(inputs) is not list or not inputs:
        raise TomrtError(
            f"the request has no inputs. Send one for each of {listed(predictor.columns)}."
        )
    shapes = [tensors.shape_of(tensor) for tensor in inputs]
    check_size(predictor, max(rows for rows, _ in shapes), small)
    if explain := tensors.parameters(request).get("explain") is True:
        check_explained(predictor, max(rows for rows, _ in shapes), small)
    binary, named = memoryview(body)[cut:], {}
    for tensor in inputs:
        if tensor["name"] in named:
            raise TomrtError(f"input {tensor['name']!r} is given twice. Send it once.")
        named[tensor["name"]], binary = tensors.read(tensor, binary)
    if binary:
        raise TomrtError("the body is longer than its inputs. Check each binary_data_size.")
    allowed = tensors.parameters(request).get("allow_missing") is True
    cells, warning = read_cells(predictor, _rows(predictor, named, shapes), allowed)
    return cells, partial(_reply, predictor, request, warning, cells if explain else None)


def _rows(predictor: Predictor, named: dict[str, Any], shapes: list[tuple[int, int]]) -> Any:
    """A tensor per column, or one of [rows, columns] under any other name."""
    (rows, width), first = shapes[0], next(iter(named))
    if (
        len(named) == 1
        and width == len(predictor.columns)
        and not has_column(first, predictor.columns)
    ):
        cells = named[first]
        if isinstance(cells, np.ndarray):
            return cells.reshape(rows, width)
        return [cells[start : start + width] for start in range(0, len(cells), width)]
    for name, shape in zip(named, shapes, strict=True):
        if shape != (rows, 1):
            raise TomrtError(
                f"input {name!r} needs the shape [{rows}]. Or send one input of "
                f"[rows, {len(predictor.columns)}], in this order: {listed(predictor.columns)}."
            )
    if rows == 0 or (all(isinstance(cells, np.ndarray) for cells in named.values()) and rows > 32):
        return named
    columns = [c.tolist() if isinstance(c, np.ndarray) else c for c in named.values()]
    return [dict(zip(named, row, strict=True)) for row in zip(*columns, strict=True)]


def _outputs(predictor: Predictor, answers: NDArray[np.float64]) -> dict[str, NDArray[Any]]:
    names, found = extra_names(predictor.schema), {}
    for decoder in predictor.decoders:
        found[decoder.name] = decoder.predictions(answers)
        if isinstance(decoder, ClassDecoder):
            found[names[decoder.name]] = decoder.probabilities(answers)
        elif decoder.name in names:
            found[names[decoder.name]] = decoder.quantiles(answers)
    return found


def _reply(
    predictor: Predictor,
    request: dict[str, Any],
    warning: str | None,
    explained: Floats | None,
    answers: NDArray[np.float64],
) -> Reply:
    outputs = _outputs(predictor, answers)
    for target, own in ({} if explained is None else shapley_values(predictor, explained)).items():
        outputs.setdefault(f"{target}_shap_values", own.values)
        outputs.setdefault(f"{target}_base_values", own.base_values)
    asked = request.get("outputs") or [{"name": name} for name in outputs]
    in_binary = tensors.parameters(request).get("binary_data_output", False)
    described, blobs = [], []
    for entry in asked if type(asked) is list else [{}]:
        name = entry.get("name") if type(entry) is dict else None
        if type(name) is not str or name not in outputs:
            offered = listed(_outputs(predictor, answers[:0]))
            raise TomrtError(
                f"cannot give the output {name!r}. Ask once each for any of {offered}."
            )
        settings, values = tensors.parameters(entry), outputs.pop(name)
        if settings.get("classification") or settings.get("shared_memory_region"):
            raise TomrtError(f"output {name!r}: the only extension here is binary_tensor_data.")
        described.append(tensors.describe(name, values))
        if settings.get("binary_data", in_binary):
            blobs.append(tensors.as_bytes(values))
            described[-1]["parameters"] = {"binary_data_size": len(blobs[-1])}
        else:
            described[-1]["data"] = values.ravel().tolist()
    document = {"model_name": predictor.name, "model_version": VERSION, "outputs": described}
    if (given := request.get("id")) is not None:
        if type(given) is not str:
            raise TomrtError("the request's id must be a string.")
        document["id"] = given.encode(errors="replace").decode()
    head = encode(document | {"parameters": {"warning": warning}} if warning else document)
    if not blobs:
        return Reply(200, head, JSON, len(answers))
    headers = {"Content-Type": "application/octet-stream", HEADER_LENGTH: str(len(head))}
    return Reply(200, b"".join([head, *blobs]), headers, len(answers))
