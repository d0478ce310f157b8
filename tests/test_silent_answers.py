"""Inputs that once got a wrong answer with no warning."""

import io
import os
import stat
from pathlib import Path

import numpy as np
import onnxruntime
import pandas as pd
import pytest

import tomrt
from tests.server.serving import serving
from tests.systems import needs_forks
from tomrt.backends.gpu import driver
from tomrt.demo.simulation import simulated_shops
from tomrt.export import task_to_onnx, to_onnx
from tomrt.training import Table, fit

SHOPS = simulated_shops(60, 30).to_pandas()
TWO = SHOPS.groupby("shop").head(1)[:2].drop(columns="sold")


@pytest.fixture(scope="module")
def shops(tmp_path_factory):
    """A short run on the first 40."""
    table = Table("sales", SHOPS[:1_200], "sold", task_column="shop")
    model = fit([table], steps=60, quantiles=[0.05, 0.95], progress=False)
    to_onnx(model, path := tmp_path_factory.mktemp("shops") / "m.onnx")
    return path


def test_a_files_cells_choose_its_tasks_before_its_name_does(shops, cli):
    def predictions(rows):
        rows.to_csv("shop7.csv", index=False)
        return pd.read_csv(io.StringIO(cli("predict", shops, "shop7.csv")[1])).sold

    model, bare = tomrt.load(shops), TWO.drop(columns="shop")
    np.testing.assert_allclose(predictions(TWO), model["sales"].predict(TWO), rtol=1e-5)
    np.testing.assert_allclose(predictions(bare), model["shop7"].predict(bare), rtol=1e-5)


@pytest.mark.parametrize(
    "form", [pd.DataFrame, lambda x: x.to_dict("records"), dict, lambda x: x.set_index("shop")]
)
def test_a_member_refuses_anothers_rows(shops, form):
    task = tomrt.load(shops)["shop1"]
    for ask in (task.predict, task.predict_quantiles, task.explain):
        with pytest.raises(tomrt.TomrtError, match="'shop', row 2: it names another task"):
            ask(form(TWO), allow_missing=True)
    own = task.predict(form(TWO.assign(shop=["Shop1", None])))
    np.testing.assert_array_equal(own, task.predict(TWO.drop(columns="shop")))


def test_so_do_the_commands_and_the_server(shops, sales_path, cli, tmp_path):
    TWO.assign(sold=1).to_parquet("t.parquet")
    for command in ("predict", "evaluate"):
        status, _, err = cli(command, shops, "t.parquet", "--task", "shop1")
        assert status and "row 2: it names another task" in err
    row = {"date": "2025-05-05", "store": "store1", "item": "item2", "price": 2, "promotion": "no"}
    with pytest.raises(tomrt.TomrtError, match="'item', row 1: it names another task"):
        tomrt.load(sales_path)["store1/item1"].learn(row | {"sold": 5})
    with serving(shops, tmp_path / "log", "--backend", "native") as server:
        rows = TWO.to_dict("records")
        statuses = [server.ask(f"/predict/{n}", {"rows": rows[1:]})[0] for n in ("shop1", "shop2")]
    assert statuses == [400, 200]


def test_an_unknown_members_interval_covers_after_a_short_run(shops):
    with pytest.warns(UserWarning, match="unknown tasks"):
        low, high = tomrt.load(shops)["sales"].predict_quantiles(new := SHOPS[1_200:]).T
    assert 0.82 < new.sold.between(low, high).mean() < 0.97


@pytest.mark.parametrize("zone", [None, "UTC"])
def test_a_model_with_no_zone_reads_each_times_own_clock(zone, tmp_path):
    days = pd.date_range("2024-01-01", periods=200, tz=zone)
    table = Table("t", {"at": days, "y": 10.0 * (days.day_of_week == 5)}, "y", regression=True)
    to_onnx(fit([table], steps=30, progress=False), tmp_path / "m.onnx")
    task, saturday = tomrt.load(tmp_path / "m.onnx")["t"], pd.Timestamp("2024-03-02 00:00+09:00")
    expected = task.predict({"at": "2024-03-01 15:00" if zone else "2024-03-02"})[0]
    for cell in (saturday.tz_convert("Asia/Tokyo"), str(saturday)):
        for rows in ({"at": cell}, pd.DataFrame({"at": [cell] * 50})):
            assert task.predict(rows)[0] == pytest.approx(expected, abs=1e-5)


def test_a_graph_reads_labels_as_python_does_and_marks_unknown_ones(tmp_path):
    sides = np.resize(["North", "South West"] * 9 + ["nOrth", "South  West"], 200)
    table = Table("t", {"side": sides, "y": np.resize([1.0, 9.0], 200)}, "y", regression=True)
    to_onnx(fit([table], steps=30, progress=False), tmp_path / "m.onnx")
    task_to_onnx(tmp_path / "m.onnx", "t", tmp_path / "t.onnx")
    asked = ["north", "NORTH ", "nOrth", "south west", "South  West", "", "NA", "East"]
    session = onnxruntime.InferenceSession(tmp_path / "t.onnx")
    found, is_unknown = session.run(["y", "has_unknown_label"], {"side": np.array(asked, object)})
    with pytest.warns(UserWarning, match="1 in 'side'"):
        expected = tomrt.load(tmp_path / "m.onnx")["t"].predict({"side": asked})
    np.testing.assert_allclose(found, expected, atol=1e-4)
    assert is_unknown.tolist() == [False] * 7 + [True] and np.ptp(found) > 1


def test_the_summary_warns_of_a_model_with_no_skill():
    x, noise = np.random.default_rng(0).normal(size=(2, 1_500))
    targets = {"noise": noise, "coin": noise > 0, "rare": x + noise > 2.5, "line": x + noise}
    tables = [Table(name, {"x": x, name: y}, name) for name, y in targets.items()]
    (warning,) = [n for n in fit(tables, steps=90, progress=False).summary.notes if "constant" in n]
    assert "'noise:noise', 'coin:coin'." in warning


def test_every_user_may_take_a_models_lock(tmp_path):
    from tomrt.base.locks import locked

    with locked(tmp_path / "m.onnx"):
        assert stat.S_IMODE(Path(tmp_path / ".m.onnx.lock").stat().st_mode) == 0o666


@needs_forks
def test_a_new_model_in_a_forked_child_leaves_the_gpu_alone(monkeypatch):
    from tomrt.backends.auto import _Auto
    from tomrt.backends.interface import Options

    monkeypatch.setattr(driver, "_started_in", os.getpid())
    assert _Auto(Options(1)).may_use_gpu()
    monkeypatch.setattr(driver, "_started_in", os.getppid())
    assert not _Auto(Options(1)).may_use_gpu()
