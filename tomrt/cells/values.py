"""Tell what one cell is: missing, a plain number, or text."""

import math
import re
import unicodedata
from collections.abc import Collection
from datetime import timedelta
from decimal import MAX_EMAX, MAX_PREC, MIN_EMIN, Context, Decimal

import numpy as np

MISSING_WORDS = frozenset({"", "na", "n/a", "#n/a", "<na>", "nan", "null", "\\n", "?"})
# These could be categories, but in a column of numbers they can only mean "no value".
MISSING_NUMBER_WORDS = MISSING_WORDS | {"none", "-", "--", "\u2013", "\u2014", "."}
# Digits can match in one way only, or a long run of them would take quadratic time.
NUMBER_PATTERN = r"[-+]?([0-9]+(\.[0-9]*)?|\.[0-9]+)([eE][-+]?[0-9]{1,3})?"
SHORT_DECIMAL_COMMA = r",([0-9]{1,2})$"

NUMBER = re.compile(NUMBER_PATTERN)
# The usual 28 digits would round two long IDs to one.
_EXACT = Context(prec=MAX_PREC, Emin=MIN_EMIN, Emax=MAX_EMAX)
_TRUTH = {"true": "1", "false": "0"}


def is_missing(cell: object) -> bool:
    if isinstance(cell, float | np.floating):
        return math.isnan(cell)
    if isinstance(cell, np.datetime64 | np.timedelta64):
        return bool(np.isnat(cell))
    return cell is None or type(cell).__name__ in ("NAType", "NaTType", "MaskedConstant")


def text_of(cell: object) -> str:
    return cell.decode(errors="backslashreplace") if isinstance(cell, bytes) else str(cell)


def to_number(cell: object) -> float | None:
    """The cell as a finite number, NaN if it is missing, or else None. Durations are seconds."""
    if is_missing(cell):
        return math.nan
    if isinstance(cell, str):
        text = cell.strip().lower().replace("\u2212", "-")
        if text in MISSING_NUMBER_WORDS:
            return math.nan
        if not NUMBER.fullmatch(text):
            return None
        cell = text
    elif isinstance(cell, np.timedelta64):
        cell = cell / np.timedelta64(1, "s")
    elif isinstance(cell, timedelta):
        cell = cell.total_seconds()
    elif not isinstance(cell, int | float | Decimal | np.integer | np.floating | np.bool_):
        return None
    try:
        number = float(cell)
    except OverflowError:
        return None
    return None if math.isinf(number) else number


def loose_name(name: object) -> str:
    """A name without its letter case, stray spaces or choice of Unicode form."""
    return " ".join(unicodedata.normalize("NFC", str(name)).casefold().split())


def loose_label(label: object) -> str:
    """A label as `loose_name` gives it, in which 1, 1.0, "01" and True are also alike."""
    text = loose_name(label).removeprefix("'")
    if NUMBER.fullmatch(text):
        return format(_EXACT.plus(_EXACT.normalize(Decimal(text))), "f")
    return _TRUTH.get(text, text)


class MissingWords:
    """A user's own words and numbers for a missing cell."""

    def __init__(self, words: Collection[str]) -> None:
        self.words = {word.strip().lower() for word in words}
        pointed = (re.sub(SHORT_DECIMAL_COMMA, r".\1", word) for word in self.words)
        numbers = [number for number in map(to_number, pointed) if number is not None]
        exact = np.array([n for n in numbers if not math.isnan(n)], dtype=np.float64)
        # A float32 column holds -99.9 a little off.
        near = exact[np.abs(exact) < 1e38].astype(np.float32)
        self.numbers: list[float] = sorted({*exact.tolist(), *near.tolist()})

    def __bool__(self) -> bool:
        return bool(self.words)

    def __contains__(self, cell: object) -> bool:
        if isinstance(cell, str | bytes):
            cell = text_of(cell).strip().lower()
            if cell in self.words:
                return True
            cell = re.sub(SHORT_DECIMAL_COMMA, r".\1", cell)
        return not isinstance(cell, bool | np.bool_) and to_number(cell) in self.numbers
