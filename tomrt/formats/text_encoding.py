"""Read a text file of any size and encoding as blocks of UTF-8."""

import codecs
import json
from collections.abc import Callable, Iterator
from itertools import chain
from typing import IO

from tomrt.base.errors import TomrtError
from tomrt.base.limits import MAX_ROW_BYTES

BLOCK_BYTES = 4 << 20
_CURE = "Save it as UTF-8, or name its encoding in --encoding."


def utf8_blocks(
    file: IO[bytes], stated: str | None, warn: Callable[[str], None]
) -> Iterator[bytes]:
    """The file's blocks.

    With no `stated` encoding it is Unicode, or Windows-1252 with a warning.
    """
    if stated is not None:
        _check_name(stated)
    blocks = iter(lambda: file.read(BLOCK_BYTES) + file.readline(MAX_ROW_BYTES), b"")
    first = next(blocks, b"")
    encoding, blocks = stated or json.detect_encoding(first), chain([first], blocks)
    if not stated and encoding.startswith("utf-8") and b"\0" in first[:4096]:
        raise TomrtError(
            "this is not a table that tomrt reads: it holds zero bytes. Save it as CSV, xlsx or "
            "Parquet, or if it is UTF-16 pass --encoding utf-16-le."
        )
    if not stated and encoding == "utf-8":
        while (block := next(blocks, b"")) and block.isascii():
            yield block
        blocks = chain([block], blocks)
        if block and (encoding := _encoding_of(block)) == "cp1252":
            blocks = map(_without_utf8, blocks)
            word = next(each for each in block.split() if not each.isascii())[:60]
            warn(
                f"it was read as Windows-1252, which gives {word.decode(encoding)!r}. If that is "
                "garbled, name its encoding, as in --encoding cp1251."
            )
    try:
        texts = codecs.iterdecode(blocks, encoding)
        yield next(texts, "").removeprefix("\ufeff").encode()
        yield from map(str.encode, texts)
    except UnicodeDecodeError as error:
        raise _not_in(encoding, error) from None


def _encoding_of(block: bytes) -> str:
    """UTF-8 if that decodes a block, and else Windows-1252.

    A choice by its look would misread £12.
    """
    from charset_normalizer import from_bytes  # Most files are ASCII, and need not import it.

    choices = {"cp_isolation": ["utf_8", "cp1252"], "preemptive_behaviour": False}
    found = from_bytes(block, steps=1, chunk_size=1, threshold=2, **choices).best()  # type: ignore[arg-type]
    return "cp1252" if found and found.encoding == "cp1252" else "utf-8"


def _check_name(name: str) -> None:
    try:
        b"\0\0\0\0".decode(name)
    except (LookupError, ValueError):
        raise TomrtError(
            f"there is no encoding {name!r}. Give --encoding a name such as cp1251 or shift_jis."
        ) from None


def _without_utf8(block: bytes) -> bytes:
    """The block, unless a line of it is UTF-8, which Windows-1252 would take and garble."""
    for line in () if block.decode(errors="ignore").isascii() else block.splitlines():
        if not line.isascii() and line.decode(errors="ignore").encode() == line:
            block.decode()  # Its error says where the bad byte is.
            raise TomrtError(f"its end is UTF-8, and its start is not. {_CURE}")
    return block


def _not_in(encoding: str, error: UnicodeDecodeError) -> TomrtError:
    encoding = "utf-8" if error.encoding == "utf-8" else encoding
    before = error.object[max(0, error.start - 40) : error.start].decode(encoding, "ignore")
    return TomrtError(f"the text after {before!r} is not {encoding}. {_CURE}")
