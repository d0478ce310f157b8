"""Find the labels in a column, and which of them are spellings of one another."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tomrt.base.errors import listed
from tomrt.cells.arrays import distinct
from tomrt.cells.labels import LabelCodes
from tomrt.cells.values import MISSING_WORDS, is_missing, loose_name
from tomrt.schema.fields import Category, Label

# Labels up to this long may be codes whose case matters.
_CODE_LENGTH = 2


@dataclass(frozen=True)
class Column:
    """A column's cells outside the test rows, with each one's row in the user's table."""

    name: str
    array: pa.Array
    rows: NDArray[np.intp]
    exact_labels: bool = False


def count_labels(array: pa.Array) -> Counter[Label]:
    """How often each label occurs, leaving out missing cells."""
    cells, index = distinct(array)
    counts: Counter[Any] = Counter()
    for cell, count in zip(cells, np.bincount(index, minlength=len(cells)).tolist(), strict=True):
        if count and not is_missing(cell):
            is_number = isinstance(cell, int | float) and -(2**63) <= cell < 2**63
            counts[cell if is_number else unicodedata.normalize("NFC", str(cell).strip())] += count
    real = Counter({k: n for k, n in counts.items() if str(k).lower() not in MISSING_WORDS})
    # Among two-letter codes, NA is Namibia or North America.
    if "NA" in counts and real and all(re.fullmatch("[A-Z]{2}", str(label)) for label in real):
        real["NA"] = counts["NA"]
    return real


def merged_spellings(column: Column, counts: Counter[Label], notes: list[str]) -> Counter[Label]:
    """The counts, with labels that differ only in case or spacing merged into the commonest.

    Short codes such as Aa and aa may be different things. They stay apart if both are common,
    unless the column's longer labels show that it was typed loosely.
    """
    groups: dict[str, list[Label]] = {}
    for label in sorted(counts, key=lambda label: (-counts[label], str(label))):
        groups.setdefault(loose_name(label), []).append(label)
    groups = {
        key: group for key, group in groups.items() if len(group) > 1 and not column.exact_labels
    }
    loosely_typed = any(len(key) > _CODE_LENGTH for key in groups)
    merged, changed = counts.copy(), []
    for first, *others in groups.values():
        if loosely_typed or 5 * counts[others[0]] <= counts[first]:
            merged[first] += sum(merged.pop(other) for other in others)
            changed += others
    if changed:
        notes.append(
            f"{column.name!r}: took {listed(changed, 6)} as other spellings of its labels "
            "(--exact-labels keeps them apart)"
        )
    return merged


def typed(labels: list[Label]) -> list[Label]:
    """Text labels as numbers or booleans, if all of them would be written back the same."""
    if all(isinstance(label, str) for label in labels):
        texts = [str(label) for label in labels]
        if set(texts) <= {"True", "False"}:
            return [text == "True" for text in texts]
        if all(re.fullmatch(r"0|-?[1-9][0-9]{0,17}", text) for text in texts):
            return [int(text) for text in texts]
        decimals = all(re.fullmatch(r"-?[0-9]+\.[0-9]+", text) for text in texts)
        if decimals and all(repr(float(text)) == text != "-0.0" for text in texts):
            return [float(text) for text in texts]
    return labels if len(set(map(type, labels))) == 1 else [str(label) for label in labels]


def with_labels(field: Category, labels: Iterable[Label]) -> Category:
    """The field with those of the labels that it lacks, after its own."""
    codes, written = LabelCodes(field.labels), {str(label) for label in field.labels}
    listed_now = list(labels)
    # A label may match loosely only if the new labels do not also have the exact one.
    exact = {codes.code(label) for label in listed_now if str(label) in written}
    new = [
        x
        for x in listed_now
        if str(x) not in written and not (codes.code(x) >= 0 and codes.code(x) not in exact)
    ]
    if not new:
        return field
    return Category(field.name, tuple(typed([str(label) for label in (*field.labels, *new)])))
