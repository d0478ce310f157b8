"""`add` for tasks over time: each forgets its past, and learns these rows in its place."""

import warnings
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
from tomrt.editing.learning import learn
from tomrt.editing.members import SEPARATOR
from tomrt.editing.observing import for_learning
from tomrt.formats.dialect import Dialect
from tomrt.formats.file_cells import cells_reader
from tomrt.inference.loaded import Predictors
from tomrt.modelfile import Contents
from tomrt.schema import Category, Schema
from tomrt.training.data.constraints import check_same
from tomrt.training.loop.run import Run
from tomrt.training.table import Table, as_names, task_columns_of

# A member is fitted again from far fewer rows if it has under this share of those that it had.
_FAR_FEWER = 0.5


def with_histories(contents: Contents, name: str, tables: Sequence[Table], run: Run) -> Contents:
    """`name` is the lone task's or the family's."""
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
            learned = learn(contents, reading, read(pa.table(frame)), afresh=True)
        contents = _with_words(learned.contents, name, as_names(table.na), learned.warnings)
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


def with_missing_words(task: Schema, words: Sequence[str], notes: list[str]) -> Schema:
    """But for one that is a real cell to the task, as that would change others' answers."""
    for word in (word for word in words if word not in task.na):
        na = MissingWords([word])
        if any(
            any(label in na for label in column.labels)
            if isinstance(column, Category)
            else not column.source
            and any(
                column.low - 1e-5 <= (x - column.centre) / column.scale <= column.high + 1e-5
                for x in na.numbers
            )
            for column in task.columns
        ):
            notes.append(f"{word!r} is a real value to other tasks. Pass --na to predict too")
        else:
            task = replace(task, na=(*task.na, word))
    return task


def count_rows(
    run: Run, family: str, names: Sequence[str], rows: Sequence[int], is_over_time: bool
) -> None:
    """For the record. It warns of members that had far more."""
    run.member_rows |= dict(zip(names, rows, strict=True))
    had = {name: run.record.member_rows.get(name) for name in names}
    shrunk = [
        n
        for n, old in had.items()
        if isinstance(old, int) and run.member_rows[n] < _FAR_FEWER * old
    ]
    if shrunk:
        cure = (
            "use `tomrt learn`"
            if is_over_time
            else "train with --time-column, and use `tomrt learn`"
        )
        warnings.warn(
            f"{family}: {listed(shrunk, 3)} forgot the past, and now rest on far fewer rows: "
            f"{run.member_rows[shrunk[0]]:,} in place of {had[shrunk[0]]:,} for the first. "
            f"Give `add` a task's whole history. To take in only new periods, {cure}.",
            stacklevel=2,
        )
