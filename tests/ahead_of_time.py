"""Compile a kernel for a GPU that need not be here, and read what it would use."""

import itertools
import json
import re
import subprocess
import tempfile
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import torch
import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

from tests.samples import random_task
from tomrt.compiler import fold
from tomrt.kernels.gpu.config import Config, config_for
from tomrt.kernels.gpu.film_sum import film_sum_kernel, partial_sums
from tomrt.kernels.gpu.packing import pack_encoder, pack_tail
from tomrt.kernels.gpu.whole_network import whole_network, whole_network_kernel

_POINTERS = {
    "*fp32": "sums counts partials terms vectors tail_terms",
    "*fp64": "answers scaling output_terms",
    "*fp16": "matrices tail_matrices",
    "*i32": "tickets layout sizes",
}


@dataclass(frozen=True)
class Usage:
    shared_bytes: int
    registers: int
    spilled_bytes: int
    tensor_cores: str | None


def compile_for(
    kernel: Any, capability: int, config: Config, cells: str, extra: Mapping[str, object]
) -> Usage:
    constants = {**config.constants(), **extra}
    types = {name: kind for kind, names in _POINTERS.items() for name in names.split()}
    signature, aligned = {}, {}
    for index, parameter in enumerate(kernel.params):
        name = parameter.name
        if name in constants:
            signature[name] = "constexpr"
        elif name in types:
            signature[name], aligned[index,] = types[name], [["tt.divisibility", 16]]
        else:
            signature[name] = cells if name == "cells" else parameter.annotation_type
    compiled = triton.compile(
        ASTSource(kernel, signature, constants, aligned),
        target=GPUTarget("cuda", capability, 32),
        options=config.options(),
    )
    with tempfile.TemporaryDirectory() as folder:
        binary = Path(folder, "kernel.cubin")
        binary.write_bytes(compiled.asm["cubin"])
        tool = triton.knobs.nvidia.cuobjdump.path
        report = subprocess.run(
            [tool, "-res-usage", binary], capture_output=True, text=True, check=True
        )
    used = {key: int(value) for key, value in re.findall(r"([A-Z]+):([0-9]+)", report.stdout)}
    return Usage(
        compiled.metadata.shared,
        used["REG"],
        used["STACK"] + used["LOCAL"],
        next((name for name in ("wgmma", "mma.sync") if name in compiled.asm["ptx"]), None),
    )


def report(capability: str, width: str, precision: str) -> None:
    """Print each variant's usage as JSON. The interpreter must be off in this process."""
    unscaled = {"SCALE": False, "layout": None, "scaling": None, "vectors": None}
    variants = [(film_sum_kernel, "*fp32", unscaled), (film_sum_kernel, "*fp64", {"SCALE": True})]
    for decoder, tables in itertools.product(range(3), (False, True)):
        cells = "*fp64" if tables else "*fp32"
        variants.append((whole_network_kernel, cells, {"TABLES": tables, "DECODER": decoder}))
    if width != "128":
        # Away from the default width, the most demanding variants stand for the rest.
        variants = [variants[i] for i in (1, 4, 7)]
    found = []
    for kernel, cells, extra in variants:
        config = config_for(int(width), precision, int(capability), extra.get("DECODER", 0))
        usage = compile_for(kernel, int(capability), config, cells, extra)
        found.append({**asdict(usage), **extra, "rows": config.rows})
    print(json.dumps(found))


def compilations() -> None:
    """Print how often Triton's own launcher compiles for many batches, on a make-believe H100."""
    driver = SimpleNamespace(
        get_current_device=lambda: 0,
        get_current_stream=lambda device: 0,
        get_current_target=lambda: GPUTarget("cuda", 90, 32),
    )
    triton.runtime.driver.set_active(driver)
    triton.JITFunction.__getitem__ = lambda kernel, grid: partial(kernel.warmup, grid=grid)
    task, cpu = fold(*random_task([0] * 17, width=32)), torch.device("cpu")
    config = config_for(32, "float32", 90)
    encoder, tail = pack_encoder(task, config, cpu, None), pack_tail(task, config, cpu)
    cells = torch.zeros(4_096, 17)
    huge_stride = cells[:1].as_strided((1, 17), (2**33, 1))
    for rows in (cells[:5], cells[:1], cells[1:17], cells, cells.T.contiguous().T, huge_stride):
        partial_sums(rows, encoder, config)
        whole_network(rows, encoder, tail, True, config)
    print(*(len(k.device_caches[0][0]) for k in (film_sum_kernel, whole_network_kernel)))
