"""A task's answers as an Arrow table."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tomrt.cells.columns import is_text, to_array
from tomrt.cells.names import columns_in, has_column, positions
from tomrt.cells.rows import RowCounts
from tomrt.inference.decoding import ClassDecoder
from tomrt.inference.filling import fill
from tomrt.inference.predictor import Predictor, undecoded
from tomrt.inference.shapley import shapley_values
from tomrt.kernels.folded import Floats
from tomrt.schema import Category


def completed(predictor: Predictor, table: pa.Table) -> pa.Table:
    """With each of the task's columns that it lacks as missing cells, at its end."""
    present = set(columns_in(predictor.columns, table.column_names))
    for name in predictor.columns if present else ():
        if name not in present:
            table = table.append_column(name, pa.nulls(table.num_rows))
    return table


def predicted_table(
    predictor: Predictor,
    rows: Any,
    proba: bool,
    counts: RowCounts | None = None,
    threshold: float | None = None,
    explain: bool = False,
) -> pa.Table:
    """A column per target and quantile and, with `proba`, one named TARGET_CLASS per class.

    Of two classes, the second is chosen where its probability is at least the `threshold`.
    """
    columns: list[tuple[str, Any]] = []
    if explain:
        first_row, read = counts.rows if counts else 0, predictor.read(rows, counts=counts)
        answers = predictor.answers(read, first_row)
    else:
        answers = predictor.run_in_chunks(rows, undecoded, counts)
    for decoder in predictor.decoders:
        cells = decoder.cells(answers)
        if isinstance(decoder, ClassDecoder):
            if threshold is not None and len(decoder.labels) == 2:
                cells = decoder.probabilities(answers)[:, 1] >= threshold
            cells = pa.DictionaryArray.from_arrays(cells.astype(np.int32), list(decoder.labels))
        columns.append((decoder.name, cells))
    for number in predictor.with_quantiles:
        levels = (f"{number.name}_q{level}" for level in predictor.schema.quantiles)
        columns += zip(levels, number.quantiles(answers).T, strict=True)
    for decoder in predictor.classifiers if proba or explain else ():
        names = (f"{decoder.name}_{label}" for label in decoder.labels)
        columns += zip(names, decoder.probabilities(answers).T, strict=True)
    return _table([*columns, *(_reasons(predictor, read) if explain else ())])


def _reasons(predictor: Predictor, cells: Floats) -> Iterator[tuple[str, Floats]]:
    """For each number and each class, its base value and then each column's share."""
    found = shapley_values(predictor, cells)
    for decoder in predictor.decoders:
        own, names = found[decoder.name], [decoder.name]
        if isinstance(decoder, ClassDecoder):
            names = [f"{decoder.name}_{label}" for label in decoder.labels]
        shares = np.concatenate([own.base_values[:, None], own.values], axis=1)
        for name, each in zip(names, np.atleast_3d(shares).T, strict=True):
            titles = [f"{name}_base", *(f"{name}_shap_{column}" for column in predictor.columns)]
            yield from zip(titles, each, strict=True)


def joined(kept: pa.Table, predicted: pa.Table) -> pa.Table:
    """A kept column that has a prediction's name, such as the true target, gains `_input`."""
    taken = set(predicted.column_names)
    names = [f"{name}_input" if name in taken else name for name in kept.column_names]
    columns = [*kept.columns, *predicted.columns]
    return _table(zip(names + predicted.column_names, columns, strict=True))


def _table(columns: Iterable[tuple[str, Any]]) -> pa.Table:
    named: dict[str, Any] = {}
    for name, values in columns:
        while name in named:
            name += "_"
        named[name] = values
    return pa.table(named)


def filled_table(
    predictor: Predictor, table: pa.Table, as_written: pa.Table, counts: RowCounts
) -> pa.Table:
    """The table's own columns, then any target that it lacks. Only missing cells change."""
    filled, missing = fill(predictor, table, counts)
    names = as_written.column_names
    for field, gaps in zip(predictor.autoencoder.schema.columns, missing.T, strict=True):
        name, values = field.name, filled[field.name]
        if not has_column(name, names):
            added = to_array(values)
            added = added.dictionary_encode() if isinstance(field, Category) else added
            as_written = as_written.append_column(name, added)
            continue
        (place,) = positions([name], names)
        column = to_array(as_written.column(place))
        if pa.types.is_dictionary(column.type):
            column = column.dictionary_decode()
        found = values[gaps]
        if is_text(column):
            found = [str(value) for value in found.tolist()]
        elif pa.types.is_integer(column.type) and found.dtype.kind == "f":
            found = found.round()
        kind = to_array(values).type if pa.types.is_null(column.type) else column.type
        column = pc.replace_with_mask(column.cast(kind), gaps, to_array(found).cast(kind))
        as_written = as_written.set_column(place, names[place], column)
    return as_written
