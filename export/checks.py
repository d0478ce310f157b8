"""An export replaces a file only if it gives the right answers on made-up rows."""

from tomrt.base.errors import TomrtError
from tomrt.compiler.probes import TOLERANCES


def check_gap(name: str, gap: float, judge: str) -> None:
    if gap > TOLERANCES["float32"]:
        raise TomrtError(
            f"the export of task {name!r} differs from {judge} by {gap:.2g}, so nothing was "
            "written. Upgrade onnxruntime, or train again with a lower depth."
        )
