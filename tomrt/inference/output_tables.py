"""The columns that `tomrt predict` writes, as an Arrow table. A new output column is added here."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tomrt.cells.arrays import is_text, text_bytes, to_array
from tomrt.cells.names import columns_in, positions
from tomrt.cells.notation import PERCENT, as_sure_text
from tomrt.cells.rows import RowCounts
from tomrt.inference.decisions import Decisions, reasons
from tomrt.inference.decoding import ClassDecoder
from tomrt.inference.filling import fill
from tomrt.inference.predictor import Predictor, undecoded
from tomrt.inference.shapley import Shapley, shapley_values
from tomrt.kernels.folded import Floats
from tomrt.schema.fields import Category, Field


def completed(predictor: Predictor, table: pa.Table) -> pa.Table:
    """The table with a column of missing cells for each of the task's columns that it lacks."""
    present = set(columns_in(predictor.columns, table.column_names))
    absent = [name for name in predictor.columns if present and name not in present]
    nothing = [pa.nulls(table.num_rows)] * len(absent)
    return pa.table(table.columns + nothing, names=table.column_names + absent)


def predicted_table(
    predictor: Predictor,
    rows: Any,
    proba: bool,
    counts: RowCounts | None = None,
    decisions: Decisions = Decisions(),  # noqa: B008
    explain: bool = False,
    reason_count: int = 0,
) -> pa.Table:
    """A column per target and quantile and, with `proba`, one named TARGET_CLASS per class.

    Any reasons and Shapley values follow.
    """
    columns: list[tuple[str, Any]] = []
    if explain or reason_count:
        first_row, read = counts.rows if counts else 0, predictor.read(rows, counts=counts)
        predictions, shapley = (
            predictor.predictions(read, first_row),
            shapley_values(predictor, read),
        )
    else:
        predictions = predictor.run_in_chunks(rows, undecoded, counts)
    for decoder in predictor.decoders:
        cells = decoder.cells(predictions)
        if isinstance(decoder, ClassDecoder):
            if threshold := decisions.thresholds.get(decoder.name):
                cells = threshold.choices(decoder.probabilities(predictions))
            cells = pa.DictionaryArray.from_arrays(cells.astype(np.int32), list(decoder.labels))
        columns.append((decoder.name, cells))
    for number in predictor.with_quantiles:
        levels = (f"{number.name}_q{level}" for level in predictor.schema.quantiles)
        columns += zip(levels, number.quantiles(predictions).T, strict=True)
    for decoder in predictor.classifiers if proba or explain else ():
        names = (f"{decoder.name}_{label}" for label in decoder.labels)
        columns += zip(names, decoder.probabilities(predictions).T, strict=True)
    targets = [decisions.target(decoder.target) for decoder in predictor.decoders]
    for target in targets if reason_count else ():
        columns += _reason_columns(predictor, target, shapley[target.name], reason_count)
    for target in targets if explain else ():
        columns += _shapley_columns(predictor, target, shapley[target.name])
    return _table(columns)


def _reason_columns(
    predictor: Predictor, target: Field, own: Shapley, count: int
) -> Iterator[tuple[str, pa.Array]]:
    """The columns TARGET_reason_N.

    A cell is empty where no further column counts against its row.
    """
    own = own.of_class(target.positive_code) if isinstance(target, Category) else own
    # A row's member is no reason that anyone could act on.
    names = predictor.columns[: len(predictor.columns) - len(predictor.schema.task_columns)]
    for rank, places in enumerate(reasons(own.values[:, : len(names)], count).T, 1):
        codes = pa.array(places.astype(np.int32), mask=places < 0)
        yield f"{target.name}_reason_{rank}", pa.DictionaryArray.from_arrays(codes, names)


def _shapley_columns(
    predictor: Predictor, target: Field, own: Shapley
) -> Iterator[tuple[str, Floats]]:
    """The base value and each column's Shapley value: for a number, the named class or
    every class.
    """
    each = {target.name: own}
    if isinstance(target, Category):
        codes = [target.positive] if target.named_positive is not None else range(target.size)
        each = {f"{target.name}_{target.labels[code]}": own.of_class(code) for code in codes}
    for name, shares in each.items():
        yield f"{name}_base", shares.base_values
        titles = (f"{name}_shap_{column}" for column in predictor.columns)
        yield from zip(titles, shares.values.T, strict=True)


def with_kept_columns(kept: pa.Table, predicted: pa.Table) -> pa.Table:
    """The kept columns and then the predicted. One that has a prediction's name gains `_input`."""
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
    predictor: Predictor, table: pa.Table, as_written: pa.Table, counts: RowCounts, mark: str
) -> pa.Table:
    """The table with its missing cells filled, and then any target that it lacks.

    Numbers in text get the file's decimal `mark`, if it has shown one.
    """
    filled, missing = fill(predictor, table, counts)
    names, columns = as_written.column_names, as_written.columns
    present = columns_in(predictor.autoencoder.columns, names)
    places = dict(zip(present, positions(present, names), strict=True))
    for field, gaps in zip(predictor.autoencoder.schema.columns, missing.T, strict=True):
        values = filled[field.name]
        if field.name not in places:
            added = to_array(values)
            if isinstance(field, Category):
                added = added.dictionary_encode()
            elif mark == "," and all(map(is_text, as_written.columns)):
                added = to_array(_written(values, field, mark, added))
            names, columns = [*names, field.name], [*columns, added]
            continue
        column = to_array(columns[places[field.name]])
        if pa.types.is_dictionary(column.type):
            column = column.dictionary_decode()
        found: Any = values[gaps]
        if is_text(column):
            found = _written(found, field, mark, column)
        elif pa.types.is_duration(column.type):
            found = (found * 1e9).astype("m8[ns]").astype(f"m8[{column.type.unit}]")
        elif pa.types.is_integer(column.type) and found.dtype.kind == "f":
            found = found.round()
        kind = to_array(values).type if pa.types.is_null(column.type) else column.type
        columns[places[field.name]] = pc.replace_with_mask(
            column.cast(kind), gaps, to_array(found).cast(kind)
        )
    return pa.table(columns, names=names)


def _written(values: Any, field: Field, mark: str, beside: pa.Array) -> list[str]:
    """Filled values as text, in the notation of the column that they go `beside`."""
    if isinstance(field, Category):
        return [str(value) for value in values.tolist()]
    mark = mark or field.decimal or "."
    if field.unit == PERCENT and is_text(beside) and b"%" in text_bytes(beside):
        return [as_sure_text(100 * value, mark) + PERCENT for value in values.tolist()]
    return [as_sure_text(value, mark) for value in values.tolist()]
