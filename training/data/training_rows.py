"""`Rows`: cells with their known targets, as a network or a teacher learns them."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from tomrt.training.data.weights import Weights, of_rows

Members = NDArray[np.intp]


# The member of a row that is for none that the family knows.
UNKNOWN = -1


@dataclass(frozen=True)
class Rows:
    """Scaled numbers and label codes, with NaN for missing cells."""

    cells: NDArray[np.float32]
    targets: NDArray[np.float32]
    weights: Weights = None
    # A lone table is a family of one.
    members: Members = None  # type: ignore[assignment]

    def __post_init__(self) -> None:
        if self.members is None:
            object.__setattr__(self, "members", np.broadcast_to(np.intp(0), len(self)))

    def __len__(self) -> int:
        return len(self.cells)

    def part(self, rows: slice | np.ndarray) -> "Rows":
        weights = of_rows(self.weights, rows)
        if isinstance(rows, np.ndarray) and rows.dtype != bool:  # `take` is several times faster.
            cells, targets = self.cells.take(rows, axis=0), self.targets.take(rows, axis=0)
            return Rows(cells, targets, weights, self.members[rows])
        return Rows(self.cells[rows], self.targets[rows], weights, self.members[rows])

    def joined(self, other: "Rows") -> "Rows":
        """These rows and then the other's. Any weights are dropped."""
        cells = np.vstack([self.cells, other.cells])
        targets = np.vstack([self.targets, other.targets])
        return Rows(cells, targets, None, np.concatenate([self.members, other.members]))

    def at_most(self, count: int) -> "Rows":
        """An even sample of no more than this many rows."""
        return self.part(slice(None, None, max(1, -(-len(self) // count))))


def by_member(members: Members) -> Iterator[tuple[int, NDArray[np.intp]]]:
    """Each member that has rows, with the indices of those."""
    order = np.argsort(members, kind="stable")
    found, starts = np.unique(members[order], return_index=True)
    return zip(found.tolist(), np.split(order, starts[1:]), strict=False)
