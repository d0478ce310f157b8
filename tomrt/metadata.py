"""The JSON in a model file that describes its networks and tasks. See docs/format.md."""

import json
import math
import re
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any, TypeVar

from tomrt.dates import ORDERS
from tomrt.errors import TomrtError
from tomrt.limits import MAX_CATEGORIES, MAX_CLASSES, MAX_COLUMNS, MAX_METADATA_BYTES, MAX_TASKS
from tomrt.network import Architecture
from tomrt.schema import Category, Field, Number, Schema, source_of

T = TypeVar("T")

_MAX_SCALED = 1e6


def dump(architectures: Sequence[Architecture], tasks: Sequence[Schema]) -> str:
    networks = [asdict(architecture) for architecture in architectures]
    return json.dumps({"networks": networks, "tasks": [asdict(task) for task in tasks]})


def parse(text: str) -> tuple[list[Architecture], list[Schema]]:
    """Trusts nothing. Raises TomrtError with the first thing that is wrong."""
    if len(text) > MAX_METADATA_BYTES:
        raise TomrtError(f"its metadata is over {MAX_METADATA_BYTES >> 20} MiB")
    try:
        document = json.loads(text)
    except (ValueError, RecursionError):
        raise TomrtError("its metadata is not JSON") from None
    architectures = [_architecture(entry) for entry in _entries(document, "networks", MAX_TASKS)]
    tasks = [_task(entry, len(architectures)) for entry in _entries(document, "tasks", MAX_TASKS)]
    _check(_distinct([task.name for task in tasks]), "tasks")
    return architectures, tasks


def _architecture(entry: object) -> Architecture:
    width, depth, size = (_get(entry, key, int) for key in ("width", "depth", "embedding_size"))
    scaled, shared = (_get(entry, key, bool) for key in ("scaled_sum", "shared_decoder"))
    found = Architecture(width, depth, size, scaled, _get(entry, "kind", str), shared)
    _check(found.kind == "tom" or found == Architecture.csmtl(width, depth), "embedding_size")
    return found


def _task(entry: object, networks: int) -> Schema:
    task = Schema(
        _get(entry, "name", str),
        tuple(_field(e, MAX_CATEGORIES) for e in _entries(entry, "columns", MAX_COLUMNS)),
        tuple(_field(e, MAX_CLASSES) for e in _entries(entry, "targets", MAX_COLUMNS)),
        _get(entry, "network", int),
        _get(entry, "first_variable", int),
        _get(entry, "context", int),
        _get(entry, "fills", bool),
        tuple(_get(entry, "na", list)),
    )
    _check(all(type(word) is str and _is_sound(word) for word in task.na), "na")
    _check(0 <= task.context < len(task.columns), "context")
    _check(0 <= task.network < networks, "network")
    _check(task.first_variable >= 0, "first_variable")
    _check(_distinct([field.name for field in task.columns + task.targets]), "columns")
    dates = {field.source for field in task.columns if isinstance(field, Number)} - {""}
    others = [field for field in task.columns if not (isinstance(field, Number) and field.source)]
    _check(not dates & {field.name for field in (*others, *task.targets)}, "source")
    _check(
        not (dates and task.fills) and all(source_of(t) == t.name for t in task.targets), "source"
    )
    return task


def _field(entry: Any, most_labels: int) -> Field:
    name = _get(entry, "name", str)
    if "labels" in entry:
        labels = _entries(entry, "labels", most_labels)
        kind = type(labels[0])
        alike = kind in (str, int, float, bool) and all(type(label) is kind for label in labels)
        _check(alike and _distinct(labels) and all(map(_is_sound, labels)), "labels")
        return Category(name, tuple(labels))
    centre, scale, low, high = (
        _get(entry, key, float) for key in ("centre", "scale", "low", "high")
    )
    _check(math.isfinite(centre) and 1e-300 < scale < math.inf, "scale")
    _check(-_MAX_SCALED <= low <= high <= _MAX_SCALED, "low")
    source, order = (_get(entry, key, str) for key in ("source", "order"))
    period = _get(entry, "period", float)
    _check(
        order in ("", *ORDERS) and (period == 0 or (bool(source) and 1 <= period < 1e6)), "period"
    )
    return Number(
        name, centre, scale, low, high, _get(entry, "squashed", bool), source, order, period
    )


def _get(entry: object, key: str, kind: type[T]) -> T:
    value = entry.get(key) if isinstance(entry, dict) else None
    if type(value) is not kind or not _is_sound(value):
        raise TomrtError(f"its metadata has no proper {key!r}")
    return value


def _is_sound(value: object) -> bool:
    """JSON can spell what NumPy, Arrow and UTF-8 cannot hold."""
    if isinstance(value, str):
        return value.isascii() or not re.search("[\ud800-\udfff]", value)
    if isinstance(value, float):
        return math.isfinite(value)
    return not isinstance(value, int) or -(2**63) <= value < 2**63


def _entries(entry: object, key: str, most: int) -> list[Any]:
    found = _get(entry, key, list)
    if not 1 <= len(found) <= most:
        raise TomrtError(f"its metadata has {len(found):,} {key}, outside 1 to {most:,}")
    return found


def _distinct(values: list[Any]) -> bool:
    return len(set(values)) == len(values)


def _check(holds: bool, key: str) -> None:
    if not holds:
        raise TomrtError(f"its metadata has no proper {key!r}")
