"""The JSON in a model file that describes its networks and tasks. See docs/format.md."""

import json
import math
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple, cast

import msgspec
import numpy as np
from numpy.typing import NDArray

from tomrt.base.entries import UnknownFeatureError, parsed
from tomrt.base.errors import TomrtError
from tomrt.base.limits import (
    MAX_CATEGORIES,
    MAX_CLASSES,
    MAX_COLUMNS,
    MAX_KEYS,
    MAX_MEMBERS,
    MAX_METADATA_BYTES,
    MAX_QUANTILES,
    MAX_TASKS,
)
from tomrt.base.zones import ALTERNATIVE
from tomrt.cells.dates import CLOCK, ORDERS, WEEKS
from tomrt.cells.notation import MARKS
from tomrt.family import Family, Layout
from tomrt.forecast.forecaster import WindowForecaster
from tomrt.forecast.moving_averages import AveragesDesign, AveragesForecaster, migrated
from tomrt.forecast.window_design import WindowDesign
from tomrt.kernels.folded import Float32s
from tomrt.likelihoods import POWERS
from tomrt.network import KINDS, Architecture
from tomrt.schema import Category, Field, Number, Schema, source_of
from tomrt.transforms import fits

MAX_SCALED = 1e6
_MOST_BACKGROUND_ROWS = 64
# In format 2, network K's variables were numbered from K times the first, and a family's members
# from the second on within that.
NETWORK_STRIDE, FIRST_MEMBER = 1_000_000_000, 500_000_000

# Each object's keys and their types. A reader refuses any other key, so one that is added later
# must be written only where it is needed: the rest of the files then still open in this release.
_DOCUMENT = {"networks": list, "tasks": list, "families": list}
_NETWORK_1 = {
    "width": int,
    "depth": int,
    "embedding_size": int,
    "scaled_sum": bool,
    "kind": str,
    "shared_decoder": bool,
}
_NETWORK = {**_NETWORK_1, "fixed_knots": bool}
_NUMBERING = {"start": int, "first_member": int}
_TASK = {
    "name": str,
    "columns": list,
    "targets": list,
    "network": int,
    "first_variable": int,
    "context": int,
    "fills": bool,
    "na": list,
    "quantiles": list,
    "background": list,
    "forecaster": dict,
}
_FAMILY = {
    "shared": dict,
    "task_column": str,
    "members": list,
    "layouts": list,
    "layout_of": list,
    "units": dict,
    "noise": list,
    "unknown_units": dict,
    "keys": list,
    "key_codes": list,
}
_LAYOUT = {"columns": dict, "targets": list}
_CATEGORY = {"name": str, "labels": list}
_NUMBER = {
    "name": str,
    "centre": float,
    "scale": float,
    "low": float,
    "high": float,
    "squashed": bool,
    "source": str,
    "order": str,
    "period": float,
    "non_negative": bool,
    "multiples": list,
    "decimal": str,
    "unit": str,
    "loss": str,
    "counts": bool,
    "zone": str,
}
# Keys that are left out where they have these values.
_USUAL = {
    "non_negative": False,
    "families": [],
    "quantiles": [],
    "multiples": [],
    "background": [],
    "decimal": "",
    "unit": "",
    "loss": "",
    "counts": False,
    "unknown_units": {},
    "forecaster": {},
    "zone": "",
    "start": 0,
    "first_member": 0,
    "keys": [],
    "key_codes": [],
}
# Attributes whose keys have other names.
_ATTRIBUTES = {"multiples": "conformal_factors"}


# From a task, and the name and shape of one of its forecaster's weights, to that weight.
TaskWeights = Callable[[Schema, str, tuple[int | None, ...]], Float32s]


class Numbering(NamedTuple):
    """Where a network's variables start in the graph, and any members after them."""

    start: int
    first_member: int


def dump(
    networks: Sequence[tuple[Architecture, Numbering]],
    tasks: Sequence[Schema],
    families: Sequence[Family],
) -> str:
    starts = [numbering.start for _, numbering in networks]
    document = {
        "networks": [_entry(own, _NETWORK) | _entry(at, _NUMBERING) for own, at in networks],
        "tasks": [task_entry(task, starts[task.network]) for task in tasks],
    }
    if families:
        document["families"] = [_family_entry(f, starts[f.shared.network]) for f in families]
    return json.dumps(document)


def _family_entry(family: Family, start: int) -> dict[str, Any]:
    entry = _entry(family, {key: kind for key, kind in _FAMILY.items() if key != "key_codes"})
    if family.keys:
        entry["keys"] = [_entry(key, _CATEGORY) for key in family.keys]
        entry["key_codes"] = family.key_codes.T.tolist()
    return entry | {
        "shared": task_entry(family.shared, start),
        "layouts": [{"columns": dict(x.columns), "targets": x.targets} for x in family.layouts],
        "layout_of": family.layout_of.tolist(),
        "units": {name: units.tolist() for name, units in family.units.items()},
    }


def task_entry(task: Schema, start: int = 0) -> dict[str, Any]:
    def entries(fields: tuple[Field, ...]) -> list[dict[str, Any]]:
        return [_entry(f, _NUMBER if isinstance(f, Number) else _CATEGORY) for f in fields]

    entry = _entry(task, _TASK)
    if task.forecaster:
        entry["forecaster"] = msgspec.to_builtins(task.forecaster.design)
    return entry | {
        "columns": entries(task.columns),
        "targets": entries(task.targets),
        "first_variable": start + task.first_variable,
    }


def _entry(source: object, keys: Mapping[str, type]) -> dict[str, Any]:
    values = {key: getattr(source, _ATTRIBUTES.get(key, key)) for key in keys}
    return {key: value for key, value in values.items() if key not in _USUAL or value}


def version_of(tasks: Sequence[Schema], families: Sequence[Family]) -> int:
    """The oldest format that holds them, so that older releases read all the files they can."""
    schemas = (*tasks, *(family.shared for family in families))
    numbers = [t for task in schemas for t in task.targets if isinstance(t, Number)]
    is_new = any(t.loss or (t.squashed and t.conformal_factors) for t in numbers)
    columns = [c for task in schemas for c in task.columns if isinstance(c, Number)]
    is_new |= any(column.zone or column.order == CLOCK for column in columns)
    if any(task.forecaster for task in schemas) or any(ALTERNATIVE in c.zone for c in columns):
        return 4
    return 3 if is_new or families or any(task.network for task in schemas) else 2


def parse(
    text: str, version: int, weights: TaskWeights
) -> tuple[list[Architecture], list[Schema], list[Family]]:
    """Trusts nothing. Raises TomrtError with the first thing that is wrong.

    The families lack their vectors, which are among the weights.
    """
    if len(text) > MAX_METADATA_BYTES:
        raise TomrtError(f"its metadata is over {MAX_METADATA_BYTES >> 20} MiB")
    try:
        document = json.loads(text)
    except (ValueError, RecursionError):
        raise TomrtError("its metadata is not JSON") from None
    document = _checked(document, _DOCUMENT)
    networks = [_architecture(e, version) for e in _entries(document, "networks", MAX_TASKS)]
    starts = [
        index * NETWORK_STRIDE if version == 2 else entry.get("start", 0)
        for index, entry in enumerate(document["networks"])
    ]
    entries = _entries(document, "families", MAX_TASKS, least=0)
    families = [_family(entry, networks, starts, weights) for entry in entries]
    entries = _entries(document, "tasks", MAX_TASKS, least=0 if families else 1)
    tasks = [_task(entry, starts, weights) for entry in entries]
    members = [name for family in families for name in family.members]
    _check(len(members) <= MAX_MEMBERS, "members")
    _check(
        _distinct([*(task.name for task in tasks), *(f.name for f in families), *members]), "tasks"
    )
    owners = [*{task.network for task in tasks}, *(family.shared.network for family in families)]
    _check(_distinct(owners), "network")
    return networks, tasks, families


def _family(
    entry: object, networks: Sequence[Architecture], starts: Sequence[int], weights: TaskWeights
) -> Family:
    given = _checked(entry, _FAMILY)
    members = _entries(given, "members", MAX_MEMBERS)
    shared = _task(given["shared"], starts, weights, len(members))
    _check(not (shared.context or shared.fills or networks[shared.network].scaled_sum), "shared")
    _check(_are_names(members), "members")
    fields = shared.columns + shared.targets
    _check(
        given["task_column"] not in {*map(source_of, fields), *(f.name for f in fields)},
        "task_column",
    )
    layouts = [_layout(e, shared) for e in _entries(given, "layouts", len(members))]
    layout_of = _array(given["layout_of"], int, len(members), "layout_of")
    _check(bool(((layout_of >= 0) & (layout_of < len(layouts))).all()), "layout_of")
    numbers, units = {f.name for f in fields if isinstance(f, Number) and not f.source}, {}
    for name, pair in given["units"].items():
        _check(name in numbers and type(pair) is list and len(pair) == 2, "units")
        units[name] = np.stack([_array(part, float, len(members), "units") for part in pair])
        _check(bool((units[name][0] > 1e-150).all() and (abs(units[name]) < 1e150).all()), "units")
    unknown = {
        name: _array(pair, float, 2, "units") for name, pair in given["unknown_units"].items()
    }
    _check(unknown.keys() <= units.keys(), "units")
    _check(all(1e-150 < factor < 1e150 > abs(shift) for factor, shift in unknown.values()), "units")
    noise = _array(given["noise"], float, len(shared.targets), "noise")
    _check(bool((noise > 0).all()), "noise")
    nothing = np.empty((0, 0), dtype=np.float32)
    described = given["task_column"], tuple(members), tuple(layouts), layout_of, units
    family = Family(shared, *described, nothing, nothing, tuple(noise.tolist()))
    family = replace(family, unknown_units={k: tuple(v.tolist()) for k, v in unknown.items()})
    _check(_distinct(family.labels), "members")
    _check(not (shared.forecaster and units), "units")
    return _with_keys(family, given) if given["keys"] else family


def _with_keys(family: Family, given: Mapping[str, Any]) -> Family:
    entries = (_checked(entry, _CATEGORY) for entry in _entries(given, "keys", MAX_KEYS, least=2))
    keys = tuple(cast(Category, _field(entry, MAX_MEMBERS)) for entry in entries)
    each = _entries(given, "key_codes", len(keys), len(keys))
    codes = np.column_stack([_array(own, int, len(family.members), "key_codes") for own in each])
    sizes, names = [key.size for key in keys], [key.name for key in keys]
    _check(bool(((codes >= 0) & (codes < sizes)).all()) and math.prod(sizes) < 2**62, "key_codes")
    _check(
        _distinct([*names, family.task_column, *(t.name for t in family.shared.targets)]), "keys"
    )
    for column in family.shared.columns:
        if source_of(column) in names:
            size = sizes[names.index(source_of(column))]
            _check(isinstance(column, Category) and column.size <= size, "keys")
    return replace(family, keys=keys, key_codes=codes)


def _layout(entry: object, shared: Schema) -> Layout:
    given = _checked(entry, _LAYOUT)
    own, sources = [*given["columns"], *given["targets"]], list(given["columns"].values())
    _check(_are_names(own) and _distinct(own) and _are_names(sources), "layouts")
    _check(_distinct(sources) and set(sources) <= set(map(source_of, shared.columns)), "layouts")
    _check(len(given["targets"]) == len(shared.targets), "layouts")
    _check(set(shared.time_columns) <= set(sources), "layouts")
    return Layout(tuple(given["columns"].items()), tuple(given["targets"]))


def _are_names(values: list[Any]) -> bool:
    return set(map(type, values)) == {str} and all(values) and _is_sound("".join(values))


def _array(values: Any, kind: type, length: int, key: str) -> NDArray[Any]:
    _check(type(values) is list and len(values) == length and set(map(type, values)) == {kind}, key)
    _check(_is_sound(min(values)) and _is_sound(max(values)), key)
    array: NDArray[Any] = np.array(values, dtype=kind)
    _check(bool(np.isfinite(array).all()), key)
    return array


def _architecture(entry: object, version: int) -> Architecture:
    given = _checked(entry, _NETWORK_1 if version == 1 else _NETWORK | _NUMBERING)
    if given["kind"] not in KINDS:
        raise UnknownFeatureError(f"the model {given['kind'][:40]!r}")
    return Architecture(**{key: value for key, value in given.items() if key in _NETWORK})


def _task(entry: object, starts: Sequence[int], weights: TaskWeights, members: int = 1) -> Schema:
    if isinstance(entry, dict) and "memory" in entry:
        try:
            entry = migrated(entry)
        except (ArithmeticError, AttributeError, LookupError, StopIteration, TypeError, ValueError):
            raise TomrtError("its metadata has no proper 'memory'") from None
    given = _checked(entry, _TASK)
    _check(0 <= given["network"] < len(starts), "network")
    task = Schema(
        given["name"],
        tuple(_field(e, MAX_CATEGORIES) for e in _entries(given, "columns", MAX_COLUMNS)),
        tuple(_field(e, MAX_CLASSES) for e in _entries(given, "targets", MAX_COLUMNS)),
        given["network"],
        given["first_variable"] - starts[given["network"]],
        given["context"],
        given["fills"],
        tuple(given["na"]),
        _rising(given, "quantiles"),
    )
    counts = {len(t.conformal_factors) for t in task.targets if isinstance(t, Number)}
    _check(
        counts <= {len(task.quantiles)} and all(0 < level < 1 for level in task.quantiles),
        "quantiles",
    )
    _check(not task.quantiles or (bool(counts) and not task.fills), "quantiles")
    _check(all(type(word) is str and _is_sound(word) for word in task.na), "na")
    _check(0 <= task.context < len(task.columns), "context")
    _check(0 <= task.first_variable < NETWORK_STRIDE, "first_variable")
    _check(_distinct([field.name for field in task.columns + task.targets]), "columns")
    dates = {f.source for f in task.columns if isinstance(f, Number)} - {""}
    others = [field for field in task.columns if not (isinstance(field, Number) and field.source)]
    _check(not dates & {field.name for field in (*others, *task.targets)}, "source")
    _check(
        not (dates and task.fills) and all(source_of(t) == t.name for t in task.targets), "source"
    )
    task = replace(task, background=_background(given["background"], task.columns))
    if not given["forecaster"]:
        return task
    design = parsed(given["forecaster"], WindowDesign | AveragesDesign)  # type: ignore[arg-type]
    _check(fits(design, task) and not (task.fills or task.context), "forecaster")
    times = task.columns[design.known_columns :]
    _check(all(source_of(column) == column.name for column in times), "forecaster")
    kind = WindowForecaster if isinstance(design, WindowDesign) else AveragesForecaster
    return replace(task, forecaster=kind.restored(design, partial(weights, task), members))


def _background(given: list[Any], columns: Sequence[Field]) -> tuple[tuple[float | None, ...], ...]:
    if not given:
        return ()
    _check(len(given) == len(columns) and set(map(type, given)) == {list}, "background")
    _check(len(set(map(len, given))) == 1 <= len(given[0]) <= _MOST_BACKGROUND_ROWS, "background")
    _check({type(cell) for cells in given for cell in cells} <= {float, type(None)}, "background")
    for column, cells in zip(columns, given, strict=True):
        seen = [cell for cell in cells if cell is not None]
        if isinstance(column, Category):
            _check(
                all(0 <= cell < column.size and cell.is_integer() for cell in seen), "background"
            )
        else:
            _check(all(abs(cell) <= MAX_SCALED for cell in seen), "background")
    return tuple(map(tuple, given))


def _field(entry: object, most_labels: int) -> Field:
    if isinstance(entry, dict) and "labels" in entry:
        labels = _entries(_checked(entry, _CATEGORY), "labels", most_labels)
        kind = type(labels[0])
        alike = kind in (str, int, float, bool) and all(type(label) is kind for label in labels)
        _check(alike and _distinct(labels) and all(map(_is_sound, labels)), "labels")
        return Category(entry["name"], tuple(labels))
    given = _checked(entry, _NUMBER)
    factors = _rising(given, "multiples")
    found = Number(
        **{k: v for k, v in given.items() if k != "multiples"}, conformal_factors=factors
    )
    if found.loss and found.loss not in POWERS:
        raise UnknownFeatureError(f"the loss {found.loss[:40]!r}")
    _check(
        not found.loss or (found.centre == 0 and found.non_negative and not found.squashed), "loss"
    )
    _check(found.scale > 1e-300, "scale")
    _check(-MAX_SCALED <= found.low <= found.high <= MAX_SCALED, "low")
    _check(found.decimal in ("", *MARKS), "decimal")
    _check(len(found.unit) <= 8, "unit")
    _check(found.order in ("", CLOCK, WEEKS, *ORDERS) and len(found.zone) <= 4_096, "order")
    _check(found.period == 0 or (bool(found.source) and 1 <= found.period < 1e6), "period")
    return found


def _rising(entry: Mapping[str, Any], key: str) -> tuple[float, ...]:
    values = _entries(entry, key, MAX_QUANTILES, least=0)
    _check(
        all(type(v) is float and abs(v) < 1e30 for v in values) and values == sorted(values), key
    )
    return tuple(values)


def _checked(entry: object, keys: Mapping[str, type]) -> dict[str, Any]:
    """An object with these keys, of these types, and no others."""
    given: dict[str, Any] = {key: _USUAL[key] for key in keys if key in _USUAL}
    given |= entry if isinstance(entry, dict) else {}
    if unknown := given.keys() - keys.keys():
        raise UnknownFeatureError(repr(min(unknown)[:40]))
    for key, kind in keys.items():
        _check(type(given.get(key)) is kind and _is_sound(given[key]), key)
    return given


def _is_sound(value: object) -> bool:
    """JSON can spell what NumPy, Arrow and UTF-8 cannot hold."""
    if isinstance(value, str):
        return value.isascii() or not re.search("[\ud800-\udfff]", value)
    if isinstance(value, float):
        return math.isfinite(value)
    return not isinstance(value, int) or -(2**63) <= value < 2**63


def _entries(entry: Mapping[str, Any], key: str, most: int, least: int = 1) -> list[Any]:
    found: list[Any] = entry[key]
    if not least <= len(found) <= most:
        raise TomrtError(f"its metadata has {len(found):,} {key}, outside {least} to {most:,}")
    return found


def _distinct(values: Sequence[Any]) -> bool:
    return len(set(values)) == len(values)


def _check(holds: bool, key: str) -> None:
    if not holds:
        raise TomrtError(f"its metadata has no proper {key!r}")
