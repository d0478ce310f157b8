"""Prepare csMTL's lone tables, which share one set of columns and outputs, by pooling their
fields.
"""

import copy
from collections.abc import Sequence
from dataclasses import replace
from functools import reduce

import numpy as np

from tomrt.base.errors import TomrtError, about, listed
from tomrt.cells.label_counts import with_labels
from tomrt.cells.positive import with_positive
from tomrt.cells.values import loose_name
from tomrt.schema.fields import Category, Field, Number, starts
from tomrt.schema.tasks import Schema
from tomrt.training.data import column_kinds
from tomrt.training.data.dataset import Dataset, prepare
from tomrt.training.data.table import Table


def prepare_together(tables: Sequence[Table], rng: np.random.Generator) -> list[Dataset]:
    """A dataset for each table.

    The context columns' embeddings come first, then one for each task.
    """
    # Both passes draw the same numbers, and so hold out the same rows.
    rehearsal, apart = copy.deepcopy(rng), []
    for table in tables:
        with about(table.name):
            apart.append(prepare(table, rehearsal, keep_idle=True))
    pooled = _pooled(apart)
    together = []
    for row, (table, alone) in enumerate(
        zip(tables, apart, strict=True), starts(pooled.context_columns)[-1]
    ):
        with about(f"{table.name}, under csMTL, needs the other tasks' columns"):
            dataset = prepare(table, rng, like=pooled).with_schema(first_variable=row)
        together.append(replace(dataset, notes=alone.notes))
    return together


def _pooled(datasets: Sequence[Dataset]) -> Schema:
    first = datasets[0].schema
    names = [target.name for target in first.targets]
    columns: dict[tuple[bool, str], list[tuple[Field, int]]] = {}
    targets: list[list[tuple[Field, int]]] = [[] for _ in names]
    for dataset in datasets:
        schema, rows = dataset.schema, len(dataset.train)
        if len(schema.targets) != len(names) or schema.context != first.context:
            raise TomrtError(
                f"csMTL's tasks share their outputs and context, and {schema.name!r} differs from "
                f"{first.name!r}. Give each as many targets and context columns."
            )
        for field in schema.columns:
            columns.setdefault(
                (field in schema.context_columns, loose_name(field.name)), []
            ).append((field, rows))
        by_name = {target.name: target for target in schema.targets}
        ordered = (
            [by_name[name] for name in names] if set(by_name) == set(names) else schema.targets
        )
        for group, target in zip(targets, ordered, strict=True):
            group.append((target, rows))
    in_order = sorted(columns, key=lambda key: key[0])
    return Schema(
        first.name,
        tuple(_merged(columns[key], column_kinds.CLIP) for key in in_order),
        tuple(_merged(group, np.inf) for group in targets),
        context=sum(is_context for is_context, _ in columns),
    )


def _merged(group: list[tuple[Field, int]], clip: float) -> Field:
    """One field that covers each table's own, given with its number of rows."""
    categories = [field for field, _ in group if isinstance(field, Category)]
    numbers = [field for field, _ in group if isinstance(field, Number)]
    if categories and numbers:
        raise TomrtError(
            f"{listed({field.name for field, _ in group})} holds numbers in one table and labels "
            "in another. Settle it with --categorical, --numeric, --classification or --regression."
        )
    if categories:
        merged = reduce(lambda first, other: with_labels(first, other.labels), categories)
        named = [own.labels[own.positive] for own in categories if own.named_positive is not None]
        merged = replace(merged, labels=tuple(sorted(merged.labels)), positive=-1)
        return with_positive((merged,), named)[0]
    centres, scales, lows, highs = np.array([(n.centre, n.scale, n.low, n.high) for n in numbers]).T
    weights = [rows for _, rows in group]
    centre = float(np.average(centres, weights=weights))
    # A constant column's scale of 1 is a stand-in, not a standard deviation.
    variances = np.where(lows < highs, scales, 0) ** 2 + (centres - centre) ** 2
    scale = float(np.sqrt(np.average(variances, weights=weights))) or 1.0
    ends = [(centres - centre + lows * scales).min(), (centres - centre + highs * scales).max()]
    low, high = np.clip(np.array(ends) / scale, -clip, clip).astype(np.float32).tolist()
    return replace(numbers[0], centre=centre, scale=scale, low=low, high=high)
