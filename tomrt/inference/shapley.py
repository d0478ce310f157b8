"""Shapley values of a task's predictions, against its stored background.

A row walks to each background row and back, in one order of the columns for each. That is exact
where at most two columns interact, and the values always add up to the prediction.
"""

from dataclasses import dataclass
from functools import lru_cache, partial

import numpy as np
from numpy.typing import NDArray

from tomrt.base.errors import TomrtError
from tomrt.inference.decoding import Decoder
from tomrt.inference.predictor import Predictor
from tomrt.kernels import walks
from tomrt.kernels.folded import Floats
from tomrt.schema.fields import source_of
from tomrt.schema.scaling import scaling
from tomrt.schema.tasks import Schema

_FLOATS_AT_ONCE = 1 << 21


@dataclass(frozen=True)
class Shapley:
    """One target's Shapley values. For a class both arrays have one more axis, by label."""

    values: NDArray[np.float64]  # [rows, the user's columns]
    base_values: NDArray[np.float64]  # [rows]

    def of_class(self, code: int | None) -> "Shapley":
        """The values of one class alone. With no code, they stay as they are."""
        return (
            self if code is None else Shapley(self.values[..., code], self.base_values[..., code])
        )


def background_cells(schema: Schema) -> NDArray[np.float64]:
    """The task's stored background rows, in the user's units. A family's lack its task column."""
    columns = schema.columns[: len(schema.background)]
    centre, scale, _, _ = scaling(columns)
    cells: NDArray[np.float64] = np.array(schema.background, dtype=np.float64).T * scale + centre
    for place, code in schema.constant_codes.items():
        cells[:, place] = code if code < columns[place].size else np.nan
    return cells


def check_explainable(predictor: Predictor) -> None:
    if not predictor.schema.background:
        raise TomrtError(
            f"task {predictor.name!r} was trained before tomrt could explain, and has no summary "
            "of its rows. Train it again."
        )


def shapley_values(predictor: Predictor, cells: Floats, first_row: int = 0) -> dict[str, Shapley]:
    """The Shapley values of these cells' predictions, by target."""
    check_explainable(predictor)
    explainer = _Explainer(predictor.schema)
    predictions = predictor.predictions(cells, first_row)
    size = max(1, _FLOATS_AT_ONCE // (2 * explainer.turns.size * predictor.outputs))
    parts = [
        explainer(predictor, cells[start : start + size], predictions[start : start + size])
        for start in range(0, max(len(cells), 1), size)
    ]
    return {
        decoder.name: Shapley(*map(np.concatenate, zip(*own, strict=True)))
        for decoder, own in zip(predictor.decoders, zip(*parts, strict=True), strict=True)
    }


@lru_cache(maxsize=64)
def _keys(rows: int, columns: int) -> NDArray[np.float64]:
    """Random numbers that order the columns for each background row."""
    # This generator's numbers are the same in every release of NumPy.
    return np.random.RandomState(0).random_sample((columns, rows)).T


class _Explainer:
    """Computes one task's Shapley values, with a fixed order of columns for each background row."""

    def __init__(self, schema: Schema) -> None:
        self._has_members, self._to_own_units = bool(schema.members), schema.to_own_units
        columns = schema.columns[: len(schema.background)]
        self._background = background_cells(schema)
        # A date's parts are one column to the user. A member keeps its family's orders.
        places = schema.places
        firsts: dict[str, int] = {}
        for column, place in zip(columns, places, strict=True):
            firsts.setdefault(source_of(column), place)
        keys = _keys(len(self._background), max(places) + 1)[:, list(firsts.values())]
        self._ranks = keys.argsort(axis=1).argsort(axis=1).astype(np.int32)
        players = {name: player for player, name in enumerate(firsts)}
        self.turns = self._ranks[:, [players[source_of(column)] for column in columns]]
        if self._has_members:  # The task column is the same at both ends, so any turn will do.
            self.turns = np.pad(self.turns, [(0, 0), (0, 1)])
        # So are the keys, which a member has no columns for.
        self._task_columns = len(schema.task_columns)
        self._shown = [players[c.name] for c in schema.given if c.name not in schema.task_columns]
        self._keys = [i for i, column in enumerate(columns) if column.name in schema.task_columns]

    def __call__(
        self, predictor: Predictor, cells: Floats, predictions: Floats
    ) -> list[tuple[Floats, Floats]]:
        rows, (orders, players) = len(cells), self._ranks.shape
        ends = np.empty((rows, orders, 2, cells.shape[1]))
        starts = self._starts(cells)
        ends[:, :, 0], ends[:, :, 1] = starts, cells[:, None]
        runner = predictor.compiled()
        walk = runner.walk or partial(walks.walk, runner.predictions)
        # [rows, orders, steps, both ways, outputs], from both ends to the other.
        path = np.empty((rows, orders, players + 1, 2, predictor.outputs))
        inner = walk(ends.reshape(-1, 2, cells.shape[1]), self.turns)
        path[:, :, 1:-1] = inner.reshape(path[:, :, 1:-1].shape)
        first = predictor.predictions(starts.reshape(-1, cells.shape[1]))
        path[:, :, 0, 0] = path[:, :, -1, 1] = first.reshape(len(starts), orders, predictor.outputs)
        path[:, :, 0, 1] = path[:, :, -1, 0] = predictions[:, None]
        return [self._of_target(predictor, decoder, path) for decoder in predictor.decoders]

    def _starts(self, rows: Floats) -> NDArray[np.float64]:
        """The background for these rows: [1, orders, columns], or one in each row's
        member's units.
        """
        if not self._has_members:
            return np.asarray(self._background[None])
        fixed = [*self._keys, -1]
        cells = np.tile(np.pad(self._background, [(0, 0), (0, 1)]), (len(rows), 1))
        cells[:, fixed] = rows[:, fixed].repeat(len(self._background), axis=0)
        own = self._to_own_units.apply(cells, cells) if self._to_own_units else cells
        return own.reshape(len(rows), len(self._background), cells.shape[1])

    def _of_target(
        self, predictor: Predictor, decoder: Decoder, path: Floats
    ) -> tuple[Floats, Floats]:
        scored = decoder.scored(path.reshape(-1, path.shape[-1]))
        path = scored.reshape(*path.shape[:-1], *scored.shape[1:])
        gains = np.diff(path[:, :, :, 0] - path[:, :, :, 1], axis=2)
        values = gains[:, np.arange(len(self._ranks))[:, None], self._ranks].mean(axis=1) / 2
        values, base = values[:, self._shown], path[:, :, 0, 0].mean(axis=1)
        if not self._has_members:
            return values, base
        # The task columns come first: they move the base from the family's to the member's.
        unknown = predictor.predictions(self._starts(np.full((1, self.turns.shape[1]), np.nan))[0])
        usual = np.broadcast_to(decoder.scored(unknown).mean(axis=0), base.shape)
        share = (base - usual)[:, None] / self._task_columns
        return np.concatenate([values, *[share] * self._task_columns], axis=1), usual
