"""Read CSV and its kin, a block at a time. Cells come back as text, so labels stay as written."""

import csv
import io
import itertools
import warnings
from collections.abc import Callable, Collection, Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from tomrt.base.errors import TomrtError
from tomrt.base.limits import MAX_ROW_BYTES
from tomrt.cells.arrays import text_bytes, to_array
from tomrt.formats.delimiters import SPACES, find_header, records_in
from tomrt.formats.dialect import Dialect
from tomrt.formats.margins import Margins, is_note, with_last
from tomrt.formats.source import Source, from_rows

_MOST_LINES_IN_A_CELL = 10_000


def open_delimited(
    blocks: Iterator[bytes],
    expected: Collection[str],
    dialect: Dialect,
    margins: Margins,
    done: Callable[[], float],
) -> Source:
    csv.field_size_limit(max(csv.field_size_limit(), MAX_ROW_BYTES))
    whole = _whole_records(blocks)
    first = next(whole, b"")
    delimiter, header, start = find_header(first.decode(), expected, dialect)

    def tables() -> Iterator[pa.Table]:
        row = 0
        for block, is_last in with_last(itertools.chain([first[start:]], whole)):
            table = _read_quickly(block, delimiter, header)
            if table is None:
                rows = _read_uneven(block, delimiter, header, row, margins if is_last else None)
                table = from_rows(rows, header)
            if b'"' in block:
                _check_quotes(table, delimiter, row, margins.path)
            row += table.num_rows
            yield margins.without_notes(table) if is_last else table

    def parts(places: Sequence[int]) -> Iterator[pa.Table]:
        return (table.select(places) for table in margins.without_totals(tables()))

    return Source(header, parts, done, delimiter)


def _whole_records(blocks: Iterator[bytes]) -> Iterator[bytes]:
    """The same bytes, cut only at line ends that lie outside quotes."""
    held = next(blocks, b"")
    for following in filter(None, blocks):
        end = _last_record_end(held)
        if len(held) - end > MAX_ROW_BYTES:
            raise TomrtError(f"a row is over {MAX_ROW_BYTES >> 20} MiB long. Check its quotes.")
        if end:
            yield held[:end]
        held = held[end:] + following
    yield held


def _quotes(block: bytes, end: int | None = None) -> int:
    """How many quotes a block has up to `end`: faster than `bytes.count`, and without the GIL."""
    return int(np.count_nonzero(np.frombuffer(block, np.uint8)[:end] == ord('"')))


def _last_record_end(block: bytes) -> int:
    newline = b"\n" if b"\n" in block else b"\r"
    end = last = block.rfind(newline) + 1
    quotes = _quotes(block, end) if b'"' in block else 0
    for _ in range(_MOST_LINES_IN_A_CELL):
        if quotes % 2 == 0:
            break
        before = block.rfind(newline, 0, end - 1) + 1
        quotes, end = quotes - block.count(b'"', before, end), before
    # If no line ends outside quotes, one is a stray, as in 5'10". A wrong cut is an error later.
    return end if end and quotes % 2 == 0 else last


def _read_quickly(block: bytes, delimiter: str, header: list[str]) -> pa.Table | None:
    """A block as a table, or None where Arrow would misread a quote after a space or an
    open one.
    """
    quoted = b'"' in block
    if delimiter == SPACES and not quoted:
        block = b"\n".join(b" ".join(line.split()) for line in block.splitlines())
    # Many programs write tabs with no quoting, so where every line is a whole row, it is one.
    if quoted and delimiter == "\t" and len(header) > 1:
        table = _parsed(block, header, delimiter=delimiter, quote_char=False)
        if table is not None:
            return pa.table([_unquoted(column) for column in table.columns], names=header)
    is_spaced = quoted and b" " in block and f'{delimiter} "'.encode() in block
    if quoted and (_quotes(block) % 2 or is_spaced or delimiter == SPACES):
        return None
    return _parsed(block, header, delimiter=delimiter, newlines_in_values=quoted)


def _parsed(block: bytes, header: list[str], **options: object) -> pa.Table | None:
    names = [str(place) for place in range(len(header))]
    try:
        table = pyarrow.csv.read_csv(
            pa.BufferReader(block),
            # Each of Arrow's own blocks costs something for every column.
            pyarrow.csv.ReadOptions(column_names=names, block_size=max(1 << 20, len(header) << 12)),
            pyarrow.csv.ParseOptions(**options),
            pyarrow.csv.ConvertOptions(
                column_types=dict.fromkeys(names, pa.string()),
                null_values=[""],
                strings_can_be_null=True,
                check_utf8=False,
            ),
        )
    except pa.ArrowInvalid:
        return None
    return table.rename_columns(header)


def _unquoted(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """A column without the quotes of each cell that is properly quoted as a whole."""
    whole = pc.match_substring_regex(column, '^ *"([^"]|"")*" *$')
    if not pc.any(whole).as_py():
        return column
    inner = pc.replace_substring(
        pc.utf8_slice_codeunits(pc.ascii_trim(column, " "), 1, -1), '""', '"'
    )
    return pc.if_else(whole, pc.if_else(pc.equal(inner, ""), None, inner), column)


def _check_quotes(table: pa.Table, delimiter: str, first_row: int, path: str) -> None:
    """Warn of a cell that holds whole rows, as two stray quotes in a column make."""
    for name, column in zip(table.column_names, table.columns, strict=True):
        if table.num_columns < 3 or b"\n" not in text_bytes(column := to_array(column)):
            continue
        lines, marks = (pc.count_substring(column, each) for each in ("\n", delimiter))
        rows = pc.and_(
            pc.greater(lines, 0), pc.equal(marks, pc.multiply(lines, table.num_columns - 1))
        )
        # Prose has a space after its commas.
        rows = pc.and_not(rows, pc.match_substring(column, f"{delimiter} "))
        if (row := pc.index(rows, True).as_py()) >= 0:
            warnings.warn(
                f"{path}: column {name!r}, row {first_row + row + 1} has quotes around what look "
                "like whole rows, and were read as one cell. If they are rows, unquote them.",
                stacklevel=2,
            )


def _read_uneven(
    block: bytes, delimiter: str, header: list[str], first_row: int, margins: Margins | None
) -> list[list[str]]:
    """A block's rows by the slow path, which allows empty cells past the header and names a bad
    row.

    The last block has `margins`, and may end in notes.
    """
    width = max(place for place, name in enumerate(header) if name) + 1
    rows: list[list[str]] = []
    records = records_in(io.StringIO(block.decode(), newline=""), delimiter, strict=True)
    after_blank = False
    try:
        for record in records:
            if len(record) <= 1 and not "".join(record).strip() and (width > 1 or not record):
                after_blank = True
                continue
            if len(record) < width or any(cell.strip() for cell in record[len(header) :]):
                lead = ["", record[0]] if after_blank and len(record) == 1 else record[:1]
                is_end = all(len(later) < width or is_note(later[0]) for later in records)
                if margins and is_end and margins.rows_above_notes(lead) < len(lead):
                    break
                raise TomrtError(
                    f"row {first_row + len(rows) + 1} has {len(record)} cells, and the header has "
                    f"{width}. Mend the row, or put quotes around a cell that holds {delimiter!r}. "
                    "If it begins the notes below the table, put # before it."
                )
            rows.append(record + [""] * (len(header) - len(record)))
            after_blank = False
    except csv.Error as error:
        raise TomrtError(
            f"row {first_row + len(rows) + 1} cannot be read ({error}). Check its quotes."
        ) from None
    return rows
