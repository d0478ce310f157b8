"""The forecaster's C++ kernels against their NumPy twins."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tomrt.forecast.window_forecaster import windows_of
from tomrt.kernels import _native, window_reference
from tomrt.kernels.history import HistoryNetwork, Shape
from tomrt.kernels.window_features import (
    PRIORS,
    WindowFeatures,
    Windows,
    WindowSettings,
    WindowSummary,
)
from tomrt.modelfile.reader import read_model

each_isa = pytest.mark.parametrize("isa", _native.instruction_sets())
shapes = {
    "length": st.sampled_from([1, 2, 7, 33, 130, 450]),
    "seasons": st.sampled_from([(), (2,), (7, 31), (4, 12, 52), (7, 200)]),
    "regressors": st.sampled_from([0, 1, 7]),
    "seed": st.integers(0, 999),
}


def made_up(length, seasons, regressors, seed, members=5):
    """Two channels, one of them counts, with gaps, an outlier, a trend, an empty one and a stop."""
    rng, time, reach = np.random.default_rng(seed), np.arange(length), 9
    half_lives = (0, 0.7, 1.5, 3, 6, 12, 24, 48)
    may_drift = tuple(k % 2 == 0 for k in range(regressors))
    delays = tuple((0, 1, 0, 16, 0, 3, 0)[:regressors])
    settings = WindowSettings(
        length,
        min(length, 6),
        reach,
        seasons,
        seasons,
        half_lives,
        may_drift,
        delays,
        may_drift[::-1],
        0.15,
        6,
    )
    values = rng.normal(size=(members, length, 2 + regressors)) + time[:, None] / 20
    values[..., 0] = rng.poisson(
        np.exp(values[..., 0] / 3 + np.sin(time) + rng.normal(1, 2, (members, 1))).clip(max=1e6)
    )
    values[1 % members, rng.integers(length), :2] = 1e4
    values[rng.random(values.shape) < rng.choice([0, 0.3], (members, 1, 1))] = np.nan
    values[2 % members, :, 1], values[3 % members, length // 2 :] = np.nan, np.nan
    values[4 % members, length // 3 :, 0] = 0
    priors = rng.uniform(0.2, 0.6, (2, PRIORS)).astype("f4")
    priors[1, 0] = 0
    phases = np.array([np.arange(length + reach + 3) % n for n in seasons], "i2")
    owners, channels = np.divmod(np.arange(2 * members), 2)
    phases = phases.reshape(len(seasons), length + reach + 3)
    return settings, Windows(
        values.astype("f4"), owners, channels, priors, channels, phases, owners % 4
    )


def every_step(settings, windows):
    return np.tile(np.arange(settings.reach), (len(windows.members), 1))


@each_isa
@given(**shapes)
def test_a_windows_features_match_their_twin(isa, length, seasons, regressors, seed):
    settings, windows = made_up(length, seasons, regressors, seed)
    steps = every_step(settings, windows)[:, ::-2]
    found = _native.window_features(settings, windows, steps, 1, isa)
    for ours, twin in zip(
        found, window_reference.window_features(settings, windows, steps), strict=True
    ):
        np.testing.assert_allclose(ours, twin, rtol=2e-3, atol=2e-3)


@each_isa
@given(width=st.sampled_from([1, 17, 128]), members=st.sampled_from([1, 5, 900]), **shapes)
def test_so_do_its_states_on_any_threads(isa, width, members, length, seasons, regressors, seed):
    settings, windows = made_up(min(length, 7000 // members), seasons, regressors, seed, members)
    shape, rng = (
        Shape(settings, width, seed % 4, seed % 3, 1 + seed % 9),
        np.random.default_rng(seed),
    )
    weights = {name: rng.normal(0, 0.1, size).astype("f4") for name, size in shape.weights.items()}
    features = _native.window_features(settings, windows, every_step(settings, windows), 1, isa)
    kernel = _native.History(shape, weights, isa)
    expected = HistoryNetwork(shape, weights).reference(WindowFeatures(*features))
    np.testing.assert_allclose(kernel.states(windows, 1)[0], expected, rtol=1e-3, atol=1e-3)
    np.testing.assert_array_equal(kernel.states(windows, 3)[0], kernel.states(windows, 1)[0])


def test_and_a_trained_networks(sales_path):
    forecaster = read_model(sales_path).families[0].shared.forecaster
    design, window, members = forecaster.design, forecaster.window, np.arange(35)
    windows = windows_of(design, window.values, members, 0 * members, window.ends)
    features = window_reference.window_features(
        design.settings, windows, every_step(design, windows)
    )
    states, summaries = forecaster.history.states(windows)
    np.testing.assert_allclose(states, forecaster.history.reference(features), atol=1e-3)
    assert (summaries[:, WindowSummary.SLOPES : WindowSummary.SLOPES + 2] != 0).all()


@pytest.mark.parametrize(
    "change",
    [
        {"members": [5] * 10},
        {"channels": [2] * 10},
        {"prior_rows": [-1] * 10},
        {"phase_starts": [4] * 10},
    ],
)
def test_an_index_out_of_range_is_refused(change):
    settings, windows = made_up(7, (2,), 1, 0)
    steps, isa = every_step(settings, windows), _native.instruction_sets()[0]
    for pair in (
        (settings, windows._replace(**change)),
        (replace(settings, season_phases=(1,)), windows),
    ):
        with pytest.raises(ValueError, match="the kernel refuses"):
            _native.window_features(*pair, steps, 1, isa)
