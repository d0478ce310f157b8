"""What forecasters use today. Each gives its answers for a panel's test rows."""

import numpy as np
import pandas as pd

from benchmarks.forecasting.data import sizes

_TREES = {"learning_rate": 0.04, "colsample_bytree": 0.7, "n_jobs": 1, "verbose": -1}


def season_of(frame: pd.DataFrame) -> int:
    if pd.api.types.is_numeric_dtype(frame.time):
        return 0
    days = np.diff(np.sort(pd.to_datetime(frame.time).unique())).min() / np.timedelta64(1, "D")
    return {1: 7, 7: 52}.get(days, 12)


def _wide(frame: pd.DataFrame, values: pd.Series) -> pd.DataFrame:
    return frame.assign(y=values).pivot(index="time", columns="group", values="y")


def _long(frame: pd.DataFrame, wide: pd.DataFrame) -> np.ndarray:
    return wide.to_numpy()[
        wide.index.get_indexer(frame.time), wide.columns.get_indexer(frame.group)
    ]


def _calendar(frame: pd.DataFrame) -> pd.DataFrame:
    found = pd.DataFrame(index=frame.index)
    if season := season_of(frame):
        found["day_of_year"] = pd.to_datetime(frame.time).dt.dayofyear
    if season == 7:
        found["day_of_week"] = pd.to_datetime(frame.time).dt.dayofweek
    return found


def _lags(frame: pd.DataFrame, y: pd.Series, ahead: int) -> pd.DataFrame:
    season, wide = season_of(frame), _wide(frame, y)
    steps = {*range(ahead, ahead + 4), *((7, 14) if season == 7 else (season,))}
    made = {f"lag{step}": wide.shift(step) for step in steps if step >= ahead}
    for window in (7, 28, 91) if season == 7 else (4, 13, 52):
        made[f"mean{window}"] = wide.shift(ahead).rolling(window, min_periods=1).mean()
    if season == 7:
        weeks = pd.concat([wide.shift(7 * week) for week in (1, 2, 3, 4)])
        made["same_day"] = weeks.groupby(level=0).mean()
    return pd.DataFrame({name: _long(frame, made[name]) for name in sorted(made)}, frame.index)


def lagged_trees(frame: pd.DataFrame, ahead: int, retrain_every: int = 0) -> np.ndarray:
    """Pooled LightGBM on scaled targets, with lags, means, a calendar and early stopping."""
    import lightgbm

    y, periods = frame.target / sizes(frame), pd.factorize(frame.time)[0]
    own = frame.drop(columns=["split", "target", "time"])
    x = pd.concat([own, _calendar(frame), _lags(frame, y, ahead)], axis=1)
    x = x.astype(dict.fromkeys(x.select_dtypes(exclude=["number", "bool"]), "category"))
    test, found = (frame.split == "test").to_numpy(), np.zeros(len(frame))
    for start in range(periods[test].min(), periods.max() + 1, retrain_every or len(frame)):
        past, early = periods < start, periods < 0.85 * (start - 1)
        trial = lightgbm.LGBMRegressor(n_estimators=1_500, **_TREES).fit(
            x[early],
            y[early],
            eval_set=[(x[past & ~early], y[past & ~early])],
            callbacks=[lightgbm.early_stopping(60, verbose=False)],
        )
        model = lightgbm.LGBMRegressor(n_estimators=max(trial.best_iteration_, 30), **_TREES)
        found[~past] = model.fit(x[past], y[past]).predict(x[~past])
    return (found.clip(min=0) * sizes(frame))[test]


def naive(frame: pd.DataFrame, ahead: int, seasonal: bool = False) -> np.ndarray:
    wide, season = _wide(frame, frame.target), season_of(frame)
    found = wide.ffill().shift(ahead)
    if seasonal and season:
        found = wide.shift(season * -(-ahead // season)).fillna(found)
    return _or_size(frame, _long(frame, found))


def _or_size(frame: pd.DataFrame, found: np.ndarray) -> np.ndarray:
    return np.where(np.isnan(found), sizes(frame), found)[frame.split == "test"]


def on_a_grid(frame: pd.DataFrame) -> pd.DataFrame:
    """Nixtla's libraries want every period of every group, so gaps take the nearest value."""
    own = frame.assign(y=frame.target / sizes(frame), ds=pd.factorize(frame.time)[0])
    own = pd.concat([own, _calendar(frame)], axis=1).drop(columns=["split", "target", "time"])
    own = own.rename(columns={"group": "unique_id"}).set_index(["unique_id", "ds"])
    grid = own.select_dtypes("number").reindex(pd.MultiIndex.from_product(own.index.levels))
    return grid.groupby(level=0).ffill().groupby(level=0).bfill().fillna(0).reset_index()


def _cross_validated(frame: pd.DataFrame, ahead: int, run: object, name: str) -> np.ndarray:
    periods = pd.factorize(frame.time)[0]
    windows = periods.max() - periods[frame.split == "test"].min() + 2 - ahead
    found = run(h=ahead, n_windows=int(windows), step_size=1, refit=False)
    found = found[found.ds - found.cutoff == ahead].set_index(["unique_id", "ds"])[name]
    found = found.reindex(pd.MultiIndex.from_arrays([frame.group, periods])).to_numpy()
    return _or_size(frame, found.clip(min=0) * sizes(frame))


def mlforecast_model(season: int) -> object:
    import lightgbm
    from mlforecast import MLForecast
    from mlforecast.lag_transforms import RollingMean

    windows = (7, 28, 91) if season == 7 else (4, 13, 52)
    return MLForecast(
        {"trees": lightgbm.LGBMRegressor(n_estimators=300, **_TREES)},
        freq=1,
        lags=sorted({1, 2, 3, 4, season or 1, 14 if season == 7 else 1}),
        lag_transforms={1: [RollingMean(window, min_samples=1) for window in windows]},
    )


def mlforecast(frame: pd.DataFrame, ahead: int) -> np.ndarray:
    """With the same lags and columns, and recursive beyond one period."""

    def run(**windows: int) -> pd.DataFrame:
        model = mlforecast_model(season_of(frame))
        return model.cross_validation(on_a_grid(frame), static_features=[], dropna=False, **windows)

    return _cross_validated(frame, ahead, run, "trees")


def auto_ets_model(season: int) -> object:
    from statsforecast import StatsForecast
    from statsforecast.models import AutoETS, Naive

    model = AutoETS(season_length=season if 0 < season <= 24 else 1)
    return StatsForecast([model], freq=1, fallback_model=Naive())


def auto_ets(frame: pd.DataFrame, ahead: int) -> np.ndarray:
    """One model for each group, which reads no other column."""

    def run(**windows: int) -> pd.DataFrame:
        series = on_a_grid(frame)[["unique_id", "ds", "y"]]
        return auto_ets_model(season_of(frame)).cross_validation(df=series, **windows)

    return _cross_validated(frame, ahead, run, "AutoETS")
