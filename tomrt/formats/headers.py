"""Find the header among a file's first rows. Title rows may stand above it, or it may be absent.

The header is the row that names the most expected columns. Ties go to a row that is well filled,
then to one as wide as most others, and then to the earliest.
"""

from collections import Counter
from collections.abc import Collection, Sequence
from itertools import pairwise

from tomrt.base.errors import TomrtError, listed
from tomrt.cells.values import loose_name, to_number
from tomrt.formats.dialect import Dialect

# The header is sought in so many first rows.
SAMPLE_RECORDS = 60

Record = Sequence[str]
Merit = tuple[int, ...]


def best_first_row(records: Sequence[Record], expected: Collection[str]) -> tuple[Merit, int]:
    """How good the likeliest first row is, and its place. `records` has no empty ones."""
    wanted = set(map(loose_name, expected))
    widths = Counter(len(record) for record in records)
    fullest = max(sum(map(bool, record)) for record in records)

    # A name stands in one row. A word that is in several is a value that someone took for a name.
    rows_with = Counter(cell for record in set(map(tuple, records)) for cell in set(record))

    def merit(place: int) -> Merit:
        record = records[place]
        filled, usual = sum(map(bool, record)), widths[len(record)] == max(widths.values())
        # A title such as "Target:,price" names a column too, but fills few cells.
        full = 2 * filled > fullest
        names = [cell for cell in record if cell and rows_with[cell] == 1]
        names = [cell for cell in names if not place or to_number(cell) is None]
        return (
            len(wanted.intersection(map(loose_name, names))),
            filled > 1,
            full,
            usual,
            -place,
            len(record),
        )

    return max((merit(place), place) for place in range(len(records)))


def check_header(records: Sequence[Record], expected: Collection[str], dialect: Dialect) -> None:
    """Refuse a first row that looks like the rows below it, unless the user vouches for it."""
    first = records[0]
    numbers = [n for cell in first if (n := to_number(cell)) is not None and n == n]
    steps = {round(after - before, 9) for before, after in pairwise(numbers)}
    # Years, positions and wavelengths are numbers too, but they climb evenly.
    evenly = len(numbers) > 2 and len(steps) == 1 and min(steps) > 0
    wanted = set(map(loose_name, expected))
    named = [cell for cell in first if loose_name(cell) in wanted]
    below = {cell for record in records[1:] for cell in record}
    vouched = len(named) > 1 or any(cell not in below and to_number(cell) is None for cell in named)
    if dialect.header is None and len(numbers) > 1 and not evenly and not vouched:
        raise TomrtError(
            f"its first row looks like data: {listed(first, 5)}. Pass --no-header, which names "
            f"the columns column1 to column{len(first)}, or --header if these are names."
        )
