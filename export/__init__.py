"""Write a trained model as ONNX, or one of its tasks as a graph or as C++ source."""

from tomrt.export.c_source import task_to_c
from tomrt.export.model_file import to_onnx
from tomrt.export.task_file import task_to_onnx

__all__ = ["task_to_c", "task_to_onnx", "to_onnx"]
