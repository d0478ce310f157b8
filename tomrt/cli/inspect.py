"""`tomrt inspect`."""

from pathlib import Path
from typing import Annotated

import typer

from tomrt import backends, modelfile
from tomrt.display import text_table
from tomrt.errors import listed
from tomrt.schema import Category, Field


def inspect(
    model: Annotated[Path | None, typer.Argument(metavar="[MODEL]", show_default=False)] = None,
) -> None:
    """Show a model's tasks and columns, and which backends work here."""
    if model is not None:
        contents = modelfile.read(model)
        for network in contents.networks:
            shape, size = network.architecture, sum(w.size for w in network.weights.values())
            print(
                f"TOM of width {shape.width}, depth {shape.depth} and embedding size "
                f"{shape.embedding_size}: {size:,} parameters"
            )
        rows = [
            [task.name, role, field.name, _describe(field, noun)]
            for task in contents.tasks
            for role, noun, fields in [
                ("target", "classes", task.targets),
                ("input", "categories", task.columns),
            ]
            for field in fields
        ]
        print(f"\n{text_table(['task', 'role', 'column', 'holds'], rows)}\n")
    found = backends.survey().items()
    states = [[name, "yes" if works else "no", detail] for name, (works, detail) in found]
    print(text_table(["backend", "works here", ""], states))


def _describe(field: Field, noun: str) -> str:
    if isinstance(field, Category):
        return f"{field.size} {noun}: {listed(field.labels, 6)}"
    return f"numbers, mean {field.centre:.6g}"
