"""A whole file for training, kept on disk if it is large, and read a column at a time."""

import tempfile
import weakref
from collections.abc import Iterable

import pyarrow as pa

from tomrt.base.paths import os_errors

IN_MEMORY_BYTES = 8 << 20


class StoredTable:
    """A table in a temporary file, with as much of an Arrow table's interface as training needs."""

    def __init__(self, parts: Iterable[pa.Table]) -> None:
        self._file = tempfile.SpooledTemporaryFile(IN_MEMORY_BYTES)  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self._spans: dict[int, list[tuple[int, int]]] = {}
        for part in parts:
            self.column_names: list[str] = part.column_names
            with os_errors(f"a copy of the table in {tempfile.gettempdir()}", "write"):
                for place, column in enumerate(part.columns):
                    self._append(place, pa.table({"cells": column}))

    def _append(self, place: int, table: pa.Table) -> None:
        sink = pa.BufferOutputStream()
        with pa.ipc.new_stream(sink, table.schema) as writer:
            writer.write_table(table)
        span = self._file.tell(), self._file.write(sink.getvalue())
        self._spans.setdefault(place, []).append(span)

    def column(self, place: int) -> pa.ChunkedArray:
        parts = []
        for start, size in self._spans[place]:
            self._file.seek(start)
            parts.append(pa.ipc.open_stream(self._file.read(size)).read_all())
        return pa.concat_tables(parts).column(0)
