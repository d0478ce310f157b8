"""The backend `native`: tomrt's C++ kernel, on the best instruction set that the CPU has."""

from tomrt.backends.interface import Backend, Options, Runner
from tomrt.base.limits import TASK_TABLE_BYTES
from tomrt.kernels import _native
from tomrt.kernels.folded import Folded
from tomrt.kernels.instruction_sets import instruction_set
from tomrt.kernels.sharing import once_per_array

_pack = once_per_array(_native.PackedMatrices)


def open_backend(options: Options) -> Backend:
    options.require_precision("float32")
    chosen = instruction_set()

    def compile_task(task: Folded) -> Runner:
        engine = _native.Engine(task, TASK_TABLE_BYTES, options.threads, chosen, _pack)
        return Runner(engine.predictions, engine.nbytes, walk=engine.walk)

    return Backend("native", f"{chosen}, threads: {options.threads}", compile_task)
