"""Drop the knots that a trained network does not need, so that it predicts faster.

A column of only a few knots needs no search, and one of a single knot needs no work at all. Each
column keeps the knots at which the time that it would save is no longer worth the error.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from tomrt.kernels import reference
from tomrt.kernels._native import most_ramps
from tomrt.kernels.folded import KNOTS, Float32s, Folded, knot_counts
from tomrt.kernels.ramps import knot_values
from tomrt.kernels.reference import Float64s
from tomrt.schema.fields import are_numbers
from tomrt.schema.likelihoods import Likelihoods
from tomrt.schema.tasks import Schema
from tomrt.training.data.training_rows import Rows
from tomrt.training.models.family_model import network_of
from tomrt.training.models.snapshot import Snapshot, on_scaled_cells
from tomrt.training.models.tom import TOM

# A column drops knots if the share of the time that this saves, at a price, outweighs its cost. The
# columns' costs do not simply add up, so each price is tried, from the dearest down.
_PRICES = 1.5, 0.7, 0.3, 0.15, 0.07, 0.03, 0.012, 0.004, 0
# One is taken if the network's error then rises by no more than these shares of the teachers' error
# and of its own, times the share of the time saved. The last stage wins most of that back.
_OF_TEACHERS, _OF_OWN = 0.025, 0.4
# In the time of one ramp: a search beyond the most ramps, reading a cell, and the rest of a row.
_SEARCH_TIME, _CELL_TIME, _ROW_TIME = 1.3, 0.8, 16
# The network's slopes are measured on this many rows times units, by steps of this size.
_SAMPLE_STATES, _STEP = 1 << 16, 0.05
# Each knot counts as this many usual rows, so that a thin tail keeps its shape.
_KNOT_ROWS = 0.25


class _Fit(NamedTuple):
    """A column's encoding on some of its knots."""

    # As a share of the teachers' error, if no other column changed.
    cost: float
    kept: NDArray[np.intp]
    values: Float64s


def prune_knots(model: TOM, schema: Schema, judged: Rows, errors: Float64s) -> None:
    """Change the task's knots and offsets in place.

    It has not learned the `judged` rows' soft labels. `errors` are the teachers', by target.
    """
    task, cells = on_scaled_cells(network_of(model), schema), judged.cells
    assert task.knots is not None and model.knots is not None
    metric, weights = _sensitivity(
        model, task, schema, some := cells[: _SAMPLE_STATES // task.width], errors
    )
    counts, tables = knot_counts(task.knots), knot_values(task)
    each = zip(task.knots, counts, tables, some[:, task.column_sizes == 0].T, strict=True)
    fits = [list(_simpler_fits(k[:n], table[:n], x, weights, metric)) for k, n, table, x in each]

    most = most_ramps(task.width)

    def time(knots: int) -> float:
        return knots - 1 if knots - 1 <= most else most + _SEARCH_TIME

    whole = sum(map(time, counts.tolist())) + _CELL_TIME * len(schema.columns) + _ROW_TIME
    whole += time(KNOTS) * np.count_nonzero(task.column_sizes) + len(task.core.weight) * task.width
    variables = schema.first_variable + np.flatnonzero(are_numbers(schema.columns))
    rows, likelihoods = model.offset_rows[variables, 0].long(), Likelihoods(schema.output_fields)
    knots, offsets = model.knots[variables], model.knot_offsets.detach()[rows]
    units = np.pad(errors, (0, len(likelihoods.each) - len(errors)), constant_values=1)

    def error() -> Float64s:
        found = Snapshot(network_of(model)).predictions(schema, cells, judged.members)
        return np.asarray(likelihoods.errors(found, judged.targets).mean(axis=0) / units)

    before = error()
    for price in _PRICES:
        saved = 0.0
        for number, own in enumerate(fits):
            fit = min(own, key=lambda fit: fit.cost + price * time(len(fit.kept)) / whole)
            places = np.minimum(np.arange(KNOTS), len(fit.kept) - 1)
            moves = torch.from_numpy(fit.values - tables[number, fit.kept]).to(offsets)
            model.knots[variables[number]] = knots[number, fit.kept[places]]
            model.knot_offsets.detach()[rows[number]] = (offsets[number, fit.kept] + moves)[places]
            saved += (time(counts[number]) - time(len(fit.kept))) / whole
        if (error() - before <= saved * (_OF_TEACHERS + _OF_OWN * before)).all():
            break


@torch.no_grad()
def _sensitivity(
    model: TOM, task: Folded, schema: Schema, cells: Float32s, errors: Float64s
) -> tuple[Float64s, Float64s]:
    """A metric and row weights such that moving a row's sum by d costs weight * d @ metric @ d.

    The cost is a share of the teachers' error. An error scale's is the square of its logarithm.
    """
    moves = _STEP * np.eye(1 + task.width, task.width, -1)
    states = (reference.film_sum(task, cells)[:, None] + moves).reshape(-1, task.width)
    observed = (~np.isnan(cells)).sum(axis=1, keepdims=True)
    states /= np.sqrt(np.maximum(observed, 1).repeat(len(moves), axis=0)) if task.scaled_sum else 1
    h, (_, z) = torch.from_numpy(states).to(model.embeddings), model.embeddings_of(schema)
    size = 1 + _SAMPLE_STATES // len(schema.outputs)
    y = torch.cat([model.decoder(model.core(part)[:, None], z) for part in torch.split(h, size)])
    outputs, slopes = y.cpu().numpy().reshape(len(cells), len(moves), -1), []
    likelihoods = Likelihoods(schema.output_fields)
    for place, (likelihood, span) in enumerate(likelihoods.pairs):
        means = likelihood.mean(outputs[..., span])
        unit = _STEP * np.sqrt(errors[place] if place < len(errors) else 1)
        slopes.append((means[:, 1:] - means[:, :1]) / likelihood.deviation(means[:, :1]) / unit)
    joined = np.concatenate(slopes, axis=2).astype(np.float64)
    sizes = np.square(joined).sum(axis=(1, 2)) + 1e-30
    return np.tensordot(joined, joined, ([0, 2], [0, 2])) / len(cells), sizes / sizes.sum()


def _simpler_fits(
    knots: Float32s, values: Float64s, x: Float32s, weights: Float64s, metric: Float64s
) -> Iterator[_Fit]:
    """A column's least-squares fits on ever fewer knots. Each drops the knot that costs least."""
    seen, kept = ~np.isnan(x), np.arange(len(knots))
    yield _Fit(0.0, kept, values)
    hats = _hats(x[seen], knots[None])[0]
    gram = hats.T @ (weights[seen, None] * hats) + _KNOT_ROWS / len(x) * np.eye(len(knots))
    while len(kept) > 1:
        choices = np.array([np.delete(kept, place) for place in range(len(kept))])
        bases = _hats(knots, knots[choices])
        fitted = np.linalg.solve(bases.mT @ gram @ bases, bases.mT @ gram @ values)
        missed = bases @ fitted - values
        costs = (gram @ missed * (missed @ metric)).sum(axis=(1, 2))
        kept = choices[best := costs.argmin()]
        yield _Fit(float(costs[best]), kept, fitted[best])


def _hats(x: Float32s, knots: Float32s) -> Float64s:
    """For each row of rising knots, their weights in an interpolation at x: [rows, x, knots]."""
    left, gaps = knots[:, None, :-1].astype(np.float64), np.diff(knots)[:, None]
    ramps = ((x[:, None] - left) / gaps).clip(0, 1)
    return np.asarray(-np.diff(ramps, prepend=1, append=0))
