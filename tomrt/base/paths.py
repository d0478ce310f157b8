"""Open and replace files, with errors that name the file and the cure."""

import errno
import os
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from tomrt.base.errors import TomrtError

PathLike = str | os.PathLike[str]

_TABLE_SUFFIXES = ".csv .tsv .txt .data .parquet .gz .xlsx .jsonl .ndjson .json".split()  # noqa: SIM905
_CURES = {
    errno.ENOENT: "Check the path.",
    errno.EISDIR: "Name a file.",
    errno.EACCES: "Check its permissions.",
    errno.ENOSPC: "Free some space.",
}


@contextmanager
def os_errors(path: PathLike, verb: str) -> Iterator[None]:
    try:
        yield
    except BrokenPipeError:
        raise
    except OSError as error:
        cure = _CURES.get(error.errno or 0, "Check the path and the disk.")
        raise TomrtError(f"cannot {verb} {path}: {error.strerror or error}. {cure}") from None


def check_output(path: PathLike, inputs: Iterable[PathLike] = ()) -> None:
    """Refuse before any long work, and never write over a file that the work reads."""
    target = Path(path)
    with os_errors(path, "write"):
        if target.is_dir():
            raise IsADirectoryError(errno.EISDIR, os.strerror(errno.EISDIR))
        if target.is_file() and any(Path(i).exists() and target.samefile(i) for i in inputs):
            raise TomrtError(f"{path} is also an input. Choose another name for the output.")
        if not target.exists() or target.is_file():
            probe = temporary_sibling(target.resolve())
            probe.touch(exist_ok=False)
            probe.unlink()


@contextmanager
def atomic_write(path: PathLike) -> Iterator[BinaryIO]:
    """The file appears whole or not at all, and an old one stays until then."""
    with os_errors(path, "write"):
        if Path(path).exists() and not Path(path).is_file():
            # A device or a pipe, such as /dev/null, must not be replaced.
            with Path(path).open("wb") as stream:
                yield stream
            return
        target = Path(path).resolve()
        draft = temporary_sibling(target)
        try:
            with draft.open("xb") as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            if target.exists():
                shutil.copymode(target, draft)
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)


def temporary_sibling(target: Path) -> Path:
    return target.with_name(f".{target.name[:50]}.{os.urandom(6).hex()}.tmp")


def table_name(path: PathLike) -> str:
    """The file's name, without the endings that say its format."""
    stem = Path(path)
    while stem.suffix.lower() in _TABLE_SUFFIXES:
        stem = stem.with_suffix("")
    return stem.name
