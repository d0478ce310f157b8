"""Read a split column, which marks each row as train, val or test."""

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tomrt.base.errors import TomrtError
from tomrt.cells.columns import to_codes, try_numbers
from tomrt.cells.labels import LabelCodes

TRAIN, VAL, TEST = range(3)


def read_split(array: pa.Array, name: str, target: pa.Array) -> NDArray[np.int8]:
    codes = to_codes(array, LabelCodes(("train", "val", "test")))
    if np.isnan(codes).any():  # An empty row has no target either, and is skipped for that.
        codes = np.where(np.isnan(codes) & np.isnan(try_numbers(target)), TRAIN, codes)
    if not (known := codes >= 0).all():
        row = int(known.argmin())
        raise TomrtError(
            f"column {name!r}, row {row + 1}: {array[row].as_py()!r} is not a split. "
            "Write train, val or test."
        )
    return codes.astype(np.int8)
