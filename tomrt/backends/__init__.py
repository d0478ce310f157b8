"""Open a backend by name. Each is imported only when asked for, to keep start-up short."""

from dataclasses import replace

from tomrt.backends.gpu import driver
from tomrt.backends.interface import Backend, Options
from tomrt.base.errors import TomrtError, listed

NAMES = ("native", "onnxruntime", "triton", "triton-full")


def open_named(name: str, options: Options) -> Backend:
    """The backend of this name, unchecked.

    Raises TomrtError with the reason if it cannot run here.
    """
    if name == "native":
        from tomrt.backends import native

        return native.open_backend(options)
    if name == "onnxruntime":
        from tomrt.backends import onnx_runtime

        return onnx_runtime.open_backend(options)
    from tomrt.backends.gpu import backend as gpu_backend

    return gpu_backend.open_backend(name, options)


def choose(name: str, options: Options) -> Backend:
    """The backend for a name, which may be "auto".

    Any but `native` checks each task against that.
    """
    if driver.is_withheld() and name in ("auto", "triton", "triton-full"):
        name, options = "native", replace(options, precision="float32")
    if name == "auto":
        if driver.has_driver():
            from tomrt.backends import auto

            return auto.open_backend(options)
        name = "native"
    if name not in NAMES:
        raise TomrtError(f"there is no backend {name!r}. Choose from {listed(('auto', *NAMES))}.")
    try:
        backend = open_named(name, options)
    except TomrtError as error:
        raise TomrtError(f"the {name} backend cannot run: {error}") from None
    return backend if name == "native" else _checking(backend, options.precision)


def _checking(backend: Backend, precision: str) -> Backend:
    from tomrt.backends.checked import compile_checked

    native = open_named("native", Options(1))
    return replace(
        backend,
        compile=lambda task: compile_checked(backend, task, native.compile(task), precision),
    )


def survey() -> dict[str, tuple[bool, str]]:
    """For each backend: whether it works here, and its details or the reason why not."""
    found = {}
    for name in NAMES:
        try:
            found[name] = (True, open_named(name, Options.checked()).detail)
        except TomrtError as error:
            found[name] = (False, str(error))
    return found
