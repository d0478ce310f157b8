"""Check a backend against `native` on made-up rows, before it predicts for a task."""

from contextlib import suppress

import numpy as np

from tomrt.backends.interface import Backend, Runner
from tomrt.base.errors import TomrtError, first_line
from tomrt.compiler.probes import TOLERANCES, difference, probe_cells
from tomrt.kernels.folded import Floats, Folded

# More than one tile of a GPU kernel, and no multiple of one.
_PROBE_ROWS = 70


def compile_checked(backend: Backend, task: Folded, native: Runner, precision: str) -> Runner:
    """The task compiled by this backend. Raises TomrtError if that fails or is wrong."""
    cells = probe_cells(task, _PROBE_ROWS)
    try:
        runner = backend.compile(task)
        # A GPU has a binary for each type of cell.
        with np.errstate(over="ignore"):
            narrow = np.nan_to_num(cells[:8].astype(np.float32), nan=np.nan)
        batches: list[Floats] = [cells, narrow] if runner.on_device else [cells]
        gap = max(difference(task, runner.predictions(x), native.predictions(x)) for x in batches)
    except TomrtError:
        raise
    except OverflowError:
        with suppress(OverflowError):
            native.predictions(cells)
            raise _refusal(backend, "failed (a prediction is not finite)") from None
        return runner  # The weights are at fault, and each call will say so.
    except Exception as error:  # An untried GPU can fail in the compiler, driver or launch.
        problem = f"failed ({first_line(error)})"
    else:
        if gap <= TOLERANCES[precision]:
            return runner
        problem = f"differs from the CPU's kernel by {gap:.2g}"
    raise _refusal(backend, problem)


def _refusal(backend: Backend, problem: str) -> TomrtError:
    return TomrtError(f"the {backend.name} backend {problem} on this task. Use `native`.")
