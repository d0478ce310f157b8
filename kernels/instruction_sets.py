"""Which of the C++ kernel's builds this process runs."""

import os

from tomrt.base.errors import TomrtError, listed
from tomrt.kernels import _native


def instruction_set() -> str:
    """The name of the fastest build that this CPU can run, unless TOMRT_ISA names another."""
    offered = _native.instruction_sets()
    chosen = os.environ.get("TOMRT_ISA") or offered[0]
    if chosen not in offered:
        raise TomrtError(f"TOMRT_ISA is {chosen!r}. Unset it, or choose from {listed(offered)}.")
    return chosen
