"""JSON Lines: an object per line. Cells come back as text, as a CSV file's do."""

import json
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import pyarrow as pa

from tomrt.base.errors import TomrtError, first_line
from tomrt.base.limits import MAX_FILE_COLUMNS, MAX_ROW_BYTES
from tomrt.formats.source import Source, in_parts


def open_json_lines(blocks: Callable[[], Iterator[bytes]], done: Callable[[], float]) -> Source:
    """It reads the file twice, since a key may first appear on any line."""
    keys: dict[str, None] = {}
    for record in _objects(blocks()):
        keys.update(dict.fromkeys(map(str.strip, record)))
        if len(keys) > MAX_FILE_COLUMNS:
            break
    header = list(keys)

    def parts(places: Sequence[int]) -> Iterator[pa.Table]:
        trimmed = ({key.strip(): cell for key, cell in r.items()} for r in _objects(blocks()))
        rows = ([_as_text(record.get(name)) for name in header] for record in trimmed)
        return in_parts(rows, header, places)

    return Source(header, parts, done, typed=True)


def _objects(blocks: Iterator[bytes]) -> Iterator[dict[str, Any]]:
    # Numbers stay as written, so that 1.0 is still the label 1.0.
    decoder = json.JSONDecoder(parse_float=str, parse_int=str, parse_constant=str)
    for number, line in enumerate(_lines(blocks), 1):
        if not line.strip():
            continue
        try:
            record = decoder.decode(line.decode())
            if not isinstance(record, dict):
                raise ValueError("it is not an object")
        except (ValueError, RecursionError) as error:
            raise TomrtError(
                f"line {number} cannot be read ({first_line(error)}). "
                "Write one JSON object on each line."
            ) from None
        yield record


def _lines(blocks: Iterator[bytes]) -> Iterator[bytes]:
    rest = b""
    for block in blocks:
        *lines, rest = (rest + block).split(b"\n")
        yield from lines
        if len(rest) > MAX_ROW_BYTES:
            raise TomrtError(
                f"a line is over {MAX_ROW_BYTES >> 20} MiB long. Write an object on each."
            )
    yield rest


def _as_text(cell: object) -> str:
    if isinstance(cell, dict | list):
        return json.dumps(cell)
    return "" if cell is None else str(cell)
