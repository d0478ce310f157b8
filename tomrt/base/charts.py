"""Make and save matplotlib figures, with users' names kept as plain text."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from tomrt.base.errors import TomrtError
from tomrt.base.extras import require
from tomrt.base.paths import atomic_write, check_output

_FORMATS = (".png", ".svg", ".pdf")


def check_chart(path: Path) -> None:
    """Refuse a chart's path, or a missing matplotlib, before any long work."""
    require("matplotlib", "bench")
    if path.suffix.lower() not in _FORMATS:
        raise TomrtError(f"cannot draw {path}. End its name in one of {', '.join(_FORMATS)}.")
    check_output(path)


@contextmanager
def chart(path: Path, width: float, height: float) -> Iterator[Any]:
    """A figure of this size in inches, which is saved when the block ends."""
    check_chart(path)
    import matplotlib
    from matplotlib.figure import Figure

    style: Any = {"text.parse_math": False, "axes.spines.top": False, "axes.spines.right": False}
    with matplotlib.rc_context(style):
        figure = Figure(figsize=(width, height), layout="constrained", dpi=110)
        yield figure
        with atomic_write(path) as file:
            figure.savefig(file, format=path.suffix[1:].lower())
