"""Find how a text file's cells are set apart, and where its rows begin."""

import csv
import io
import itertools
import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

from tomrt.base.errors import TomrtError
from tomrt.cells.values import to_number
from tomrt.formats.dialect import Dialect
from tomrt.formats.headers import SAMPLE_RECORDS, Merit, best_first_row, check_header
from tomrt.formats.source import numbered

# It stands for any run of spaces and tabs.
SPACES = " "
_DELIMITERS = ",;\t|"


class _Split(NamedTuple):
    merit: Merit
    named: int
    delimiter: str
    # From the first row on, which starts and ends at the letters in `span`.
    records: list[list[str]]
    span: tuple[int, int]


def records_in(text: io.StringIO, delimiter: str, strict: bool = False) -> Iterator[list[str]]:
    lines: Iterator[str] = iter(text.readline, "")
    if delimiter == SPACES:
        lines = (line.replace("\t", " ").strip() + "\n" for line in lines)
    return csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=strict)


def find_header(
    sample: str, expected: Collection[str], dialect: Dialect
) -> tuple[str, list[str], int]:
    """The delimiter, the names, and the byte at which the rows begin."""
    stated = re.match(r"sep=(.)\r?\n", sample)
    names = () if dialect.header is False else expected
    splits = [
        split
        for delimiter in (stated[1] if stated else _DELIMITERS)
        if (split := _split(sample, stated.end() if stated else 0, delimiter, names, dialect))
    ]
    if not splits:
        raise TomrtError("the file is empty. It needs a row of column names, then the data.")
    best = max(splits, key=lambda split: split.merit)
    if not stated and (_looks_aligned(best) or (names and not best.named)):
        aligned = _split(sample, 0, SPACES, names, dialect) or best
        is_likely = _looks_aligned(best) and aligned.named >= best.named
        if _even(aligned.records) and (is_likely or aligned.named > best.named):
            best = aligned
        elif is_likely:
            raise TomrtError(
                "its columns seem to be lined up with spaces, but its rows differ in their "
                "number of cells. Save it with commas or tabs between them."
            )
    start, end = best.span
    if dialect.header is False:
        return best.delimiter, numbered(len(best.records[0])), len(sample[:start].encode())
    check_header(best.records, expected, dialect)
    return best.delimiter, best.records[0], len(sample[:end].encode())


def _split(
    sample: str, start: int, delimiter: str, expected: Collection[str], dialect: Dialect
) -> _Split | None:
    text = io.StringIO(sample, newline="")
    text.seek(start)
    records, spans = [], []
    with suppress(csv.Error):  # Under a wrong delimiter, a quote can swallow the rest of the file.
        for record in itertools.islice(records_in(text, delimiter), SAMPLE_RECORDS):
            if any(cell.strip() for cell in record):
                records.append([cell.strip() for cell in record])
                spans.append((start, text.tell()))
            start = text.tell()
    if not records:
        return None
    merit, place = best_first_row(records, expected)
    # With no names to go by, 1,5;2,5 splits evenly at both, and the comma is the decimal.
    splits = dialect.header is False and delimiter != "," and _even(records[place:])
    return _Split((splits, *merit), merit[0], delimiter, records[place:], spans[place])


def _looks_aligned(split: _Split) -> bool:
    """Whether most rows' first cells hold several, with a number among them."""
    alone = len(split.records[0]) == 1
    firsts = [record[0] for record in split.records if alone or "  " in record[0]]
    several = [words for words in map(str.split, firsts) if len(words) > 1]
    counted = sum(any(to_number(word) is not None for word in words) for words in several)
    return 2 * counted >= len(split.records) and (not alone or " " in split.records[0][0])


def _even(records: Sequence[Sequence[str]]) -> bool:
    return len(records[0]) > 1 and len({len(record) for record in records}) == 1
