"""`tomrt export`."""

from pathlib import Path
from typing import Annotated

import typer

from tomrt import modelfile
from tomrt.cli.options import ModelPath, TaskName
from tomrt.jobs.choose_task import pick_task


def export(
    model: ModelPath,
    output: Annotated[Path, typer.Option("--output", "-o", help="The file to write.")],
    task: TaskName = None,
) -> None:
    """Write one task as a graph that onnxruntime runs without tomrt."""
    name = pick_task(modelfile.read(model), task)

    from tomrt.export import task_to_onnx

    task_to_onnx(model, name, output)
    print(f"Wrote {output}. It has one input per column: float64 numbers, or categories as text.")
