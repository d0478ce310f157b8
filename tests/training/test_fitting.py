import numpy as np
import pandas as pd
import pytest
import torch

from tests import samples
from tomrt import TomrtError
from tomrt.network import Architecture
from tomrt.schema import Category, Number
from tomrt.training import Table, fit
from tomrt.training.data.dataset import prepare
from tomrt.training.loop import schedule
from tomrt.training.models.tom import TOM

QUICK = {"steps": 5, "width": 16, "progress": False}


def weights(model):
    return np.concatenate([w.ravel() for w in model._contents.initializers().values()])


def dataset(frame, target="y", **options):
    return prepare(Table("t", frame, target, **options), 0, np.random.default_rng(0))


def test_one_run_learns_every_table(trained):
    species, reading, passed, length = trained.summary.scores
    assert species.score > 0.85 > 0.5 > species.constant_guess
    assert passed.score > 0.85
    assert reading.score < reading.constant_guess / 5
    assert length.score < length.constant_guess / 3
    assert "class (of 3)" in str(trained.summary)
    fresh = samples.birds(200, seed=9).dropna()
    assert (trained["birds"].predict(fresh) == fresh.species).mean() > 0.9


def test_a_seed_repeats_exactly_and_leaves_the_callers_state_alone():
    before = torch.get_rng_state()
    first = weights(fit(samples.tables(), seed=3, **QUICK))
    assert torch.equal(before, torch.get_rng_state())
    np.testing.assert_array_equal(first, weights(fit(samples.tables(), 3, time_limit=900, **QUICK)))
    assert not np.array_equal(first, weights(fit(samples.tables(), seed=4, **QUICK)))


def test_test_rows_are_never_read():
    frame = samples.birds(90).assign(split=["train", "Val ", "test"] * 30)
    spoiled = frame.astype({"wing": object})
    spoiled.loc[frame.split == "test", ["wing", "island", "species"]] = ["word", "Atlantis", "dodo"]
    first, second = (
        fit([Table("t", f, "species", split_column="split")], **QUICK) for f in (frame, spoiled)
    )
    assert first._contents.tasks == second._contents.tasks
    assert first.summary.scores[0].rows == 30
    np.testing.assert_array_equal(weights(first), weights(second))


@pytest.mark.parametrize(
    ("limit", "steps", "cut_short"), [(101, 100, False), (40, 40, True), (0.5, 1, True)]
)
def test_a_time_limit_shortens_the_schedule_only_if_it_must(limit, steps, cut_short):
    run, seen = schedule.Cosine(100, limit, iter(range(1_000)).__next__), []
    while run.progress < 1:
        run.advance()
        seen.append(run.progress)
    assert (run.step, run.cut_short) == (steps, cut_short)
    assert np.diff(seen).max(initial=0) < 0.05


def test_a_diverged_run_says_so(monkeypatch):
    monkeypatch.setattr(schedule.Cosine, "rate", lambda self: 1e30)
    with pytest.raises(TomrtError, match="diverged"):
        fit(samples.tables(), **QUICK)


def test_the_model_has_the_files_shapes_and_starts_as_skipinit():
    architecture = Architecture(8, 4, 3)
    state = TOM(architecture, 11).state_dict()
    assert {name: tuple(value.shape) for name, value in state.items()} == architecture.shapes(11)
    assert [float(v) for name, v in state.items() if name.endswith("alpha")] == [0] * 10


@pytest.mark.parametrize(
    ("values", "options", "labels"),
    [
        (["1", "2"], {}, (1, 2)),
        (["007", "12", "9"], {}, ("007", "12", "9")),
        (["1.0", "2.0"], {}, (1.0, 2.0)),
        (["e\u0301", "\u00e9", "a"], {}, ("a", "\u00e9")),
        (["True", "False"], {}, (False, True)),
        (["NA", "DE", ""], {}, ("DE", "NA")),
        (["yes", "no", "NA"], {}, ("no", "yes")),
        (list(range(26)), {}, tuple(range(26))),
        ([0.5, 1.5, 2.5], {}, None),
        (list(range(0, 90, 3)), {}, None),
        ([1, 2, 3], {"regression": "y"}, None),
        ([0.5, 1.5, 2.5], {"classification": True}, (0.5, 1.5, 2.5)),
    ],
)
def test_a_target_is_a_class_or_a_number(values, options, labels):
    y = values * 6
    (target,) = dataset({"x": list(range(len(y))), "y": y}, **options).schema.targets
    assert repr(getattr(target, "labels", None)) == repr(labels)


def test_columns_are_numbers_categories_or_left_out_with_a_note():
    frame = pd.DataFrame(
        {
            "Unnamed: 0": range(40),
            "power": ["?", *map(str, range(90, 51, -1))],
            "doors": ["2", "4", "5+", "4"] * 10,
            "zip": [10, 20] * 20,
            "name": [f"car {i}" for i in range(40)],
            "empty": None,
            "y": [None, *"ab" * 19, "a"],
        }
    )
    found = dataset(frame, categorical="zip")
    kinds = {column.name: type(column) for column in found.schema.columns}
    assert kinds == {"power": Number, "doors": Category, "zip": Category}
    for expected in ("column 1", "'name'", "'empty'", "skipped 1 rows"):
        assert expected in " ".join(found.notes)


def test_every_class_keeps_a_training_row():
    found = dataset({"x": range(30), "y": [*"abcdefghij", *"z" * 20]})
    assert len(set(found.train.targets[:, 0])) == 11
    assert len(found.validation) == 4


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
