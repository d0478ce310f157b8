"""What one cell means: missing, a number, or one of a column's labels."""

import math
import re
import reprlib
import unicodedata
from collections.abc import Sequence
from decimal import Decimal
from functools import cached_property

import numpy as np

from tomrt.base.errors import TomrtError
from tomrt.schema import Label

MISSING_WORDS = frozenset({"", "na", "n/a", "#n/a", "<na>", "nan", "null", "\\n", "?"})
# These could be categories, but in a column of numbers they can only mean "no value".
MISSING_NUMBER_WORDS = MISSING_WORDS | {"none", "-", "--", "\u2013", "\u2014", "."}
NUMBER_PATTERN = r"[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]{1,3})?"
UNSEEN = -1.0

_NUMBER = re.compile(NUMBER_PATTERN)
_TRUTH = {"true": "1", "false": "0"}


def is_missing(cell: object) -> bool:
    if isinstance(cell, float | np.floating):
        return math.isnan(cell)
    return cell is None or type(cell).__name__ in ("NAType", "NaTType", "MaskedConstant")


def to_number(cell: object) -> float | None:
    """The cell as a finite number, NaN if it is missing, or None if it is neither."""
    if is_missing(cell):
        return math.nan
    if isinstance(cell, str):
        text = cell.strip().lower().replace("\u2212", "-")
        if text in MISSING_NUMBER_WORDS:
            return math.nan
        if not _NUMBER.fullmatch(text):
            return None
        cell = text
    elif not isinstance(cell, int | float | Decimal | np.integer | np.floating | np.bool_):
        return None
    try:
        number = float(cell)
    except OverflowError:
        return None
    return None if math.isinf(number) else number


def not_a_number(cell: object, column: str, row: int) -> TomrtError:
    shown = reprlib.repr(cell.item() if isinstance(cell, np.generic) else cell)[:60]
    return TomrtError(
        f"column {column!r}, row {row + 1}: {shown} is not a finite number. "
        "Correct the cell or leave it empty."
    )


def loose_name(name: object) -> str:
    """A name without its letter case, stray spaces or choice of Unicode form."""
    return " ".join(unicodedata.normalize("NFC", str(name)).casefold().split())


def loose_label(label: object) -> str:
    """The same for a label, where 1, 1.0, "01" and True are also alike."""
    text = loose_name(label).removeprefix("'")
    if _NUMBER.fullmatch(text):
        return format(Decimal(text).normalize() + 0, "f")
    return _TRUTH.get(text, text)


class LabelCodes:
    """Finds a cell among a column's labels: as written, or loosely if only one label fits."""

    def __init__(self, labels: Sequence[Label]) -> None:
        self.exact: dict[object, float] = {label: float(i) for i, label in enumerate(labels)}
        self.written = [str(label) for label in labels]
        self.as_written = {text: float(i) for i, text in enumerate(self.written)}

    @cached_property
    def _loose(self) -> dict[str, float]:
        found: dict[str, float] = {}
        for code, label in enumerate(self.written):
            key = loose_label(label)
            found[key] = UNSEEN if key in found else float(code)
        return found

    def code(self, cell: object) -> float:
        """The label's position, NaN for a missing cell, or UNSEEN."""
        if is_missing(cell):
            return math.nan
        text = str(cell).strip()
        if text in self.as_written:
            return self.as_written[text]
        fallback = math.nan if text.lower() in MISSING_WORDS else UNSEEN
        return self._loose.get(loose_label(text), fallback)
