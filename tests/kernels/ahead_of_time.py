"""Compile the kernels for a GPU that need not be here, and read what they would use.

The interpreter must be off in this process.
"""

import json
import re
import subprocess
import tempfile
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import torch
import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget

from tests.samples import random_task
from tomrt.compiler.fold import fold
from tomrt.kernels.gpu import launch, whole_network
from tomrt.kernels.gpu.config import TUNED, config_for, ramp_config_for
from tomrt.kernels.gpu.film_sum import partial_sums
from tomrt.kernels.gpu.packing import pack_encoder
from tomrt.kernels.tables import stack_tables

CPU = torch.device("cpu")
TENSOR_CORES = ("tcgen05.mma", "wgmma", "mma.sync")


def pretend_driver(capability):
    driver = SimpleNamespace(
        get_current_device=lambda: 0,
        get_current_stream=lambda device: 0,
        get_current_target=lambda: GPUTarget("cuda", capability, 32),
    )
    triton.runtime.driver.set_active(driver)


def pretend_gpu(capability):
    """From now on a launch only compiles. Gives the list of what each launch would have run."""
    pretend_driver(capability)
    launched = []
    triton.JITFunction.__getitem__ = lambda kernel, grid: (
        lambda *given, **named: launched.append(kernel.warmup(*given, grid=grid, **named))
    )
    return launched


def carried_integers(ir):
    """How many scalar integers the loops hand from one turn to the next."""
    carried = ", ".join(re.findall(r"scf\.for .*-> \((.*?)\)\s+:? ?\w*\s*\{", ir))
    return len(re.findall(r"(?:^|, )i(?:32|64)(?=,|$)", carried))


def usage_of(compiled):
    with tempfile.TemporaryDirectory() as folder:
        binary = Path(folder, "kernel.cubin")
        binary.write_bytes(compiled.asm["cubin"])
        command = [triton.knobs.nvidia.cuobjdump.path, "-res-usage", binary]
        listing = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    used = {key: int(value) for key, value in re.findall(r"([A-Z]+):([0-9]+)", listing)}
    # The knot loop is the only one inside another that multiplies.
    loops = re.findall(r"(?ms)^      \S.*?scf\.for.*?^      \}", compiled.asm["ttgir"])
    knot_loop = next((loop for loop in loops if re.search(r"tt\.dot|group_dot ", loop)), "")
    return {
        "kernel": compiled.name,
        "carried_integers": carried_integers(compiled.asm["ttir"]),
        "shared_bytes": compiled.metadata.shared,
        "tensor_memory_columns": compiled.metadata.tmem_size or 0,
        "triton": triton.__version__,
        "registers": used["REG"],
        "spilled_bytes": used["STACK"] + used["LOCAL"],
        "tensor_cores": next((name for name in TENSOR_CORES if name in compiled.asm["ptx"]), None),
        # What it puts in shared memory. The loads that run ahead have a third dimension.
        "knot_loop_stores": knot_loop
        and re.findall(r"local_alloc.*memdesc<(\d+x\d+)xf", knot_loop),
    }


def default_task(columns, targets, width):
    return fold(*random_task(columns, targets, width=width, fixed_knots=True, shared_decoder=True))


def ramp_variants(capability, width, precision):
    config = ramp_config_for(width, precision, capability)
    simple, mixed = default_task([0], [2], width), default_task([0, 17], [17], width)
    yield config, launch.on_ramps(simple, config, CPU).run, torch.float32
    yield config, launch.on_ramps(mixed, config, CPU).run, torch.float64
    yield config, launch.sums(mixed, config, CPU).run, torch.float64


def direct_variants(capability, width, precision):
    config, task = config_for(width, precision, capability), fold(*random_task([0], width=width))
    yield config, launch.sums(task, config, CPU).run, torch.float64
    # Away from the default width, the most demanding variants stand for the rest.
    cases = [(1, False), (2, True)]
    if width == 128:
        bare = replace(pack_encoder(task, config, CPU, None), layout=None, scaling=None)
        yield config, lambda x: partial_sums(x, replace(bare, vectors=None), config), torch.float32
        cases += [(0, False), (0, True), (1, True), (2, False)]
    for decoder_blocks, tables in cases:
        task = fold(*random_task([0], width=width, depth=decoder_blocks + 2))
        config = config_for(width, precision, capability, decoder_blocks)
        run = launch.direct(task, config, CPU, stack_tables(task, 1 << 30) if tables else None).run
        yield config, run, torch.float64 if tables else torch.float32


def report(kernels, capability, width, precision):
    """Print each variant's usage as JSON."""
    TUNED.clear()  # A tile that won on a GPU has earned whatever it uses.
    launched, found = pretend_gpu(int(capability)), []
    variants = {"ramps": ramp_variants, "direct": direct_variants}[kernels]
    for config, run, dtype in variants(int(capability), int(width), precision):
        run(torch.zeros(5, 2, dtype=dtype))
        found.append({**usage_of(launched[-1]), "rows": config.rows})
    print(json.dumps(found))


def compilations():
    """Print how many kernels Triton's own launcher compiles, for many batches and tasks."""
    launched, runs = pretend_gpu(90), []
    direct, ramps = config_for(32, "float32", 90), ramp_config_for(32, "float32", 90)
    for columns in (1, 16, 40):
        true = fold(*random_task([0] * columns, width=32))
        fixed = default_task([0] * columns, [min(columns + 1, 16)], 32)
        runs += [launch.sums(true, direct, CPU), launch.direct(true, direct, CPU, None)]
        runs += [launch.sums(fixed, ramps, CPU), launch.on_ramps(fixed, ramps, CPU)]
    cells = torch.zeros(4_096, 17)
    huge_stride = cells[:1].as_strided((1, 17), (2**33, 1))
    for rows in (cells[:5], cells[:1], cells[1:17], cells, cells.T.contiguous().T, huge_stride):
        for each in runs:
            each.run(rows)
    print(len({id(kernel) for kernel in launched}))


@triton.jit
def running_start(out, sizes, targets):
    """What Triton 3.6 gets wrong: `start` only bounds an inner loop, and stays 0."""
    start = 0
    for target in range(targets):
        size = tl.load(sizes + target)
        for index in range(start, start + size):
            tl.store(out + index, target)
        start += tl.maximum(size, 1)


def miscompilation():
    """Print the integers that it carries as written and as compiled, and Triton's version."""
    launched = pretend_gpu(90)
    running_start[(1,)](*torch.zeros(2, 4, dtype=torch.int32), 3)
    counts = [carried_integers(launched[0].asm[stage]) for stage in ("ttir", "ttgir")]
    print(json.dumps([*counts, triton.__version__]))


def launches():
    """Print whether a bound launch gives the driver what Triton's own launch gave it."""
    pretend_driver(90)
    seen = []
    triton.compiler.CompiledKernel._init_handles = lambda kernel: None  # noqa: SLF001
    triton.compiler.CompiledKernel.run = lambda kernel, *given: seen.append(given)
    task = default_task([0, 17], [3], 16)
    runs = [
        launch.on_ramps(task, ramp_config_for(16, "float32", 90), CPU).run,
        launch.direct(task, config_for(16, "float32", 90), CPU, stack_tables(task, 1 << 30)).run,
    ]

    def plain(given):
        # The kernel's arguments follow six of the launch's, its notes and two hooks.
        return [x.data_ptr() if isinstance(x, torch.Tensor) else x for x in given[:6] + given[9:]]

    empty, made = torch.Tensor.new_empty, {}
    torch.Tensor.new_empty = lambda x, size, **named: made.setdefault(size, empty(x, size, **named))
    room = torch.zeros(1), torch.zeros(1, dtype=torch.int32)
    whole_network._workspace = lambda device, config: room  # noqa: SLF001
    cells = torch.zeros(200, 2)
    for run in runs:
        run(cells), run(cells)
        own, bound = (sum(isinstance(x, torch.Tensor) for x in given) for given in seen[-2:])
        print(plain(seen[-2]) == plain(seen[-1]) and bound < own)
