"""Score a forecaster on the periods that were held out, beside seasonal naive."""

from dataclasses import dataclass, replace

import numpy as np

from tomrt.forecast.forecaster import Places
from tomrt.forecast.window_design import CEILING, LEAST_SHARE, MOST_Z
from tomrt.inference.scores import interval_scores
from tomrt.inference.scores import score as scored
from tomrt.kernels.window_features import WindowSummary
from tomrt.schema.fields import Category, Field
from tomrt.training.data.dataset import Dataset
from tomrt.training.forecast.examples import Queries, WindowExamples
from tomrt.training.forecast.networks import Forecast
from tomrt.training.forecast.panel import Panel
from tomrt.training.results.scoring import member_means
from tomrt.training.results.summary import TargetScore, target_score


@dataclass(frozen=True)
class TargetPredictions:
    """One target's forecasts and truth for each held-out row, in the user's units."""

    target: Field
    found: np.ndarray
    # Each member's mean prediction in the earlier periods.
    guessed: np.ndarray
    truth: np.ndarray
    quantiles: np.ndarray | None
    # A number's last known value in the same phase of the shortest season.
    naive: np.ndarray | None
    # The same as `found` from the user's teacher, with NaN where it gave none.
    teachers: np.ndarray | None = None


@dataclass(frozen=True)
class Validation:
    """The forecasts for the held-out rows, with the truth and the baselines, by target."""

    levels: tuple[float, ...]
    members: Places
    weights: np.ndarray
    targets: list[TargetPredictions]

    def scores(self, task: str, rows: np.ndarray | slice = slice(None)) -> list[TargetScore]:
        """Each target's score on these rows.

        Only that of all the rows has the intervals' scores too.
        """
        found, weights = [], self.weights[rows]
        for own in self.targets:
            score = target_score(
                task, own.target, own.found[rows], own.guessed[rows], own.truth[rows], weights
            )
            if own.naive is not None:
                naive = scored(own.target, own.naive[rows], own.truth[rows], weights)
                score = replace(score, naive=naive.value)
            if own.quantiles is not None and isinstance(rows, slice):
                more = interval_scores(self.levels, own.quantiles[rows], own.truth[rows], weights)
                score = replace(score, others=score.others + more[:-1])
            if own.teachers is not None and isinstance(rows, slice):
                truth = own.truth + 0 * own.teachers.reshape(len(own.truth), -1).sum(axis=1)
                theirs = scored(own.target, own.teachers, truth, weights)
                score = replace(score, teacher=tuple(theirs.metrics.items()) if theirs.rows else ())
            found.append(score)
        return found

    def naive_warnings(self) -> list[str]:
        """A warning for each target that seasonal naive forecasts better."""
        return [
            f"warning: repeating the last season forecast {own.target!r} better in the validation "
            f"periods, with {own.metric} {own.naive:.4g} against {own.score:.4g}. Give more "
            "history or the columns that drive it, and check with `tomrt evaluate`"
            for own in self.scores("")
            if own.naive is not None and own.naive < own.score
        ]


def validated(
    dataset: Dataset,
    panel: Panel,
    held: int,
    asked: Queries,
    examples: WindowExamples,
    forecast: Forecast,
    factors: np.ndarray,
) -> Validation:
    """The forecasts for `validation_queries`, in the user's units and with their baselines."""
    levels = dataset.schema.quantiles
    mean, median, lower, upper = (each.numpy()[..., None].astype(np.float64) for each in forecast)
    z = np.concatenate([mean, median + factors * np.where(factors < 0, lower, upper)], axis=2)
    offset, unit, level, usual_error = examples.summaries.T[
        [WindowSummary.OFFSET, WindowSummary.UNIT, WindowSummary.LEVEL, WindowSummary.USUAL_ERROR],
        :,
        None,
        None,
    ]
    room = (
        usual_error * examples.summaries[:, WindowSummary.HEADROOM, None, None]
        + np.log1p(examples.steps[..., None]) / 2
    )
    values = offset + unit * np.sinh(
        (level + np.minimum(usual_error * z, room + CEILING)).clip(-MOST_Z, MOST_Z)
    )

    rows, earlier = asked.rows[:: len(panel.design.channels)], panel.periods_left >= held
    rows, found = rows[rows >= 0], []
    members = panel.rows.members[rows]
    for place, (target, y) in enumerate(
        zip(dataset.schema.targets, panel.rows.targets.T, strict=True)
    ):
        past = panel.rows.members[earlier], y[earlier], panel.weights[earlier]
        guessed = member_means(target, *past, dataset.member_count)[members]
        ours, quantiles = _of_target(panel, asked, place, target, values)
        guessed = guessed if quantiles is None else guessed[:, 0]
        naive = None if quantiles is None else _seasonal_naive(panel, asked, place)
        naive = None if naive is None else np.where(np.isnan(naive), guessed, naive)
        found.append(TargetPredictions(target, ours, guessed, y[rows], quantiles, naive))
    return Validation(levels, members, panel.weights[rows], found)


def _seasonal_naive(panel: Panel, asked: Queries, target: int) -> np.ndarray:
    """The value a season before each asked row, or the origin's own where that is missing."""
    design = panel.design
    origins, _, steps, rows = (each[:: len(design.channels)] for each in asked)
    channel, season = (
        design.channels[index := design.channel_of(target)],
        design.naive_lag,
    )
    last = panel.positions[origins, None]
    values, latest = (panel.values[at, index] for at in (last + 1 + steps % season - season, last))
    found = np.where(np.isnan(values), latest, values)[rows >= 0].astype(np.float64)
    return np.asarray(found * channel.scale + channel.origin)


def with_teacher(
    validation: Validation,
    panel: Panel,
    asked: Queries,
    examples: WindowExamples,
    predictions: np.ndarray,
) -> Validation:
    """The validation with the user's teacher's `predictions`, which are in the examples' units."""
    values = (
        examples.summaries[:, [WindowSummary.OFFSET]]
        + examples.summaries[:, [WindowSummary.UNIT]] * predictions
    )
    targets = [
        replace(own, teachers=_of_target(panel, asked, place, own.target, values[..., None])[0])
        for place, own in enumerate(validation.targets)
    ]
    return replace(validation, targets=targets)


def _of_target(
    panel: Panel, asked: Queries, place: int, target: Field, values: np.ndarray
) -> tuple[np.ndarray, np.ndarray | None]:
    """A target's forecasts and quantiles for each asked row, from its channels' by window
    and step.
    """
    channels = panel.design.channels
    indices = [index for index, channel in enumerate(channels) if channel.target == place]
    is_asked = asked.rows[:: len(channels)] >= 0
    own = np.stack([values[index :: len(channels)][is_asked] for index in indices], axis=1)
    if isinstance(target, Category):
        shares = own[..., 0] if len(indices) > 1 else np.hstack([1 - own[..., 0], own[..., 0]])
        shares = shares.clip(LEAST_SHARE / target.size, 1)
        return shares / shares.sum(axis=1, keepdims=True), None
    own = own[:, 0] * channels[indices[0]].scale + channels[indices[0]].origin
    own = own.clip(min=0) if target.non_negative else own
    return own[:, 0], own[:, 1:].round() if target.counts else own[:, 1:]
