"""Numbers as people write them: 1.234,50 €, ($5) or 15%. A cell is read without its neighbours."""

import math
import re
import reprlib
from dataclasses import dataclass
from functools import cache

import numpy as np

from tomrt.base.errors import TomrtError
from tomrt.cells.values import to_number
from tomrt.schema.fields import Number

MARKS = (".", ",")
PERCENT = "%"
GROUP_SPACES = " '\u00a0\u202f\u2019"

# Each sign, and the ways to write a currency that uses it.
_CURRENCIES = {
    "$": "USD CAD AUD NZD SGD HKD TWD MXN ARS CLP COP BRL US$ CA$ C$ AU$ A$ NZ$ S$ HK$ NT$ MX$ R$",
    "€": "EUR",
    "£": "GBP EGP",
    "¥": "JPY CNY RMB CN¥ \uffe5 円 元",
    "₹": "INR Rs Rs. PKR",
    "kr": "SEK NOK DKK ISK kr.",
    "Fr.": "CHF",
    "zł": "PLN",
    "Kč": "CZK",
    "Ft": "HUF",
    "lei": "RON",
    "Rp": "IDR",
    "RM": "MYR",
    "₩": "KRW",
    "₽": "RUB",
    "₺": "TRY",
    "₪": "ILS",
    "₴": "UAH",
    "₦": "NGN",
    "₫": "VND",
    "₱": "PHP",
    "฿": "THB",
    **dict.fromkeys(("ZAR", "AED", "SAR", "KES", "BGN", "BDT", "PEN", "QAR", "MAD"), ""),
}
_SIGNS = {name: sign for sign, names in _CURRENCIES.items() for name in (sign, *names.split())}

# These patterns are for Python's engine and for Arrow's.
_GAP = "[ \u00a0\u202f]?"
UNITS = PERCENT, *_SIGNS
_UNIT = "|".join(map(re.escape, sorted(UNITS, key=len, reverse=True)))
_BEFORE = f"^[-+\u2212(]?{_GAP}(?:(?:{_UNIT})[ \u00a0\u202f]*)?[-+\u2212(]?"
_AFTER = f"(?:[.,]-)?[)]?{_GAP}(?:{_UNIT})?[-)]?$"


def digits_pattern(mark: str) -> str:
    between = f"[{'.' if mark == ',' else ','}{GROUP_SPACES}]"
    threes = f"[1-9][0-9]{{0,2}}(?:{between}[0-9]{{3}})+"
    # India groups by two above the first thousand.
    twos = f"[1-9][0-9]?(?:{between}[0-9]{{2}})+{between}[0-9]{{3}}"
    whole = f"(?:{threes}|{twos}|[0-9]+)"
    return f"(?:{whole}(?:[{mark}][0-9]*)?|[{mark}][0-9]+)(?:[eE][-+]?[0-9]{{1,3}})?"


TWO_WAY_DIGITS = "[1-9][0-9]{0,2}[.,][0-9]{3}"
# A whole cell that is a number under each decimal mark, and one that is two different numbers.
PATTERNS = {mark: f"{_BEFORE}({digits_pattern(mark)}){_AFTER}" for mark in MARKS}
ANY_NUMBER = "|".join(PATTERNS.values())
TWO_WAY = f"{_BEFORE}({TWO_WAY_DIGITS}){_AFTER}"

# The long patterns compile on first use, since most programs never meet such a cell.
_compiled = cache(re.compile)
_BARE_COMMA = re.compile("-?[0-9]{1,20},[0-9]+")
_TWO_WAY_DIGITS = re.compile(f"-?{TWO_WAY_DIGITS}")
_ACCOUNTING_ZERO = f"(?:{_UNIT}) *-|- *(?:{_UNIT})"
_SIGNED = {"#": "", "+#": "", "-#": "-", "#-": "-", "(#)": "-"}
# A reading is absurd if it is this many times beyond all that training saw.
_ABSURD = 20
_NO_NUMBER = "is not a finite number. Correct the cell, leave it empty, or name it in --na."


class UnreadableError(ValueError):
    """A cell cannot be read. The message goes after the cell, as in "'x' is not a number"."""


@dataclass(frozen=True)
class Notation:
    """How one column's text is read."""

    # The marks that are decimal in a cell such as 1,234. With none, a point is and a comma refused.
    decimal: str = ""
    unit: str = ""
    # The least and greatest magnitudes in training, if they are known.
    sizes: tuple[float, float] | None = None
    # Whether the user gave the mark, which nothing then overrules.
    stated: bool = False

    @classmethod
    def of(cls, field: Number, sized: bool = True) -> "Notation":
        low, high = (field.centre + field.scale * end for end in (field.low, field.high))
        sizes = max(low, -high, 0), max(high, -low)
        return cls(field.decimal, field.unit, sizes if sized else None)

    @property
    def most_without_sign(self) -> float:
        """The size past which a bare number among percentages is surely one that lost its sign."""
        return max(1, 10 * self.sizes[1]) if self.unit == PERCENT and self.sizes else math.inf

    @property
    def least_with_point(self) -> float:
        """The size below which the point in 1.234 may stand for thousands."""
        if self.decimal == ",":
            return 1_000
        return self.sizes[0] / _ABSURD if self.sizes and not self.stated else 0

    def read(self, cell: object) -> float:
        """A cell's number, or NaN if it is missing.

        Raises `UnreadableError` if it is no finite number.
        """
        if isinstance(cell, bytes):
            cell = cell.decode(errors="replace")
        number = to_number(cell)
        if isinstance(cell, str) and (number is None or 1 <= abs(number) < self.least_with_point):
            written, unit = self._written(cell.strip())
            if unit:
                return written
            number = written if not math.isnan(written) else number
        if number is None:
            raise UnreadableError(_NO_NUMBER)
        if abs(number) > self.most_without_sign:
            raise UnreadableError(
                "is far beyond this column's percentages, where 15% is 0.15. Add its % sign."
            )
        return number

    def attempt(self, cell: object) -> float:
        """As `read`, but with infinity for a cell that cannot be read."""
        try:
            return self.read(cell)
        except UnreadableError:
            return math.inf

    def refusal(self, cell: object, column: str, row: int) -> TomrtError:
        try:
            self.read(cell)
        except UnreadableError as problem:
            return not_a_number(cell, column, row, str(problem))
        return not_a_number(cell, column, row)

    def _written(self, text: str) -> tuple[float, str]:
        """The number and its unit, or else NaN."""
        only_point = self.stated and self.decimal == "."
        if not only_point and _BARE_COMMA.fullmatch(text):  # The usual case, quickly.
            readings = {",": float(text.replace(",", "."))}
            if _TWO_WAY_DIGITS.fullmatch(text):
                readings["."] = float(text.replace(",", ""))
            return self._chosen(readings, ","), ""
        found = {mark: match for mark in MARKS if (match := _compiled(PATTERNS[mark]).match(text))}
        if only_point and "." not in found:
            found = {}
        if not found:
            is_zero = (
                _compiled(_ACCOUNTING_ZERO).fullmatch(text) and (unit := unit_in(text)) != PERCENT
            )
            return (0.0, unit) if is_zero else (math.nan, "")
        match = next(iter(found.values()))
        frame = f"{text[: match.start(1)]}#{text[match.end(1) :]}"
        units = {_SIGNS.get(name, name) for name in _compiled(_UNIT).findall(frame)}
        signs = re.sub(r"[.,]-|\s", "", _compiled(_UNIT).sub("", frame)).replace("\u2212", "-")
        if signs not in _SIGNED or len(units) > 1:
            return math.nan, ""
        unit = units.pop() if units else ""
        if unit and self.unit and unit != self.unit:
            raise UnreadableError(f"is in {unit}, and the column is in {self.unit}. Convert it.")
        shift = 2 if unit == PERCENT and self._takes_shares() else 0
        # In 1.234,- the dash stands for the cents.
        readings = {
            mark: _value(_SIGNED[signs] + each[1], mark, shift)
            for mark, each in found.items()
            if len(found) == 1 or f"#{mark}-" in frame or not re.search("#[.,]-", frame)
        }
        number = self._chosen(readings, "," if "," in match[1] else ".")
        return (number, unit) if math.isfinite(number) else (math.nan, "")

    def _takes_shares(self) -> bool:
        """Whether 15% is 0.15. A column of bare numbers from 0 to 100 wants 15."""
        if self.unit == PERCENT or (self.sizes and self.sizes[1] <= 1.001):
            return True
        if self.sizes and self.sizes[1] > 10:
            return False
        raise UnreadableError(
            "has a % sign, and training's cells had none. Write it as a bare number, as they were."
        )

    def _chosen(self, readings: dict[str, float], mark: str) -> float:
        if len(set(readings.values())) == 1:
            return next(iter(readings.values()))
        small, large = sorted(readings.values(), key=abs)
        is_decimal = mark in (self.decimal or ".")
        if self.sizes and not self.stated:
            least, most = self.sizes
            if abs(small) < least / _ABSURD and least / 2 <= abs(large) <= 2 * most:
                return large
            if abs(large) > most * _ABSURD and least / 2 <= abs(small) <= 2 * most:
                return small
        if mark == "," and not self.decimal:
            raise UnreadableError(TWO_READINGS)
        return small if is_decimal else large


TWO_READINGS = (
    "has a mark that may be for decimals or thousands. "
    "Pass --decimal , or --decimal . to say which is the decimal mark, or write it plainly."
)


def _value(digits: str, mark: str, shift: int) -> float:
    plain, _, power = re.sub(f"[^-+0-9e{mark}]", "", digits.lower()).partition("e")
    return float(f"{plain.replace(',', '.')}e{int(power or 0) - shift}")


def unit_in(text: str) -> str:
    """The percent sign or currency that a number is written with, if any."""
    found = _compiled(_UNIT).search(text)
    return _SIGNS.get(found[0], found[0]) if found else ""


def check_mark(mark: str | None) -> None:
    if mark not in (None, *MARKS):
        raise TomrtError(f"the decimal mark is '.' or ',', not {mark!r}. Correct --decimal.")


def as_sure_text(number: float, mark: str = ".") -> str:
    """Text that is this number under either decimal mark."""
    text = repr(float(number))
    return (text + "0" if _TWO_WAY_DIGITS.fullmatch(text) else text).replace(".", mark)


def not_a_number(cell: object, column: str, row: int, problem: str = _NO_NUMBER) -> TomrtError:
    shown = reprlib.repr(cell.item() if isinstance(cell, np.generic) else cell)[:60]
    return TomrtError(f"column {column!r}, row {row + 1}: {shown} {problem}")
