"""Write a trained model as ONNX. docs/format.md describes both kinds of file."""

from tomrt.export.model_file import to_onnx
from tomrt.export.task_file import task_to_onnx

__all__ = ["task_to_onnx", "to_onnx"]
