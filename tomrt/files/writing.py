"""Write columns of answers as CSV or Parquet."""

import csv
import io
import re
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any, BinaryIO

import pyarrow as pa
import pyarrow.parquet
from numpy.typing import NDArray

from tomrt.files.paths import atomic_write, os_errors

Columns = Sequence[tuple[str, NDArray[Any]]]

# What a spreadsheet would run. A bare sign and a signed number are safe as they are.
_FORMULA = re.compile(
    r"[=\t\r]|@.|[-+](?![0-9.]*(e[-+]?[0-9]+)?$|[-+]*$)", re.IGNORECASE | re.DOTALL
)
_ROWS_AT_ONCE = 1 << 16


def write_columns(columns: Columns, path: Path | None) -> None:
    """To standard output if there is no path."""
    if path is None:
        with os_errors("standard output", "write"):
            _write_csv(columns, sys.stdout.buffer)
            sys.stdout.buffer.flush()
        return
    with atomic_write(path) as file:
        if path.suffix.lower() == ".parquet":
            table = pa.table([values for _, values in columns], [name for name, _ in columns])
            pyarrow.parquet.write_table(table, file)
        else:
            _write_csv(columns, file)


def _as_text(cell: str) -> str:
    return "'" + cell if _FORMULA.match(cell) else cell


def _write_csv(columns: Columns, file: BinaryIO) -> None:
    def write(rows: Any) -> None:
        text = io.StringIO()
        csv.writer(text, lineterminator="\n").writerows(rows)
        file.write(text.getvalue().encode())

    write([[_as_text(name) for name, _ in columns]])
    for start in range(0, len(columns[0][1]), _ROWS_AT_ONCE):
        parts = [values[start : start + _ROWS_AT_ONCE].tolist() for _, values in columns]
        safe = [[_as_text(c) if isinstance(c, str) else c for c in part] for part in parts]
        write(zip(*safe, strict=True))
