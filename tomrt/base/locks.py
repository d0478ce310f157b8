"""Lock a model file, so that changes take turns and none replaces one that it has not seen."""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from tomrt.base.display import printable, tell
from tomrt.base.errors import TomrtError
from tomrt.base.paths import PathLike, atomic_write, os_errors

_PATIENCE_SECONDS = 2


@dataclass
class Origin:
    """The file that a model was read from, and its checksum when last read or written."""

    path: Path
    digest: bytes

    @classmethod
    def of(cls, path: PathLike, data: bytes) -> "Origin":
        return cls(Path(path).resolve(), hashlib.sha256(data).digest())


@contextmanager
def locked(path: PathLike) -> Iterator[None]:
    """Hold a file's lock. A thread may hold it twice, and the system frees it if it is killed."""
    from filelock import FileLock, Timeout  # Predicting needs none of it.

    target = Path(path).resolve()
    if Path(path).exists() and not target.is_file():  # A device or a pipe.
        yield
        return
    with os_errors(path, "write"):
        target.parent.stat()  # Else the lock would make the folder.
        # It is empty, and every user of a shared folder must be able to take it.
        name = target.with_name(f".{target.name[:50]}.lock")
        lock = FileLock(name, mode=0o666, is_singleton=True)
        try:
            lock.acquire(_PATIENCE_SECONDS)
        except Timeout:
            tell(printable(f"waiting for another change to {path}"))
            lock.acquire()
    try:
        yield
    finally:
        lock.release()


def replace_model(path: PathLike, data: bytes, origin: Origin | None) -> None:
    """Write a model file, unless it is the `origin` and has changed since that was read."""
    target = Path(path).resolve()
    own = origin if origin and origin.path == target and target.is_file() else None
    with locked(path):
        with os_errors(path, "read"):
            is_changed = own and Origin.of(path, target.read_bytes()) != own
        if is_changed:
            raise TomrtError(
                f"{path} has changed since this model was read from it, and writing would lose "
                "that change. Load it again and repeat yours, or write another file."
            )
        with atomic_write(path) as file:
            file.write(data)
        if own:
            own.digest = Origin.of(path, data).digest
