"""Read JSON Lines, which has an object on each line."""

import json
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import pyarrow as pa

from tomrt.base.errors import TomrtError, first_line
from tomrt.base.limits import MAX_FILE_COLUMNS, MAX_ROW_BYTES
from tomrt.formats.source import Source
from tomrt.formats.typed_cells import kind_of, text_parts, with_types


def open_json_lines(blocks: Callable[[], Iterator[bytes]], done: Callable[[], float]) -> Source:
    """The file as a source. It is read twice, since a key may first appear on any line."""
    kinds: dict[str, set[object]] = defaultdict(set)
    for record in _objects(blocks()):
        for key, cell in record.items():
            kinds[key.strip()].add(kind_of(cell))
        if len(kinds) > MAX_FILE_COLUMNS:
            break
    header = list(kinds)

    def parts(places: Sequence[int]) -> Iterator[pa.Table]:
        names = [header[place] for place in places]
        trimmed = ({key.strip(): cell for key, cell in r.items()} for r in _objects(blocks()))
        for part in text_parts(([record.get(name) for name in names] for record in trimmed), names):
            yield with_types(part, (kinds[name] for name in names))

    return Source(header, parts, done)


def _objects(blocks: Iterator[bytes]) -> Iterator[dict[str, Any]]:
    for number, line in enumerate(_lines(blocks), 1):
        if not line.strip():
            continue
        try:
            record = json.loads(line.decode())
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
        *lines, rest = (rest + block).split(b"\n" if b"\n" in block else b"\r")
        yield from lines
        if len(rest) > MAX_ROW_BYTES:
            raise TomrtError(
                f"a line is over {MAX_ROW_BYTES >> 20} MiB long. Write an object on each."
            )
    yield rest
