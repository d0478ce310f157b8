"""Start onnxruntime sessions, refusing a broken installation and a silent fallback to the CPU."""

import importlib.metadata
import os
import sys
from contextlib import redirect_stdout
from functools import cache, partial
from typing import Any

from tomrt.base.errors import TomrtError, first_line
from tomrt.base.extras import require

CPU, CUDA = "CPUExecutionProvider", "CUDAExecutionProvider"
_ERRORS_ONLY = 3


@cache
def runtime() -> Any:
    if _installed("onnxruntime") and _installed("onnxruntime-gpu"):
        raise TomrtError(
            "onnxruntime and onnxruntime-gpu are both installed, and they break each other. Run "
            "`pip uninstall onnxruntime onnxruntime-gpu`, then install one of them."
        )
    return require("onnxruntime", "cpu")


def _installed(distribution: str) -> bool:
    return any(importlib.metadata.distributions(name=distribution))


def has_cuda_provider() -> bool:
    return CUDA in runtime().get_available_providers()


def start(graph: bytes, threads: int, cuda: dict[str, str] | None = None) -> Any:
    """A session on the CPU, or on the CUDA provider with these options. Never a silent fallback."""
    ort = runtime()
    settings = ort.SessionOptions()
    settings.intra_op_num_threads = threads
    settings.log_severity_level = _ERRORS_ONLY
    if cuda is None:
        return ort.InferenceSession(graph, settings, providers=[CPU])
    try:
        # TF32 is the provider's default, and keeps only 10 bits of each factor.
        providers = [(CUDA, {"use_tf32": "0", **cuda}), CPU]
        # Both print what they fail to load, and standard output may be carrying predictions.
        with redirect_stdout(sys.stderr):
            ort.preload_dlls()
            session = ort.InferenceSession(graph, settings, providers=providers)
        if CUDA not in session.get_providers():
            raise RuntimeError("it fell back to the CPU")
    except Exception as error:  # onnxruntime's errors share no base class.
        raise TomrtError(
            f"onnxruntime's CUDA provider did not start ({first_line(error)}). Run "
            "`pip install 'onnxruntime-gpu[cuda,cudnn]'` for its libraries, or use another backend."
        ) from None
    session.disable_fallback()
    return session


class ProcessSession:
    """A session that starts again in a forked child, which lacks the parent's worker threads."""

    def __init__(self, graph: bytes, threads: int, cuda: dict[str, str] | None = None) -> None:
        self._start = partial(start, graph, threads, cuda)
        # The parent's session stays referenced: destroying it would wait for threads that are gone.
        self._sessions = {os.getpid(): self._start()}

    def get(self) -> Any:
        process = os.getpid()
        return self._sessions.get(process) or self._sessions.setdefault(process, self._start())
