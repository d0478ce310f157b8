"""`auto` where there is a GPU driver: `native`, until the GPU would save more than it costs.

Opening the GPU imports PyTorch, makes a CUDA context and compiles a kernel. So each batch adds up
what the GPU would have saved it, and the GPU opens once that would have paid for the opening.
"""

import os
import warnings
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tomrt.backends import native
from tomrt.backends.gpu import backend as gpu_backend
from tomrt.backends.gpu import driver
from tomrt.backends.interface import Backend, Options, Runner
from tomrt.base.errors import TomrtError, first_line
from tomrt.compiler.probes import TOLERANCES, difference, probe_cells
from tomrt.kernels.folded import Floats, Folded

# Estimates that favour the CPU. Rates are a second's multiply-adds or bytes.
OPENING_SECONDS, TASK_SECONDS, LAUNCH_SECONDS = 5.0, 0.05, 2e-4
_THREAD_RATE, _GPU_RATE, _COPY_RATE = 8e10, 1e13, 8e9
_PROBE_ROWS = 70


def saving_per_row(task: Folded, threads: int) -> float:
    """The seconds that the GPU saves, from host memory and back. Below zero, it never wins."""
    copied = 8 * (len(task.column_sizes) + task.outputs)
    on_gpu = task.multiply_adds / _GPU_RATE + copied / _COPY_RATE
    return task.multiply_adds / (threads * _THREAD_RATE) - on_gpu


def open_backend(options: Options) -> Backend:
    options.require_precision(*TOLERANCES)
    return _Auto(options).backend


class _Auto:
    def __init__(self, options: Options) -> None:
        self.options, self.forgone_seconds = options, 0.0
        self.kernels: Backend | None = None
        self._opened_in: int | None = None
        self._native = native.open_backend(replace(options, precision="float32"))
        self.backend = replace(self._native, compile=self._compile)

    def _compile(self, task: Folded) -> Runner:
        on_cpu = self._native.compile(task)
        routed = _RoutedTask(self, task, on_cpu)
        # The folded task is kept for the GPU, and so in the end is a copy there.
        return Runner(
            routed.answers, 2 * on_cpu.nbytes, routed.on_device, routed.expect, on_cpu.walk
        )

    def may_use_gpu(self) -> bool:
        """A forked child cannot use its parent's context, nor make one."""
        return self._opened_in in (None, os.getpid()) and not driver.is_withheld()

    def checked(self, task: Folded, on_cpu: Runner) -> Runner | None:
        """The task on the GPU, if there is one and it gives `native`'s answers."""
        if self.kernels is None:
            self._opened_in = os.getpid()
            try:
                self.kernels = gpu_backend.open_backend("triton-full", self.options)
            except TomrtError:  # No device, or its libraries are not installed.
                self.forgone_seconds = -np.inf
                return None
        cells = probe_cells(task, _PROBE_ROWS)
        try:
            runner = self.kernels.compile(task)
            gap = difference(task, runner.answers(cells), on_cpu.answers(cells))
        except Exception as error:  # An untried GPU can fail in the compiler, driver or launch.
            problem = f"failed ({first_line(error)})"
        else:
            if gap <= TOLERANCES[self.options.precision]:
                self.backend.name = self.kernels.name
                return runner
            problem = f"differs from the CPU's by {gap:.2g}"
        warnings.warn(f"the Triton kernel {problem}, so `native` runs instead.", stacklevel=2)
        return None


class _RoutedTask:
    """It takes no lock: while one thread opens the GPU, the others go on with the CPU."""

    def __init__(self, auto: _Auto, task: Folded, on_cpu: Runner) -> None:
        self._auto, self._task, self._on_cpu = auto, task, on_cpu
        self._saving = saving_per_row(task, auto.options.threads)
        self._least_rows = LAUNCH_SECONDS / self._saving if self._saving > 0 else np.inf
        self._on_gpu: Runner | None = None
        self._tried, self._forgone_seconds = False, 0.0

    def answers(self, cells: Floats) -> NDArray[np.float64]:
        if len(cells) > self._least_rows and self._auto.may_use_gpu():
            self.expect(len(cells))
            if self._on_gpu:
                return self._on_gpu.answers(cells)
            forgone = len(cells) * self._saving - LAUNCH_SECONDS
            self._forgone_seconds += forgone
            self._auto.forgone_seconds += forgone
        return self._on_cpu.answers(cells)

    def expect(self, rows: int) -> None:
        auto, saving = self._auto, rows * self._saving - LAUNCH_SECONDS
        opens = auto.kernels is not None or auto.forgone_seconds + saving >= OPENING_SECONDS
        pays = opens and self._forgone_seconds + saving >= TASK_SECONDS
        if pays and not self._tried and auto.may_use_gpu():
            self._tried = True
            self._on_gpu = auto.checked(self._task, self._on_cpu)

    def on_device(self, rows: Any) -> Any:
        """The caller has paid for a context already, and wants its answer there."""
        if self._on_gpu is None and self._auto.may_use_gpu():
            self._tried, self._on_gpu = True, self._auto.checked(self._task, self._on_cpu)
        if self._on_gpu is None or self._on_gpu.on_device is None:
            raise TomrtError(
                "these rows are on a GPU, and the Triton kernel cannot run here: `tomrt inspect` "
                "says why. Copy the rows to the host."
            )
        return self._on_gpu.on_device(rows)
