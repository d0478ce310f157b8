"""Made-up rows for checking one way of running a task against another."""

import numpy as np
from numpy.typing import NDArray

from tomrt.kernels.folded import Folded

# The most that a prediction may differ from PyTorch's, at each precision.
TOLERANCES = {"float32": 1e-4, "float16": 1e-2}


def probe_cells(
    task: Folded, rows: int, missing: float = 0.15, seed: int = 0
) -> NDArray[np.float64]:
    """Cells spread like standardised columns, some beyond the training range and some missing."""
    return random_cells(task.column_scaling, task.column_sizes, rows, missing, seed)


def random_cells(
    scaling: NDArray[np.float64],
    sizes: NDArray[np.integer],
    rows: int,
    missing: float = 0.15,
    seed: int = 0,
) -> NDArray[np.float64]:
    """As `probe_cells`, for columns with this scaling and so many labels. A number has none."""
    rng = np.random.default_rng(seed)
    centre, scale, _, _ = scaling
    shape = (rows, len(centre))
    cells: NDArray[np.float64] = centre + scale * rng.standard_normal(shape)
    if sizes.any():
        codes = rng.integers(np.maximum(sizes, 1), size=shape)
        cells = np.where(sizes > 0, codes, cells)
    if missing:
        cells[rng.random(shape) < missing] = np.nan
    return cells


def difference(task: Folded, found: NDArray[np.floating], expected: NDArray[np.floating]) -> float:
    """The worst gap, in probability or in a target's standard deviations. NaN is infinite."""
    if found.shape != expected.shape:
        return np.inf
    units = np.repeat(task.target_scaling[1], np.maximum(task.target_sizes, 1))
    return float(np.nan_to_num(np.abs(found - expected) / units, nan=np.inf).max(initial=0))
