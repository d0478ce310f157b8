"""Write a trained model as ONNX. docs/format.md describes both kinds of file."""

from tomrt.base.extras import require

require("torch", "train")

from tomrt.export.model_file import task_to_onnx, to_onnx  # noqa: E402

__all__ = ["task_to_onnx", "to_onnx"]
