"""The JSON in a model file, which describes its networks and tasks. See docs/format.md."""

import json
import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Annotated, Any, Literal, NamedTuple, TypeVar

import msgspec
import numpy as np
from msgspec import Meta

from tomrt.base.entries import Entry, UnknownFeatureError, parsed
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
from tomrt.base.zones import ALTERNATIVE, OWN_CLOCK
from tomrt.cells.dates import CLOCK, ORDERS, WEEKS
from tomrt.cells.notation import MARKS
from tomrt.family.members import Family, Layout
from tomrt.forecast.forecaster import Forecaster, Index, Scaled
from tomrt.forecast.window_design import WindowDesign
from tomrt.forecast.window_forecaster import WindowForecaster
from tomrt.kernels.folded import Float32s
from tomrt.modelfile.migrations.moving_averages import AveragesDesign, AveragesForecaster
from tomrt.modelfile.migrations.older_metadata import upgraded
from tomrt.schema.fields import Category, Field, Number, source_of
from tomrt.schema.likelihoods import LOG_LINK_LOSSES
from tomrt.schema.network import KINDS, Architecture
from tomrt.schema.tasks import Schema

MAX_SCALED = 1e6
_MOST_BACKGROUND_ROWS = 64
_MOST_VARIABLES = 1_000_000_000

E = TypeVar("E", bound=Entry)
Int64 = Annotated[int, Meta(ge=-(2**63), le=2**63 - 1)]
Name = Annotated[str, Meta(min_length=1)]
Rising = Annotated[
    tuple[Annotated[float, Meta(gt=-1e30, lt=1e30)], ...], Meta(max_length=MAX_QUANTILES)
]
Factor = Annotated[float, Meta(gt=1e-150, lt=1e150)]
Shift = Annotated[float, Meta(gt=-1e150, lt=1e150)]
# Which kind of field or task an object is shows only in its keys.
Object = dict[str, Any]


class _Network(Entry, frozen=True):
    width: Int64
    depth: Int64
    embedding_size: Int64
    scaled_sum: bool
    kind: str
    shared_decoder: bool
    fixed_knots: bool
    knot_offsets: bool = False
    start: Int64 = 0
    first_member: Int64 = 0


class _Category(Entry, frozen=True):
    name: str
    labels: Annotated[tuple[str | Int64 | float | bool, ...], Meta(min_length=1)]
    spellings: Annotated[tuple[str, ...], Meta(max_length=MAX_CATEGORIES)] = ()
    positive: Annotated[int, Meta(ge=-1)] = -1


class _Number(Entry, frozen=True, kw_only=True):
    name: str
    centre: float
    scale: Annotated[float, Meta(gt=1e-300)]
    low: Scaled
    high: Scaled
    squashed: bool
    source: str
    order: str
    period: float
    non_negative: bool = False
    conformal_factors: Rising = msgspec.field(default=(), name="multiples")
    decimal: str = ""
    unit: Annotated[str, Meta(max_length=8)] = ""
    loss: str = ""
    counts: bool = False
    zone: Annotated[str, Meta(max_length=4_096)] = ""
    monotone: Literal[-1, 0, 1] = 0


class _Task(Entry, frozen=True):
    name: str
    columns: Annotated[list[Object], Meta(min_length=1, max_length=MAX_COLUMNS)]
    targets: Annotated[list[Object], Meta(min_length=1, max_length=MAX_COLUMNS)]
    network: Index
    first_variable: Int64
    context: Index
    fills: bool
    na: tuple[str, ...]
    quantiles: Rising = ()
    background: tuple[
        Annotated[tuple[Scaled | None, ...], Meta(min_length=1, max_length=_MOST_BACKGROUND_ROWS)],
        ...,
    ] = ()
    forecaster: WindowDesign | AveragesDesign | None = None


class _Layout(Entry, frozen=True):
    columns: Annotated[dict[Name, Name], Meta(min_length=1)]
    targets: tuple[Name, ...]


class _Family(Entry, frozen=True):
    shared: Object
    task_column: str
    members: Annotated[tuple[Name, ...], Meta(min_length=1, max_length=MAX_MEMBERS)]
    layouts: Annotated[list[_Layout], Meta(min_length=1, max_length=MAX_MEMBERS)]
    layout_of: list[Index]
    units: dict[str, tuple[list[Factor], list[Shift]]]
    noise: tuple[Annotated[float, Meta(gt=0)], ...]
    unknown_units: dict[str, tuple[Factor, Shift]] = msgspec.field(default_factory=dict)
    keys: Annotated[tuple[_Category, ...], Meta(max_length=MAX_KEYS)] = ()
    key_codes: list[list[Index]] = msgspec.field(default_factory=list)
    unknown_widening: dict[str, Factor] = msgspec.field(default_factory=dict)


class _Document(Entry, frozen=True):
    networks: Annotated[list[_Network], Meta(min_length=1, max_length=MAX_TASKS)]
    tasks: Annotated[list[Object], Meta(max_length=MAX_TASKS)]
    families: Annotated[list[_Family], Meta(max_length=MAX_TASKS)] = msgspec.field(
        default_factory=list
    )


# From a task, and the name and shape of one of its forecaster's weights, to that weight.
TaskWeights = Callable[[Schema, str, tuple[int | None, ...]], Float32s]


class Numbering(NamedTuple):
    """The number that the graph gives a network's first variable, and its family's first member."""

    start: int
    first_member: int


def dump_metadata(
    networks: Sequence[tuple[Architecture, Numbering]],
    tasks: Sequence[Schema],
    families: Sequence[Family],
) -> str:
    """The JSON text for these networks, lone tasks and families."""
    starts = [numbering.start for _, numbering in networks]
    document = _Document(
        [_entry(_Network, own, **numbering._asdict()) for own, numbering in networks],
        [task_entry(task, starts[task.network]) for task in tasks],
        [_family_entry(family, starts[family.shared.network]) for family in families],
    )
    return json.dumps(_plain(document))


def _family_entry(family: Family, start: int) -> _Family:
    return _entry(
        _Family,
        family,
        shared=task_entry(family.shared, start),
        layouts=[_Layout(dict(each.columns), each.targets) for each in family.layouts],
        keys=tuple(_entry(_Category, key) for key in family.keys),
        key_codes=family.key_codes.T.tolist() if family.keys else [],
    )


def task_entry(task: Schema, start: int = 0) -> Object:
    """A task as a JSON object, in a network whose variables are numbered from `start`."""

    def entries(fields: tuple[Field, ...]) -> list[Entry]:
        return [_entry(_Number if isinstance(f, Number) else _Category, f) for f in fields]

    entry = _entry(
        _Task,
        task,
        columns=entries(task.columns),
        targets=entries(task.targets),
        first_variable=start + task.first_variable,
        forecaster=task.forecaster and task.forecaster.design,
    )
    return _plain(entry)


def _entry(kind: type[E], source: object, **given: object) -> E:
    """An entry of this kind, from the `given` fields and else the source's of the same names."""
    names = (name for name in kind.__struct_fields__ if name not in given)
    return kind(**{name: getattr(source, name) for name in names}, **given)


def _plain(entry: Entry) -> Object:
    return dict(msgspec.to_builtins(entry, enc_hook=lambda array: array.tolist()))


def version_of(
    networks: Sequence[Architecture], tasks: Sequence[Schema], families: Sequence[Family]
) -> int:
    """The oldest format version that can hold all this, so that older releases read what
    they can.
    """
    schemas = (*tasks, *(family.shared for family in families))
    numbers = [t for task in schemas for t in task.targets if isinstance(t, Number)]
    is_new = any(t.loss or (t.squashed and t.conformal_factors) for t in numbers)
    columns = [c for task in schemas for c in task.columns if isinstance(c, Number)]
    is_new |= any(column.zone or column.order == CLOCK for column in columns)
    fields = [column for task in schemas for column in task.columns]
    if (
        any(network.knot_offsets for network in networks)
        or any(task.forecaster or task.constraints for task in schemas)
        or any(t.named_positive is not None for s in schemas for t in s.targets)
        or any(ALTERNATIVE in c.zone or c.zone == OWN_CLOCK for c in columns)
        or any(isinstance(c, Category) and c.spellings for c in fields)
        or any(family.unknown_widening for family in families)
    ):
        return 4
    return 3 if is_new or families or any(task.network for task in schemas) else 2


def parse_metadata(
    text: str, version: int, weights: TaskWeights
) -> tuple[list[Architecture], list[Schema], list[Family]]:
    """The networks' shapes, the lone tasks and the families that a file's JSON describes.

    Nothing is trusted: it raises TomrtError at the first thing that is wrong. The families still
    lack their contexts, which are among the weights.
    """
    if len(text) > MAX_METADATA_BYTES:
        raise TomrtError(f"its metadata is over {MAX_METADATA_BYTES >> 20} MiB")
    try:
        document = parsed(upgraded(msgspec.json.decode(text), version), _Document)
    except (msgspec.DecodeError, UnicodeError, RecursionError):
        raise TomrtError("its metadata is not JSON") from None
    networks = [_architecture(entry) for entry in document.networks]
    starts = [entry.start for entry in document.networks]
    families = [_family(entry, networks, starts, weights) for entry in document.families]
    tasks = [_task(entry, starts, weights) for entry in document.tasks]
    _check(bool(tasks or families), "tasks")
    members = [name for family in families for name in family.members]
    _check(len(members) <= MAX_MEMBERS, "members")
    _check(
        _distinct([*(task.name for task in tasks), *(f.name for f in families), *members]), "tasks"
    )
    owners = [*{task.network for task in tasks}, *(family.shared.network for family in families)]
    _check(_distinct(owners), "network")
    return networks, tasks, families


def _family(
    given: _Family, networks: Sequence[Architecture], starts: Sequence[int], weights: TaskWeights
) -> Family:
    count = len(given.members)
    shared = _task(given.shared, starts, weights, count)
    _check(not (shared.context or shared.fills or networks[shared.network].scaled_sum), "shared")
    fields = shared.columns + shared.targets
    names = {*map(source_of, fields), *(field.name for field in fields)}
    _check(given.task_column not in names, "task_column")
    _check(len(given.layouts) <= count == len(given.layout_of), "layout_of")
    _check(max(given.layout_of) < len(given.layouts), "layout_of")
    numbers = {f.name for f in fields if isinstance(f, Number) and not f.source}
    _check(given.unknown_units.keys() <= given.units.keys() <= numbers, "units")
    _check(all(len(part) == count for pair in given.units.values() for part in pair), "units")
    _check(not (shared.forecaster and (given.units or given.unknown_widening)), "units")
    _check(len(given.noise) == len(shared.targets), "noise")
    nothing = np.empty((0, 0), dtype=np.float32)
    family = Family(
        shared,
        given.task_column,
        given.members,
        tuple(_layout(entry, shared) for entry in given.layouts),
        np.array(given.layout_of, np.intp),
        {name: np.array(pair) for name, pair in given.units.items()},
        nothing,
        nothing,
        given.noise,
        given.unknown_units,
        given.unknown_widening,
    )
    _check(_distinct(family.labels), "members")
    return _with_keys(family, given) if given.keys else family


def _with_keys(family: Family, given: _Family) -> Family:
    keys = tuple(_category(entry, MAX_MEMBERS) for entry in given.keys)
    _check(len(given.key_codes) == len(keys) > 1, "keys")
    _check(all(len(own) == len(family.members) for own in given.key_codes), "key_codes")
    codes = np.column_stack(given.key_codes)
    sizes, names = [key.size for key in keys], [key.name for key in keys]
    _check(bool((codes < sizes).all()) and math.prod(sizes) < 2**62, "key_codes")
    _check(
        _distinct([*names, family.task_column, *(t.name for t in family.shared.targets)]), "keys"
    )
    for column in family.shared.columns:
        if source_of(column) in names:
            size = sizes[names.index(source_of(column))]
            _check(isinstance(column, Category) and column.size <= size, "keys")
    return replace(family, keys=keys, key_codes=codes)


def _layout(given: _Layout, shared: Schema) -> Layout:
    sources = list(given.columns.values())
    _check(_distinct([*given.columns, *given.targets]) and _distinct(sources), "layouts")
    _check({*shared.time_columns} <= {*sources} <= {*map(source_of, shared.columns)}, "layouts")
    _check(len(given.targets) == len(shared.targets), "layouts")
    return Layout(tuple(given.columns.items()), given.targets)


def _architecture(given: _Network) -> Architecture:
    if given.kind not in KINDS:
        raise UnknownFeatureError(f"the model {given.kind[:40]!r}")
    shape: Object = msgspec.structs.asdict(given)
    return Architecture(**{key: x for key, x in shape.items() if key not in Numbering._fields})


def _task(entry: Object, starts: Sequence[int], weights: TaskWeights, members: int = 1) -> Schema:
    given = parsed(entry, _Task)
    _check(given.network < len(starts), "network")
    task = Schema(
        given.name,
        tuple(_field(each, MAX_CATEGORIES) for each in given.columns),
        tuple(_field(each, MAX_CLASSES) for each in given.targets),
        given.network,
        given.first_variable - starts[given.network],
        given.context,
        given.fills,
        given.na,
        given.quantiles,
        given.background,
    )
    counts = {len(t.conformal_factors) for t in task.targets if isinstance(t, Number)}
    _check(counts <= {len(task.quantiles)} and _rises(0, *task.quantiles, 1), "quantiles")
    _check(not task.quantiles or (bool(counts) and not task.fills), "quantiles")
    _check(not {0, 1} & {*task.quantiles}, "quantiles")
    _check(task.context < len(task.columns), "context")
    _check(0 <= task.first_variable < _MOST_VARIABLES, "first_variable")
    _check(_distinct([field.name for field in task.columns + task.targets]), "columns")
    dates = {f.source for f in task.columns if isinstance(f, Number)} - {""}
    others = [field for field in task.columns if not (isinstance(field, Number) and field.source)]
    _check(not dates & {field.name for field in (*others, *task.targets)}, "source")
    _check(
        not (dates and task.fills) and all(source_of(t) == t.name for t in task.targets), "source"
    )
    _check_background(task)
    if not (design := given.forecaster):
        return task
    _check(design.suits(task) and not (task.fills or task.context), "forecaster")
    times = task.columns[design.known_columns :]
    _check(all(source_of(column) == column.name for column in times), "forecaster")
    kind: type[Forecaster] = (
        WindowForecaster if isinstance(design, WindowDesign) else AveragesForecaster
    )
    return replace(task, forecaster=kind.restored(design, partial(weights, task), members))


def _check_background(task: Schema) -> None:
    given = task.background
    _check(len(given) in (0, len(task.columns)) and len({*map(len, given)}) <= 1, "background")
    for column, cells in zip(task.columns, given, strict=False):
        if isinstance(column, Category):
            codes = (cell for cell in cells if cell is not None)
            _check(
                all(0 <= code < column.size and code.is_integer() for code in codes), "background"
            )


def _category(given: _Category, most_labels: int) -> Category:
    labels = given.labels
    _check(len(labels) <= most_labels and len({*map(type, labels)}) == 1, "labels")
    _check(_distinct(labels), "labels")
    _check(given.positive < len(labels), "positive")
    return Category(**msgspec.structs.asdict(given))


def _field(entry: Object, most_labels: int) -> Field:
    if "labels" in entry:
        return _category(parsed(entry, _Category), most_labels)
    found = Number(**msgspec.structs.asdict(parsed(entry, _Number)))
    if found.loss and found.loss not in LOG_LINK_LOSSES:
        raise UnknownFeatureError(f"the loss {found.loss[:40]!r}")
    _check(
        not found.loss or (found.centre == 0 and found.non_negative and not found.squashed), "loss"
    )
    _check(found.low <= found.high, "low")
    _check(_rises(*found.conformal_factors), "multiples")
    _check(found.decimal in ("", *MARKS), "decimal")
    _check(found.order in ("", CLOCK, WEEKS, *ORDERS), "order")
    _check(found.period == 0 or (bool(found.source) and 1 <= found.period < 1e6), "period")
    return found


def _rises(*values: float) -> bool:
    return list(values) == sorted(values)


def _distinct(values: Sequence[Any]) -> bool:
    return len(set(values)) == len(values)


def _check(holds: bool, key: str) -> None:
    """Refuse the file, naming this key, unless the condition holds."""
    if not holds:
        raise TomrtError(f"its metadata has no proper {key!r}")
