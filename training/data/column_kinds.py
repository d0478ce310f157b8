"""Decide what each column is: a number, a category, or of no use."""

import re
import shlex
import unicodedata
from collections import Counter
from dataclasses import replace

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tomrt.base.errors import TomrtError, listed
from tomrt.base.limits import MAX_CATEGORIES, MAX_CLASSES
from tomrt.cells.arrays import distinct, is_numeric
from tomrt.cells.columns import to_codes, to_days, to_numbers, try_numbers
from tomrt.cells.dates import stated_order
from tomrt.cells.label_counts import Column, count_labels, merged_spellings, typed
from tomrt.cells.labels import LabelCodes, usual_cases
from tomrt.cells.notation import not_a_number
from tomrt.cells.values import loose_label
from tomrt.kernels.formulas import in_cycle
from tomrt.schema.fields import Category, Field, Label, Number
from tomrt.training.data.leakage import is_row_id
from tomrt.training.data.outliers import inlier_range

# In standard deviations. A large table has enough rows far out to learn from.
CLIP, WIDE_CLIP, WIDE_FROM_ROWS = 4.0, 16.0, 6_000
# Up to this many distinct whole numbers in a target are taken for classes.
FEW_VALUES = 20
# A class with fewer rows gets a note.
_RARE_ROWS = 5
# So many distinct numbers among at most so many words suggest that the words mean a missing cell.
_LEAST_VALUES, _MOST_WORDS = 5, 3
_OPEN_ENDED = re.compile(r"\s*([0-9]+ ?\+|[<>\u2264\u2265]=? ?[0-9]+)\s*")


def numbers_in(
    column: Column, cure: str, notes: list[str] | None = None
) -> NDArray[np.float64] | None:
    """The column as numbers, or None if it holds labels. Numbers with a stray word are an error."""
    if pa.types.is_boolean(column.array.type) or pa.types.is_dictionary(column.array.type):
        return None
    numbers = try_numbers(column.array)
    bad, good = np.isinf(numbers), np.isfinite(numbers)
    if not bad.any():
        return numbers
    # Among a few values, 5+ or a common word is a label, and a rare word is a typo.
    rare = bad.sum() <= max(1, good.sum() / 100)
    if rare and not is_numeric(column.array):
        rare = not all(_OPEN_ENDED.fullmatch(str(x)) for x in column.array.filter(bad).to_pylist())
    mostly_numbers = good.sum() >= 9 * bad.sum() and (rare or len(np.unique(numbers[good])) > 10)
    if is_numeric(column.array) or mostly_numbers:
        first = int(bad.argmax())
        error = not_a_number(column.array[first].as_py(), column.name, int(column.rows[first]))
        raise TomrtError(f"{error} If the column holds labels, name it in {cure}.")
    values = np.unique(numbers[good])
    if (
        len(values) >= _LEAST_VALUES
        and len(words := count_labels(column.array.filter(bad))) <= _MOST_WORDS
    ):
        word = str(words.most_common(1)[0][0]) if words else ""
        found = f"{column.name!r} holds numbers, but for {listed(words)}"
        advice = f"If that means a missing cell, pass --na {shlex.quote(word)}"
        if are_measurements(values):
            raise TomrtError(f"{found}. {advice}. If the column holds labels, name it in {cure}.")
        if notes is not None and not _OPEN_ENDED.fullmatch(word):
            notes.append(f"{found}, and was taken as labels. {advice}")
    return None


def are_measurements(values: NDArray[np.float64]) -> bool:
    """Whether these distinct numbers are too many or too fine to be labels."""
    has_fractions = len(values) > FEW_VALUES / 2 and (values != values.round()).any()
    return bool(has_fractions or len(values) > 2 * FEW_VALUES)


def looks_like_classes(column: Column, numbers: NDArray[np.float64]) -> bool:
    """Whether a target written in digits is more likely a class than a quantity."""
    values, counts = np.unique(numbers[~np.isnan(numbers)], return_counts=True)
    if len(values) <= 2:
        return True
    if (values != np.round(values)).any() or counts.mean() < 2:
        return False
    if len(values) <= FEW_VALUES:
        return True
    numbered = values[0] in (0, 1) and values[-1] - values[0] == len(values) - 1
    if numbered and counts.min() >= max(5, counts.max() / 2):
        return True
    return any(re.fullmatch(r"0[0-9]+", str(cell)) for cell in distinct(column.array)[0])


def number_field(
    name: str, numbers: NDArray[np.float64], is_target: bool = False, whole: bool = False
) -> Number:
    """Describe a column of numbers.

    Outliers do not count towards its scale, unless it is `whole`.
    """
    clip = np.inf if is_target else WIDE_CLIP if len(numbers) > WIDE_FROM_ROWS else CLIP
    seen = numbers[~np.isnan(numbers)]
    with np.errstate(over="ignore", invalid="ignore"):
        seen = seen if whole else seen.clip(*inlier_range(seen, is_target))
        centre, deviation = float(seen.mean()), float(seen.std())
    if not np.isfinite(deviation):
        raise TomrtError(f"column {name!r} holds numbers too large to scale. Use a larger unit.")
    scale = deviation if seen.min() < seen.max() and deviation > 0 else 1.0
    # The network learns nothing outside the training range, so later values stop at its ends.
    ends = np.clip((np.array([seen.min(), seen.max()]) - centre) / scale, -clip, clip)
    low, high = ends.astype(np.float32).tolist()
    return Number(name, centre, scale, low, high)


def category_field(name: str, labels: list[Label], notes: list[str]) -> Category:
    """Describe a column of labels, with a note on any that look alike."""
    looks = {x: loose_label(unicodedata.normalize("NFKC", str(x)).rstrip(".")) for x in labels}
    alike = Counter(looks.values())
    if twins := sorted(str(label) for label in labels if alike[looks[label]] > 1):
        notes.append(f"{name!r} has labels that look alike and stay apart: {listed(twins, 6)}")
    return Category(name, tuple(sorted(typed(labels))))


def is_identifier(column: Column) -> bool:
    """Whether a context names things, as labels or repeated whole numbers do, or measures them."""
    numbers = numbers_in(column, "--categorical")
    if numbers is None:
        return True
    seen = numbers[~np.isnan(numbers)]
    return bool((seen == seen.round()).all() and len(seen) >= 5 * len(np.unique(seen)))


def class_field(column: Column, notes: list[str]) -> Category:
    """Describe a target of classes. Raises TomrtError if they are too few or too many."""
    counts = merged_spellings(column, count_labels(column.array), notes)
    labels = list(counts)
    if len(labels) < 2:
        raise TomrtError(
            f"target {column.name!r} has {f'one class, {labels[0]!r}' if labels else 'no values'}. "
            "Add rows of another class, or choose another target."
        )
    if len(labels) > MAX_CLASSES:
        raise TomrtError(
            f"target {column.name!r} has {len(labels):,} classes, and the limit is "
            f"{MAX_CLASSES:,}. If it is a quantity, name it in --regression."
        )
    if rare := [label for label in labels if counts[label] < min(_RARE_ROWS, counts.total() / 20)]:
        notes.append(
            f"{column.name!r} has under {_RARE_ROWS} rows of {listed(rare, 6)}, "
            "which will seldom be predicted"
        )
    return category_field(column.name, labels, notes)


def input_field(
    column: Column, train: NDArray[np.intp], categorical: bool, keep: bool, notes: list[str]
) -> Number | Category | None:
    """Describe an input from its training rows, or give None and a note if it is left out.

    With `keep`, it stays even if it is constant or numbers the rows.
    """
    name, constant = column.name, f"left out {column.name!r}: it has the same value in every row"
    numbers = None if categorical else numbers_in(column, "--categorical")
    if numbers is not None and not np.isnan(seen := numbers[train]).all():
        if not keep and seen.min() == seen.max():
            notes.append(constant)
        elif not keep and is_row_id(
            name, numbers[in_order := np.sort(train)], column.rows[in_order]
        ):
            notes.append(f"left out {name!r}: it numbers the rows, like an ID (--numeric keeps it)")
        else:
            return number_field(name, seen)
        return None
    counts = merged_spellings(column, seen_labels := count_labels(column.array.take(train)), notes)
    if not keep and len(counts) == 1 and counts.total() == len(train):
        notes.append(constant)
        return None
    if not counts:
        notes.append(f"left out {name!r}: it has no values in the training rows")
        return None
    if not categorical and len(counts) > max(FEW_VALUES, counts.total() / 2):
        notes.append(f"left out {name!r}: most of its values occur once (--categorical keeps it)")
        return None
    if len(counts) > MAX_CATEGORIES:
        notes.append(f"{name!r} keeps its {MAX_CATEGORIES:,} most frequent categories")
    found = category_field(name, [label for label, _ in counts.most_common(MAX_CATEGORIES)], notes)
    others = set(map(str, seen_labels.keys() - counts.keys()))
    others -= usual_cases(map(str, counts)) if others else set()
    return replace(found, spellings=tuple(sorted(others))[:MAX_CATEGORIES])


def encode_column(column: Column, field: Field, dates: str | None = None) -> NDArray[np.float64]:
    """A column's cells as a field's unscaled numbers or label codes, with NaN for the rest."""
    if isinstance(field, Number) and field.source:
        days = to_days(
            column.array, stated_order(field.order, dates), column.name, column.rows, field.zone
        )
        return in_cycle(days, field.period)
    if isinstance(field, Number):
        return to_numbers(column.array, column.name, column.rows)
    codes = to_codes(column.array, LabelCodes(field.labels))
    return np.where(codes >= 0, codes, np.nan)
