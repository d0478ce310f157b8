from collections.abc import Callable, Sequence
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
    def predictions(self, cells: NDArray[Any], /) -> NDArray[np.float64]: ...
    def plan_arrays(self) -> dict[str, Any]: ...
    def walk(self, ends: NDArray[Any], turns: NDArray[Any]) -> NDArray[np.float64]: ...

class Transform:
    def __init__(
        self,
        code: Sequence[tuple[Any, ...]],
        registers: int,
        entries: NDArray[np.float64],
        table: NDArray[Any],
        member: int,
        keys: tuple[Any, ...],
        threads: int,
    ) -> None: ...
    def apply(self, values: NDArray[Any], cells: NDArray[Any], /) -> NDArray[np.float64]: ...
    def counted(
        self, values: NDArray[Any], cells: NDArray[Any], /
    ) -> tuple[NDArray[np.float64], int, int, int, int]:
        """And how many rows have unknown keys, and how many meet each counted condition."""

class History:
    def __init__(self, shape: object, weights: object, instruction_set: str) -> None: ...
    def states(
        self, windows: object, threads: int
    ) -> tuple[NDArray[np.float32], NDArray[np.float32]]: ...

class Interpolation:
    def __init__(
        self,
        cells: NDArray[np.float32],
        knots: NDArray[np.float32],
        firsts: NDArray[Any],
        counts: NDArray[Any],
        labels: NDArray[Any],
        points: int,
        scaled_sum: bool,
        factor: float,
        instruction_set: str,
        /,
    ) -> None: ...

class TomWeights:
    def __init__(
        self,
        arrays: dict[str, tuple[NDArray[np.float32], NDArray[np.float32]]],
        encoder_blocks: int,
        core_blocks: int,
        decoder_blocks: int,
        threads: int,
        instruction_set: str,
        /,
    ) -> None: ...

class EncoderPass:
    def __init__(
        self,
        weights: TomWeights,
        variables: NDArray[Any],
        counts: NDArray[Any],
        points: NDArray[np.float32],
        tables: tuple[Interpolation, ...],
        /,
    ) -> None: ...
    def sums(self) -> NDArray[np.float32]: ...
    def backward(self, of_sums: NDArray[np.float32], /) -> None: ...

class CorePass:
    def __init__(
        self,
        weights: TomWeights,
        sums: NDArray[np.float32],
        kept: Sequence[NDArray[np.float32]],
        penalty: float,
        /,
    ) -> None: ...
    def states(self) -> NDArray[np.float32]: ...
    def rectified(self) -> NDArray[np.float32]: ...
    def backward(
        self, of_states: NDArray[np.float32], of_rectified: NDArray[np.float32], /
    ) -> NDArray[np.float32]: ...

class DecoderPass:
    def __init__(self, core: CorePass, variables: NDArray[Any], counts: list[int], /) -> None: ...
    def outputs(self) -> NDArray[np.float32]: ...
    def backward(self, of_outputs: NDArray[np.float32], /) -> NDArray[np.float32]: ...

def window_features(
    settings: object, windows: object, steps: NDArray[Any], threads: int, instruction_set: str
) -> tuple[NDArray[np.float32], NDArray[np.float32], NDArray[np.float32]]: ...
def copy_checked(
    source: NDArray[Any], destination: NDArray[Any], threads: int
) -> tuple[bool, bool]: ...
def most_likely(probabilities: NDArray[np.float64]) -> NDArray[np.intp]: ...
def instruction_sets() -> list[str]: ...
def tabulate(
    task: Folded, table_bytes: int
) -> list[tuple[NDArray[np.float32], NDArray[np.float32]]] | None: ...
def scratch_floats(width: int, outputs: int, rows: int, /) -> int: ...
def fma_peak(instruction_set: str) -> float: ...
def relu_matmul(
    rows: NDArray[np.float32], weight: NDArray[np.float32], instruction_set: str, repeats: int = 1
) -> NDArray[np.float32]: ...
def most_ramps(width: int) -> int: ...
