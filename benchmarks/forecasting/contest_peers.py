"""The peers on the public forecasting benchmarks.

Each takes a contest and its training rows, and returns a function from the rows so far and the
asked rows to the asked rows' deciles. Both tables are sorted by group and time.
"""

import sys
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from statistics import NormalDist
from unittest import mock

import numpy as np
import pandas as pd

from benchmarks.forecasting.data import DECILES, Contest

Forecast = Callable[[pd.DataFrame, pd.DataFrame], np.ndarray]
_ROOT = Path(__file__).resolve().parents[2]
_LEVELS = [20, 40, 60, 80]
# Local models are fitted on each series' latest periods. More would only make them slower.
_MOST_LOCAL_PERIODS = 2_500


def _series(rows: pd.DataFrame, column: str = "target") -> list[np.ndarray]:
    return [own.to_numpy(float) for _, own in rows.groupby("group", sort=False)[column]]


def _for_nixtla(contest: Contest, rows: pd.DataFrame) -> pd.DataFrame:
    """Their libraries take no gaps, so each takes the value before it."""
    groups = rows.groupby("group", sort=False)
    y = groups.target.ffill().fillna(0)
    found = pd.DataFrame({"unique_id": groups.ngroup(), "ds": groups.cumcount(), "y": y})
    return pd.concat([found, rows[list(contest.known)]], axis=1)


def _deciles(found: pd.DataFrame, name: str) -> np.ndarray:
    lower, upper = ([f"{name}-{side}-{level}" for level in _LEVELS] for side in ("lo", "hi"))
    return found.sort_values(["unique_id", "ds"])[[*lower[::-1], name, *upper]].to_numpy()


def seasonal_naive(contest: Contest, training: pd.DataFrame) -> Forecast:
    season, steps = contest.season, np.arange(contest.horizon)
    scores = np.array([NormalDist().inv_cdf(level) for level in DECILES])

    def of_series(y: np.ndarray) -> np.ndarray:
        y = pd.Series(y).ffill().fillna(0).to_numpy()
        spread = np.sqrt(np.mean((y[season:] - y[:-season]) ** 2) * (steps // season + 1))
        return y[-season:][steps % season, None] + spread[:, None] * scores

    return lambda past, asked: np.vstack([of_series(y) for y in _series(past)])


def statsforecast(name: str, contest: Contest, training: pd.DataFrame) -> Forecast:
    from statsforecast import StatsForecast, models

    model = getattr(models, name)(season_length=contest.season)
    library = StatsForecast([model], freq=1, fallback_model=models.Naive())

    def forecast(past: pd.DataFrame, asked: pd.DataFrame) -> np.ndarray:
        rows = _for_nixtla(contest, past)[["unique_id", "ds", "y"]]
        rows = rows.groupby("unique_id").tail(_MOST_LOCAL_PERIODS)
        return _deciles(library.forecast(df=rows, h=contest.horizon, level=_LEVELS), name)

    return forecast


def mlforecast(contest: Contest, training: pd.DataFrame) -> Forecast:
    """Recursive LightGBM on standardised series, trained once, with conformal intervals.

    Trees cannot follow a trend, so the last horizon of training chooses what is differenced.
    """
    import lightgbm
    from mlforecast import MLForecast
    from mlforecast.lag_transforms import RollingMean
    from mlforecast.target_transforms import Differences, LocalStandardScaler
    from mlforecast.utils import PredictionIntervals

    def phase(periods: pd.Series) -> pd.Series:
        return periods % season

    season = contest.season
    seasons = [season, 2 * season, *[7 * season] * (season == 24)]

    def untrained(lag: int, trees: int) -> MLForecast:
        settings = {"learning_rate": 25 / trees, "num_leaves": 63, "n_jobs": 1, "verbose": -1}
        means = [RollingMean(n, min_samples=1) for n in sorted({4, 13, 2 * season})]
        return MLForecast(
            {"trees": lightgbm.LGBMRegressor(objective="l1", n_estimators=trees, **settings)},
            freq=1,
            lags=sorted({*range(1, 7), *seasons}),
            lag_transforms={1: means},
            date_features=[phase] * (season > 1),
            target_transforms=[*[Differences([lag])] * (lag > 0), LocalStandardScaler()],
        )

    def held_out_error(lag: int) -> float:
        long = rows[sizes > contest.horizon + season + 2]
        model = untrained(lag, 100)
        found = model.cross_validation(long, 1, contest.horizon, static_features=[], dropna=False)
        steps = long.groupby("unique_id").y.diff(season).abs().groupby(long.unique_id).mean()
        return ((found.trees - found.y).abs() / found.unique_id.map(steps[steps > 0])).mean()

    rows = _for_nixtla(contest, training)
    sizes = rows.groupby("unique_id").y.transform("size")
    model = untrained(min({0, 1, season}, key=held_out_error), 500)
    # It measures its errors only one step ahead if any series is too short for more.
    is_short = sizes.min() <= 2 * contest.horizon + season + 1
    intervals = PredictionIntervals(n_windows=2, h=1 if is_short else contest.horizon)
    model.fit(rows, static_features=[], dropna=False, prediction_intervals=intervals)

    def forecast(past: pd.DataFrame, asked: pd.DataFrame) -> np.ndarray:
        both = pd.concat([past, asked]).sort_values(["group", "time"])
        rows = _for_nixtla(contest, both)
        if len(past) > len(training):
            seen = past.index.difference(forecast.seen)
            model.update(rows.loc[seen])
        forecast.seen = past.index
        future = rows.loc[asked.index].drop(columns="y") if contest.known else None
        found = _deciles(model.predict(contest.horizon, X_df=future, level=_LEVELS), "trees")
        growth = np.sqrt(1 + is_short * np.arange(len(found))[:, None] % contest.horizon)
        return found[:, [4]] + (found - found[:, [4]]) * growth

    return forecast


@cache
def chronos_pipeline(name: str) -> object:
    # Transformers needs a package named `kernels`, which our folder of that name would hide.
    elsewhere = [place for place in sys.path if Path(place).resolve() != _ROOT]
    with mock.patch.object(sys, "path", elsewhere):
        from chronos import BaseChronosPipeline

    return BaseChronosPipeline.from_pretrained(f"amazon/{name}", device_map="cpu")


def chronos_bolt(contest: Contest, training: pd.DataFrame) -> Forecast:
    import torch

    pipeline = chronos_pipeline("chronos-bolt-tiny")

    def forecast(past: pd.DataFrame, asked: pd.DataFrame) -> np.ndarray:
        series = [torch.tensor(y) for y in _series(past)]
        parts = (
            pipeline.predict_quantiles(series[at : at + 256], contest.horizon, list(DECILES))[0]
            for at in range(0, len(series), 256)
        )
        return torch.cat(list(parts)).flatten(0, 1).numpy()

    return forecast


def chronos_2(contest: Contest, training: pd.DataFrame) -> Forecast:
    """It reads the known columns too."""
    pipeline = chronos_pipeline("chronos-2")

    def forecast(past: pd.DataFrame, asked: pd.DataFrame) -> np.ndarray:
        inputs = [{"target": y} for y in _series(past)]
        for key, rows in {"past_covariates": past, "future_covariates": asked}.items():
            for column in contest.known:
                for own, values in zip(inputs, _series(rows, column), strict=True):
                    own.setdefault(key, {})[column] = values
        found, _ = pipeline.predict_quantiles(inputs, contest.horizon, list(DECILES))
        return np.vstack([each[0].numpy() for each in found])

    return forecast


PEERS = {
    "Chronos-2": chronos_2,
    "Chronos-Bolt-tiny": chronos_bolt,
    "AutoETS": partial(statsforecast, "AutoETS"),
    "AutoTheta": partial(statsforecast, "AutoTheta"),
    "MLForecast": mlforecast,
    "seasonal naive": seasonal_naive,
}
