"""ONNX's protobuf messages, without the rest of the onnx package.

Importing all of it can take a second, which is most of the time to a first prediction.
"""

import importlib.util
from importlib.machinery import PathFinder
from typing import TYPE_CHECKING, Any

__all__ = ["ModelProto", "TensorProto"]


def _generated_module() -> Any:
    package = importlib.util.find_spec("onnx")
    spec = package and PathFinder.find_spec("onnx.onnx_ml_pb2", package.submodule_search_locations)
    if spec is None or spec.loader is None:
        return importlib.import_module("onnx")
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


if TYPE_CHECKING:
    from onnx import ModelProto, TensorProto
else:
    _messages = _generated_module()
    ModelProto, TensorProto = _messages.ModelProto, _messages.TensorProto
