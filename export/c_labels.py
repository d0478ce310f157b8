"""A task's labels as the tables that csrc/labels.h searches."""

import re
import unicodedata
from collections.abc import Iterable, Mapping
from decimal import Decimal

import numpy as np

from tomrt.cells.labels import LabelCodes
from tomrt.cells.notation import PERCENT, UNITS
from tomrt.cells.values import NUMBER_PATTERN
from tomrt.export.c_constants import Constants
from tomrt.schema.fields import Category
from tomrt.schema.tasks import Schema

# No letter past this has a case or a decomposition.
_LAST_FOLDED = 0x2FFFF
_EXPONENT_BIAS, _SPARE_LETTERS = 0x10000, 64


def label_tables(constants: Constants, schema: Schema) -> tuple[str, str, int]:
    """The names of each column's labels and of their alphabet, and the room for one label."""
    columns, letters, longest = [], set[str](), 0
    for column in schema.given:
        labels = column.labels if isinstance(column, Category) else ()
        codes = LabelCodes(labels, column.name in schema.task_columns)
        loose = {_key(text): int(code) for text, code in codes.loose.items()}
        loose |= {t: loose[_key(n)] for t, n in [("true", "1"), ("false", "0")] if _key(n) in loose}
        exact = {text: int(code) for text, code in codes.as_written.items()}
        columns.append((_texts(constants, exact), _texts(constants, loose), codes.are_identifiers))
        letters |= set("".join(loose))
        longest = max([longest, *map(len, exact), *map(len, loose)])
    foldings = _foldings(letters)
    units = _texts(constants, {unit: 2 * (unit == PERCENT) for unit in UNITS})
    alphabet = len(foldings), constants.structs("Folding", foldings), units
    names = constants.structs("Labels", columns), constants.structs("Alphabet", [alphabet])
    return *names, longest + _SPARE_LETTERS


def _key(loose: str) -> str:
    """The text under which a label is found, whatever its case or its way of writing a number."""
    if not re.fullmatch(NUMBER_PATTERN, loose):
        return _folded(loose)
    negative, parts, exponent = Decimal(loose).as_tuple()
    digits = "".join(map(str, parts))
    kept = digits.rstrip("0")
    exponent = int(exponent) + len(digits) - len(kept) if kept else 0
    return f"{'-' * negative}{kept}e{chr(exponent + _EXPONENT_BIAS)}"


def _folded(text: str) -> str:
    return unicodedata.normalize("NFD", unicodedata.normalize("NFD", text).casefold())


def _texts(constants: Constants, codes: Mapping[str, int]) -> tuple[object, ...]:
    texts = sorted(codes)
    return (
        len(texts),
        constants.array("Letter", list(map(ord, "".join(texts)))),
        constants.array("int", np.cumsum([0, *map(len, texts)]) if texts else []),
        constants.array("int", [codes[text] for text in texts]),
    )


def _foldings(letters: set[str]) -> list[tuple[object, ...]]:
    """Each letter that folds into these letters, with what it folds to and its combining class."""
    found: list[tuple[object, ...]] = []
    others: Iterable[int] = range(128, _LAST_FOLDED) if letters else ()
    for letter in map(chr, others):
        parts, combining = _folded(letter), unicodedata.combining(letter)
        if (parts != letter or combining) and letters.issuperset(parts):
            found.append((ord(letter), [*map(ord, parts), 0, 0, 0][:4], combining))
    return found
