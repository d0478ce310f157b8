"""Write a trained model as one ONNX file, once its graph agrees with PyTorch."""

from functools import lru_cache
from typing import TYPE_CHECKING

from tomrt.backends import sessions
from tomrt.base.errors import TomrtError
from tomrt.base.locks import replace_model
from tomrt.base.paths import PathLike
from tomrt.compiler.fold import Compiler
from tomrt.compiler.probes import difference, probe_cells
from tomrt.export.checks import check_gap
from tomrt.family.schemas import FamilySchema
from tomrt.modelfile.contents import Contents
from tomrt.modelfile.graph import inputs_for, model_graph
from tomrt.modelfile.reader import parse_model
from tomrt.modelfile.writer import checked_size
from tomrt.schema.scaling import predictions_from, scale_cells, variable_values

if TYPE_CHECKING:
    from tomrt.training import TrainedModel

_PROBE_ROWS = 8


def to_onnx(model: "TrainedModel", path: PathLike) -> None:
    """Write the whole model as one file, for `tomrt.load`."""
    from tomrt.training.results.trained import TrainedModel, contents_of  # It imports PyTorch.

    if not isinstance(model, TrainedModel):
        raise TomrtError(f"to_onnx takes what fit returns, not a {type(model).__name__}.")
    write_checked_model(contents_of(model), path)


def write_checked_model(contents: Contents, path: PathLike) -> None:
    """Write a model file, after comparing each task's graph with PyTorch on made-up rows."""
    from tomrt.training.models import eager

    data = model_graph(checked_size(contents))
    stored = parse_model(data, "the exported model")
    session = sessions.start(data, threads=1)
    model_of = lru_cache(1)(lambda index: eager.from_network(contents.networks[index]))
    compiler_of = lru_cache(1)(lambda index: Compiler(stored.networks[index]))
    # Members differ only in their rows of one weight, so the first few stand for all.
    samples = [
        FamilySchema.of(f.only(range(min(len(f.members), _PROBE_ROWS)))) for f in stored.families
    ]
    tasks = (task.for_network for task in (*stored.tasks, *samples))
    for schema in sorted(tasks, key=lambda task: task.network):
        task = compiler_of(schema.network).fold(schema)
        cells = probe_cells(task, _PROBE_ROWS)
        values = variable_values(schema.columns, scale_cells(schema.columns, cells))
        feed = inputs_for(stored, schema, values)
        found = predictions_from(schema.output_fields, session.run(None, feed)[0])
        expected = eager.predictions(model_of(schema.network), schema, cells)
        check_gap(schema.name, difference(task, found, expected), "PyTorch")
    replace_model(path, data, contents.record.origin if contents.record else None)
