import numpy as np
from numpy.typing import NDArray

class RecordReader:
    def __init__(
        self, names: tuple[str, ...], codes: tuple[dict[object, float] | None, ...]
    ) -> None: ...
    def read(self, rows: object) -> NDArray[np.float64] | None: ...
