"""The csMTL paper's synthetic domains. It gives their form and T0; the other tasks are ours."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

# T1 and T2 each share one of T0's two clauses, and the rest share none.
LOGIC_CLAUSES = [(0, 2), (0, 4), (2, 6), (4, 6), (6, 8), (4, 8)]
# A band through the centre of the unit square, turned further from T0's with each task.
BAND_DEGREES = [0, 10, -20, 35, -50, 70, 90]


def logic(x: np.ndarray) -> np.ndarray:
    high = x > 0.5
    return np.column_stack(
        [(high[:, a] | high[:, a + 1]) & (high[:, b] | high[:, b + 1]) for a, b in LOGIC_CLAUSES]
    )


def band(x: np.ndarray) -> np.ndarray:
    angles = np.radians(45 + np.array(BAND_DEGREES))
    return np.abs((x - 0.5) @ np.stack([-np.sin(angles), np.cos(angles)])) < 0.22


@dataclass(frozen=True)
class Domain:
    label: Callable[[np.ndarray], np.ndarray]
    inputs: int
    hidden: int
    primary_rows: int
    secondary_rows: int
    tuning_rows: int
    test_rows: int


DOMAINS = {
    "Band": Domain(band, 2, 30, 10, 50, 10, 200),
    "Logic": Domain(logic, 10, 20, 30, 200, 20, 1_000),
}
