"""`Dialect`: what a user may say about how a file is written, such as its decimal mark."""

from dataclasses import dataclass

from tomrt.cells.dates import check_order
from tomrt.cells.notation import check_mark


@dataclass(frozen=True)
class Dialect:
    """The options for reading a table file. One that is None is found from the file."""

    decimal: str | None = None
    # More words that mean a missing cell.
    na: tuple[str, ...] = ()
    # None takes the first row as names, unless it looks like data.
    header: bool | None = None
    sheet: str | None = None
    # "dmy" or "mdy", for dates such as 03/05/2024.
    dates: str | None = None
    encoding: str | None = None
    # The cells that a Parquet file's folders give its rows, by column.
    partition: tuple[tuple[str, str | None], ...] = ()

    def __post_init__(self) -> None:
        check_mark(self.decimal)
        check_order(self.dates)
