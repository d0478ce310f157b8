import numpy as np
import pandas as pd
import pytest
import torch

import tomrt
from tests import samples
from tests.samples import linked, weights
from tomrt import TomrtError
from tomrt.training import Table, fit
from tomrt.training.loop import schedule
from tomrt.training.results.scoring import Report
from tomrt.training.results.trained import contents_of

QUICK = {"steps": 5, "width": 16, "progress": False}


def test_one_run_learns_every_table(trained):
    species, reading, passed, length = trained.summary.scores
    assert species.score > 0.85 > 0.5 > species.constant_guess
    assert passed.score > 0.85
    assert reading.score < reading.constant_guess / 5
    assert length.score < length.constant_guess / 3
    assert "class (of 3)" in str(trained.summary)
    fresh = samples.birds(200, seed=9).dropna()
    assert (trained["birds"].predict(fresh) == fresh.species).mean() > 0.9


def test_a_seed_repeats_exactly_and_leaves_the_callers_state_alone(teachers):
    tables = [Table("b", samples.birds(60), "species"), Table("m", samples.meters(70), "reading")]
    taught = {**QUICK, "steps": 100}
    before = torch.get_rng_state()
    first = weights(fit(tables, seed=3, **taught))
    assert teachers == ["b", "b", "m", "m"]
    assert torch.equal(before, torch.get_rng_state())
    np.testing.assert_array_equal(first, weights(fit(tables, 3, time_limit=900, **taught)))
    assert not np.array_equal(first, weights(fit(tables, seed=4, **taught)))


def test_test_rows_are_never_read():
    frame = samples.birds(90).assign(split=["train", "Val ", "test"] * 30)
    spoiled = (frame := frame.astype({"wing": str})).copy()
    spoiled.loc[frame.split == "test", ["wing", "island", "species"]] = ["word", "Atlantis", "dodo"]
    first, second = (
        fit([Table("t", f, "species", split_column="split")], **QUICK) for f in (frame, spoiled)
    )
    assert contents_of(first).tasks == contents_of(second).tasks
    assert first.summary.scores[0].rows == 30
    np.testing.assert_array_equal(weights(first), weights(second))


def test_a_diverged_run_says_so(monkeypatch):
    monkeypatch.setattr(schedule.Cosine, "rate", lambda self: 1e30)
    with pytest.raises(TomrtError, match="diverged"):
        fit(samples.tables(), **QUICK)


@pytest.mark.parametrize(
    ("frame", "options", "message"),
    [
        ({"x": [1, 2]}, {}, "t: no column 'y'"),
        ({"x": [], "y": []}, {}, "no rows"),
        ({"x": [1], "y": [2.5]}, {"regression": True}, "1 training rows are too few"),
        ({"x": [1, 2], "y": ["a", "a"]}, {}, "one class, 'a'"),
        ({"x": [1, 2], "y": [None, None]}, {}, "no values"),
        ({"y": [1, 2]}, {}, "no input column"),
        (
            {"x": [*range(30), "oops"], "y": [0, 1] * 15 + [0]},
            {},
            "'x', row 31: 'oops'.*--categorical",
        ),
        ({"x": [0, 1] * 9 + ["oops"], "y": [0, 1] * 9 + [0]}, {}, "'x', row 19: 'oops'"),
        ({"x": [1, np.inf], "y": [0, 1]}, {}, "'x', row 2: inf"),
        ({"x": [1, 2], "y": ["a", "b"]}, {"regression": True}, "'y', row 1: 'a'"),
        ({"x": [1, 2], "y": [0, 1]}, {"regression": "y", "classification": "y"}, "Choose one"),
        ({"x": [1, 2], "y": [0, 1], "s": ["train", "dev"]}, {"split_column": "s"}, "row 2: 'dev'"),
        ({"x": range(1_001), "y": range(1_001)}, {"classification": True}, "limit is 1,000"),
        (pd.DataFrame([[1, 2, 0], [3, 4, 1]], columns=list("xxy")), {}, "more than one column"),
    ],
)
def test_bad_tables(frame, options, message):
    with pytest.raises(TomrtError, match=message):
        fit([Table("t", frame, "y", **options)], **QUICK)


@pytest.mark.parametrize(
    "options", [{"depth": 0}, {"seed": -1}, {"time_limit": 0}, {"device": "tpu"}]
)
def test_bad_settings(options):
    with pytest.raises(TomrtError, match=next(iter(options)).replace("_", " ")):
        fit(samples.tables(), **options)


def test_two_rows_are_enough_to_train():
    model = fit([Table("t", {"x": [1, 2], "y": ["a", "b"]}, "y")], steps=60, progress=False)
    assert model["t"].predict([[1], [2]]).tolist() == ["a", "b"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"model": "gbm"}, "no model 'gbm'"),
        ({"loss": "l1"}, "no loss 'l1'"),
        ({"model": "csmtl", "autoencode": True}, "csMTL does not take --autoencode"),
        ({"embeddings": {"c": [1]}}, "no variable is named 'c'"),
        ({"embeddings": {"a": [1, 2], "b": [1]}}, "'b' must be 2 finite numbers"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(tomrt.TomrtError, match=message):
        fit([Table("t", linked(), "y")], **options)


@pytest.mark.parametrize(("seconds", "used_its_time"), [(360, False), (590, True)])
def test_only_a_run_that_used_its_time_is_called_cut_short(monkeypatch, seconds, used_its_time):
    finish = Report.finished

    def after_a_hurried_stage(report, contents, run):
        run.budget.status.cut_short, run.started = True, run.processes.clock() - seconds
        return finish(report, contents, run)

    monkeypatch.setattr(Report, "finished", after_a_hurried_stage)
    model = fit([Table("b", samples.birds(60), "species")], time_limit=600, **QUICK)
    assert ("cut short" in str(model.summary)) == used_its_time
    assert ("one stage was shortened" in str(model.summary)) != used_its_time
