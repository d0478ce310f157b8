"""Training drops the knots that a column does not need, and keeps those that it does."""

import numpy as np
import pytest

from tomrt.kernels.folded import knot_counts
from tomrt.training import Table, fit, trainer
from tomrt.training.trained import contents_of


def rows(count, seed):
    idle, line, wave, spread = np.random.default_rng(seed).uniform(-1, 1, (4, count))
    noise = np.random.default_rng(seed + 1).normal(0, np.where(spread > 0, 0.6, 0.1))
    return {
        "idle": idle,
        "line": line,
        "wave": wave,
        "spread": spread,
        "y": line + np.sin(7 * wave) + noise,
    }


def trained(**options):
    return fit([Table("t", rows(6_500, 0), "y")], steps=300, width=16, progress=False, **options)


def test_each_column_keeps_what_its_curve_or_the_intervals_need(monkeypatch):
    model, test = trained(quantiles=[0.1, 0.9]), rows(2_000, 2)
    idle, line, wave, spread = knot_counts(contents_of(model).networks[0].weights["knots"][:4])
    assert idle == 1 and 2 <= line <= 4 and wave > 8 and spread > 1
    widths = np.diff(model["t"].predict_quantiles(test))[:, 0]
    assert widths[test["spread"] > 0.3].mean() > 3 * widths[test["spread"] < -0.3].mean()
    monkeypatch.setattr(trainer, "prune_knots", lambda *_: None)
    errors = (np.square(each["t"].predict(test) - test["y"]).mean() for each in (model, trained()))
    assert next(errors) == pytest.approx(next(errors), rel=0.03)
