from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .folded import Folded

class PackedMatrices:
    def __init__(self, weights: NDArray[np.float32]) -> None: ...

class Engine:
    def __init__(
        self,
        task: Folded,
        table_bytes: int,
        threads: int,
        instruction_set: str,
        pack: Callable[[NDArray[np.float32]], PackedMatrices] | None = None,
    ) -> None: ...
    @property
    def nbytes(self) -> int: ...
    @property
    def direct_columns(self) -> int: ...
    def answers(self, cells: NDArray[Any]) -> NDArray[np.float64]: ...
    def walk(self, ends: NDArray[Any], turns: NDArray[Any]) -> NDArray[np.float64]: ...

def instruction_sets() -> list[str]: ...
def tabulate(
    task: Folded, table_bytes: int
) -> list[tuple[NDArray[np.float32], NDArray[np.float32]]] | None: ...
def fma_peak(instruction_set: str) -> float: ...
def relu_matmul(
    rows: NDArray[np.float32], weight: NDArray[np.float32], instruction_set: str, repeats: int = 1
) -> NDArray[np.float32]: ...
