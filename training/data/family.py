"""A family's rows as arrays, under one schema and in one set of units."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from tomrt.cells.arrays import to_array
from tomrt.cells.columns import to_numbers, try_numbers
from tomrt.schema import Number, Schema
from tomrt.training.data.dataset import Dataset, Rows, narrowed, prepare
from tomrt.training.data.notations import with_notations
from tomrt.training.data.stacking import LongTable
from tomrt.training.data.targets import with_signs
from tomrt.training.data.units import Float64s, Spreads
from tomrt.training.data.weights import Weights, of_rows

Members = NDArray[np.intp]


@dataclass(frozen=True)
class MemberRows:
    """Rows that are sorted by member."""

    cells: NDArray[np.float32]
    targets: NDArray[np.float32]
    members: Members
    weights: Weights = None

    @classmethod
    def of(cls, rows: Rows, members: Members) -> "MemberRows":
        return cls(rows.cells, rows.targets, members, rows.weights).take(
            np.argsort(members, kind="stable")
        )

    def __len__(self) -> int:
        return len(self.members)

    def take(self, rows: NDArray[np.intp] | NDArray[np.bool_] | slice) -> "MemberRows":
        return MemberRows(
            self.cells[rows], self.targets[rows], self.members[rows], of_rows(self.weights, rows)
        )


@dataclass(frozen=True)
class FamilyData:
    long: LongTable
    dataset: Dataset
    # Of each of the dataset's rows, its training rows first.
    members: Members
    units: Mapping[str, Float64s]

    def membership(self) -> str:
        """A digest of which rows are whose."""
        labels = json.dumps(self.long.labels).encode()
        return hashlib.sha256(labels + self.members.astype("<i8").tobytes()).hexdigest()


def prepare_family(
    long: LongTable, units: Mapping[str, Float64s], seed: int, like: Schema | None = None
) -> FamilyData:
    """The same seed holds out the same rows, whatever the units."""
    frame = dict(long.table.frame)
    for name, (factors, shifts) in units.items():
        frame[name] = to_array(
            try_numbers(frame[name]) * factors[long.members] + shifts[long.members]
        )
    targets = [name for name in long.table.target if name in units]
    table = replace(
        long.table,
        frame=frame,
        regression=[*long.table.regression, *targets],  # type: ignore[misc]
        na=(),
    )
    with long.locating_errors():
        rng = np.random.default_rng(seed)
        dataset = prepare(
            table, 0, rng, like, members=long.members, is_validation=long.is_validation
        )
    dataset = narrowed(dataset)
    # The sign is that of the members' own numbers.
    fields = like.targets if like else dataset.schema.targets
    own = np.column_stack([try_numbers(long.table.frame[name]) for name in long.table.target])
    signed = with_signs(fields, own, inherited=like is not None)
    schema = replace(dataset.schema, targets=signed, na=tuple(long.table.na))
    if like is None:
        columns, own_targets = (with_notations(f, long.notations) for f in (schema.columns, signed))
        schema = replace(schema, columns=columns, targets=own_targets)
    dataset = replace(dataset, schema=schema, notes=long.notes + dataset.notes)
    assert dataset.origins is not None
    return FamilyData(long, dataset, long.members[dataset.origins], units)


def spreads_of(long: LongTable, schema: Schema) -> dict[str, Spreads]:
    """For each of the schema's numbers that is no date."""
    fields = schema.columns + schema.targets
    rows = range(len(long.members))
    names = [field.name for field in fields if isinstance(field, Number) and not field.source]
    return {
        name: Spreads.of(
            to_numbers(long.table.frame[name], name, rows), long.members, len(long.labels)
        )
        for name in names
    }


def runs(members: Members) -> list[slice]:
    """Each member's rows, where they are sorted by member."""
    edges = [0, *(np.flatnonzero(np.diff(members)) + 1).tolist(), len(members)]
    return [slice(*edges[i : i + 2]) for i in range(len(edges) - 1) if len(members)]
