"""csMTL: training, every backend, relatedness and lifelong learning."""

import io
from pathlib import Path

import numpy as np
import onnx
import pandas as pd
import pytest

import tomrt
from tomrt import backends
from tomrt.demo.simulation import simulated_shops
from tomrt.export import task_to_onnx, to_onnx
from tomrt.jobs import relatedness
from tomrt.training import Table, add, fit
from tomrt.training.results.trained import contents_of

RULES = {
    "up": lambda f: f.a > 0,
    "nearly up": lambda f: f.a + 0.3 * f.b > 0,
    "down": lambda f: f.a < 0,
    "red": lambda f: (f.colour == "red") & (f.b > -1),
    "noise": lambda f: f.index % 2 == 0,
}


def rows(rule, count=200, seed=0):
    rng = np.random.default_rng([seed, list(RULES).index(rule)])
    frame = pd.DataFrame(
        {
            "a": rng.normal(size=count),
            "colour": rng.choice(["red", "blue"], count),
            "b": rng.normal(size=count),
        }
    )
    return frame.assign(y=np.where(RULES[rule](frame), "yes", "no"))


def stores(numbers, seed=0):
    return pd.concat(
        [rows(list(RULES)[n - 1], seed=seed).assign(store=n) for n in numbers], ignore_index=True
    )


def accuracy(task, frame):
    return (task.predict(frame) == frame.y).mean()


def train(tables, **options):
    return fit(tables, model="csmtl", **{"steps": 200, "width": 48, "progress": False, **options})


@pytest.fixture(scope="module")
def by_file():
    frames = {rule: rows(rule) for rule in ("up", "nearly up", "down")}
    frames["down"] = frames["down"].iloc[:, ::-1]
    return train([Table(rule, frame, "y") for rule, frame in frames.items()])


@pytest.fixture(scope="module")
def by_column():
    return train([Table("sales", stores([1, 2, 3]), "y", context="store")], depth=1)


def test_the_context_tells_conflicting_tasks_apart(by_file, by_column):
    assert all(accuracy(by_file[rule], rows(rule, seed=1)) > 0.92 for rule in by_file)
    assert accuracy(by_column["sales"], stores([1, 2, 3], seed=1)) > 0.92
    assert "took context 'store' as 3 identifiers" in str(by_column.summary)


def test_a_real_valued_context_and_a_vector_of_targets():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"light": rng.uniform(-1, 1, 600), "x": rng.uniform(-1, 1, 600)})
    frame = frame.assign(product=100 + frame.light * frame.x, sign=frame.x > frame.light)
    model = train([Table("t", frame, ["product", "sign"], context="light")], steps=400, depth=3)
    product, sign = model.summary.scores
    assert product.score < product.constant_guess / 3 and sign.score > 0.9
    assert model["t"].columns == ["x", "light"]


@pytest.mark.parametrize("family", [None, False])
def test_tasks_with_other_ranges_and_labels_share_one_scale(family):
    first = pd.DataFrame({"x": np.linspace(0, 2, 4), "c": ["p", "q"] * 2, "y": [0, 1] * 2})
    second = pd.DataFrame({"X": np.linspace(8, 10, 4), "c": ["q", "r"] * 2, "z": [1, 2] * 2})
    tables = [Table("1", first, "y", family=family), Table("2", second, "z", family=family)]
    one, two = map(contents_of(train(tables, steps=1)).schema, "12")
    x, c = one.columns
    assert two.columns[1] == c and c.labels == ("p", "q", "r") and two.columns[0].scale == x.scale
    assert (x.centre, x.scale) == pytest.approx((5, 4), abs=0.1)
    assert (two.targets[0].name, two.targets[0].labels) == ("z", (0, 1, 2))


@pytest.mark.parametrize("backend", backends.NAMES)
def test_it_exports_and_runs_on_every_backend(by_file, by_column, backend, tmp_path):
    frame = stores([1, 3])[180:230].assign(b=lambda f: f.b.mask(f.b > 1))
    for model, name in ((by_file, "down"), (by_column, "sales")):
        to_onnx(model, tmp_path / "m.onnx")
        found = tomrt.load(tmp_path / "m.onnx", backend)[name].predict_proba(frame)
        np.testing.assert_allclose(found, model[name].predict_proba(frame), atol=1e-4)


def test_the_context_weights_are_the_overridable_embeddings(by_column, tmp_path):
    to_onnx(by_column, tmp_path / "m.onnx")
    task_to_onnx(tmp_path / "m.onnx", "sales", tmp_path / "t.onnx")
    onnx.checker.check_model(tmp_path / "m.onnx", full_check=True)
    graph = onnx.load(tmp_path / "m.onnx").graph
    assert "embeddings" in {value.name for value in graph.input}
    assert next(t.dims for t in graph.initializer if t.name == "embeddings") == [3 + 1, 48]


def test_relatedness_is_a_correlation_of_context_weights_or_of_a_familys_answers(by_file):
    apart = train([Table(rule, rows(rule), "y", family=False) for rule in RULES], steps=4)
    _, vectors = relatedness.task_vectors(contents_of(apart))
    weights = contents_of(apart).networks[0].weights["embeddings"]
    np.testing.assert_allclose(vectors @ vectors.T, np.corrcoef(weights), atol=1e-6)
    names, (up, nearly_up, down) = relatedness.task_vectors(contents_of(by_file))
    assert names == ["up", "nearly up", "down"]
    assert up @ nearly_up > 0.3 > 0 > up @ down


def test_a_task_may_lack_a_column():
    model = train(
        [Table("1", rows("up"), "y"), Table("2", rows("up").drop(columns="b"), "y")], steps=1
    )
    assert model["2"].columns == ["a", "colour"]


@pytest.mark.parametrize(
    ("second", "message"),
    [
        (Table("2", rows("up"), ["y", "b"]), "as many targets"),
        (Table("2", rows("up").assign(colour=rows("up").a), "y"), "'colour' holds numbers in one"),
    ],
)
def test_tables_must_agree_on_their_outputs_and_kinds(second, message):
    with pytest.raises(tomrt.TomrtError, match=message):
        train([Table("1", rows("up"), "y"), second])


def test_a_new_task_is_consolidated_and_the_old_are_kept(by_file):
    before = contents_of(by_file).properties()
    grown = add(by_file, Table("red", rows("red"), "y"), steps=300, progress=False)
    assert list(grown) == [*by_file, "red"] and contents_of(by_file).properties() == before
    assert (
        contents_of(grown).networks[0].architecture == contents_of(by_file).networks[0].architecture
    )
    assert all(accuracy(grown[rule], rows(rule, 500, seed=1)) > 0.92 for rule in grown)


@pytest.mark.slow
def test_more_rows_for_a_known_task_are_practice():
    weak = train(
        [Table("up", rows("up"), "y", family=False), Table("red", rows("red", 8, seed=3), "y")]
    )
    practised = add(weak, Table("red", rows("red", 400), "y"), steps=200, progress=False)
    assert list(practised) == ["up", "red"] and "practice" in str(practised.summary)
    test = rows("red", 500, seed=1)
    assert accuracy(practised["red"], test) > max(0.93, accuracy(weak["red"], test))


@pytest.mark.slow
def test_the_commands_with_a_long_table(cli):
    stores([1, 2, 3]).to_csv("sales.csv", index=False)
    stores([4]).to_csv("opening.csv", index=False)
    rows("noise").assign(store=5).to_csv("noise.csv", index=False)
    options = ("--model", "csmtl", "--context", "store", "--steps", 200, "--width", 48)
    assert cli("train", "sales.csv:y", *options)[0] == 0

    status, _, err = cli("add", "model.onnx", "noise.csv:y", "-o", "new.onnx", "--steps", 100)
    assert status == 1 and "nothing was changed" in err and not Path("new.onnx").exists()
    assert cli("add", "model.onnx", "opening.csv:y", "-o", "new.onnx", "--steps", 300)[0] == 0
    test = stores([1, 2, 3, 4], seed=1)
    test.to_csv("test.csv", index=False)
    found = pd.read_csv(io.StringIO(cli("predict", "new.onnx", "test.csv")[1]))
    assert (found.y == test.y).groupby(test.store).mean().min() > 0.9

    status, out, _ = cli(
        "inspect", "new.onnx", "--relatedness", "--task", "store=2", "--plot", "r.svg"
    )
    assert status == 0 and out.splitlines()[2].startswith("store=1")
    assert "Related to store=2" in Path("r.svg").read_text()
    assert cli("inspect", "new.onnx", "--plot", "e.svg")[0] == 0


def test_a_new_class_is_refused(by_file):
    with pytest.raises(tomrt.TomrtError, match="new classes 'maybe'"):
        add(by_file, Table("new", rows("up").replace("no", "maybe"), "y"))


@pytest.fixture(scope="module")
def chain():
    return train([Table("sales", simulated_shops(20, 30), "sold", context="shop")], steps=150)


@pytest.mark.parametrize("min_skill", [None, -1.0])
def test_a_few_noisy_rows_are_judged_against_the_old_answers_and_do_no_harm(chain, min_skill):
    frame = simulated_shops(1, 300, seed=4).to_pandas().assign(shop="new")
    frame = frame.assign(sold=1.3 * frame.sold)[frame.rain == 0]
    grown = add(chain, Table("opening", frame[:12], "sold"), min_skill=min_skill, progress=False)
    test, old = frame[12:], simulated_shops(20, 5, seed=1)
    before = chain["sales"].predict(test.assign(shop=None)) - test.sold
    assert np.mean((grown["sales"].predict(test) - test.sold) ** 2) < 0.7 * np.mean(before**2)
    np.testing.assert_allclose(grown["sales"].predict(old), chain["sales"].predict(old), rtol=1e-5)
    with pytest.raises(tomrt.TomrtError, match="of the old model's error"):
        add(chain, Table("opening", frame[:12], "sold"), min_skill=0.999, progress=False)
