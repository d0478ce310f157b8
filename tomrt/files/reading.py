"""The one reader of table files. Text files come back as text, so labels stay as written."""

import codecs
import csv
import gzip
import io
import itertools
import re
import zlib
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet

from tomrt.cells import loose_name
from tomrt.errors import TomrtError, about, first_line
from tomrt.files.paths import PathLike, os_errors

_DELIMITERS = ",;\t|"
_SAMPLE_RECORDS = 60
_SAMPLE_CHARACTERS = 1 << 22


def read_table(path: PathLike, expected: Sequence[str]) -> pa.Table:
    """Read CSV, TSV, either of them gzipped, or Parquet. The header names some of `expected`."""
    with os_errors(path, "read"):
        data = Path(path).read_bytes()
    with about(path):
        try:
            if data.startswith(b"PAR1"):
                return pyarrow.parquet.ParquetFile(pa.BufferReader(data)).read()
            if data.startswith(b"\x1f\x8b"):
                data = gzip.decompress(data)
            return _read_text(_decode(data), expected)
        except (pa.ArrowException, OSError, EOFError, zlib.error, csv.Error, UnicodeError) as error:
            raise TomrtError(
                f"cannot be read ({first_line(error)}). Save it again as CSV."
            ) from None


def _decode(data: bytes) -> str:
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return data.decode("utf-16")
    if b"\0" in data[:4096]:
        raise TomrtError("this is not a CSV or Parquet file. Save it as CSV in UTF-8.")
    try:
        return data.decode("utf-8-sig")
    except UnicodeDecodeError:
        return data.decode("cp1252")


def _read_text(text: str, expected: Sequence[str]) -> pa.Table:
    delimiter, header, skipped = _find_header(text[:_SAMPLE_CHARACTERS], expected)
    body = text[skipped:]
    if not body.strip():
        return pa.table([pa.array([], pa.string())] * len(header), names=header)
    options = pyarrow.csv.ParseOptions(delimiter=delimiter, newlines_in_values=True)
    places = [str(place) for place in range(len(header))]
    # The fast reader takes a quote after a space as text, and an unclosed one as a long cell.
    if body.count('"') % 2 == 0 and f'{delimiter} "' not in body:
        try:
            table = pyarrow.csv.read_csv(
                pa.BufferReader(body.encode()),
                pyarrow.csv.ReadOptions(column_names=places),
                options,
                pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(places, pa.string())),
            )
            return table.rename_columns(header)
        except pa.ArrowInvalid:
            pass
    return _read_uneven(body, delimiter, header)


def _records(text: io.StringIO, delimiter: str, strict: bool = False) -> Iterator[list[str]]:
    lines = iter(text.readline, "")
    return csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=strict)


def _find_header(sample: str, expected: Sequence[str]) -> tuple[str, list[str], int]:
    """The delimiter, the names and where the rows begin. Title rows may stand above the header."""
    wanted = {loose_name(name) for name in expected}
    candidates = []
    stated = re.match(r"sep=(.)\r?\n", sample)
    for delimiter in stated[1] if stated else _DELIMITERS:
        text = io.StringIO(sample, newline="")
        found = []
        try:
            for record in itertools.islice(_records(text, delimiter), _SAMPLE_RECORDS):
                if any(cell.strip() for cell in record):
                    found.append(([cell.strip() for cell in record], text.tell()))
        except csv.Error:
            pass  # Under a wrong delimiter, a quote can swallow the rest of the file.
        widths = Counter(len(record) for record, _ in found)
        for place, (record, end) in enumerate(found):
            named = len(wanted & {loose_name(cell) for cell in record})
            usual = widths[len(record)] == max(widths.values())
            filled = sum(map(bool, record)) > 1
            candidates.append(((named, filled, usual, -place, len(record)), delimiter, record, end))
    if not candidates:
        raise TomrtError("the file is empty. It needs a row of column names, then the data.")
    _, delimiter, header, end = max(candidates, key=lambda candidate: candidate[0])
    return delimiter, header, end


def _read_uneven(body: str, delimiter: str, header: list[str]) -> pa.Table:
    """The slow path, which allows empty cells past the header and names the row that is wrong."""
    width = max(place for place, name in enumerate(header) if name) + 1
    rows: list[list[str]] = []
    try:
        for record in _records(io.StringIO(body, newline=""), delimiter, strict=True):
            if len(record) <= 1 and not "".join(record).strip():
                continue
            if len(record) < width or any(cell.strip() for cell in record[len(header) :]):
                raise TomrtError(
                    f"row {len(rows) + 1} has {len(record)} cells, and the header has {width}. "
                    f"Mend the row, or put quotes around a cell that holds {delimiter!r}."
                )
            rows.append(record[:width])
    except csv.Error as error:
        raise TomrtError(
            f"row {len(rows) + 1} cannot be read ({error}). Check its quotes."
        ) from None
    columns = [pa.array([row[place] for row in rows], pa.string()) for place in range(width)]
    return pa.table(columns, names=header[:width])
