"""What differs between Linux, macOS and Windows. No other module asks which one it runs on."""

import ctypes
import errno
import os
import shutil
import signal
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO

if TYPE_CHECKING:
    import asyncio

if sys.platform != "win32":
    import fcntl
    import resource

CUDA_DRIVER = "nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1"
# The module whose `run` is the server's event loop. uvloop has no build for Windows.
EVENT_LOOP = "asyncio" if sys.platform == "win32" else "uvloop"
# On Windows a socket belongs to one process's event loop.
WORKERS_SHARE_SOCKETS = sys.platform != "win32"
# Whether the system spreads connections over the sockets that listen on one port, as gRPC needs.
WORKERS_SHARE_PORTS = sys.platform == "linux"
# Whether /proc describes the machine and this process.
HAS_PROC = sys.platform == "linux"
# The other signal that a terminal sends: as it closes, or on Windows for Ctrl+Break.
if sys.platform == "win32":
    TERMINAL_SIGNAL = signal.SIGBREAK
else:
    TERMINAL_SIGNAL = signal.SIGHUP
# What stops a server in good order. No process can send another SIGTERM on Windows.
STOP_SIGNALS = signal.SIGINT, TERMINAL_SIGNAL if sys.platform == "win32" else signal.SIGTERM

# How long Windows may refuse to replace a file because a reader or a virus scanner has it open.
REPLACE_SECONDS, _RETRY_SECONDS = 3.0, 0.02
_BELOW_NORMAL_PRIORITY_CLASS, _THIS_PROCESS = 0x4000, ctypes.c_void_p(-1)


def as_posix_error(error: OSError) -> OSError:
    """The error, or the one that other systems raise where Windows has a vaguer one."""
    if sys.platform == "win32":
        if error.errno == errno.EINVAL and error.filename is None:
            return BrokenPipeError(errno.EPIPE, os.strerror(errno.EPIPE))
        if error.errno == errno.EACCES and error.filename and Path(error.filename).is_dir():
            return IsADirectoryError(errno.EISDIR, os.strerror(errno.EISDIR), error.filename)
    return error


def mark_in_use(draft: BinaryIO) -> None:
    """Keep `remove_unless_in_use` from the file while it is open. Windows does so by itself."""
    if sys.platform != "win32":
        with suppress(OSError):  # Some file systems have no locks.
            fcntl.flock(draft, fcntl.LOCK_EX)


def remove_unless_in_use(draft: Path) -> None:
    """Remove a file whose writer has died. It may raise OSError if the writer lives."""
    status = draft.stat()
    age = time.time() - status.st_mtime
    if sys.platform == "win32":
        if age > 2 * REPLACE_SECONDS:  # Else its writer may have closed it only to rename it.
            draft.unlink()
    elif status.st_size or age > 1:  # A writer holds the lock from before its first byte.
        with draft.open("r+b") as file:  # NFS locks it only for a writer.
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            draft.unlink()


def move_into_place(draft: BinaryIO, target: Path) -> None:
    """Rename an open file over the target in one step, keeping the target's permissions."""
    if sys.platform == "win32":
        draft.close()
        deadline = time.monotonic() + REPLACE_SECONDS
        while time.monotonic() < deadline:
            with suppress(PermissionError):
                Path(draft.name).replace(target)
                return
            time.sleep(_RETRY_SECONDS)
    elif target.exists():
        shutil.copymode(target, draft.name)
    Path(draft.name).replace(target)


def after_fork(action: Callable[[], None]) -> None:
    """Have every forked child of this process run the action. Windows has no forks."""
    if sys.platform != "win32":
        os.register_at_fork(after_in_child=action)


def on_stop_signal(loop: "asyncio.AbstractEventLoop", action: Callable[[], None]) -> None:
    """Have the event loop run the action at any of the STOP_SIGNALS."""
    for number in STOP_SIGNALS:
        if sys.platform == "win32":
            signal.signal(number, lambda *_: loop.is_closed() or loop.call_soon_threadsafe(action))
        else:
            loop.add_signal_handler(number, action)


def lower_priority() -> None:
    """Let other processes go before this one."""
    if sys.platform == "win32":
        ctypes.windll.kernel32.SetPriorityClass(_THIS_PROCESS, _BELOW_NORMAL_PRIORITY_CLASS)
    else:
        os.nice(5)


def allow_open_files(count: int) -> None:
    """Raise this process's limit towards that many. Windows has no such limit on sockets."""
    if sys.platform != "win32":
        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        wanted = count if hard < 0 else min(hard, count)
        if 0 <= soft < wanted:
            with suppress(OSError, ValueError):
                resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))


def trim_heap() -> None:
    """Hand freed memory back to the system. glibc keeps what lies between blocks that live on."""
    if sys.platform == "linux":
        with suppress(AttributeError):  # Other C libraries lack it.
            ctypes.CDLL(None).malloc_trim(0)


def openmp_threads(wanted: int) -> int:
    """How many threads PyTorch or LightGBM may use for one operation.

    On macOS each loads its own OpenMP runtime, and then either one's worker threads crash the
    process (pytorch/pytorch#191933). With one thread there are no workers.
    """
    return 1 if sys.platform == "darwin" else wanted


def cure_for_library(error: Exception) -> str | None:
    """What to install, if a package failed to load for want of a library that pip lacks."""
    if sys.platform == "darwin" and "libomp" in str(error):
        return "Install OpenMP: brew install libomp"
    if sys.platform == "win32" and any(word in str(error) for word in (".dll", "DLL")):
        return "Install the Microsoft Visual C++ Redistributable."
    return None
