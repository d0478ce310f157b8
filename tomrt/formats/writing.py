"""Write a table in parts, in the format that the file's name asks for."""

import gzip
import json
import sys
from collections.abc import Callable, Iterable, Iterator
from itertools import chain
from pathlib import Path
from typing import IO, Any, cast

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet

from tomrt.base.errors import TomrtError
from tomrt.base.paths import atomic_write, os_errors
from tomrt.cells.columns import is_numeric, text_bytes, to_array

# What a spreadsheet would run. A bare sign and a signed number are safe as they are.
_FORMULA = r"(?s)^([=\t\r]|[-+@].)"
_HARMLESS = r"^[-+]([0-9.,]*([eE][-+]?[0-9]+)?|[-+]*)$"
_SHEET_ROWS = 1_048_575


def write_table(parts: Iterator[pa.Table], path: Path | None) -> None:
    """To standard output, as CSV, if there is no path. There is at least one part."""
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
    # Predicted numbers seldom repeat, so looking for repeats would only cost time.
    repeating = [field.name for field in decoded if not pa.types.is_floating(field.type)]
    with pyarrow.parquet.ParquetWriter(file, decoded, use_dictionary=repeating) as writer:
        for part in parts:
            writer.write_table(part.cast(decoded))


def _write_text(
    schema: pa.Schema, parts: Iterable[pa.Table], file: IO[bytes], delimiter: str = ","
) -> None:
    header = [pa.array([name], pa.string()) for name in schema.names]
    for columns in chain([header], (part.columns for part in parts)):
        cells = [_as_cells(to_array(column), delimiter).fill_null("") for column in columns]
        if len(cells) == 1:
            cells = [pc.if_else(pc.equal(cells[0], ""), '""', cells[0])]  # Else a blank line.
        cells[-1] = pc.binary_join_element_wise(cells[-1], "", "\n")
        file.write(text_bytes(pc.binary_join_element_wise(*cells, delimiter)))


def _as_cells(array: pa.Array, delimiter: str) -> pa.Array:
    """As text, quoted where it must be. Labels come as a dictionary, and keep Python's spelling."""
    if pa.types.is_dictionary(array.type):
        labels = pa.array([str(label) for label in array.dictionary.to_pylist()], pa.string())
        return _as_cells(labels, delimiter).take(array.indices)
    if is_numeric(array):
        return array.cast(pa.string())
    try:
        text = array.cast(pa.string())
    except pa.ArrowException:
        text = pa.array([None if c is None else str(c) for c in array.to_pylist()], pa.string())
    data = text_bytes(text)
    if any(start in data for start in b"=+-@\t\r"):
        runs, harmless = (pc.match_substring_regex(text, p) for p in (_FORMULA, _HARMLESS))
        text = pc.if_else(
            pc.and_not(runs, harmless), pc.binary_join_element_wise("'", text, ""), text
        )
    # A semicolon or tab is quoted too, since a spreadsheet may split the line there.
    special = f'{delimiter};\t"\r\n'
    if any(byte in data for byte in special.encode()):
        quoted = pc.binary_join_element_wise('"', pc.replace_substring(text, '"', '""'), '"', "")
        text = pc.if_else(pc.match_substring_regex(text, f"[{special}]"), quoted, text)
    return text


def _rows(parts: Iterable[pa.Table]) -> Iterator[tuple[Any, ...]]:
    for part in parts:
        for row in zip(*(column.to_pylist() for column in part.columns), strict=True):
            yield tuple(None if cell != cell else cell for cell in row)


def _write_json_lines(schema: pa.Schema, parts: Iterable[pa.Table], file: IO[bytes]) -> None:
    for row in _rows(parts):
        record = dict(zip(schema.names, row, strict=True))
        file.write(json.dumps(record, ensure_ascii=False, default=str).encode() + b"\n")


def _write_workbook(schema: pa.Schema, parts: Iterable[pa.Table], file: IO[bytes]) -> None:
    import openpyxl  # It takes a while to import.
    from openpyxl.cell.cell import ILLEGAL_CHARACTERS_RE, WriteOnlyCell

    book = openpyxl.Workbook(write_only=True)
    sheet = book.create_sheet("predictions")

    def as_cell(value: object) -> object:
        # A sheet keeps 15 digits of a number.
        if (
            value is None
            or isinstance(value, float)
            or (isinstance(value, int) and abs(value) < 1e15)
        ):
            return value
        cell = WriteOnlyCell(sheet, ILLEGAL_CHARACTERS_RE.sub("\ufffd", str(value)))
        cell.data_type = "s"  # Else text that starts with = would be a formula.
        return cell

    for count, row in enumerate(chain([schema.names], _rows(parts))):
        if count > _SHEET_ROWS:
            raise TomrtError(f"a sheet holds {_SHEET_ROWS:,} rows. Write .csv or .parquet instead.")
        sheet.append([as_cell(value) for value in row])
    book.save(file)


_WRITERS: dict[str, Callable[[pa.Schema, Iterable[pa.Table], IO[bytes]], None]] = {
    ".parquet": _write_parquet,
    ".jsonl": _write_json_lines,
    ".xlsx": _write_workbook,
    ".tsv": lambda schema, parts, file: _write_text(schema, parts, file, "\t"),
}
