"""What the Open Inference Protocol and Triton's extensions say about a server and its tasks."""

import json
from functools import cache
from importlib.metadata import version

import numpy as np

from tomrt.schema.fields import Number
from tomrt.server.protocols import tensors
from tomrt.server.protocols.inference_requests import VERSION, Document, outputs_of
from tomrt.server.protocols.messages import encode_json
from tomrt.server.served import ServedModel, ServedTask

_EXTENSIONS = ["binary_tensor_data", "model_configuration", "statistics"]
_version = cache(version)


def server_metadata(model: ServedModel) -> Document:
    found = {"name": "tomrt", "version": _version("tomrt"), "extensions": _EXTENSIONS}
    return found | {"checksum": model.checksum}


def model_metadata(task: ServedTask) -> Document:
    """A task's input and output tensors, with the model's record among its properties."""
    predictor, record = task.predictor, task.model.record
    numeric = {c.name: isinstance(c, Number) and not c.source for c in predictor.schema.given}
    outputs = outputs_of(predictor, np.zeros((1, predictor.outputs))).items()
    documents = {
        "quantiles": predictor.schema.quantiles,
        "settings": record.settings,
        "validation": record.validation.get(task.engine.name),
        "tags": record.tags,
        "learned": record.learned.get(task.engine.name),
    }
    properties = {
        "classes": json.dumps({decoder.name: decoder.labels for decoder in predictor.classifiers}),
        "checksum": task.model.checksum,
        **{key: text for key, text in record.shown.items() if isinstance(text, str)},
        **{key: json.dumps(document) for key, document in documents.items() if document},
    }
    return {
        "name": task.name,
        "versions": [VERSION],
        "platform": "tomrt",
        "inputs": [
            {"name": name, "datatype": "FP64" if is_number else "BYTES", "shape": [-1]}
            for name, is_number in numeric.items()
        ],
        "outputs": [
            tensors.tensor_metadata(n, y) | {"shape": [-1, *y.shape[1:]]} for n, y in outputs
        ],
        "properties": properties,
    }


def model_config(task: ServedTask) -> Document:
    """A task in the form of Triton's model configuration.

    With no batch size, `dims` are whole shapes.
    """
    described = model_metadata(task)

    def configured(tensor: Document) -> Document:
        kind = tensor["datatype"].replace("BYTES", "STRING")
        return {"name": tensor["name"], "data_type": f"TYPE_{kind}", "dims": tensor["shape"]}

    return {
        "name": task.name,
        "platform": "tomrt",
        "backend": task.model.predictors.backend.name,
        "max_batch_size": 0,
        "input": list(map(configured, described["inputs"])),
        "output": list(map(configured, described["outputs"])),
        "parameters": {"checksum": {"string_value": task.model.checksum}},
    }


def repository(model: ServedModel) -> list[Document]:
    names = (*model.predictors.families, *model.predictors)
    return [{"name": name, "version": VERSION, "state": "READY"} for name in names]


def repository_index(model: ServedModel) -> bytes:
    return encode_json(repository(model))
