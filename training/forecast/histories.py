"""`add` for tasks over time: each forgets its past, and learns these rows in its place."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tomrt.backends.interface import Options
from tomrt.base.errors import TomrtError, about, listed
from tomrt.cells.arrays import named_columns, to_array
from tomrt.cells.columns import without
from tomrt.cells.names import positions
from tomrt.cells.rows import notations_of
from tomrt.cells.splits import TEST, read_split
from tomrt.cells.values import MissingWords
from tomrt.family.naming import SEPARATOR
from tomrt.forecast.observed_rows import for_learning
from tomrt.formats.dialect import Dialect
from tomrt.formats.file_cells import cells_reader
from tomrt.model.predictors import Predictors
from tomrt.model.updating import learn
from tomrt.modelfile.contents import Contents
from tomrt.schema.tasks import Schema
from tomrt.training.data.constraints import check_same
from tomrt.training.data.table import Table, as_names, task_columns_of
from tomrt.training.family.new_members import count_rows, with_missing_words
from tomrt.training.run.training_run import Run


def with_histories(contents: Contents, name: str, tables: Sequence[Table], run: Run) -> Contents:
    """The contents with these tables as the past of the lone task or the family of this `name`."""
    for table in tables:
        predictors, naming = Predictors(contents, "native", Options(1)), task_columns_of(table)
        with about(table.name):
            header, column_at = named_columns(table.frame)
            na = MissingWords(as_names(table.na))
            frame = {str(c): without(na, to_array(column_at(at))) for at, c in enumerate(header)}
            if naming:
                predictor = predictors.reading(contents.family(name), naming)
            else:
                predictor = predictors[table.name if table.name in predictors else name]
            check_same(table, list(frame), predictor.schema)
            if not naming and table.name not in predictors:
                keys, parts = predictor.schema.task_columns, [table.name]
                parts = table.name.split(SEPARATOR) if len(keys) > 1 else parts
                if len(parts) != len(keys):
                    raise TomrtError(
                        f"a task of {name!r} is named by {listed(keys)}. Add those columns."
                    )
                frame |= {
                    key: pa.repeat(part, len(column_at(0)))
                    for key, part in zip(keys, parts, strict=True)
                }
            if table.split_column is not None:
                split, target = (
                    str(header[p])
                    for p in positions([table.split_column, predictor.targets[0]], header)
                )
                is_test = pa.array(read_split(frame[split], split, frame[target]) == TEST)
                for target in (str(header[p]) for p in positions(predictor.targets, header)):
                    frame[target] = pc.if_else(is_test, None, frame[target])
            dialect, reading = Dialect(table.decimal, dates=table.dates), for_learning(predictor)
            read = cells_reader(reading.reader, notations_of(reading.schema), list(frame), dialect)
            contents, learned = learn(contents, reading, read(pa.table(frame)), afresh=True)
        contents = _with_words(contents, name, as_names(table.na), learned.warnings)
        run.notes += [str(learned), *(f"{name}: {text}" for text in learned.warnings)]
        names = contents.family(name).members if name not in contents.names else [name]
        members, rows = np.unique(learned.members, return_counts=True)
        count_rows(run, name, [names[member] for member in members], rows.tolist(), True)
    return contents


def _with_words(contents: Contents, name: str, words: Sequence[str], notes: list[str]) -> Contents:
    def changed(task: Schema) -> Schema:
        return with_missing_words(task, words, notes) if task.name == name else task

    families = (replace(family, shared=changed(family.shared)) for family in contents.families)
    return replace(contents, tasks=tuple(map(changed, contents.tasks)), families=tuple(families))
