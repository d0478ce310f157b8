"""CSV and its kin, a block at a time. Cells come back as text, so labels stay as written."""

import csv
import io
import itertools
import re
from collections.abc import Callable, Collection, Iterator, Sequence

import pyarrow as pa
import pyarrow.csv

from tomrt.base.errors import TomrtError
from tomrt.base.limits import MAX_ROW_BYTES
from tomrt.formats.dialect import Dialect
from tomrt.formats.headers import SAMPLE_RECORDS, best_first_row, check_header
from tomrt.formats.source import Source, from_rows, numbered

_DELIMITERS = ",;\t|"
_MOST_LINES_IN_A_CELL = 10_000


def open_delimited(
    blocks: Iterator[bytes], expected: Collection[str], dialect: Dialect, done: Callable[[], float]
) -> Source:
    csv.field_size_limit(max(csv.field_size_limit(), MAX_ROW_BYTES))
    whole = _whole_records(blocks)
    first = next(whole, b"")
    delimiter, header, start = _find_header(first.decode(), expected, dialect)

    def parts(places: Sequence[int]) -> Iterator[pa.Table]:
        row = 0
        for block in itertools.chain([first[start:]], whole):
            table = _read_quickly(block, delimiter, header, places)
            if table is None:
                table = from_rows(_read_uneven(block, delimiter, header, row), header, places)
            row += table.num_rows
            yield table

    return Source(header, parts, done)


def _whole_records(blocks: Iterator[bytes]) -> Iterator[bytes]:
    """The same bytes, cut only at line ends that lie outside quotes."""
    held = next(blocks, b"")
    for following in blocks:
        end = _last_record_end(held)
        if len(held) - end > MAX_ROW_BYTES:
            raise TomrtError(f"a row is over {MAX_ROW_BYTES >> 20} MiB long. Check its quotes.")
        if end:
            yield held[:end]
        held = held[end:] + following
    yield held


def _last_record_end(block: bytes) -> int:
    newline = b"\n" if b"\n" in block else b"\r"
    end = last = block.rfind(newline) + 1
    quotes = block.count(b'"', 0, end) if b'"' in block else 0
    for _ in range(_MOST_LINES_IN_A_CELL):
        if quotes % 2 == 0:
            break
        before = block.rfind(newline, 0, end - 1) + 1
        quotes, end = quotes - block.count(b'"', before, end), before
    # If no line ends outside quotes, one is a stray, as in 5'10". A wrong cut is an error later.
    return end if end and quotes % 2 == 0 else last


def _records(text: io.StringIO, delimiter: str, strict: bool = False) -> Iterator[list[str]]:
    lines = iter(text.readline, "")
    return csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=strict)


def _find_header(
    sample: str, expected: Collection[str], dialect: Dialect
) -> tuple[str, list[str], int]:
    """The delimiter, the names, and the byte at which the rows begin."""
    candidates = []
    stated = re.match(r"sep=(.)\r?\n", sample)
    for delimiter in stated[1] if stated else _DELIMITERS:
        text = io.StringIO(sample, newline="")
        records, spans = [], []
        start = text.seek(stated.end() if stated else 0)
        try:
            for record in itertools.islice(_records(text, delimiter), SAMPLE_RECORDS):
                if any(cell.strip() for cell in record):
                    records.append([cell.strip() for cell in record])
                    spans.append((start, text.tell()))
                start = text.tell()
        except csv.Error:
            pass  # Under a wrong delimiter, a quote can swallow the rest of the file.
        if records:
            merit, place = best_first_row(records, () if dialect.header is False else expected)
            # With no names to go by, 1,5;2,5 splits evenly at both, and the comma is the decimal.
            splits = dialect.header is False and delimiter != "," and _even(records[place:])
            candidates.append(((splits, *merit), delimiter, records[place:], spans[place]))
    if not candidates:
        raise TomrtError("the file is empty. It needs a row of column names, then the data.")
    _, delimiter, records, (start, end) = max(candidates, key=lambda candidate: candidate[0])
    if dialect.header is False:
        return delimiter, numbered(len(records[0])), len(sample[:start].encode())
    check_header(records, expected, dialect)
    return delimiter, records[0], len(sample[:end].encode())


def _even(records: Sequence[Sequence[str]]) -> bool:
    return len(records[0]) > 1 and len({len(record) for record in records}) == 1


def _read_quickly(
    block: bytes, delimiter: str, header: list[str], places: Sequence[int]
) -> pa.Table | None:
    """None where Arrow would misread: a quote after a space, or one that never closes."""
    quoted = b'"' in block
    if quoted and (block.count(b'"') % 2 or f'{delimiter} "'.encode() in block):
        return None
    wanted = [str(place) for place in places]
    try:
        table = pyarrow.csv.read_csv(
            pa.BufferReader(block),
            pyarrow.csv.ReadOptions(column_names=[str(place) for place in range(len(header))]),
            pyarrow.csv.ParseOptions(delimiter=delimiter, newlines_in_values=quoted),
            pyarrow.csv.ConvertOptions(
                column_types=dict.fromkeys(wanted, pa.string()),
                include_columns=wanted,
                null_values=[""],
                strings_can_be_null=True,
                check_utf8=False,
            ),
        )
    except pa.ArrowInvalid:
        return None
    return table.rename_columns([header[place] for place in places])


def _read_uneven(
    block: bytes, delimiter: str, header: list[str], first_row: int
) -> list[list[str]]:
    """The slow path, which allows empty cells past the header and names the row that is wrong."""
    width = max(place for place, name in enumerate(header) if name) + 1
    rows: list[list[str]] = []
    try:
        for record in _records(io.StringIO(block.decode(), newline=""), delimiter, strict=True):
            if len(record) <= 1 and not "".join(record).strip() and (width > 1 or not record):
                continue
            if len(record) < width or any(cell.strip() for cell in record[len(header) :]):
                raise TomrtError(
                    f"row {first_row + len(rows) + 1} has {len(record)} cells, and the header has "
                    f"{width}. Mend the row, or put quotes around a cell that holds {delimiter!r}."
                )
            rows.append(record + [""] * (len(header) - len(record)))
    except csv.Error as error:
        raise TomrtError(
            f"row {first_row + len(rows) + 1} cannot be read ({error}). Check its quotes."
        ) from None
    return rows
