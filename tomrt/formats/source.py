"""What every reader of a format gives."""

import itertools
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass

import pyarrow as pa

from tomrt.base.errors import TomrtError
from tomrt.base.limits import MAX_FILE_COLUMNS
from tomrt.cells.values import loose_name

PART_CELLS = 1 << 19


@dataclass(frozen=True)
class Source:
    header: list[str]
    # Reads the columns at these places, in parts and as written. Text formats give text.
    parts: Callable[[Sequence[int]], Iterator[pa.Table]]
    # The share of the file that has been read.
    done: Callable[[], float]
    # Whether the format has numbers of its own, whose decimal mark is always a point.
    typed: bool = False

    def __post_init__(self) -> None:
        if len(self.header) > MAX_FILE_COLUMNS:
            raise TomrtError(
                f"it has {len(self.header):,} columns. Keep at most {MAX_FILE_COLUMNS:,}."
            )


def numbered(width: int) -> list[str]:
    """The names of the columns of a file with no header."""
    return [f"column{place + 1}" for place in range(width)]


def from_rows(
    rows: Sequence[Sequence[str]], header: Sequence[str], places: Sequence[int]
) -> pa.Table:
    columns = [pa.array([row[place] or None for row in rows], pa.string()) for place in places]
    return pa.table(columns, names=[header[place] for place in places])


def in_parts(
    rows: Iterator[Sequence[str]], header: Sequence[str], places: Sequence[int]
) -> Iterator[pa.Table]:
    while part := list(itertools.islice(rows, max(1, PART_CELLS // len(header)))):
        yield from_rows(part, header, places)


def named_among(record: Sequence[str], expected: Collection[str]) -> int:
    return len({loose_name(name) for name in expected} & {loose_name(cell) for cell in record})
