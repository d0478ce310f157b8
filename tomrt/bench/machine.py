"""The hardware and versions that a result was measured on."""

import platform
import re
from contextlib import suppress
from importlib import metadata
from pathlib import Path
from typing import Any

from tomrt.backends.interface import Options
from tomrt.kernels.instruction_sets import instruction_set

_PACKAGES = (*("tomrt", "numpy", "onnx", "onnxruntime", "onnxruntime-gpu", "torch", "triton"),)


def describe_machine() -> dict[str, Any]:
    versions = {"python": platform.python_version()}
    for package in _PACKAGES:
        with suppress(metadata.PackageNotFoundError):
            versions[package] = metadata.version(package)
    return {
        "cpu": _cpu_name(),
        "cores": Options.checked().threads,
        "instruction_set": instruction_set(),
        "versions": versions,
    }


def _cpu_name() -> str:
    with suppress(OSError):
        if found := re.search(r"model name\s*: (.+)", Path("/proc/cpuinfo").read_text()):
            return found[1]
    return platform.processor() or platform.machine()
