from typing import Any, overload

import numpy as np
from numpy.typing import NDArray

class RecordReader:
    def __init__(
        self, names: tuple[str, ...], codes: tuple[dict[object, float] | None, ...]
    ) -> None: ...
    def read(self, rows: object) -> NDArray[np.float64] | None: ...

class Columns:
    @overload
    def __init__(self, columns: list[Any]) -> None: ...
    @overload
    def __init__(self, table: Any, places: list[int]) -> None: ...

class TableReader:
    def __init__(self, kinds: list[str | list[str]]) -> None: ...
    def read(
        self, columns: Columns, start: int, stop: int, threads: int
    ) -> tuple[NDArray[np.float64], list[int]]: ...
