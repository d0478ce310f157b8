"""The backend `auto` where there is a GPU driver: `native`, until the GPU would pay for itself.

Opening the GPU imports PyTorch, makes a CUDA context and compiles a kernel. So each batch adds up
what the GPU would have saved it, and the GPU opens once that would have paid for the opening.
"""

import math
import sys
import warnings
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tomrt.backends import native
from tomrt.backends.checked import compile_checked
from tomrt.backends.gpu import backend as gpu_backend
from tomrt.backends.gpu import driver
from tomrt.backends.interface import Backend, Options, Runner
from tomrt.base.errors import TomrtError
from tomrt.compiler.probes import TOLERANCES
from tomrt.kernels.folded import Floats, Folded

# Measured through `predict_proba`, on an H100 and its host: see docs/gpu.md.
LAUNCH_SECONDS, _COPY_SECONDS_PER_CELL = 1.2e-4, 1.44e-9
_THREAD_RATE, _GPU_RATE = 8.9e10, 4e13  # Multiply-adds a second.
_THREAD_SCALING = 0.81  # 16 threads were 9.4 times as fast as one.
# Estimates: importing PyTorch and starting CUDA, loading the kernel, and packing one task.
STARTING_SECONDS, KERNEL_SECONDS, TASK_SECONDS = 3.0, 0.5, 0.02


def saving_per_row(task: Folded, threads: int) -> float:
    """The seconds that the GPU saves on a row, copies included. Below zero, it never wins."""
    copying = _COPY_SECONDS_PER_CELL * (len(task.column_sizes) + task.outputs)
    on_cpu = task.multiply_adds / (_THREAD_RATE * math.pow(threads, _THREAD_SCALING))
    return on_cpu - task.multiply_adds / _GPU_RATE - copying


def opening_seconds() -> float:
    cuda = getattr(sys.modules.get("torch"), "cuda", None)
    return KERNEL_SECONDS + (0 if cuda and cuda.is_initialized() else STARTING_SECONDS)


def open_backend(options: Options) -> Backend:
    options.require_precision(*TOLERANCES)
    return _Auto(options).backend


class _Auto:
    def __init__(self, options: Options) -> None:
        self.options, self.forgone_seconds = options, 0.0
        self.kernels: Backend | None = None
        self._native = native.open_backend(replace(options, precision="float32"))
        self.backend = replace(self._native, compile=self._compile)

    def _compile(self, task: Folded) -> Runner:
        on_cpu = self._native.compile(task)
        routed = _RoutedTask(self, task, on_cpu)
        # The folded task is kept for the GPU, and so in the end is a copy there.
        return Runner(
            routed.predictions, 2 * on_cpu.nbytes, routed.on_device, routed.expect, on_cpu.walk
        )

    def may_use_gpu(self) -> bool:
        return not (driver.is_forked() or driver.is_withheld())

    def checked(self, task: Folded, on_cpu: Runner) -> Runner | None:
        """The task on the GPU, or None if there is none or it disagrees with `native`."""
        if self.kernels is None:
            driver.note_start()
            try:
                self.kernels = gpu_backend.open_backend("triton-full", self.options)
            except TomrtError:  # No device, or its libraries are not installed.
                self.forgone_seconds = -np.inf
                return None
        try:
            runner = compile_checked(self.kernels, task, on_cpu, self.options.precision)
        except TomrtError as error:
            warnings.warn(f"{error} `auto` does so for it.", stacklevel=2)
            return None
        self.backend.name = self.kernels.name
        return runner


class _RoutedTask:
    """Sends one task's batches to the CPU or the GPU.

    It takes no lock: while one thread opens the GPU, the others go on with the CPU.
    """

    def __init__(self, auto: _Auto, task: Folded, on_cpu: Runner) -> None:
        self._auto, self._task, self._on_cpu = auto, task, on_cpu
        self._saving = saving_per_row(task, auto.options.threads)
        self._least_rows = LAUNCH_SECONDS / self._saving if self._saving > 0 else np.inf
        self._on_gpu: Runner | None = None
        self._tried, self._forgone_seconds = False, 0.0

    def predictions(self, cells: Floats) -> NDArray[np.float64]:
        if len(cells) > self._least_rows and self._auto.may_use_gpu():
            self.expect(len(cells))
            if self._on_gpu:
                return self._on_gpu.predictions(cells)
            forgone = len(cells) * self._saving - LAUNCH_SECONDS
            self._forgone_seconds += forgone
            self._auto.forgone_seconds += forgone
        return self._on_cpu.predictions(cells)

    def expect(self, rows: int) -> int:
        """Open the GPU if a call of so many rows pays for that.

        Returns the cells it wants in a chunk.
        """
        auto, saving = self._auto, rows * self._saving - LAUNCH_SECONDS
        opens = auto.kernels is not None or auto.forgone_seconds + saving >= opening_seconds()
        pays = opens and self._forgone_seconds + saving >= TASK_SECONDS
        if pays and not self._tried and auto.may_use_gpu():
            self._tried = True
            self._on_gpu = auto.checked(self._task, self._on_cpu)
        return (self._on_gpu or self._on_cpu).expect(rows)

    def on_device(self, rows: Any) -> Any:
        """Predict rows that are on the GPU already, whose owner has paid for opening it."""
        if self._on_gpu is None and self._auto.may_use_gpu():
            self._tried, self._on_gpu = True, self._auto.checked(self._task, self._on_cpu)
        if self._on_gpu is None or self._on_gpu.on_device is None:
            raise TomrtError(
                "these rows are on a GPU, and the Triton kernel cannot run here: `tomrt inspect` "
                "says why. Copy the rows to the host."
            )
        return self._on_gpu.on_device(rows)
