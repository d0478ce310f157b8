"""A family's members: their names, column layouts, units and context vectors.

The members share one network and its variables. Each adds its own vector to the sum over variables.
"""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from tomrt.family.conversion import Conversion
from tomrt.kernels.folded import Float32s
from tomrt.schema.fields import Category, Label, Number, source_of, starts
from tomrt.schema.tasks import Schema

if TYPE_CHECKING:
    from tomrt.forecast.forecaster import Forecaster

# A factor and a shift that change nothing.
SAME_UNITS = np.array([[1.0], [0.0]])


@dataclass(frozen=True)
class Layout:
    """A member's columns in its own order, as pairs of its name and the family's, and its
    targets.
    """

    columns: tuple[tuple[str, str], ...]
    targets: tuple[str, ...]


@dataclass(frozen=True, eq=False)
class Family:
    """Related tasks that share a network. An array's entries go by the order of `members`."""

    # Every column and target, under the family's name.
    shared: Schema
    task_column: str
    members: tuple[str, ...]
    layouts: tuple[Layout, ...]
    layout_of: NDArray[np.intp]
    # For a number that members measure differently, [2, members]: factor * own + shift is ours.
    units: Mapping[str, NDArray[np.float64]]
    contexts: Float32s  # [members, width]
    # What a new member is expected to be like: a mean context, then its main directions.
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

    @property
    def task_columns(self) -> list[str]:
        """The user's columns that say which member a row is for."""
        return [key.name for key in self.keys] or [self.task_column]

    @property
    def name(self) -> str:
        return self.shared.name

    @cached_property
    def rows(self) -> dict[str, int]:
        """Each member's place, by its name."""
        return {member: row for row, member in enumerate(self.members)}

    @cached_property
    def labels(self) -> tuple[str, ...]:
        """Each member's label in the task column: its name, without any FAMILY. before it."""
        prefix = f"{self.name}."
        return tuple(member.removeprefix(prefix) for member in self.members)

    def labels_naming(self, row: int) -> dict[str, list[Label]]:
        """For each task column, the labels by which a row names the member at this place."""
        if not self.keys:
            return {self.task_column: [*{self.labels[row], self.members[row]}]}
        codes = zip(self.keys, self.key_codes[row], strict=True)
        return {key.name: [key.labels[code]] for key, code in codes}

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
        """The family with the members at these places.

        Only the shared weights recall the others.
        """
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

    def with_forecaster(self, forecaster: "Forecaster") -> "Family":
        changed = replace(self, shared=replace(self.shared, forecaster=forecaster))
        # What follows from its members alone takes long to make again.
        kept = ("rows", "labels", "column_conversion", "prediction_conversion")
        vars(changed).update({name: vars(self)[name] for name in kept if name in vars(self)})
        return changed

    def units_of(self, name: str) -> NDArray[np.float64]:
        """A number's factors and shifts, [2, members + 1]. The last are for an unknown member."""
        known = np.broadcast_to(self.units.get(name, SAME_UNITS), (2, len(self.members)))
        return np.column_stack([known, self.unknown_units.get(name, SAME_UNITS)])

    @cached_property
    def column_conversion(self) -> "Conversion":
        """How members' cells become the family's. A factor of NaN hides a column that one lacks."""
        has = [{source for _, source in layout.columns} for layout in self.layouts]
        found = {}
        for place, column in enumerate(self.shared.columns):
            lacks = np.array([source_of(column) not in sources for sources in has])
            if lacks.any() or column.name in self.units:
                hidden = np.append(lacks[self.layout_of], False)
                found[place] = np.where(hidden, np.nan, self.units_of(column.name))
        return Conversion.of(found, len(self.members), len(self.shared.columns) + 1)

    @cached_property
    def prediction_conversion(self) -> "Conversion":
        """How the predictions in members' own units relate to the network's."""
        targets, found = self.shared.targets, dict[int, Any]()
        error_scales = itertools.count(starts(targets)[-1])
        for target, output in zip(targets, starts(targets), strict=False):
            if not isinstance(target, Number):
                continue
            units = self.units_of(target.name)
            # A prediction that is a logarithm takes its factor as a shift.
            logarithmic = np.stack([np.ones_like(units[0]), np.log(units[0])])
            own = {output: logarithmic if target.loss else units}
            if target.conformal_factors:
                own[scale := next(error_scales)] = logarithmic.copy()
                own[scale][1, -1] -= np.log(self.unknown_widening.get(target.name, 1))
            found |= (
                own if target.name in self.units or target.name in self.unknown_widening else {}
            )
        return Conversion.of(found, len(self.members), len(self.shared.outputs))
