"""A text file of any size as blocks of UTF-8. The standard library decodes it, strictly.

A byte order mark or zero bytes tell UTF-16. Otherwise the first block that is not ASCII decides
between UTF-8 and Windows-1252, which Excel saves. Windows-1252 accepts nearly any bytes, so a file
that also holds sure UTF-8 is refused: it is UTF-8 with a bad byte.
"""

import codecs
import json
import re
from collections.abc import Iterator
from itertools import chain
from typing import IO

from tomrt.base.errors import TomrtError
from tomrt.base.limits import MAX_ROW_BYTES

BLOCK_BYTES = 4 << 20
_CURE = "Save it as UTF-8, or name its encoding in --encoding."
_NOT_UTF8 = re.compile("[\udc80-\udcff]")
# UTF-8 that Windows-1252 does not hold by chance, as it may where É comes before a quotation mark.
_SURELY_UTF8 = re.compile(
    "[\x80-\u017f\u0380-\u03ff\u2000-\u20ff\U00010000-\U0010ffff]|[\x80-\ud7ff]{2}"
)


def utf8_blocks(file: IO[bytes], stated: str | None) -> Iterator[bytes]:
    """Unless its encoding is `stated`, the file is Unicode or else Windows-1252."""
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
        if _NOT_UTF8.search(_as_utf8(block)):
            encoding, blocks = "cp1252", map(_without_utf8, blocks)
    try:
        texts = codecs.iterdecode(blocks, encoding)
        yield next(texts, "").removeprefix("\ufeff").encode()
        yield from map(str.encode, texts)
    except UnicodeDecodeError as error:
        raise _not_in(encoding, error) from None


def _check_name(name: str) -> None:
    try:
        b"\0\0\0\0".decode(name)
    except (LookupError, ValueError):
        raise TomrtError(
            f"there is no encoding {name!r}. Give --encoding a name such as cp1251 or shift_jis."
        ) from None


def _as_utf8(block: bytes) -> str:
    """Each bad byte becomes a surrogate. A full block may end inside a character."""
    return codecs.utf_8_decode(block, "surrogateescape", len(block) < BLOCK_BYTES)[0]


def _without_utf8(block: bytes) -> bytes:
    if _SURELY_UTF8.search(_as_utf8(block)):
        block.decode()  # Its error says where the bad byte is.
        raise TomrtError(f"its end is UTF-8, and its start is not. {_CURE}")
    return block


def _not_in(encoding: str, error: UnicodeDecodeError) -> TomrtError:
    encoding = "utf-8" if error.encoding == "utf-8" else encoding
    before = error.object[max(0, error.start - 40) : error.start].decode(encoding, "ignore")
    return TomrtError(f"the text after {before!r} is not {encoding}. {_CURE}")
