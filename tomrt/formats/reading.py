"""The one reader of table files. It knows a format by its contents, and reads in parts."""

import gzip
import os
import re
import shutil
import tempfile
import warnings
import zlib
from collections.abc import Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import IO, cast

import pyarrow as pa
import pyarrow.parquet

from tomrt.base.errors import TomrtError, about, first_line
from tomrt.base.paths import PathLike, os_errors
from tomrt.formats.delimited import open_delimited
from tomrt.formats.dialect import Dialect
from tomrt.formats.json_lines import open_json_lines
from tomrt.formats.margins import Margins
from tomrt.formats.parquet import files_in, open_folder, open_parquet
from tomrt.formats.source import Source, from_rows
from tomrt.formats.text_encoding import utf8_blocks

# After its first four bytes Parquet has binary data, where a CSV file with that name has text.
_PARQUET = re.compile(rb"PAR1[\x00-\x08\x0e-\x1f]")
# A comment or a fence may stand before it, which its reader then names.
_JSON = re.compile(rb'(\s|(#|//|```)[^\r\n]*[\r\n])*(\[\s*)?(\{\}\s*)*\{\s*"')


@contextmanager
def open_table(
    path: PathLike, expected: Collection[str], dialect: Dialect, keep_totals: bool = False
) -> Iterator[Source]:
    """A file or folder as a source, whose header names some of `expected`.

    Its `parts` may be called once, and gives at least one.
    """
    with ExitStack() as stack:
        if Path(path).is_dir():
            opener = partial(open_folder, Path(path), files_in(Path(path)))
        else:
            with os_errors(path, "read"):
                file: IO[bytes] = stack.enter_context(Path(path).open("rb"))
                if not file.seekable():
                    pipe, file = file, stack.enter_context(tempfile.TemporaryFile())
                    shutil.copyfileobj(pipe, file)
            opener = partial(_open, file, expected, dialect, Margins(str(path), keep_totals))
        with about(path), _read_errors():
            source = opener()

        def parts(places: Sequence[int]) -> Iterator[pa.Table]:
            with _read_errors():
                found = source.parts(places)
                first = next(found, None)
                yield from_rows([], source.header).select(places) if first is None else first
                yield from found

        yield replace(source, parts=parts)


@contextmanager
def _read_errors() -> Iterator[None]:
    try:
        yield
    except MemoryError:
        raise
    except (pa.ArrowException, OSError, EOFError, zlib.error, UnicodeError) as error:
        raise TomrtError(f"cannot be read ({first_line(error)}). Save it again as CSV.") from None


def _open(file: IO[bytes], expected: Collection[str], dialect: Dialect, margins: Margins) -> Source:
    size = max(1, file.seek(0, os.SEEK_END))
    file.seek(0)
    magic = file.read(5)
    if _PARQUET.match(magic):
        return open_parquet(file, dict(dialect.partition))
    if magic.startswith(b"PK\x03\x04"):
        from tomrt.formats.workbooks import open_workbook  # openpyxl takes a while to import.

        return open_workbook(file, expected, dialect, margins)

    @cache  # The file's start is read twice.
    def warn(text: str) -> None:
        warnings.warn(f"{margins.path}: {text}", stacklevel=2)

    def blocks() -> Iterator[bytes]:
        file.seek(0)
        zipped = magic.startswith(b"\x1f\x8b")
        text = cast(IO[bytes], gzip.GzipFile(fileobj=file, mode="rb")) if zipped else file
        return utf8_blocks(text, dialect.encoding, warn)

    if _JSON.match(next(blocks(), b"")[:4096]):
        return open_json_lines(blocks, lambda: file.tell() / size)
    return open_delimited(blocks(), expected, dialect, margins, lambda: file.tell() / size)
