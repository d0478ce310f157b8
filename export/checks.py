"""The tolerance that every export must meet on made-up rows before it is written."""

from tomrt.base.errors import TomrtError
from tomrt.compiler.probes import TOLERANCES


def check_gap(name: str, gap: float, judge: str) -> None:
    """Refuse an export whose predictions differ from those of `judge` by more than the
    tolerance.
    """
    if gap > TOLERANCES["float32"]:
        raise TomrtError(
            f"the export of task {name!r} differs from {judge} by {gap:.2g}, so nothing was "
            "written. Upgrade onnxruntime, or train again with a lower depth."
        )
