"""Write a trained model as ONNX. docs/format.md describes both kinds of file."""

from tomrt.extras import require

require("torch", "train")

from tomrt.export.writing import task_to_onnx, to_onnx  # noqa: E402

__all__ = ["task_to_onnx", "to_onnx"]
