"""The two kinds of task in a family: one member, and the whole family.

Each overrides what `Schema` says of a lone task, so that other code need not ask which it has.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from tomrt.family.members import Family
from tomrt.kernels.folded import Blocks, Floats, Folded
from tomrt.kernels.transform import Transform
from tomrt.schema.fields import Category, Field, Label, Number, source_of
from tomrt.schema.scaling import output_scaling, scaling
from tomrt.schema.tasks import Schema

if TYPE_CHECKING:
    from tomrt.forecast.forecaster import Forecaster


@dataclass(frozen=True, kw_only=True)
class MemberSchema(Schema):
    """One member as a task, under its own column names and in its own units.

    Its variables are its family's, so its `first_variable` means nothing.
    """

    family: Family = field(repr=False)
    # Its place among the family's members, and those of its columns among the family's.
    row: int
    column_places: tuple[int, ...]

    @classmethod
    def of(cls, family: Family, row: int, in_own_units: bool = True) -> "MemberSchema":
        """The member at this place. In the family's units, it suits all that have its layout."""
        shared, layout = family.shared, family.layouts[family.layout_of[row]]
        by_source: dict[str, list[int]] = {}
        for place, column in enumerate(shared.columns):
            by_source.setdefault(source_of(column), []).append(place)
        names = {place: own for own, source in layout.columns for place in by_source[source]}
        as_own = partial(_as_own, family, row if in_own_units else None)
        return cls(
            family.members[row],
            tuple(as_own(shared.columns[place], own) for place, own in names.items()),
            tuple(map(as_own, shared.targets, layout.targets)),
            shared.network,
            na=shared.na,
            quantiles=shared.quantiles,
            background=shared.background and tuple(shared.background[place] for place in names),
            forecaster=shared.forecaster and shared.forecaster.only([row]),
            family=family,
            row=row,
            column_places=tuple(names),
        )

    @property
    def for_network(self) -> Schema:
        if not self.forecaster:
            return self
        return FamilySchema.of(self.family.only([self.row])).for_network

    @property
    def places(self) -> Sequence[int]:
        return self.column_places

    @property
    def series(self) -> NDArray[np.intp]:
        return np.array([self.row], np.intp)

    @property
    def constant_codes(self) -> dict[int, int]:
        family = self.family
        codes = {key.name: int(family.key_codes[self.row, i]) for i, key in enumerate(family.keys)}
        names = (family.shared.columns[place].name for place in self.places)
        return {place: codes[name] for place, name in enumerate(names) if name in codes}

    @property
    def own_labels(self) -> dict[str, list[Label]]:
        return self.family.labels_naming(self.row)

    def to_shared_columns(self, cells: Floats) -> Floats:
        shared = np.full((len(cells), len(self.shared.columns)), np.nan)
        shared[:, self.places] = cells
        return shared

    def from_shared_columns(self, cells: Floats, series: Floats) -> Floats:
        return cells[:, self.places]

    def folded_from(self, shared: Folded) -> Folded:
        places = list(self.places)
        sizes, starts = shared.column_sizes[places], shared.column_starts[places]
        numbers, encoder = starts[sizes == 0], shared.encoder
        labels = [i for at, size in zip(starts, sizes, strict=True) for i in range(at, at + size)]
        gain, shift = (terms.take(numbers, axis=1) for terms in (encoder.gain, encoder.shift))
        return replace(
            shared,
            column_sizes=sizes,
            column_scaling=scaling(self.columns),
            slope=shared.slope[numbers],
            intercept=shared.intercept[numbers],
            encoder=Blocks(encoder.weight, gain, shift),
            knots=None if shared.knots is None else shared.knots[numbers],
            knot_offsets=None if shared.knot_offsets is None else shared.knot_offsets[numbers],
            categories=shared.categories[labels],
            offset=shared.offset + self.family.contexts[self.row],
            target_scaling=output_scaling(self.output_fields),
        )


def _as_own(family: Family, row: int | None, shared: Field, name: str) -> Field:
    """One of the family's fields under a member's name for it and, with a `row`, in its units."""
    if isinstance(shared, Number) and shared.source:
        return replace(shared, name=name + shared.name[len(shared.source) :], source=name)
    if isinstance(shared, Number) and shared.name in family.units and row is not None:
        factor, shift = family.units[shared.name][:, row].tolist()
        centre, scale = (shared.centre - shift) / factor, shared.scale / factor
        return replace(shared, name=name, centre=centre, scale=scale)
    return replace(shared, name=name)


@dataclass(frozen=True, kw_only=True)
class FamilySchema(Schema):
    """A whole family as a task, whose last column says which member a row is for.

    To the network that column is one more category, with the members' contexts as its vectors.
    So a batch that mixes members is a single pass.
    """

    family: Family = field(repr=False)

    @classmethod
    def of(cls, family: Family) -> "FamilySchema":
        shared = family.shared
        return cls(
            family.name,
            (*shared.columns, Category(family.task_column, family.labels)),
            shared.targets,
            shared.network,
            na=shared.na,
            quantiles=shared.quantiles,
            background=shared.background,
            forecaster=shared.forecaster,
            family=family,
        )

    @property
    def for_network(self) -> Schema:
        if not self.forecaster:
            return self
        return FamilySchema.of(replace(self.family, shared=self.shared.for_network))

    @property
    def given(self) -> tuple[Field, ...]:
        *others, members = super().given
        kept = (column for column in others if column.name not in self.task_columns)
        return (*kept, *(self.keys or (members,)))

    @property
    def members(self) -> tuple[str, ...]:
        return self.family.members

    @property
    def series(self) -> NDArray[np.intp]:
        return np.arange(len(self.members))

    @property
    def task_columns(self) -> list[str]:
        return self.family.task_columns

    @property
    def keys(self) -> tuple[Category, ...]:
        return self.family.keys

    @property
    def key_codes(self) -> NDArray[np.intp]:
        return self.family.key_codes if self.keys else self.series[:, None]

    @property
    def to_shared_units(self) -> Transform | None:
        conversion = self.family.column_conversion
        return conversion.to_shared if conversion.places else None

    @property
    def to_own_units(self) -> Transform | None:
        conversion = self.family.column_conversion
        return conversion.to_own if conversion.places else None

    @property
    def predictions_to_own_units(self) -> Transform | None:
        conversion = self.family.prediction_conversion
        return conversion.to_own if conversion.places else None

    def to_shared_columns(self, cells: Floats) -> Floats:
        return cells[:, :-1]

    def from_shared_columns(self, cells: Floats, series: Floats) -> Floats:
        return np.column_stack([cells, series])

    def series_of(self, cells: Floats) -> NDArray[np.intp]:
        return np.asarray(np.nan_to_num(cells[:, -1], nan=-1), np.intp)

    def folded_from(self, shared: Folded) -> Folded:
        contexts = self.family.contexts
        return replace(
            shared,
            column_sizes=np.append(shared.column_sizes, np.int32(len(contexts))),
            column_scaling=scaling(self.columns),
            categories=np.concatenate([shared.categories, contexts]),
        )

    def with_forecaster(self, forecaster: "Forecaster") -> Schema:
        return FamilySchema.of(self.family.with_forecaster(forecaster))

    def compiles_like(self, other: Schema) -> bool:
        return other.family is not None and self.family.equals(other.family)
