"""`tomrt inspect`."""

from pathlib import Path
from typing import Annotated

import typer

from tomrt import backends, modelfile
from tomrt.base.display import text_table
from tomrt.base.errors import TomrtError, listed
from tomrt.base.paths import check_output
from tomrt.jobs import embeddings
from tomrt.schema import Category, Field

_KINDS = {"tom": "TOM", "csmtl": "csMTL"}


def inspect(
    model: Annotated[Path | None, typer.Argument(metavar="[MODEL]", show_default=False)] = None,
    plot: Annotated[
        Path | None,
        typer.Option(help="Draw the embeddings, or the relatedness: .png, .svg or .pdf."),
    ] = None,
    relatedness: Annotated[
        bool, typer.Option("--relatedness", help="How alike csMTL's tasks are.")
    ] = False,
    task: Annotated[
        str | None, typer.Option(help="The one to relate the others to. [default: the first]")
    ] = None,
) -> None:
    """Show a model's tasks and columns, and which backends work here."""
    if model is None and (plot or relatedness):
        raise TomrtError("--plot and --relatedness need a model. Name its file.")
    if model is not None:
        contents = modelfile.read(model)
        if plot is not None:
            check_output(plot, [model])
        if relatedness:
            text = embeddings.relatedness_text(contents, task)
            if plot is not None:
                embeddings.draw_relatedness(contents, task, plot)
            print(text)
            return
        if plot is not None:
            embeddings.draw_embeddings(contents, plot)
        network, *copies = contents.networks
        shape, size = network.architecture, sum(w.size for w in network.weights.values())
        print(
            f"{_KINDS[shape.kind]} of width {shape.width}, depth {shape.depth} and embedding "
            f"size {shape.embedding_size}: {size:,} parameters"
        )
        if copies:
            print(f"Own copies for: {listed(t.name for t in contents.tasks if t.network)}")
        rows = [
            [schema.name, role, field.name, _describe(field, noun)]
            for schema in contents.tasks
            for role, noun, fields in [
                ("target", "classes", schema.targets),
                ("input", "categories", schema.primary),
                ("context", "identifiers", schema.context_columns),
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
    if field.source:
        return f"a cycle of the date {field.source!r}" if field.period else "dates"
    return f"numbers, mean {field.centre:.6g}"
