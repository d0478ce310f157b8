"""Monotone constraints hold for any row, on every backend and export, against the data too."""

import json
from pathlib import Path

import numpy as np
import onnxruntime
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import tomrt
from tests import samples
from tests.export.c_programs import Compiled, python_answers
from tests.forecast import panel
from tomrt.export import task_to_onnx, to_onnx
from tomrt.schema.fields import Category, Number
from tomrt.schema.network import Architecture
from tomrt.schema.scaling import scale_cells
from tomrt.schema.tasks import Schema
from tomrt.training import Table, TOMClassifier, TOMRegressor, add, fit
from tomrt.training.models import eager, monotone
from tomrt.training.models.tom import TOM

DIRECTIONS = {"income": 1, "age": 1, "debt": -1}
STATED = {"increasing": ["income", "age"], "decreasing": "debt"}
QUICK = {"steps": 120, "width": 16, "progress": False}


def loans(rows=200, seed=0):
    """Age has a hump, which the constraint must flatten, and the noise grows with the debt."""
    rng = np.random.default_rng(seed)
    income, age, debt, other = rng.normal(size=(4, rows)).round(3)
    home = rng.choice(["own", "rent"], rows)
    score = np.tanh(2 * income) - age**2 / 2 - debt + other * (home == "own")
    score += rng.normal(0, 0.2 * np.exp(debt / 2))
    frame = pd.DataFrame({"income": income, "age": age, "debt": debt, "other": other, "home": home})
    outcome = np.where(score > -0.5, "good", "late")
    return frame.assign(score=score, visits=rng.poisson(np.exp(score / 2)), outcome=outcome)


def worst_step(predictions, rows, directions=DIRECTIONS):
    """The largest move the wrong way as a column moves, by little or by far beyond its range."""
    rng, worst, moved = np.random.default_rng(0), 0.0, 0.0
    rows = rows.assign(other=np.where(rng.random(len(rows)) < 0.2, np.nan, 4 * rows.other))
    for name, way in directions.items():
        low = rows[name] + rng.normal(0, 2, len(rows))
        high = low + way * 10 ** rng.uniform(-3, 2, len(rows))
        steps = predictions(rows.assign(**{name: high})) - predictions(rows.assign(**{name: low}))
        worst, moved = max(worst, -steps.min()), max(moved, steps.max())
    assert moved > 0.1
    return worst


def constrained_answers(task):
    """All but the probability of 'late', which is the last."""
    return lambda rows: python_answers(task, rows)[:, :-1]


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    table = Table("loans", loans(), ["score", "outcome"], drop="visits", positive="good", **STATED)
    to_onnx(
        fit([table], quantiles=[0.05, 0.95], **QUICK), path := tmp_path_factory.mktemp("m") / "m"
    )
    return path


@given(st.integers(1, 24), st.integers(1, 4), st.integers(1, 6), st.sampled_from(["", "gamma"]))
def test_any_weights_within_the_constraints_are_monotone(width, depth, embedding_size, loss):
    columns = [Number(name, 0, 1, -4, 4, monotone=way) for name, way in DIRECTIONS.items()]
    number = Number("y", 0, 1, 0, 1, conformal_factors=(-1.0, 1.0), loss=loss)
    targets = Category("c", ("a", "b"), positive=0), number
    schema = Schema("t", (*columns, Number("other", 0, 1, -4, 4)), targets)
    shape = Architecture(width, depth, embedding_size, True, "tom", True, True, True)
    torch.manual_seed(width)
    (model := TOM(shape, schema.outputs.stop)).give_offsets(torch.arange(8) < 4)
    project = monotone.of_task(model, schema).projection()
    for weight in model.parameters():
        weight.detach().normal_(0, 0.4)
    project()

    rng = np.random.default_rng(0)
    rows = rng.normal(0, 3, (200, 4))
    before = eager.outputs(model, schema, scale_cells(schema.columns, rows))
    for place, way in enumerate(DIRECTIONS.values()):
        moved = rows + way * rng.exponential(size=(200, 1)) * (np.arange(4) == place)
        first, second, mean, scale = (
            eager.outputs(model, schema, scale_cells(schema.columns, moved)) - before
        ).T
        rounding = 2e-5 * (1 + np.abs(before).max())
        assert min((first - second).min(), mean.min()) > -rounding
        np.testing.assert_allclose(scale, mean * bool(loss), atol=rounding)


@pytest.mark.parametrize("backend", ["native", "onnxruntime", "triton-full"])
def test_they_hold_on_every_backend(path, backend):
    task = tomrt.load(path, backend)["loans"]
    assert (task.constraints, task.positive) == (DIRECTIONS, {"outcome": "good"})
    assert worst_step(constrained_answers(task), loans(60 if "triton" in backend else 5_000)) < 2e-5


def test_they_hold_in_both_exports(path, tmp_path):
    task, rows = tomrt.load(path)["loans"], loans(2_000)
    compiled = Compiled(path, "loans", tmp_path)
    assert worst_step(lambda x: compiled.predict(compiled.cells(task, x))[1][:, :-1], rows) < 2e-5
    task_to_onnx(path, "loans", tmp_path / "t.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "t.onnx")

    def predictions(rows):
        feed = {each.name: rows[each.name].to_numpy() for each in session.get_inputs()}
        names = ["score", "score_quantiles", "outcome_probabilities"]
        return np.column_stack(session.run(names, feed))[:, :-1]

    assert worst_step(predictions, rows) < 2e-5


@pytest.mark.slow
def test_they_cost_little_where_they_are_true_and_the_free_model_breaks_them():
    frame, test = (loans(n, n).drop(columns=["visits", "outcome"]) for n in (240, 3_000))
    stated = {"increasing": "income", "decreasing": "debt"}
    bound, free = (
        fit([Table("t", frame, "score", **own)], progress=False)["t"] for own in (stated, {})
    )
    errors = [np.square(task.predict(test) - test.score).mean() for task in (bound, free)]
    assert errors[0] < 1.15 * errors[1] < 0.15 * test.score.var()
    steps = [worst_step(t.predict, test, {"income": 1, "debt": -1}) for t in (bound, free)]
    assert steps[0] < 2e-5 and steps[1] > 1e-3


@pytest.mark.filterwarnings("ignore:rows of unknown tasks")
def test_a_family_keeps_them_for_members_that_join_and_under_a_log_link():
    frames = {f"bank{n}": loans(40, n).drop(columns=["score", "outcome"]) for n in range(5)}
    table = Table(
        "f", samples.stacked(frames), "visits", task_column="task", regression=True, **STATED
    )
    model = fit([table], loss="poisson", quantiles=[0.1, 0.9], **QUICK)
    contrary = frames["bank0"].assign(income=lambda f: -50 * f.income)
    model = add(model, Table("new", contrary, "visits"), progress=False)
    rows = loans(3_000).assign(task=np.resize([*frames, "new", None], 3_000))
    for task, own in (("f", rows), ("new", rows.drop(columns="task"))):
        assert worst_step(lambda x, task=task: python_answers(model[task], x), own) < 1e-4
    with pytest.raises(tomrt.TomrtError, match="not trained with --increasing other"):
        add(model, Table("next", contrary, "visits", increasing="other"), progress=False)


def test_a_task_that_is_fitted_again_keeps_them(path):
    table = Table("loans", loans(60), ["score", "outcome"], drop="visits")
    task = add(path, table, replace=True, steps=5, progress=False)["loans"]
    assert (task.constraints, task.positive) == (DIRECTIONS, {"outcome": "good"})


@pytest.mark.filterwarnings("ignore:rows of unknown tasks")
@pytest.mark.parametrize("target", ["sold", "busy"])
def test_a_higher_price_never_raises_a_forecast(target, tmp_path):
    rng, is_contrary = np.random.default_rng(0), panel.PAST.store == "store1"
    past = panel.PAST.assign(
        price=lambda f: f.price.where(~is_contrary, 1 + f.sold / f.sold.mean())
    )
    positive = None
    if target == "busy":
        is_busy = past.pop("sold") > panel.PAST.groupby(["store", "item"]).sold.transform("median")
        past, positive = past.assign(busy=np.where(is_busy, "busy", "quiet")), "busy"
    naming = {"task_column": ["store", "item"], "decreasing": "price", "positive": positive}
    task = tomrt.load(panel.trained(past, tmp_path / "m.onnx", target, "date", 60, **naming))[
        "sales"
    ]
    task.learn(past.tail(5).assign(store="new"))
    rows = pd.concat([*panel.LATER, panel.LATER[0].assign(store="new")] * 3, ignore_index=True)
    cheap = rows.assign(price=rows.price * np.exp(rng.normal(0, 1, len(rows))))
    dear = cheap.assign(price=cheap.price * (1 + 10 ** rng.uniform(-3, 1, len(rows))))

    low, high = (python_answers(task, each)[:, : 1 if positive else None] for each in (dear, cheap))
    assert (low <= high + 1e-5 * (1 + high)).all() and (low < 0.9 * high).any()


def test_the_estimators_take_scikit_learns_argument():
    frame, rows = loans(), loans(1_000)[["income", "age", "debt", "other"]]
    x, quick = frame[rows.columns], {"steps": 60, "width": 16}
    regressor = TOMRegressor(monotonic_cst=DIRECTIONS, **quick).fit(x, frame.score)
    assert worst_step(regressor.predict, rows) < 2e-5
    classifier = TOMClassifier(monotonic_cst=[1, 1, -1, 0], **quick).fit(x, frame.outcome == "good")
    assert worst_step(lambda own: classifier.predict_proba(own)[:, 1], rows) < 2e-5
    for wrong, message in ([1, 0], "needs 4 numbers"), ([2, 0, 0, 0], "only 1"), ({"z": 1}, "'z'"):
        with pytest.raises(ValueError, match=message):
            TOMRegressor(monotonic_cst=wrong).fit(x, frame.score)


@pytest.mark.parametrize(
    ("target", "stated", "options", "message"),
    [
        ("score", {"increasing": "home"}, {}, "holds categories"),
        ("score", {"increasing": "day"}, {}, "a date"),
        ("score", {"increasing": "score"}, {}, "no target"),
        ("score", {"increasing": "age", "drop": "age"}, {}, "no column 'age'"),
        ("score", {"increasing": "home", "task_column": "home"}, {}, "no target, task"),
        ("score", {"increasing": "age", "decreasing": "AGE"}, {}, "both increasing and"),
        ("grade", {"increasing": "age"}, {}, "more than two classes"),
        ("outcome", {"positive": "bad"}, {}, "no class. Choose from 'good', 'late'"),
        ("outcome", {"positive": ["good", "late"]}, {}, "two classes"),
        ("score", {"positive": "good"}, {}, "is a number"),
        ("score", {"increasing": "age"}, {"model": "csmtl"}, "need the default TOM"),
        ("score", {"increasing": "age"}, {"preset": "paper"}, "need the default TOM"),
        ("score", {"increasing": "age"}, {"embeddings": {"age": [1]}}, "need the default TOM"),
    ],
)
def test_what_cannot_hold_is_refused(target, stated, options, message):
    frame = loans(30).assign(day=pd.date_range("2025-01-01", periods=30), grade=[*"abc"] * 10)
    with pytest.raises(tomrt.TomrtError, match=message):
        fit([Table("t", frame, target, **stated)], steps=1, progress=False, **options)


def test_the_commands_state_show_and_draw_them(cli):
    loans(300).drop(columns=["score", "visits"]).to_csv("loans.csv", index=False)
    flags = "--increasing", "income,age", "--decreasing", "debt", "--steps", 90
    summary = cli("train", "loans.csv:outcome", *flags)[1]
    assert "constraints are on the probability of 'late'" in summary
    assert "'late' falls with 'income', against --increasing" in summary
    assert "against" not in cli("train", "loans.csv:outcome", *flags, "--positive", "Good")[1]

    shown = cli("inspect", "model.onnx")[1]
    assert "'good' is positive" in shown and shown.count("numbers, increasing") == 2
    entry = json.loads(cli("inspect", "model.onnx", "--json")[1])["tasks"]["loans"]
    assert (entry["increasing"], entry["decreasing"]) == (["income", "age"], ["debt"])
    lines = cli("inspect", "model.onnx", "--effects", "--plot", "effects.svg")[1].splitlines()
    shapes = {line.split()[0]: line.split("  ")[-1].strip() for line in lines[3:]}
    assert (shapes["income"], shapes["debt"]) == ("only rises", "only falls")
    assert "debt (decreasing)" in Path("effects.svg").read_text()
