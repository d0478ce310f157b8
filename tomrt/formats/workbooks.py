"""One sheet of an xlsx workbook. Cells come back as text, as a CSV file's do."""

import datetime
import itertools
import warnings
import zipfile
from collections.abc import Collection, Iterator, Sequence
from typing import IO, Any

import openpyxl
import pyarrow as pa

from tomrt.base.errors import TomrtError, first_line, listed
from tomrt.base.limits import MAX_WORKBOOK_BYTES
from tomrt.cells.values import loose_name
from tomrt.formats.dialect import Dialect
from tomrt.formats.headers import SAMPLE_RECORDS, best_first_row, check_header
from tomrt.formats.source import PART_CELLS, Source, in_parts, numbered


def open_workbook(file: IO[bytes], expected: Collection[str], dialect: Dialect) -> Source:
    sheet, records = _choose(_sheets(file), expected, dialect)
    _, place = best_first_row(records, () if dialect.header is False else expected)
    width = max(len(record) for record in records[place:])
    if dialect.header is False:
        header, start = numbered(width), place
    else:
        check_header(records[place:], expected, dialect)
        header, start = records[place] + [""] * (width - len(records[place])), place + 1
    read = 0

    def parts(places: Sequence[int]) -> Iterator[pa.Table]:
        nonlocal read
        rows = (row + [""] * (width - len(row)) for row in _rows(sheet))
        for part in in_parts(itertools.islice(rows, start, None), header, places):
            read += part.num_rows
            yield part

    return Source(header, parts, lambda: read / (read + PART_CELLS / width), typed=True)


def _sheets(file: IO[bytes]) -> list[Any]:
    try:
        with zipfile.ZipFile(file) as archive:
            size = sum(member.file_size for member in archive.infolist())
        if size <= MAX_WORKBOOK_BYTES:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")  # About styles, which we do not read.
                return list(openpyxl.load_workbook(file, read_only=True, data_only=True).worksheets)
    except Exception as error:  # openpyxl's errors share no base class.
        raise _unreadable(error) from None
    raise TomrtError(f"it unpacks to over {MAX_WORKBOOK_BYTES >> 30} GiB. Save the sheet as CSV.")


def _choose(
    sheets: list[Any], expected: Collection[str], dialect: Dialect
) -> tuple[Any, list[list[str]]]:
    """The sheet that was asked for, or else the one that names the most of `expected`."""
    titles = [sheet.title for sheet in sheets]
    if dialect.sheet is not None:
        sheets = [s for s in sheets if loose_name(s.title) == loose_name(dialect.sheet)]
        if not sheets:
            raise TomrtError(f"it has no sheet {dialect.sheet!r}. Choose from {listed(titles)}.")
    found = [
        (best_first_row(records, expected)[0][0], sheet, records)
        for sheet in sheets
        if (records := list(itertools.islice(_rows(sheet), SAMPLE_RECORDS)))
    ]
    if not found:
        raise TomrtError("the sheet is empty. It needs a row of column names, then the data.")
    most = max(named for named, _, _ in found)
    best = [(sheet, records) for named, sheet, records in found if named == most]
    if len(best) > 1:
        raise TomrtError(
            f"the table could be in {listed(s.title for s, _ in best)}. Choose with --sheet."
        )
    return best[0]


def _rows(sheet: Any) -> Iterator[list[str]]:
    """Without empty rows, or empty cells at their ends."""
    sheet.reset_dimensions()  # Some programs state them wrongly.
    try:
        for row in sheet.iter_rows(values_only=True):
            cells = [_as_text(cell) for cell in row]
            while cells and not cells[-1]:
                cells.pop()
            if cells:
                yield cells
    except Exception as error:
        raise _unreadable(error) from None


def _as_text(cell: object) -> str:
    if isinstance(cell, datetime.datetime) and cell.time() == datetime.time():
        cell = cell.date()
    return "" if cell is None else str(cell).strip()


def _unreadable(error: Exception) -> TomrtError:
    return TomrtError(f"it cannot be read as xlsx ({first_line(error)}). Save it again, or as CSV.")
