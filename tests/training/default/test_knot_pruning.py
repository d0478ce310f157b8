"""Training drops the knots that a column does not need, and keeps those that it does."""

import numpy as np
import pytest

from tomrt.kernels.folded import knot_counts
from tomrt.training import Table, fit
from tomrt.training.default import trainer
from tomrt.training.results.trained import contents_of

# With only a few columns, dropping knots would save too little of a row's time to be done.
IDLE = 16


def rows(count, seed):
    rng = np.random.default_rng(seed)
    line, wave, spread, *idle = rng.uniform(-1, 1, (3 + IDLE, count))
    y = line + np.sin(7 * wave) + rng.normal(0, np.where(spread > 0, 0.6, 0.1))
    used = {"line": line, "wave": wave, "spread": spread, "y": y}
    return used | {f"idle{place}": cells for place, cells in enumerate(idle)}


def trained(**options):
    return fit([Table("t", rows(6_500, 0), "y")], steps=500, width=16, progress=False, **options)


@pytest.fixture(scope="module")
def model():
    return trained(quantiles=[0.1, 0.9])


def test_each_column_keeps_what_its_curve_or_the_intervals_need(model):
    test = rows(2_000, 2)
    knots = contents_of(model).networks[0].weights["knots"][: 3 + IDLE]
    line, wave, spread, *idle = knot_counts(knots)
    assert np.median(idle) == 1 and line > 1 and wave > 8 and spread > 1
    widths = np.diff(model["t"].predict_quantiles(test))[:, 0]
    assert widths[test["spread"] > 0.3].mean() > 3 * widths[test["spread"] < -0.3].mean()


@pytest.mark.slow
def test_it_costs_little_accuracy(model, monkeypatch):
    test = rows(2_000, 2)
    monkeypatch.setattr(trainer, "prune_knots", lambda *_: None)
    pruned, whole = (np.square(m["t"].predict(test) - test["y"]).mean() for m in (model, trained()))
    assert pruned < 1.03 * whole
