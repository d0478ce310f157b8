"""Related tasks that share their variables and one network. Each member owns a context vector.

A member adds its vector to the sum over variables. To the family's own task the member is one more
category, so a batch that mixes members is a single pass.
"""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tomrt.forecast.interface import Forecaster
from tomrt.kernels.folded import Float32s
from tomrt.kernels.formulas import Program, slot, value
from tomrt.kernels.transform import Transform
from tomrt.schema import Category, Field, Number, Schema, source_of, starts

# A factor and a shift that change nothing.
SAME_UNITS = np.array([[1.0], [0.0]])


@dataclass(frozen=True)
class Layout:
    """A member's columns in its own order, as (its spelling, the family's), and its targets."""

    columns: tuple[tuple[str, str], ...]
    targets: tuple[str, ...]


@dataclass(frozen=True, eq=False)
class Family:
    # Every column and target, under the family's name.
    shared: Schema
    task_column: str
    members: tuple[str, ...]
    layouts: tuple[Layout, ...]
    layout_of: NDArray[np.intp]
    # For a number that members measure differently, [2, members]: factor * own + shift is ours.
    units: Mapping[str, NDArray[np.float64]]
    contexts: Float32s  # [members, width]
    # What a newcomer is expected to be like: a mean context, then its main directions.
    prior: Float32s
    # Each target's mean error on rows that were held out, scaled as the network sees it.
    noise: tuple[float, ...]
    # For some of those numbers, the factor and shift of a member that it does not know.
    unknown_units: Mapping[str, tuple[float, ...]] = field(default_factory=dict)
    # For some targets, how many times as wide that member's intervals are as the network says.
    unknown_widening: Mapping[str, float] = field(default_factory=dict)
    # If several columns name a member: each with all its labels, of which the network may know only
    # the first ones, and each member's codes as [members, keys].
    keys: tuple[Category, ...] = ()
    key_codes: NDArray[np.intp] = field(default_factory=lambda: np.empty((0, 0), np.intp))

    def __setstate__(self, state: dict[str, Any]) -> None:
        """A pickle of format 3 has no widening."""
        vars(self).update({"unknown_widening": {}} | state)

    @property
    def task_columns(self) -> list[str]:
        return [key.name for key in self.keys] or [self.task_column]

    @property
    def name(self) -> str:
        return self.shared.name

    @cached_property
    def rows(self) -> dict[str, int]:
        return {member: row for row, member in enumerate(self.members)}

    @cached_property
    def labels(self) -> tuple[str, ...]:
        """What the task column calls each member. FAMILY. before a name only keeps it apart."""
        prefix = f"{self.name}."
        return tuple(member.removeprefix(prefix) for member in self.members)

    def equals(self, other: "Family") -> bool:
        """Whether it compiles as the other does on the same network, wherever that lies."""
        arrays = [(f.layout_of, f.contexts, f.key_codes, *f.units.values()) for f in (self, other)]
        return (
            replace(self.shared.for_network, network=other.shared.network)
            == other.shared.for_network
            and (self.members, self.layouts, list(self.units), self.unknown_units)
            == (other.members, other.layouts, list(other.units), other.unknown_units)
            and (self.keys, self.unknown_widening) == (other.keys, other.unknown_widening)
            and all(map(np.array_equal, *arrays))
        )

    def only(self, rows: Sequence[int]) -> "Family":
        """With these members, and no trace of the others but in the shared weights."""
        kept = np.asarray(rows, dtype=np.intp)
        used, layout_of = np.unique(self.layout_of[kept], return_inverse=True)
        return replace(
            self,
            members=tuple(self.members[row] for row in rows),
            layouts=tuple(self.layouts[place] for place in used),
            layout_of=layout_of,
            units={name: units[:, kept] for name, units in self.units.items()},
            contexts=self.contexts[kept],
            key_codes=self.key_codes[kept] if self.keys else self.key_codes,
            shared=replace(
                self.shared, forecaster=self.shared.forecaster and self.shared.forecaster.only(kept)
            ),
        )

    def with_forecaster(self, forecaster: Forecaster) -> "Family":
        changed = replace(self, shared=replace(self.shared, forecaster=forecaster))
        # What follows from its members alone takes long to make again.
        kept = ("rows", "labels", "column_conversion", "answer_conversion")
        vars(changed).update({name: vars(self)[name] for name in kept if name in vars(self)})
        return changed

    def member(self, row: int, in_own_units: bool = True) -> "Member":
        own_row = row if in_own_units else None
        shared, layout = self.shared, self.layouts[self.layout_of[row]]
        by_source: dict[str, list[int]] = {}
        for place, column in enumerate(shared.columns):
            by_source.setdefault(source_of(column), []).append(place)
        names = {place: own for own, source in layout.columns for place in by_source[source]}
        return Member(
            self.members[row],
            tuple(
                self._as_own(shared.columns[place], own, own_row) for place, own in names.items()
            ),
            tuple(
                self._as_own(target, own, own_row)
                for target, own in zip(shared.targets, layout.targets, strict=True)
            ),
            shared.network,
            na=shared.na,
            quantiles=shared.quantiles,
            background=shared.background and tuple(shared.background[place] for place in names),
            forecaster=shared.forecaster and shared.forecaster.only([row]),
            family=self,
            row=row,
            places=tuple(names),
        )

    def _as_own(self, shared: Field, name: str, row: int | None) -> Field:
        if isinstance(shared, Number) and shared.source:
            return replace(shared, name=name + shared.name[len(shared.source) :], source=name)
        if isinstance(shared, Number) and shared.name in self.units and row is not None:
            factor, shift = self.units[shared.name][:, row].tolist()
            centre, scale = (shared.centre - shift) / factor, shared.scale / factor
            return replace(shared, name=name, centre=centre, scale=scale)
        return replace(shared, name=name)

    def mixed(self) -> "Mixed":
        shared = self.shared
        columns = (*shared.columns, Category(self.task_column, self.labels))
        return Mixed(
            self.name,
            columns,
            shared.targets,
            shared.network,
            na=shared.na,
            quantiles=shared.quantiles,
            background=shared.background,
            forecaster=shared.forecaster,
            family=self,
        )

    def units_of(self, name: str) -> NDArray[np.float64]:
        """[2, members + 1]. The last are an unknown member's."""
        known = np.broadcast_to(self.units.get(name, SAME_UNITS), (2, len(self.members)))
        return np.column_stack([known, self.unknown_units.get(name, SAME_UNITS)])

    @cached_property
    def column_conversion(self) -> "Conversion":
        """A factor of NaN hides a column from a member that does not have it."""
        has = [{source for _, source in layout.columns} for layout in self.layouts]
        found = {}
        for place, column in enumerate(self.shared.columns):
            lacks = np.array([source_of(column) not in sources for sources in has])
            if lacks.any() or column.name in self.units:
                hidden = np.append(lacks[self.layout_of], False)
                found[place] = np.where(hidden, np.nan, self.units_of(column.name))
        return Conversion.of(found, len(self.members), len(self.shared.columns) + 1)

    @cached_property
    def answer_conversion(self) -> "Conversion":
        targets, found = self.shared.targets, dict[int, Any]()
        error_scales = itertools.count(starts(targets)[-1])
        for target, output in zip(targets, starts(targets), strict=False):
            if not isinstance(target, Number):
                continue
            units = self.units_of(target.name)
            # An answer that is a logarithm takes its factor as a shift.
            logarithmic = np.stack([np.ones_like(units[0]), np.log(units[0])])
            own = {output: logarithmic if target.loss else units}
            if target.conformal_factors:
                own[scale := next(error_scales)] = logarithmic.copy()
                own[scale][1, -1] -= np.log(self.unknown_widening.get(target.name, 1))
            found |= (
                own if target.name in self.units or target.name in self.unknown_widening else {}
            )
        return Conversion.of(found, len(self.members), len(self.shared.outputs))


@dataclass(frozen=True)
class Conversion:
    """Between members' units and the family's, for some of an array's columns."""

    columns: int
    places: list[int]
    # [members + 1, places]. The last row is for an unknown member.
    factors: NDArray[np.float64]
    shifts: NDArray[np.float64]

    @classmethod
    def of(
        cls, units: Mapping[int, NDArray[np.float64]], members: int, columns: int
    ) -> "Conversion":
        table = np.empty((2, members + 1, len(units)))
        for index, own in enumerate(units.values()):
            table[:, :, index] = own
        return cls(columns, list(units), *table)

    @cached_property
    def to_shared(self) -> Transform:
        return self._affine(self.factors, self.shifts)

    @cached_property
    def to_own(self) -> Transform:
        return self._affine(1 / self.factors, -self.shifts / self.factors)

    def _affine(self, factors: NDArray[np.float64], shifts: NDArray[np.float64]) -> Transform:
        columns = list(map(value, range(self.columns)))
        for index, place in enumerate(self.places):
            columns[place] = columns[place] * slot(index) + slot(len(self.places) + index)
        return Transform(Program(columns), np.hstack([factors, shifts]))


@dataclass(frozen=True, kw_only=True)
class Member(Schema):
    """One member as a task. Its variables are its family's, so `first_variable` means nothing."""

    family: Family = field(repr=False)
    row: int
    # Each of its columns among the family's.
    places: tuple[int, ...]

    @property
    def time_columns(self) -> list[str]:
        shared = self.family.shared
        own = {
            shared.columns[at].name: c.name for at, c in zip(self.places, self.columns, strict=True)
        }
        return [own[name] for name in shared.time_columns]

    @property
    def for_network(self) -> Schema:
        return self.family.only([self.row]).mixed().for_network if self.forecaster else self

    def names_at(self, places: Sequence[int]) -> list[str]:
        return super().names_at([own for own, place in enumerate(self.places) if place in places])

    @property
    def key_places(self) -> dict[int, int]:
        """Its columns that are its family's keys, each with its own code there."""
        family = self.family
        codes = {key.name: int(family.key_codes[self.row, i]) for i, key in enumerate(family.keys)}
        names = (family.shared.columns[place].name for place in self.places)
        return {place: codes[name] for place, name in enumerate(names) if name in codes}

    @property
    def given(self) -> tuple[Field, ...]:
        known = {self.columns[place].name for place in self.key_places}
        return tuple(column for column in super().given if column.name not in known)


@dataclass(frozen=True, kw_only=True)
class Mixed(Schema):
    """A family as a task. Its last column says which member a row is for."""

    family: Family = field(repr=False)

    @property
    def task_columns(self) -> list[str]:
        return self.family.task_columns

    @property
    def for_network(self) -> Schema:
        if not self.forecaster:
            return self
        return replace(self.family, shared=self.family.shared.for_network).mixed()

    @property
    def given(self) -> tuple[Field, ...]:
        *others, members = super().given
        keys = self.family.keys or (members,)
        return (*(column for column in others if column.name not in self.task_columns), *keys)
