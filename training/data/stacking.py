"""Stack a family's tables into one long table, so that each column is read as one."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tomrt.base.errors import TomrtError, about, listed
from tomrt.cells.arrays import named_columns
from tomrt.cells.columns import to_codes, try_numbers
from tomrt.cells.label_counts import Column, count_labels
from tomrt.cells.labels import LabelCodes
from tomrt.cells.names import columns_in, positions
from tomrt.cells.notation import Notation
from tomrt.cells.positive import positive_labels
from tomrt.cells.splits import TRAIN
from tomrt.cells.values import loose_label, loose_name
from tomrt.family.members import Layout
from tomrt.family.naming import known_among, members_of
from tomrt.schema.fields import source_of
from tomrt.schema.tasks import Schema
from tomrt.training.data.column_kinds import FEW_VALUES
from tomrt.training.data.common_columns import check_kinds, concatenated
from tomrt.training.data.constraints import directions_of
from tomrt.training.data.leakage import is_row_id
from tomrt.training.data.notations import agreed
from tomrt.training.data.table import Table, as_names, task_columns_of, time_columns_of
from tomrt.training.data.table_columns import read_columns
from tomrt.training.data.targets import stated_kinds
from tomrt.training.data.time_options import TimeOptions, time_options_of

_JUDGED_TABLES = 5


@dataclass(frozen=True)
class LongTable:
    """A family's tables as one, with no test rows and none without a target."""

    # Its frame is a dict of Arrow arrays.
    table: Table
    is_validation: NDArray[np.bool_]
    task_column: str | None
    # By each member's label: its own names for the long table's columns.
    layout_of: dict[str, Layout]
    members: NDArray[np.intp]
    # The tables that it was stacked from, where each one's rows end, and each row's own place.
    sources: list[str]
    source_ends: NDArray[np.intp]
    own_rows: NDArray[np.intp]
    notes: tuple[str, ...]
    # How the tables wrote each column, whose numbers are plain here.
    notations: dict[str, Notation]
    # If several columns name a member: those, and each label's parts.
    keys: list[str]
    parts: dict[str, tuple[str, ...]]

    @cached_property
    def labels(self) -> list[str]:
        return list(self.layout_of)

    def layouts(self, shared: Schema) -> list[Layout]:
        """Each member's layout, cut down to the columns that the family kept."""
        kept, cut = dict.fromkeys(map(source_of, shared.columns)), {}
        for layout in set(self.layout_of.values()):
            columns = tuple(pair for pair in layout.columns if pair[1] in kept)
            cut[layout] = Layout(columns or tuple((name, name) for name in kept), layout.targets)
        return [cut[layout] for layout in self.layout_of.values()]

    def place_of(self, row: int) -> tuple[str, int]:
        """The row's own table, and its number there."""
        source = self.sources[int(np.searchsorted(self.source_ends, row, "right"))]
        return source, int(self.own_rows[row]) + 1

    @contextmanager
    def locating_errors(self) -> Iterator[None]:
        """Within it, an error about a row is made to name that row's own table and its
        place there.
        """
        try:
            yield
        except TomrtError as error:
            found = re.search(r"""['"], row ([0-9]+): """, text := str(error))
            if not found:
                name = self.sources[0] if len(self.sources) == 1 else self.table.name
                raise TomrtError(f"{name}: {text}") from None
            name, row = self.place_of(int(found[1]) - 1)
            own = f"{text[: found.start(1)]}{row}{text[found.end(1) :]}"
            raise TomrtError(f"{name}: {own}") from None


@dataclass(frozen=True)
class _Part:
    """One table, read and ready to stack."""

    table: Table
    # By the long table's names.
    columns: dict[str, Column]
    layout: Layout
    # Each with its parts, which are in the columns `keys`.
    labels: dict[str, tuple[str, ...]]
    keys: list[str]
    members: NDArray[np.intp]
    is_validation: NDArray[np.bool_]
    rows: NDArray[np.intp]
    weights: NDArray[np.float64] | None
    notations: dict[str, Notation]
    # Of each of its inputs: 1, -1, or 0 for no monotone constraint.
    directions: dict[str, int]


def stacked(name: str, tables: Sequence[Table], like: Schema | None = None) -> LongTable:
    """The tables as one.

    Columns are spelled as in `like`, or else as in the first that has them.
    """
    names = list(dict.fromkeys(map(source_of, like.columns))) if like else []
    targets = [target.name for target in like.targets] if like else []
    notes: list[str] = []
    parts = []
    for table in tables:
        with about(table.name):
            parts.append(_part(table, names, targets, notes, like))
    kinds = {target: _stated_kind(parts, target) for target in targets}
    classes = [target for target in targets if kinds[target]]
    stated = {
        option: sorted({long for part in parts for long in _named(part, option)})
        for option in ("categorical", "numeric", "exact_labels")
    }
    keys, times = parts[0].keys, {own for part in parts if (own := _time_columns(part))}
    if any(part.keys != keys for part in parts) or len(times) > 1:
        raise TomrtError(
            f"{name}: its tables differ in their task or time columns. Name the same in all."
        )
    meanings = {
        time_options_of(p.table, list(p.columns))
        for p in parts
        if p.table.time_column is not None or not like
    }
    if len(meanings) > 1:
        raise TomrtError(
            f"{name}: its tables differ in their holidays, stock or periods. State the same in all."
        )
    time_options = next(iter(meanings), TimeOptions())
    directions = _directions(name, parts, are_joining=like is not None)
    stated["categorical"] += keys
    task_column = ",".join(keys) or next(
        (own[0] for own in map(task_columns_of, tables) if own), None
    )
    kept, frame = (
        {
            *stated["numeric"],
            *stated["categorical"],
            *targets,
            *next(iter(times), ()),
            *time_options.columns,
            *directions,
        },
        {},
    )
    for column in (*names, *targets):
        is_open = like is None and column not in kept
        if (
            is_open
            and not task_column
            and len(parts) > 1
            and all(_names_task(p, column) for p in parts)
        ):
            task_column = column
        elif is_open and _numbers_rows(column, parts):
            notes.append(
                f"left out {column!r}: it numbers the rows, like an ID (--numeric keeps it)"
            )
        else:
            arrays = {p.table.name: p.columns[column].array for p in parts if column in p.columns}
            if column not in (*stated["categorical"], *classes):
                check_kinds(column, arrays, column in targets)
            frame[column] = concatenated(
                [arrays.get(p.table.name) for p in parts], [len(p.rows) for p in parts]
            )
    weight_column = None
    if weighted := [part.weights for part in parts if part.weights is not None]:
        # Rows with no weight of their own count as usual ones.
        usual, weight_column = np.concatenate(weighted).mean(), max(names + targets, key=len) + "'s"
        each = [np.full(len(p.rows), usual) if p.weights is None else p.weights for p in parts]
        frame[weight_column] = pa.array(np.concatenate(each))
    table = Table(
        name,
        frame,
        targets,
        classification=classes,
        regression=[target for target in targets if kinds[target] is False],
        categorical=columns_in(stated["categorical"], list(frame)),
        numeric=columns_in(stated["numeric"], list(frame)),
        exact_labels=columns_in(stated["exact_labels"], list(frame)),
        dates=next((table.dates for table in tables if table.dates), None),
        na=list(dict.fromkeys(word for table in tables for word in as_names(table.na))),
        weight_column=weight_column,
        decimal=".",
        time_column=next(iter(times), None),
        increasing=[column for column, own in directions.items() if own > 0],
        decreasing=[column for column, own in directions.items() if own < 0],
        positive=[label for table in tables for label in positive_labels(table.positive)],
        **time_options._asdict(),
    )
    layout_of, members = _members(parts, notes)
    return LongTable(
        table,
        np.concatenate([part.is_validation for part in parts]),
        task_column,
        layout_of,
        members,
        [part.table.name for part in parts],
        np.cumsum([len(part.rows) for part in parts]),
        np.concatenate([part.rows for part in parts]),
        tuple(dict.fromkeys(notes)),
        {
            name: agreed({part.notations[name] for part in parts if name in part.notations})
            for name in (*names, *targets)
        },
        keys,
        {label: own for part in parts if keys for label, own in part.labels.items()},
    )


def _members(
    parts: Sequence[_Part], notes: list[str]
) -> tuple[dict[str, Layout], NDArray[np.intp]]:
    """Each label's layout, and each row's member. Long tables may have members in common."""
    layout_of: dict[str, Layout] = {}
    places: dict[str, int] = {}
    members = []
    for part in parts:
        labels = list(part.labels)
        if part.table.task_column is not None and layout_of:
            known = list(layout_of)
            found = zip(labels, known_among(known, labels, notes), strict=True)
            labels = [known[place] if place >= 0 else label for label, place in found]
        for label in labels:
            if (first := layout_of.setdefault(label, part.layout)) is not part.layout and (
                {long for _, long in first.columns} != {long for _, long in part.layout.columns}
            ):
                raise TomrtError(
                    f"{part.table.name}: another table has rows of {label!r} too, with other "
                    "columns. Give both the same ones."
                )
        members.append(np.array([places.setdefault(x, len(places)) for x in labels])[part.members])
    return layout_of, np.concatenate(members)


def _part(
    table: Table, names: list[str], targets: list[str], notes: list[str], like: Schema | None
) -> _Part:
    """Read one table. Its new columns are added to `names`, and the first table sets `targets`."""
    naming = task_columns_of(table)
    others = as_names(table.target) + as_names(table.drop) + time_columns_of(table)
    if clash := columns_in(naming, others):
        raise TomrtError(
            f"the task column {clash[0]!r} is a target or is dropped, or holds the times. "
            "Choose one."
        )
    inputs, own_targets, split = read_columns(table, notes, like)
    targets += [] if targets else [column.name for column in own_targets]
    if len(own_targets) != len(targets):
        raise TomrtError(
            f"a family's tasks share their outputs. Name {len(targets)}, like {listed(targets)}."
        )
    own_names = [column.name for column in own_targets]
    if len(columns_in(targets, own_names)) == len(targets):
        own_targets = [own_targets[place] for place in positions(targets, own_names)]
    has_target = ~np.all([_gaps(column) for column in own_targets], axis=0)
    if not has_target.any():
        raise TomrtError("none of its training rows has a value for the target. Add some.")
    if not has_target.all():
        notes.append("skipped the rows with no value for the target")

    def kept(column: Column) -> Column:
        if has_target.all():
            return column
        return replace(column, array=column.array.filter(has_target), rows=column.rows[has_target])

    columns = dict(zip(targets, map(kept, own_targets), strict=True))
    labels: dict[str, tuple[str, ...]] = {table.name: ()}
    members = np.zeros(int(has_target.sum()), dtype=np.intp)
    task_places = positions(naming, inputs.names)
    if naming:
        labels, members = members_of([kept(inputs.read(place)) for place in task_places], notes)
    # Each of several task columns stays an input too.
    own = [name for place, name in enumerate(inputs.names) if [place] != task_places]
    if clash := [name for name in own if name in targets]:
        raise TomrtError(
            f"{listed(clash)} is an input here and a target elsewhere. Name it in --drop."
        )
    pairs = tuple(zip(own, _long_names(own, names), strict=True))
    places = {name: place for place, name in enumerate(inputs.names)}
    columns |= {long: kept(inputs.read(places[name])) for name, long in pairs}
    keys = [dict(pairs)[inputs.names[place]] for place in task_places if len(naming) > 1]
    layout = Layout(pairs, tuple(column.name for column in own_targets))
    rows = columns[targets[0]].rows
    weights = None if inputs.weights is None else inputs.weights[has_target]
    found = inputs.notations.found([column.name for column in columns.values()])
    notations = {long: found[column.name] for long, column in columns.items()}
    is_validation = split[has_target] != TRAIN
    stated = directions_of(table, inputs.names)
    directions = {long: stated.get(name, 0) for name, long in pairs}
    return _Part(
        table,
        columns,
        layout,
        labels,
        keys,
        members,
        is_validation,
        rows,
        weights,
        notations,
        directions,
    )


def _directions(family: str, parts: Sequence[_Part], are_joining: bool) -> dict[str, int]:
    """The family's monotone constraints. A table that joins it need not state them again."""
    found: dict[str, int] = {}
    for column, own in (pair for part in parts for pair in part.directions.items()):
        if (own or not are_joining) and found.setdefault(column, own) != own:
            raise TomrtError(
                f"{family}: its tables differ in their constraints on {column!r}. State the same "
                "in all."
            )
    return {column: own for column, own in found.items() if own}


def _gaps(column: Column) -> NDArray[np.bool_]:
    """Which cells are missing. Words such as None are gaps among numbers, but may be classes."""
    numbers = try_numbers(column.array)
    if not (np.isnan(numbers).any() and np.isinf(numbers).any()):
        return np.isnan(numbers)
    return np.isnan(to_codes(column.array, LabelCodes(list(count_labels(column.array)))))


def _long_names(own: list[str], names: list[str]) -> list[str]:
    """The long table's name for each column, adding new ones to `names`.

    A name matches as written, or else loosely where no other of its columns is that one already.
    """
    known, written = set(names), set(own)
    if written <= known:
        return own
    spare = {loose_name(name): name for name in names if name not in written}
    found = [name if name in known else spare.pop(loose_name(name), name) for name in own]
    names += [name for name in found if name not in known]
    return found


def _named(part: _Part, option: str) -> list[str]:
    """The long table's names of the columns that a table names under an option."""
    if not (given := as_names(getattr(part.table, option) or ())):
        return []
    with about(part.table.name):
        positions(given, named_columns(part.table.frame)[0])
    wanted = set(map(loose_name, given))
    return [long for long, column in part.columns.items() if loose_name(column.name) in wanted]


def _time_columns(part: _Part) -> tuple[str, ...]:
    """The long table's names of a table's time columns, in the order that they were named."""
    if not (given := time_columns_of(part.table)):
        return ()
    own, names = zip(*part.layout.columns, strict=True)
    return tuple(names[place] for place in positions(given, own))


def _stated_kind(parts: Sequence[_Part], target: str) -> bool | None:
    """True if the tables state that a target is a class, False for a number, and None if
    none does.
    """
    said: dict[bool | None, str] = {}
    for part in parts:
        with about(part.table.name):
            kinds = stated_kinds(part.table, list(part.layout.targets))
        said.setdefault(
            kinds[part.layout.targets.index(part.columns[target].name)], part.table.name
        )
    if True in said and False in said:
        raise TomrtError(
            f"{target!r} is a class in {said[True]!r} and a number in {said[False]!r}. "
            "Choose one, or pass --no-family."
        )
    return True if True in said else False if False in said else None


def _names_task(part: _Part, name: str) -> bool:
    """Whether every cell of the column is the table's own name."""
    if name not in part.columns or pa.types.is_nested(part.columns[name].array.type):
        return False
    cells = part.columns[name].array.unique()
    return len(cells) == 1 and loose_label(cells[0].as_py()) == loose_label(part.table.name)


def _numbers_rows(name: str, parts: Sequence[_Part]) -> bool:
    """Whether a column counts each table's rows, which the long table would no longer show."""
    own = (p.columns[name] for p in parts if name in p.columns and len(p.rows) >= FEW_VALUES)
    judged = [column for column, _ in zip(own, range(_JUDGED_TABLES), strict=False)]
    numbers = [try_numbers(column.array) for column in judged]
    return bool(judged) and all(
        np.isfinite(found).all() and is_row_id(column.name, found, column.rows)
        for column, found in zip(judged, numbers, strict=True)
    )
