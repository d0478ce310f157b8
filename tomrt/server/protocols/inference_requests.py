"""The Open Inference Protocol's inputs and outputs, whether they come by HTTP or by gRPC."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tomrt.base.errors import TomrtError, listed
from tomrt.cells.names import columns_in, has_column, positions
from tomrt.inference.decoding import ClassDecoder
from tomrt.inference.predictor import Predictor
from tomrt.inference.shapley import shapley_values
from tomrt.kernels.folded import Floats
from tomrt.schema.tasks import extra_names
from tomrt.server.protocols import tensors
from tomrt.server.protocols.messages import (
    ParsedRequest,
    Reply,
    check_explained,
    check_size,
    read_cells,
)
from tomrt.server.protocols.tensors import Cells
from tomrt.server.served import ServedTask

# A task has one version, whichever file it came from.
VERSION = "1"

Document = dict[str, Any]
# The response without its outputs, and each output's description, values and asked parameters.
Writer = Callable[[Document, list[tuple[Document, NDArray[Any], Document]]], Reply]


def parse_inputs(
    task: ServedTask, request: Document, data: Iterable[Cells], write: Writer, small: bool
) -> ParsedRequest:
    """Read a request's input tensors into cells. `write` will encode its outputs.

    `data` gives each input's cells, and is not read until the shapes have been checked.
    """
    predictor, inputs = task.predictor, request.get("inputs")
    if type(inputs) is not list or not inputs:
        raise TomrtError(
            f"the request has no inputs. Send one for each of {listed(predictor.columns)}."
        )
    shapes, options = [tensors.shape_of(tensor) for tensor in inputs], tensors.parameters(request)
    check_size(predictor, count := max(rows for rows, _ in shapes), small)
    if explain := options.get("explain") is True:
        check_explained(task, count, small)
    named = {}
    for tensor, own in zip(inputs, data, strict=True):
        if (name := tensor["name"]) in named:
            raise TomrtError(f"input {name!r} is given twice. Send it once.")
        is_json = tensors.parameters(tensor).get("content_type") == "pd_json"
        named[name] = tensors.from_json_texts(name, own) if is_json else own
    rows = _rows(predictor, named, shapes)
    cells, counts = read_cells(task, rows, options.get("allow_missing") is True)

    def finish(predictions: NDArray[np.float64]) -> Reply:
        as_frame = options.get("content_type") == "pd"
        outputs = outputs_of(predictor, predictions) | (
            _shapley_values(task, cells) if explain else {}
        )
        outputs = _as_frame(predictor, outputs) if as_frame else outputs
        reply = write(_head(task, request, counts.warning(), as_frame), _chosen(request, outputs))
        reply.rows = len(predictions)
        return reply

    return ParsedRequest(task.for_engine(cells), counts, finish)


def _rows(predictor: Predictor, named: dict[str, Cells], shapes: list[tuple[int, int]]) -> Any:
    """The inputs in a form that the task's row reader takes.

    They are a tensor per column, or one of [rows, columns] under any other name.
    """
    (rows, width), first, columns = shapes[0], next(iter(named)), predictor.columns
    dates = list(predictor.reader.date_orders)
    if len(named) == 1 and width == len(columns) and not has_column(first, columns):
        cells = named[first]
        if dates:
            named = {name: cells[place::width] for place, name in enumerate(columns)}
        elif isinstance(cells, np.ndarray):
            return cells.reshape(rows, width)
        else:
            return [cells[start : start + width] for start in range(0, len(cells), width)]
    elif wrong := [name for name, shape in zip(named, shapes, strict=True) if shape != (rows, 1)]:
        raise TomrtError(
            f"input {wrong[0]!r} needs the shape [{rows}]. Or send one input of "
            f"[rows, {len(columns)}], in this order: {listed(columns)}."
        )
    if dates:
        names = list(named)
        for name in (names[place] for place in positions(columns_in(dates, names), names)):
            named[name] = tensors.as_dates(name, named[name])
    if rows == 0 or (all(isinstance(cells, np.ndarray) for cells in named.values()) and rows > 32):
        return named
    each = [c.tolist() if isinstance(c, np.ndarray) else c for c in named.values()]
    return [dict(zip(named, row, strict=True)) for row in zip(*each, strict=True)]


def outputs_of(predictor: Predictor, predictions: NDArray[np.float64]) -> dict[str, NDArray[Any]]:
    """The output tensors by name: each target, and its probabilities or quantiles."""
    names, found = extra_names(predictor.schema), {}
    for decoder in predictor.decoders:
        found[decoder.name] = decoder.decode(predictions)
        if isinstance(decoder, ClassDecoder):
            found[names[decoder.name]] = decoder.probabilities(predictions)
        elif decoder.name in names:
            found[names[decoder.name]] = decoder.quantiles(predictions)
    return found


def _shapley_values(task: ServedTask, cells: Floats) -> dict[str, NDArray[Any]]:
    return {
        name: values
        for target, own in shapley_values(task.alone(), cells).items()
        for kind, values in (("shap", own.values), ("base", own.base_values))
        if (name := f"{target}_{kind}_values") not in task.predictor.targets
    }


def _as_frame(predictor: Predictor, outputs: dict[str, NDArray[Any]]) -> dict[str, NDArray[Any]]:
    """The outputs split into single columns, named as in a file, for MLServer's pandas codec."""
    titles: dict[str, Sequence[str]] = {}
    for decoder in predictor.decoders:
        target, extra = decoder.name, extra_names(predictor.schema).get(decoder.name, "")
        stems = [target]
        titles[extra] = [f"{target}_q{level}" for level in predictor.schema.quantiles]
        if isinstance(decoder, ClassDecoder):
            stems = titles[extra] = [f"{target}_{label}" for label in decoder.labels]
        titles[f"{target}_base_values"] = [f"{name}_base" for name in stems]
        titles[f"{target}_shap_values"] = [
            f"{n}_shap_{c}" for c in predictor.columns for n in stems
        ]
    found = {name: outputs[name][:, None] for name in predictor.targets}
    for name in (name for name in outputs if name not in predictor.targets):
        columns = outputs[name].reshape(len(outputs[name]), len(titles[name])).T
        for title, column in zip(titles[name], columns, strict=True):
            while title in found:
                title += "_"
            found[title] = column[:, None]
    return found


def _head(task: ServedTask, request: Document, warning: str | None, as_frame: bool) -> Document:
    parameters = {"checksum": task.model.checksum}
    if warning:
        parameters["warning"] = warning
    if as_frame:
        parameters["content_type"] = "pd"
    head = {"model_name": task.name, "model_version": VERSION, "parameters": parameters}
    if (given := request.get("id")) is not None:
        if type(given) is not str:
            raise TomrtError("the request's id must be a string.")
        head["id"] = given.encode(errors="replace").decode()
    return head


def _chosen(
    request: Document, outputs: dict[str, NDArray[Any]]
) -> list[tuple[Document, NDArray[Any], Document]]:
    """The outputs that the request asks for: each one's metadata, values and parameters."""
    asked = request.get("outputs") or [{"name": name} for name in outputs]
    left, found = outputs.copy(), []
    for entry in asked if type(asked) is list else [{}]:
        name = entry.get("name") if type(entry) is dict else None
        if type(name) is not str or name not in left:
            raise TomrtError(
                f"cannot give the output {name!r}. Ask once each for any of {listed(outputs)}."
            )
        settings, values = tensors.parameters(entry), left.pop(name)
        if settings.get("classification") or settings.get("shared_memory_region"):
            raise TomrtError(
                f"output {name!r}: ask for it without classification or shared memory."
            )
        found.append((tensors.tensor_metadata(name, values), values, settings))
    return found
