"""Find wanted columns among a table's own."""

import re
from collections import defaultdict
from collections.abc import Sequence

from tomrt.base.errors import TomrtError, listed
from tomrt.cells.values import loose_name

_MONTH = "(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_PERIOD = re.compile(
    rf"(19|20)\d\d([-/. _]?[wqm]?\d.*)?|\d\d?[-/.]\d.*|(\d+[-/. ])?{_MONTH}([-/. _]*\d+)?"
    r"|(d|day|w|wk|week|kw|m|month|q|p|period)[- _]?\d+([-/ _]\d+)?"
)
_LEAST_PERIOD_COLUMNS = 6


def reshaping_hint(header: Sequence[object]) -> str:
    """A sentence for a table that seems to have a column for each period, and else nothing."""
    others = [str(name) for name in header if not _PERIOD.fullmatch(str(name).strip().lower())]
    if len(header) - len(others) < max(_LEAST_PERIOD_COLUMNS, len(others)):
        return ""
    return (
        " It seems to have a column for each period. To forecast, give it a row for each series "
        f"and period, as pandas' melt({others!r}, var_name='date', value_name='sold') or Excel's "
        "Unpivot Columns does."
    )


def positions(
    wanted: Sequence[str],
    present: Sequence[object],
    cure: str = "Check the spelling, or add the column",
) -> list[int]:
    """Each wanted name's place in a header: as written, or else ignoring case and stray spaces.

    Raises TomrtError, with the `cure`, if one is absent or doubled.
    """
    exact, loose = defaultdict(list), defaultdict(list)
    taken = set(wanted)
    for position, name in enumerate(present):
        exact[str(name)].append(position)
        if str(name) not in taken:
            loose[loose_name(name)].append(position)
    matches = [exact.get(name) or loose.get(loose_name(name), []) for name in wanted]
    if absent := [name for name, found in zip(wanted, matches, strict=True) if not found]:
        raise TomrtError(
            f"no column {listed(absent)}. The columns are {listed(present) or 'none'}. {cure}."
            + reshaping_hint(present)
        )
    if doubled := [name for name, found in zip(wanted, matches, strict=True) if len(found) > 1]:
        raise TomrtError(f"more than one column is named {listed(doubled)}. Rename or remove one.")
    return [found[0] for found in matches]


def has_column(name: str, present: Sequence[object]) -> bool:
    return bool(columns_in([name], present))


def columns_in(names: Sequence[str], present: Sequence[object]) -> list[str]:
    """Those of the names that a table has. Its T is not also t, if both are wanted."""
    written, wanted = set(map(str, present)), set(names)
    found = set(map(loose_name, written - wanted))
    return [name for name in names if name in written or loose_name(name) in found]


def task_columns_in(given: str | Sequence[str] | None, header: Sequence[object]) -> list[str]:
    """The column names in an option. One with commas is several, unless a column has that name."""
    if isinstance(given, str | int):
        return [str(given)] if has_column(str(given), header) else str(given).split(",")
    return list(map(str, given or ()))
