"""A checkpoint: the folder from which a killed run goes on. docs/format.md describes its files."""

import json
import math
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from tomrt.base.errors import TomrtError, first_line
from tomrt.base.paths import PathLike, atomic_write, check_output, os_errors
from tomrt.training.loop.schedule import Schedule

FORMAT_VERSION = 4
_HEADER = "header.json"
_DAMAGE = (
    zipfile.BadZipFile,
    EOFError,
    LookupError,
    StopIteration,
    TypeError,
    ValueError,
    NotImplementedError,
)


class Checkpoint:
    """One file per stage of the run: all of its state while it runs, then its weights alone."""

    def __init__(self, folder: PathLike) -> None:
        self._folder = Path(folder)
        self.fingerprint = ""
        with os_errors(folder, "make the folder"):
            self._folder.mkdir(parents=True, exist_ok=True)
        check_output(self._path(0))
        # A run keeps the version that it began with.
        self.version = FORMAT_VERSION
        if self._path(0).exists():
            with self._opened(0) as (_, header):
                self.version = header["format_version"]

    def start_afresh(self) -> Path:
        """Move an older format's stages into a folder of their own, and return that."""
        aside = self._folder / f"format{self.version}"
        with os_errors(aside, "make the folder"):
            aside.mkdir(exist_ok=True)
            # The first stage goes last, since it is what tells the format.
            for path in sorted(self._folder.glob("stage*.npz"), reverse=True):
                path.replace(aside / path.name)
        self.version = FORMAT_VERSION
        return aside

    def _path(self, stage: int) -> Path:
        return self._folder / f"stage{stage}.npz"

    def save(self, stage: int, tensors: Mapping[str, Tensor], schedule: Schedule) -> None:
        header = {
            "format_version": self.version,
            "fingerprint": self.fingerprint,
            "schedule": {name: getattr(schedule, name) for name in schedule.saved},
        }
        with atomic_write(self._path(stage)) as file, zipfile.ZipFile(file, "w") as archive:
            archive.writestr(_HEADER, json.dumps(header))
            for name, tensor in tensors.items():
                with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                    np.save(member, tensor.cpu().numpy(), allow_pickle=False)

    def progress(self, stage: int) -> float | None:
        """How far the stage had come, or None if it was never saved."""
        if not self._path(stage).exists():
            return None
        return float(self._read(stage, {})["progress"])

    def embedding_size(self, stage: int) -> int | None:
        """The size of a stage's saved embeddings, or None if the stage was never saved."""
        if not self._path(stage).exists():
            return None
        with self._opened(stage) as (archive, _):
            name = next(name for name in archive.namelist() if name.endswith("embeddings.npy"))
            with archive.open(name) as member:
                np.lib.format.read_magic(member)
                return int(np.lib.format.read_array_header_1_0(member)[0][1])

    def restore(self, stage: int, tensors: Mapping[str, Tensor], schedule: Schedule) -> None:
        """Copy a stage's saved state into these tensors and this schedule."""
        state = self._read(stage, tensors)
        for name in schedule.saved:
            if type(state.get(name)) is not type(getattr(schedule, name)):
                raise self._damaged(stage, f"no proper {name!r}")
            setattr(schedule, name, state[name])

    def _read(self, stage: int, tensors: Mapping[str, Tensor]) -> dict[str, Any]:
        with self._opened(stage) as (archive, header):
            if (header["format_version"], header["fingerprint"]) != (
                self.version,
                self.fingerprint,
            ):
                raise TomrtError(
                    f"{self._folder} holds a run with other tables or settings. "
                    "Repeat that command, or choose another folder for --checkpoint."
                )
            for name, tensor in tensors.items():
                with archive.open(f"{name}.npy") as member:
                    tensor.copy_(_tensor(member, tuple(tensor.shape)))
            state = dict(header["schedule"])
            if not (0 <= state["progress"] <= 1 and state["step"] >= 0):
                raise ValueError("no proper progress")
            return state

    @contextmanager
    def _opened(self, stage: int) -> Iterator[tuple[zipfile.ZipFile, Any]]:
        """The archive and its header. Whatever is amiss in reading them is reported as damage."""
        path = self._path(stage)
        try:
            with os_errors(path, "read"), zipfile.ZipFile(path) as archive:
                with archive.open(_HEADER) as member:
                    header = json.loads(member.read(1 << 16))
                if header["format_version"] not in range(1, FORMAT_VERSION + 1):
                    raise TomrtError(f"{path} is from a newer tomrt. Upgrade tomrt.")
                yield archive, header
        except TomrtError:
            raise
        except (*_DAMAGE, RuntimeError) as error:
            raise self._damaged(stage, first_line(error)) from None

    def _damaged(self, stage: int, reason: str) -> TomrtError:
        return TomrtError(f"{self._path(stage)} is damaged ({reason}). Delete it and run again.")


def _tensor(member: Any, shape: tuple[int, ...]) -> Tensor:
    """Read one weight. Its header is checked first, so that a file cannot ask for more memory."""
    np.lib.format.read_magic(member)
    if np.lib.format.read_array_header_1_0(member) != (shape, False, np.dtype("<f4")):
        raise ValueError("a weight has the wrong shape")
    values = np.frombuffer(member.read(4 * math.prod(shape) + 1), dtype="<f4").reshape(shape)
    if not np.isfinite(values).all():
        raise ValueError("a weight is not finite")
    return torch.tensor(values)
