"""A text file of any size as blocks of UTF-8."""

import codecs
from collections.abc import Iterator
from typing import IO

from tomrt.base.errors import TomrtError

BLOCK_BYTES = 4 << 20


def utf8_blocks(file: IO[bytes]) -> Iterator[bytes]:
    """From UTF-8, UTF-16 or Windows-1252. A block may end anywhere but inside a character."""
    block = file.read(BLOCK_BYTES)
    encoding = _wide_encoding(block)
    if encoding is None and b"\0" in block[:4096]:
        raise TomrtError("this is not a table that tomrt reads. Save it as CSV, xlsx or Parquet.")
    decoder = codecs.getincrementaldecoder(encoding or "utf-8")()
    if block.startswith(codecs.BOM_UTF8):
        block, encoding = block[len(codecs.BOM_UTF8) :], "utf-8"
    while block:
        following = file.read(BLOCK_BYTES)
        pending = decoder.getstate()[0]
        if encoding in (None, "utf-8", "cp1252") and not pending and block.isascii():
            yield block
        else:
            try:
                text = decoder.decode(block, final=not following)
                encoding = encoding or (None if text.isascii() else "utf-8")
            except UnicodeDecodeError:
                if encoding is not None:
                    raise TomrtError(f"part of it is not {encoding}. Save it as UTF-8.") from None
                encoding, decoder = "cp1252", codecs.getincrementaldecoder("cp1252")()
                text = decoder.decode(pending + block)
            yield text.encode()
        block = following


def _wide_encoding(start: bytes) -> str | None:
    if start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return "utf-16"
    # With no mark, UTF-16 still shows in the zero byte beside each Latin letter.
    zeros = [start[offset:64:2].count(0) > len(start[:64]) / 4 for offset in (0, 1)]
    return {(False, True): "utf-16-le", (True, False): "utf-16-be"}.get((zeros[0], zeros[1]))
