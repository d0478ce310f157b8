"""Find a cell among a column's labels."""

import math
import re
from collections.abc import Iterable, Sequence
from functools import cached_property

from tomrt.cells.notation import Notation, unit_in
from tomrt.cells.values import MISSING_WORDS, NUMBER, is_missing, loose_label, text_of
from tomrt.schema.fields import Label

UNSEEN = -1.0
# As a program prints a number. Only such a label can have lost its zeros on the way.
_PLAIN_NUMBER = re.compile(r"-?(0|[1-9][0-9]*)(\.0|\.[0-9]*[1-9])?")
_PADDED_FRACTION = re.compile(r"[-+]?[0-9]*\.[0-9]+0")


def usual_cases(texts: Iterable[str]) -> set[str]:
    """Each text as it is, in small letters, in capitals and capitalised."""
    cases = str.lower, str.upper, str.title, str.capitalize
    return {written for text in texts for written in (text, *(case(text) for case in cases))}


class LabelCodes:
    """Looks a cell up among labels: as written, or loosely if only one label fits.

    Among identifiers, such as members' labels, the text 007 is never 7, and 1.10 and 1.1 differ.
    But 7 may be 007, as a spreadsheet or pandas would leave it.
    """

    def __init__(self, labels: Sequence[Label], are_identifiers: bool = False) -> None:
        self.exact: dict[object, float] = {label: float(i) for i, label in enumerate(labels)}
        self.written = [str(label) for label in labels]
        self.as_written = {text: float(i) for i, text in enumerate(self.written)}
        self.are_identifiers = are_identifiers

    @cached_property
    def loose(self) -> dict[str, float]:
        found: dict[str, float] = {}
        for code, label in enumerate(self.written):
            key = loose_label(label)
            if self.are_identifiers and _PADDED_FRACTION.fullmatch(label):
                continue
            found[key] = UNSEEN if key in found else float(code)
        return found

    @cached_property
    def by_value(self) -> "LabelCodes":
        return LabelCodes(self.written)

    def code(self, cell: object) -> float:
        """The label's position, NaN for a missing cell, or UNSEEN."""
        if is_missing(cell):
            return math.nan
        text = text_of(cell).strip()
        if text in self.as_written:
            return self.as_written[text]
        is_text = isinstance(cell, str | bytes)
        if self.are_identifiers and NUMBER.fullmatch(bare := text.lower().removeprefix("'")):
            if is_text and not _PLAIN_NUMBER.fullmatch(bare):
                return self.as_written.get(bare, UNSEEN)
            if (code := self.as_written.get(bare.removesuffix(".0"))) is not None:
                return code
            if not is_text:  # A number has no spelling.
                return self.by_value.code(cell)
        if (code := self.loose.get(loose_label(text))) is not None:
            return code
        if text.lower() in MISSING_WORDS:
            return math.nan
        # Training takes $5 and 1,5 as the labels 5 and 1.5.
        number = Notation(".", unit_in(text)).attempt(text)
        is_exact = abs(number) < 2**53  # Past that, a float stands for several IDs.
        return self.loose.get(loose_label(number), UNSEEN) if is_exact else UNSEEN
