"""The command `tomrt export`, which writes one task as an ONNX graph or as C++ source."""

from pathlib import Path
from typing import Annotated

import typer

from tomrt.base.errors import TomrtError
from tomrt.cli.options import ModelPath, TaskName
from tomrt.jobs.choose_task import pick_task
from tomrt.modelfile.reader import read_model


def export(
    model: ModelPath,
    output: Annotated[
        Path, typer.Option("--output", "-o", help="The file to write, or for C its folder.")
    ],
    task: TaskName = None,
    kind: Annotated[
        str, typer.Option("--format", metavar="onnx|c", help="A graph, or a header and its source.")
    ] = "onnx",
    name: Annotated[
        str | None, typer.Option(help="For C, what its files and functions are called.")
    ] = None,
) -> None:
    """Write one task to run without tomrt: as a graph for onnxruntime, or as C++ source."""
    if kind not in ("onnx", "c"):
        raise TomrtError(f"--format is onnx or c, not {kind!r}.")
    if name is not None and kind != "c":
        raise TomrtError("--name is for C++ source. Pass --format c, or leave it out.")
    contents = read_model(model)
    chosen = contents.only_task if kind == "c" and task is None else None
    chosen = chosen or pick_task(contents, task)

    from tomrt.export import task_to_c, task_to_onnx

    if kind == "c":
        header, source = task_to_c(model, chosen, output, name)
        print(f"Wrote {header} and {source}. The header shows a call.")
        return
    task_to_onnx(model, chosen, output)
    print(f"Wrote {output}. It has one input per column: float64 numbers, or categories as text.")
