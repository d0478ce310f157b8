"""Open and replace files, with errors that name the file and the cure."""

import errno
import os
import re
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from tomrt.base import system
from tomrt.base.errors import TomrtError

PathLike = str | os.PathLike[str]

_TABLE_SUFFIXES = ".csv .tsv .txt .data .parquet .gz .xlsx .jsonl .ndjson .json".split()  # noqa: SIM905
_MOST_LINKS = 8
_drafts: set[Path] = set()
# A folder of so many files is searched only once, or filling it would take quadratic time.
_CROWD, _crowded = 1_000, set[Path]()
_CURES = {
    errno.ENOENT: "Check the path.",
    errno.EISDIR: "Name a file.",
    errno.EACCES: "Check its permissions, and close any program that has it open.",
    errno.ENOSPC: "Free some space.",
}


@contextmanager
def os_errors(path: PathLike, verb: str) -> Iterator[None]:
    """Within it, an OSError becomes a TomrtError that says "cannot VERB PATH", with the cure."""
    try:
        yield
    except OSError as raised:
        if isinstance(error := system.as_posix_error(raised), BrokenPipeError):
            raise error from None
        raise failed(path, verb, error) from None


def failed(path: PathLike, verb: str, error: OSError) -> TomrtError:
    cure = _CURES.get(error.errno or 0, "Check the path and the disk.")
    return TomrtError(f"cannot {verb} {path}: {error.strerror or error}. {cure}")


def check_output(path: PathLike, inputs: Iterable[PathLike] = ()) -> None:
    """Refuse, before any long work, a path that cannot be written or is one of the `inputs`."""
    target = Path(path)
    with os_errors(path, "write"):
        if target.is_dir():
            raise IsADirectoryError(errno.EISDIR, os.strerror(errno.EISDIR))
        if target.is_file() and any(Path(i).exists() and target.samefile(i) for i in inputs):
            raise TomrtError(f"{path} is also an input. Choose another name for the output.")
        if _descriptor(target) is None and (not target.exists() or target.is_file()):
            with draft_of(target.resolve()) as probe:
                probe.touch(exist_ok=False)


@contextmanager
def atomic_write(path: PathLike) -> Iterator[BinaryIO]:
    """A file to write, which appears whole or not at all. An old one stays until then."""
    with os_errors(path, "write"):
        # A device, a pipe or what the shell opened must not be replaced, nor opened anew.
        own = _descriptor(Path(path))
        if own is not None or (Path(path).exists() and not Path(path).is_file()):
            with Path(path).open("wb") if own is None else os.fdopen(os.dup(own), "wb") as stream:
                yield stream
            return
        target = Path(path).resolve()
        _remove_abandoned_drafts(target)
        with draft_of(target) as draft, draft.open("xb") as file:
            system.mark_in_use(file)
            yield file
            file.flush()
            os.fsync(file.fileno())
            system.move_into_place(file, target)


def _remove_abandoned_drafts(target: Path) -> None:
    """Remove the drafts of this file that a killed process left."""
    if target.parent in _crowded:
        return
    pattern = re.compile(re.escape(f".{target.name[:50]}.") + r"[0-9a-f]+\.tmp")
    with suppress(OSError):
        if len(files := list(target.parent.iterdir())) > _CROWD:
            _crowded.add(target.parent)
        for draft in (file for file in files if pattern.fullmatch(file.name) and file.is_file()):
            with suppress(OSError):
                system.remove_unless_in_use(draft)


def _descriptor(path: Path) -> int | None:
    """The number of the open file that a name such as /dev/stdout stands for, or None."""
    for _ in range(_MOST_LINKS):
        if path.name.isdigit() and path.parent.resolve() == Path("/dev/fd").resolve():
            return int(path.name)
        if not path.is_symlink():
            break
        path = path.parent / path.readlink()
    return None


@contextmanager
def draft_of(target: Path) -> Iterator[Path]:
    """A hidden name beside the target.

    Any file or folder that still has it at the end is removed.
    """
    draft = target.with_name(f".{target.name[:50]}.{os.urandom(6).hex()}.tmp")
    _drafts.add(draft)
    try:
        yield draft
    finally:
        _remove(draft)
        _drafts.discard(draft)


def remove_drafts() -> None:
    """Remove this process's drafts, for when it is about to be ended."""
    for draft in list(_drafts):
        _remove(draft)


def _remove(draft: Path) -> None:
    shutil.rmtree(draft, ignore_errors=True)
    with suppress(OSError):
        draft.unlink()


def table_name(path: PathLike) -> str:
    """The file's name, without the endings that say its format."""
    stem = Path(path)
    while stem.suffix.lower() in _TABLE_SUFFIXES:
        stem = stem.with_suffix("")
    return stem.name
