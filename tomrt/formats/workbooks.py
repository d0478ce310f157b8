"""Read one sheet of an xlsx workbook."""

import itertools
import os
import re
import warnings
import zipfile
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import IO, Any

import pyarrow as pa
from openpyxl.cell.read_only import EMPTY_CELL
from openpyxl.reader.excel import ExcelReader
from openpyxl.utils import range_boundaries

from tomrt.base.errors import TomrtError, first_line, listed
from tomrt.base.limits import MAX_WORKBOOK_BYTES
from tomrt.cells.values import loose_name
from tomrt.formats.dialect import Dialect
from tomrt.formats.headers import SAMPLE_RECORDS, best_first_row, check_header
from tomrt.formats.margins import Margins
from tomrt.formats.source import Source, numbered
from tomrt.formats.typed_cells import cell_as_text, kind_of, text_parts, with_types

_MERGED = re.compile(rb"""<(?:\w+:)?mergeCell ref=["']([A-Z]{1,3}[0-9]+:[A-Z]{1,3}[0-9]+)""")


@dataclass
class _Sheet:
    cells: Any
    archive: zipfile.ZipFile
    part: str

    @property
    def title(self) -> str:
        return str(self.cells.title)

    @cached_property
    def merged(self) -> dict[int, dict[int, int]]:
        """By their first row and then their first column, the last rows of its merged cells.

        openpyxl gives them only once it holds the whole sheet in memory.
        """
        found: dict[int, dict[int, int]] = {}
        with self.archive.open(self.part) as file:
            text = b""
            while more := file.read(1 << 20):
                for name in _MERGED.findall(text := text[-64:] + more):
                    column, first, _, last = range_boundaries(name.decode())
                    found.setdefault(first, {})[column - 1] = last
        return found


def open_workbook(
    file: IO[bytes], expected: Collection[str], dialect: Dialect, margins: Margins
) -> Source:
    sheet, numbers, records = _choose(_sheets(file), expected, dialect)
    _, place = best_first_row(records, () if dialect.header is False else expected)
    width = max(len(record) for record in records[place:])
    if dialect.header is False:
        header, start = numbered(width), numbers[place]
    else:
        check_header(records[place:], expected, dialect)
        header, start = records[place] + [""] * (width - len(records[place])), numbers[place] + 1

    def parts(places: Sequence[int]) -> Iterator[pa.Table]:
        """The sheet's parts. It is held as text until its end, which settles its columns' types."""
        blanks: set[int] = set()
        rows = _above_notes(itertools.islice(_rows(sheet, blanks), start, None), width, margins)
        kinds: list[set[object]] = [set() for _ in header]

        def seen(row: list[object]) -> list[object]:
            row = (row + [None] * width)[:width]
            for own, cell in zip(kinds, row, strict=True):
                own.add(kind_of(cell))
            return row

        texts = list(text_parts(map(seen, rows), header))
        if doubtful := blanks.intersection(places):
            _refuse_unsaved_formulas(file, sheet, start, doubtful)
        for part in margins.without_totals(iter(texts)):
            yield with_types(part.select(places), (kinds[place] for place in places))

    size = max(1, file.seek(0, os.SEEK_END))
    return Source(header, parts, lambda: file.tell() / size)


def _above_notes(
    rows: Iterator[list[object]], width: int, margins: Margins
) -> Iterator[list[object]]:
    """The rows down to any notes.

    Empty ones count only between others, since a sheet has no end.
    """
    held: list[list[object]] = []
    for row in rows:
        held.append(row)
        if len(row) > 1 or (row and (width == 1 or not isinstance(row[0], str))):
            yield from held
            held.clear()
    held = held[: margins.rows_above_notes([cell_as_text(row[0]) if row else "" for row in held])]
    yield from held[: max((place + 1 for place, row in enumerate(held) if row), default=0)]


def _refuse_unsaved_formulas(file: IO[bytes], sheet: Any, start: int, places: set[int]) -> None:
    (formulas,) = (each for each in _sheets(file, values=False) if each.title == sheet.title)
    formulas.cells.reset_dimensions()
    for row, written in zip(
        *(s.cells.iter_rows(min_row=start + 1) for s in (sheet, formulas)), strict=True
    ):
        for place in sorted(places.intersection(range(len(row)))):
            if _is_blank(row[place]) and written[place].data_type == "f":
                raise TomrtError(
                    f"cell {row[place].coordinate} is a formula with no saved value. Open the file "
                    "in a spreadsheet and save it, or write the value there."
                )


def _is_blank(cell: Any) -> bool:
    """Whether a cell is in the file with no value.

    A formula that gives empty text has another type.
    """
    return cell.value is None and cell.data_type == "n" and cell is not EMPTY_CELL


def _sheets(file: IO[bytes], values: bool = True) -> list[Any]:
    try:
        with zipfile.ZipFile(file) as archive:
            size = sum(member.file_size for member in archive.infolist())
        if size <= MAX_WORKBOOK_BYTES:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")  # About styles, which we do not read.
                (reader := ExcelReader(file, read_only=True, data_only=values)).read()
                parts = {sheet.name: link.target for sheet, link in reader.parser.find_sheets()}
                return [
                    _Sheet(own, reader.archive, parts[own.title]) for own in reader.wb.worksheets
                ]
    except Exception as error:  # openpyxl's errors share no base class.
        raise _unreadable(error) from None
    raise TomrtError(f"it unpacks to over {MAX_WORKBOOK_BYTES >> 30} GiB. Save the sheet as CSV.")


def _choose(
    sheets: list[Any], expected: Collection[str], dialect: Dialect
) -> tuple[Any, list[int], list[list[str]]]:
    """The sheet that was asked for or names the most of `expected`, and its `_sample`."""
    titles = [sheet.title for sheet in sheets]
    if dialect.sheet is not None:
        sheets = [s for s in sheets if loose_name(s.title) == loose_name(dialect.sheet)]
        if not sheets:
            raise TomrtError(f"it has no sheet {dialect.sheet!r}. Choose from {listed(titles)}.")
    samples = [(sheet, *_sample(sheet)) for sheet in sheets]
    found = [(best_first_row(each[2], expected)[0][0], each) for each in samples if each[2]]
    if not found:
        raise TomrtError("the sheet is empty. It needs a row of column names, then the data.")
    most = max(named for named, _ in found)
    best = [each for named, each in found if named == most]
    if len(best) > 1:
        raise TomrtError(
            f"the table could be in {listed(s.title for s, _, _ in best)}. Choose with --sheet."
        )
    return best[0]


def _sample(sheet: Any) -> tuple[list[int], list[list[str]]]:
    """The places and the text of its first rows that are not empty."""
    filled = ((number, row) for number, row in enumerate(_rows(sheet, set())) if row)
    first = list(itertools.islice(filled, SAMPLE_RECORDS))
    texts = [[str(c) if type(c) is float else cell_as_text(c) for c in row] for _, row in first]
    return [number for number, _ in first], texts


def _rows(sheet: Any, blanks: set[int]) -> Iterator[list[object]]:
    """A sheet's rows without empty cells at their ends. `blanks` gains each column with a blank."""
    sheet.cells.reset_dimensions()  # Some programs state them wrongly.
    try:
        spans: dict[int, tuple[int, object]] = {}
        for number, row in enumerate(sheet.cells.iter_rows(), 1):
            cells = [c.value.strip() or None if type(c.value) is str else c.value for c in row]
            if None in cells:
                blanks.update(place for place, cell in enumerate(row) if _is_blank(cell))
            while cells and cells[-1] is None:
                cells.pop()
            # A merged cell holds for each row that it covers. Alone in its rows, it is a caption.
            spans = {place: span for place, span in spans.items() if span[0] >= number}
            for place, (_, value) in spans.items() if cells else ():
                cells += [None] * (place + 1 - len(cells))
                cells[place] = value
            for place, last in sheet.merged.get(number, {}).items():
                if place < len(cells) and cells[place] is not None:
                    spans[place] = last, cells[place]
            yield cells
    except Exception as error:
        raise _unreadable(error) from None


def _unreadable(error: Exception) -> TomrtError:
    return TomrtError(f"it cannot be read as xlsx ({first_line(error)}). Save it again, or as CSV.")
