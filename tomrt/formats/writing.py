"""Write a table in parts, in the format that the file's name asks for."""

import datetime
import gzip
import json
import math
import sys
import warnings
from collections.abc import Callable, Iterable, Iterator
from decimal import Decimal
from itertools import chain
from pathlib import Path
from typing import IO, Any, cast

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet

from tomrt.base.errors import TomrtError, listed
from tomrt.base.paths import atomic_write, os_errors
from tomrt.cells.arrays import is_numeric, text_bytes, to_array
from tomrt.cells.columns import try_numbers
from tomrt.cells.notation import ANY_NUMBER

# What a spreadsheet would run. A bare sign, a signed number and a phone number are safe.
_FORMULA = r"(?s)^([=\t\r]|[-+@].)"
_HARMLESS = "|".join([r"^[-+]([0-9.,]*|[-+]*)$", r"^\+[0-9][-0-9 ().]*$", ANY_NUMBER])
_SHEET_ROWS, _SHEET_COLUMNS, _CELL_LETTERS = 1_048_575, 16_384, 32_767


def write_table(parts: Iterator[pa.Table], path: Path | None) -> None:
    """Write one or more parts to a file, or with no path to standard output as CSV."""
    first = next(parts)
    parts = chain([first], parts)
    if path is None:
        with os_errors("standard output", "write"):
            _write_text(first.schema, parts, sys.stdout.buffer)
            sys.stdout.buffer.flush()
        return
    name = path.name.lower()
    write = _WRITERS.get(Path(name.removesuffix(".gz")).suffix, _write_text)
    with atomic_write(path) as file:
        if name.endswith(".gz"):
            with gzip.GzipFile("", "wb", compresslevel=1, fileobj=file) as zipped:
                write(first.schema, parts, cast(IO[bytes], zipped))
        else:
            write(first.schema, parts, file)


def _write_parquet(schema: pa.Schema, parts: Iterable[pa.Table], file: IO[bytes]) -> None:
    decoded = pa.schema(
        [(f.name, f.type.value_type if pa.types.is_dictionary(f.type) else f.type) for f in schema]
    )
    # Predicted numbers and kept IDs seldom repeat, so looking for repeats would only cost time.
    repeating = [
        f.name for f in schema if not (pa.types.is_floating(f.type) or pa.types.is_integer(f.type))
    ]
    with pyarrow.parquet.ParquetWriter(file, decoded, use_dictionary=repeating) as writer:
        for part in parts:
            writer.write_table(part.cast(decoded))


def _write_text(
    schema: pa.Schema, parts: Iterable[pa.Table], file: IO[bytes], delimiter: str = ","
) -> None:
    header = [pa.array([name], pa.string()) for name in schema.names]
    guarded: dict[str, None] = {}
    for columns in chain([header], (part.columns for part in parts)):
        cells = []
        for name, column in zip(schema.names, columns, strict=True):
            own, changed = _as_cells(to_array(column), delimiter)
            cells.append(own.fill_null(""))
            guarded |= {name: None} if changed else {}
        if len(cells) == 1:
            cells = [pc.if_else(pc.equal(cells[0], ""), '""', cells[0])]  # Else a blank line.
        if len(lines := pc.binary_join_element_wise(*cells, delimiter)):
            text = pc.binary_join(pa.ListArray.from_arrays([0, len(lines)], lines), "\n")
            file.write(text[0].as_buffer())
            file.write(b"\n")
    if guarded:
        warnings.warn(
            f"text in {listed(guarded)} got a leading ', so that no spreadsheet runs it. "
            "To keep it as it is, write .xlsx, .jsonl or .parquet.",
            stacklevel=2,
        )


def _as_cells(array: pa.Array, delimiter: str) -> tuple[pa.Array, bool]:
    """A column as CSV's cells, and whether any had to be kept from being a formula.

    Labels come as a dictionary, and keep Python's spelling.
    """
    if pa.types.is_dictionary(array.type):
        labels = pa.array([str(label) for label in array.dictionary.to_pylist()], pa.string())
        cells, guarded = _as_cells(labels, delimiter)
        return cells.take(array.indices), guarded
    if pa.types.is_duration(array.type):
        array = to_array(try_numbers(array))
    if is_numeric(array):
        return array.cast(pa.string()), False
    try:
        text = array.cast(pa.string())
    except pa.ArrowException:
        text = pa.array([None if c is None else str(c) for c in array.to_pylist()], pa.string())
    data, guarded = text_bytes(text), False
    if any(start in data for start in b"=+-@\t\r"):
        runs = pc.match_substring_regex(text, _FORMULA)
        if runs.true_count:
            runs = pc.and_not(runs, pc.match_substring_regex(text, _HARMLESS))
            text = pc.if_else(runs, pc.binary_join_element_wise("'", text, ""), text)
            guarded = runs.true_count > 0
    # A semicolon or tab is quoted too, since a spreadsheet may split the line there.
    special = f'{delimiter};\t"\r\n'
    if any(byte in data for byte in special.encode()):
        quoted = pc.binary_join_element_wise('"', pc.replace_substring(text, '"', '""'), '"', "")
        text = pc.if_else(pc.match_substring_regex(text, f"[{special}]"), quoted, text)
    return text, guarded


def _rows(parts: Iterable[pa.Table]) -> Iterator[tuple[Any, ...]]:
    for part in parts:
        columns = (to_array(column).to_pylist() for column in part.columns)
        yield from (tuple(map(_finite, row)) for row in zip(*columns, strict=True))


def _finite(cell: Any) -> Any:
    """A cell without NaN or infinity, which neither JSON nor a sheet has."""
    if isinstance(cell, float):
        return cell if math.isfinite(cell) else None if math.isnan(cell) else str(cell)
    if isinstance(cell, dict):
        return {key: _finite(inner) for key, inner in cell.items()}
    if isinstance(cell, list | tuple):
        return list(map(_finite, cell))
    return cell.total_seconds() if isinstance(cell, datetime.timedelta) else cell


def _write_json_lines(schema: pa.Schema, parts: Iterable[pa.Table], file: IO[bytes]) -> None:
    names = schema.names
    for row in _rows(parts):
        record = dict(zip(names, row, strict=True))
        file.write(json.dumps(record, ensure_ascii=False, default=str).encode() + b"\n")


def _write_workbook(schema: pa.Schema, parts: Iterable[pa.Table], file: IO[bytes]) -> None:
    import openpyxl  # It takes a while to import.
    from openpyxl.cell.cell import ILLEGAL_CHARACTERS_RE, WriteOnlyCell

    names, cure = schema.names, "Write .csv or .parquet instead."
    if len(names) > _SHEET_COLUMNS:
        raise TomrtError(f"a sheet holds {_SHEET_COLUMNS:,} columns. {cure}")
    book = openpyxl.Workbook(write_only=True)
    sheet = book.create_sheet("predictions")

    def as_cell(value: Any, name: str, row: int) -> object:
        if isinstance(value, datetime.datetime) and value.tzinfo:
            value = value.astimezone(datetime.UTC).replace(tzinfo=None)
        if _fits_a_sheet(value):
            return value
        if len(text := str(value)) > _CELL_LETTERS:
            raise TomrtError(
                f"column {name!r}, row {row}: a cell holds {_CELL_LETTERS:,} letters. {cure}"
            )
        cell = WriteOnlyCell(sheet, ILLEGAL_CHARACTERS_RE.sub("\ufffd", text))
        cell.data_type = "s"  # Else text that starts with = would be a formula.
        return cell

    try:
        for count, row in enumerate(chain([names], _rows(parts))):
            if count > _SHEET_ROWS:
                raise TomrtError(f"a sheet holds {_SHEET_ROWS:,} rows. {cure}")
            sheet.append([as_cell(*pair, count) for pair in zip(row, names, strict=True)])
    finally:
        sheet.close()
    book.save(file)


def _fits_a_sheet(value: object) -> bool:
    """Whether a sheet keeps a value whole: it has 15 digits, and no dates before March 1900."""
    if isinstance(value, datetime.date):
        return (value.year, value.month) > (1900, 2)
    if isinstance(value, int | Decimal):
        return len(Decimal(value).as_tuple().digits) <= 15
    return value is None or isinstance(value, float | datetime.time)


_WRITERS: dict[str, Callable[[pa.Schema, Iterable[pa.Table], IO[bytes]], None]] = {
    ".parquet": _write_parquet,
    ".jsonl": _write_json_lines,
    ".xlsx": _write_workbook,
    ".tsv": lambda schema, parts, file: _write_text(schema, parts, file, "\t"),
}
