"""Compile a kernel for a GPU that need not be here, and read what it would use."""

import re
import subprocess
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

from tomrt.kernels.gpu.config import Config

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
    ptx: str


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
        compiled.metadata.shared, used["REG"], used["STACK"] + used["LOCAL"], compiled.asm["ptx"]
    )
