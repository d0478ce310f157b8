"""`Source`: an open table file of any format, with its header and its rows in parts."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import pyarrow as pa

from tomrt.base.errors import TomrtError
from tomrt.base.limits import MAX_FILE_COLUMNS

PART_CELLS = 1 << 19


@dataclass(frozen=True)
class Source:
    """An open table file: its header, and a way to read its columns in parts."""

    header: list[str]
    # Reads the columns at these places, in parts and as written. CSV gives text.
    parts: Callable[[Sequence[int]], Iterator[pa.Table]]
    # The share of the file that has been read.
    done: Callable[[], float]
    # Of CSV and its kin.
    delimiter: str = ""

    def __post_init__(self) -> None:
        if len(self.header) > MAX_FILE_COLUMNS:
            raise TomrtError(
                f"it has {len(self.header):,} columns. Keep at most {MAX_FILE_COLUMNS:,}."
            )


def numbered(width: int) -> list[str]:
    """The names of the columns of a file with no header."""
    return [f"column{place + 1}" for place in range(width)]


def from_rows(rows: Sequence[Sequence[str]], header: Sequence[str]) -> pa.Table:
    places = range(len(header))
    columns = [pa.array([row[place] or None for row in rows], pa.string()) for place in places]
    return pa.table(columns, names=list(header))
