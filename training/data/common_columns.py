"""Join the same column of several tables into one array, if they agree on what it holds."""

from collections.abc import Mapping, Sequence

import numpy as np
import pyarrow as pa

from tomrt.base.errors import TomrtError
from tomrt.cells.arrays import is_date, is_numeric, is_text, to_array
from tomrt.cells.columns import try_numbers
from tomrt.training.data.column_kinds import FEW_VALUES, are_measurements


def check_kinds(name: str, arrays: Mapping[str, pa.Array], is_target: bool) -> None:
    """Refuse a column that has measurements in one table and labels in another."""
    found: dict[str | None, str] = {}
    for table, array in arrays.items() if len(arrays) > 1 else ():
        found.setdefault(_plain_kind(array, is_target), table)
    if "labels" in found and "numbers" in found:
        flag = "--classification or --regression" if is_target else "--categorical"
        raise TomrtError(
            f"{name!r} holds numbers in {found['numbers']!r} and labels in {found['labels']!r}. "
            f"Correct one, settle it with {flag}, or pass --no-family."
        )


def _plain_kind(array: pa.Array, is_target: bool) -> str | None:
    """Whether an array holds "labels" or "numbers", or None if it could be either."""
    numbers = np.empty(0) if is_date(array) else try_numbers(array)
    seen = numbers[np.isfinite(numbers)]
    values = np.unique(seen)
    is_flag = is_target and len(seen) >= FEW_VALUES and np.array_equal(values, [0, 1])
    if is_flag or np.isinf(numbers).sum() > max(len(seen), 2):
        return "labels"
    return "numbers" if are_measurements(values) else None


def concatenated(given: Sequence[pa.Array | None], lengths: Sequence[int]) -> pa.Array:
    """The arrays end to end in one type, with missing cells for the tables that lack the column."""
    arrays = [a if a is not None and a.null_count < len(a) else None for a in given]
    present = [array for array in arrays if array is not None]
    if len(given) == 1 and present:
        return present[0]
    as_categories = bool(present) and all(pa.types.is_dictionary(a.type) for a in present)
    arrays = [a.dictionary_decode() if a and pa.types.is_dictionary(a.type) else a for a in arrays]
    kind = _common_type(list({array.type: array for array in arrays if array is not None}.values()))
    parts = zip(arrays, lengths, strict=True)
    whole = pa.concat_arrays([pa.nulls(n, kind) if a is None else _cast(a, kind) for a, n in parts])
    return whole.dictionary_encode() if as_categories else whole


def _common_type(samples: Sequence[pa.Array]) -> pa.DataType:
    if len(samples) == 1:
        return samples[0].type
    if all(is_numeric(sample) or pa.types.is_boolean(sample.type) for sample in samples):
        whole = all(pa.types.is_integer(s.type) or pa.types.is_boolean(s.type) for s in samples)
        return pa.int64() if samples and whole else pa.float64()
    zones = [getattr(sample.type, "tz", None) for sample in samples]
    if not all(map(is_date, samples)) or (any(zones) and not all(zones)):
        return pa.large_string()  # Each cell then says whether it has an offset.
    return pa.timestamp("us", zones[0])


def _cast(array: pa.Array, kind: pa.DataType) -> pa.Array:
    if array.type != kind and pa.types.is_duration(array.type):
        array = to_array(try_numbers(array))
    if (
        array.type != kind
        and kind == pa.large_string()
        and not (is_text(array) or is_numeric(array))
    ):
        array = to_array([None if cell is None else str(cell) for cell in array.to_pylist()])
    return array if array.type == kind else array.cast(kind, safe=False)
