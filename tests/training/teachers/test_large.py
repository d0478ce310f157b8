import numpy as np
import pytest

from tests import samples
from tests.samples import dataset
from tomrt.schema.network import EVEN_KNOTS
from tomrt.training import Table, fit
from tomrt.training.data.dataset import narrowed
from tomrt.training.data.sharp_knots import sharp_knots
from tomrt.training.data.training_rows import Rows
from tomrt.training.loop.budget import Budget
from tomrt.training.teachers.choice import lone_teacher
from tomrt.training.teachers.estimator import TeacherOptions
from tomrt.training.teachers.soft_labels import Teachers
from tomrt.training.teachers.teacher import Problem

RNG = np.random.default_rng


def banded(rows, seed=0):
    """The class is a narrow band of a long tail, or a threshold on another column."""
    rng = RNG(seed)
    gain, age = (
        (rng.exponential(1, rows) * (rng.random(rows) < 0.2)).round(1),
        rng.normal(size=rows),
    )
    return {"gain": gain, "age": age, "y": ((gain >= 3) & (gain < 3.6)) | (age > 0.731)}


@pytest.mark.parametrize("noise_only", [False, True])
def test_knots_move_to_a_threshold_but_not_to_noise(noise_only):
    x = RNG(0).uniform(-3, 4, 8_000).round(2).astype("f4")
    y = (RNG(1).random(len(x)) < 0.5) if noise_only else (x > 0.2) & (x < 0.3)
    found = sharp_knots(x, y[:, None].astype("f4"), EVEN_KNOTS)
    assert (np.diff(found) > 0).all() and (found == EVEN_KNOTS).all() == noise_only
    assert noise_only or ((found > 0.15) & (found < 0.35)).sum() >= 4


def test_a_large_table_keeps_its_long_tails_and_narrows_to_the_usual_range():
    found = dataset(banded(7_000))
    assert found.schema.columns[0].high == found.whole.cells[:, 0].max() > 6
    found = narrowed(found)
    assert found.schema.columns[0].high == found.train.cells[:, 0].max() == 4


def test_trees_teach_a_large_table_only_if_they_better_its_network(monkeypatch):
    monkeypatch.setattr("tomrt.training.teachers.choice.can_teach", lambda *_: False)
    found, rng = dataset(banded(7_000)), RNG(0)
    assert not Teachers(found, TeacherOptions(), True).add_trees(
        lambda cells, _: np.eye(2, dtype="f4")[found.validation.targets[:, 0].astype(int)],
        rng,
        Budget(),
    )
    model = fit([Table("t", banded(7_500), "y")], steps=100, width=16, progress=False)
    test = banded(5_000, seed=1)
    assert "boosted trees" in str(model.summary)
    assert (model["t"].predict(test) == test["y"]).mean() > 0.985


def test_boosted_trees_join_the_blend_where_they_are_better():
    x = RNG(0).normal(size=(2_000, 30)).astype("f4")
    y = (np.abs(x[:, :1] - 0.3) < 0.2).astype("f4") + (x[:, 1:2] > 1.2)
    schema, errors = samples.schema_of([0] * 30, [0]), []
    for rows in (900, 0):  # It is told of too few rows for trees.
        teacher = lone_teacher(Problem(schema.columns, schema.targets[0]), rows)
        teacher.fit(Rows(x[:900], y[:900]), RNG(0), Budget())
        errors.append(np.square(teacher.predict(x[900:], np.zeros(1_100, int)) - y[900:]).mean())
    assert errors[0] < 0.6 * errors[1]
