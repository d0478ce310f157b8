"""Draw a plan: the history, the forecast and its interval, of a total or of the largest series."""

from pathlib import Path

import numpy as np

from tomrt.base.charts import chart
from tomrt.base.display import printable
from tomrt.base.errors import TomrtError
from tomrt.forecast.frequency import Float64s
from tomrt.forecast.planning.plan import ForecastRequest, Plan
from tomrt.forecast.planning.totals import WHOLE_HORIZON, period_groups
from tomrt.inference.predictor import Predictor

_MOST_PANELS, _PAST_HORIZONS, _LEAST_PAST = 6, 4, 60


def draw_plan(path: Path, predictor: Predictor, request: ForecastRequest, plan: Plan) -> None:
    """Chart the first numeric target. Only whole weeks, months and years are joined by a line."""
    schema, levels = predictor.schema, predictor.schema.quantiles
    if not predictor.with_quantiles:
        raise TomrtError("--plot draws a number, and every target is a class. Leave it out.")
    assert schema.forecaster
    name, frequency = predictor.with_quantiles[0].name, schema.forecaster.design.frequency
    shown = {n: x.reshape(-1, len(plan.periods)) for n, x in plan.columns.items()}
    largest = np.argsort(-abs(shown[name]).sum(axis=1), kind="stable")[:_MOST_PANELS]
    is_whole = ~shown["partial"][0] if "partial" in shown else np.ones(len(plan.periods), bool)
    times = frequency.labels(plan.periods)
    with chart(path, 9, 1 + 1.8 * len(largest)) as figure:
        panels = figure.subplots(len(largest), squeeze=False, sharex=True)[:, 0]
        for axes, group in zip(panels, largest, strict=True):
            periods, past = _history(predictor, request, plan, group)
            axes.plot(frequency.labels(periods), past, ".-", color="black", lw=1, label="actual")
            mean = shown[name][group]
            axes.plot(times[is_whole], mean[is_whole], ".-", color="C0", label="forecast")
            if not is_whole.all():
                axes.plot(
                    times[~is_whole],
                    mean[~is_whole],
                    "o",
                    color="C0",
                    mfc="none",
                    label="only a part",
                )
            if len(levels) > 1:
                low, high = (shown[f"{name}_q{level}"][group] for level in (levels[0], levels[-1]))
                label = f"{levels[-1] - levels[0]:.0%} interval"
                axes.fill_between(times, low, high, is_whole, color="C0", alpha=0.2, label=label)
                axes.vlines(times, low, high, color="C0", alpha=0.2)
            keys = [str(shown[key][group, 0]) for key in schema.task_columns if key in shown]
            whole = "total" if len(plan.members) > 1 else predictor.name
            axes.set_title(printable("/".join(keys) or whole), loc="left")
            axes.set_ylabel(printable(name))
        figure.legend(*panels[0].get_legend_handles_labels(), loc="outside upper right", ncols=4)


def _history(
    predictor: Predictor, request: ForecastRequest, plan: Plan, group: int
) -> tuple[Float64s, Float64s]:
    """A group's past: the first period of each whole week, month or horizon, and its total."""
    forecaster = predictor.schema.forecaster
    assert forecaster
    horizon, members = (
        request.periods or forecaster.design.horizon,
        plan.members[plan.groups == group],
    )
    count = (
        max(_PAST_HORIZONS, -(-_LEAST_PAST // horizon)) * horizon * (1 + bool(request.total_over))
    )
    periods = plan.periods[0] - np.arange(count, 0, -1)
    place = predictor.targets.index(predictor.with_quantiles[0].name)
    past = np.full(count, np.nan)
    for step, period in enumerate(periods if forecaster.keeps_periods else ()):
        known = forecaster.recalled(members, np.full(len(members), period))[:, place]
        past[step] = np.nan if np.isnan(known).all() else np.nansum(known)
    if request.total_over == WHOLE_HORIZON:
        return periods[::horizon], past.reshape(-1, horizon).sum(axis=1)
    stretches = period_groups(forecaster.design.frequency, periods, request.total_over)
    firsts, is_whole = stretches.edges[:-1], ~stretches.is_partial
    return periods[firsts][is_whole], np.add.reduceat(past, firsts)[is_whole]
