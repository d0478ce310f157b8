"""One model for all your tables, compiled to microseconds.

    task = tomrt.load("model.onnx")["penguins"]
    task.predict({"island": "Biscoe", "bill_length_mm": 47.3, ...})

`tomrt.training` trains a model and `tomrt.export` writes it. Both need PyTorch; this does not.
"""

import os
import pkgutil

# onnxruntime reports telemetry unless this is set before it is imported.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

# Python started in a checkout finds this bare folder first, and the compiled parts only this way.
__path__ = pkgutil.extend_path(__path__, __name__)

from tomrt.base.errors import TomrtError, UnseenCategoryWarning
from tomrt.model.loaded import Model, load
from tomrt.model.task import Task
from tomrt.modelfile.migrations.older_pickles import register_moved_names

register_moved_names()

__all__ = ["Model", "Task", "TomrtError", "UnseenCategoryWarning", "load"]
