"""An export replaces a file only if it gives the right answers on made-up rows."""

import numpy as np
from numpy.typing import NDArray

from tomrt.base.errors import TomrtError
from tomrt.compiler.probes import TOLERANCES, difference
from tomrt.kernels.folded import Folded


def check_answers(
    name: str, task: Folded, found: NDArray[np.float64], expected: NDArray[np.float64], judge: str
) -> None:
    gap = difference(task, found, expected)
    if gap > TOLERANCES["float32"]:
        raise TomrtError(
            f"the export of task {name!r} differs from {judge} by {gap:.2g}, so nothing was "
            "written. Upgrade onnxruntime, or train again with a lower depth."
        )
