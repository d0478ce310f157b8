"""A model over time in each command, backend, server and export."""

import io
import json
from pathlib import Path

import dask.dataframe
import numpy as np
import pandas as pd
import pytest

import tomrt
import tomrt.dask
from tests.forecast.panel import LATER, PAST
from tests.server.serving import serving, wait_for
from tomrt import backends
from tomrt.backends import sessions

WEEK = LATER[1].drop(columns="sold")
KEYS = ("--task-column", "store,item")


@pytest.mark.parametrize("backend", backends.NAMES)
def test_every_backend_learns_alike(model, sales_path, backend):
    other = tomrt.load(sales_path, backend)
    for each in (model, other):
        each["sales"].learn(LATER[0])
    for name in ("sales", "store2/item3"):
        rows = WEEK[model[name].columns]
        np.testing.assert_allclose(other[name].predict(rows), model[name].predict(rows), rtol=1e-4)


def test_a_row_a_dask_frame_and_shapley_values_agree_with_a_batch(model):
    task = model["sales"]
    task.learn(LATER[0])
    expected = task.predict(WEEK)
    assert task.columns == ["price", "promotion", "date", "store", "item"]
    assert task.predict(WEEK.iloc[9].to_dict()) == pytest.approx(expected[9])
    lazy = tomrt.dask.predict(task, dask.dataframe.from_pandas(WEEK, npartitions=3))
    np.testing.assert_allclose(lazy.compute(scheduler="sync").sold, expected)
    found = task.explain(WEEK)
    np.testing.assert_allclose(found.base_values + found.values.sum(axis=1), expected, rtol=1e-6)


def test_the_loop_of_commands(cli):
    for name, rows in {"sales": PAST[-700:], "next": WEEK, "last": LATER[0]}.items():
        rows.to_csv(f"{name}.csv", index=False)
    train = ("train", "sales.csv:sold", *KEYS, "--time-column", "date", "--horizon", 2)
    status, out, err = cli(*train, "--steps", 20, "-o", "m.onnx")
    assert status == 0 and "a period of 1 week" in out + err
    model = tomrt.load("m.onnx")
    model["sales"].learn(LATER[0])
    assert cli("learn", "m.onnx", "last.csv", *KEYS, "-o", "m.onnx")[0] == 0
    found = pd.read_csv(io.StringIO(cli("predict", "m.onnx", "next.csv", *KEYS)[1]))
    np.testing.assert_allclose(found.sold, model["sales"].predict(WEEK), rtol=1e-5)
    assert f"up to {LATER[0].date[0]}" in cli("inspect", "m.onnx")[1]


def test_evaluate_is_the_backtest_that_a_user_would_make(cli, model, own_path):
    (rows := pd.concat(LATER[:6])).sample(frac=1, random_state=0).to_csv("later.csv", index=False)
    before, found = own_path.read_bytes(), []
    for week in LATER[:6]:
        found.append(model["sales"].predict(week))
        model["sales"].learn(week)
    arguments = ("evaluate", own_path, "later.csv", *KEYS, "--horizon", 2)
    status, out, _ = cli(*arguments, "--plot", "backtest.png", "-o", "origins.csv")
    assert status == 0 and own_path.read_bytes() == before and Path("backtest.png").stat().st_size
    assert all(
        word in out for word in ("last season", "wape", "mase", "pinball", "totals", "worst")
    )
    scores = json.loads(cli(*arguments, "--json")[1])["tasks"]["sales"]
    first, second = (scores["horizons"][ahead]["sold"] for ahead in "12")
    last = np.concatenate([PAST.sold[-35:], rows.sold[:-35]])
    for method, predictions in {"tomrt": np.concatenate(found), "last value": last}.items():
        expected = np.sqrt(np.mean((predictions - rows.sold.to_numpy())[35:] ** 2))
        assert first[method]["rmse"] == pytest.approx(expected, rel=1e-4)
    assert (first["tomrt"]["rows"], second["tomrt"]["rows"]) == (175, 175)
    written = pd.read_csv("origins.csv").query("horizon == 1")
    np.testing.assert_allclose(written.sold, np.concatenate(found), rtol=1e-5)
    assert list(written.sold_actual) == list(rows.sold) and written.origin.min() == PAST.date.max()


@pytest.mark.parametrize("name", ["sales", "store2/item3"])
def test_an_exported_graph_holds_the_state(cli, model, own_path, name):
    model["sales"].learn(LATER[0])
    model.save(own_path)
    assert cli("export", own_path, "--task", name, "-o", "task.onnx")[0] == 0
    days = pd.to_datetime(WEEK.date).to_numpy("M8[D]").astype(float)
    feed = {c: WEEK[c].to_numpy() for c in model[name].columns} | {"date": days}
    found = sessions.start(Path("task.onnx").read_bytes(), 1).run(["sold"], feed)[0]
    np.testing.assert_allclose(found, model[name].predict(WEEK[model[name].columns]), rtol=1e-4)


def test_the_server_forecasts_as_python_does(model, own_path, tmp_path):
    asked = {"periods": 1, "future": LATER[0].to_dict("records"), "total_by": ["store"]}
    with serving(own_path, tmp_path / "log", "--backend", "native") as server:
        status, found = server.ask("/forecast/sales", asked)
        assert status == 200
        assert found["forecast"] == {
            n: x.tolist() for n, x in model["sales"].forecast(**asked).items()
        }
        found = server.ask("/forecast/sales", {"series": ["store2/item3"]})[1]
        assert found["forecast"]["item"] == ["item3"] * 13 and "'price'" in found["warnings"][0]
        for wrong in ({"period": 1}, {"series": ["store9/item3"]}, {"periods": 10**6}):
            assert server.ask("/forecast/sales", wrong)[0] == 400


def test_the_server_swaps_in_what_was_learned(model, own_path, tmp_path):
    rows = WEEK.to_dict("records")
    inputs = [
        {"name": c, "shape": [35], "datatype": "FP64" if c == "price" else "BYTES", "data": list(x)}
        for c, x in WEEK.items()
    ]
    with serving(own_path, tmp_path / "log", "--backend", "native") as server:

        def agrees():
            status, body = server.ask("/predict/sales", {"rows": rows})
            assert status == 200, body
            return np.allclose(body["predictions"], model["sales"].predict(WEEK))

        assert agrees()
        model["sales"].learn(LATER[0])
        assert not agrees()
        model.save(own_path)
        wait_for(agrees)
        status, body = server.ask("/v2/models/sales/infer", {"inputs": inputs})
        assert status == 200, body
        np.testing.assert_allclose(body["outputs"][0]["data"], model["sales"].predict(WEEK))
        own = server.ask("/predict/store1%2Fitem2", {"rows": rows[1:2]})[1]["predictions"]
        np.testing.assert_allclose(own, model["sales"].predict(WEEK)[1], rtol=1e-5)
        stale = server.ask("/predict/sales", {"rows": LATER[0].to_dict("records")})[1]
        assert "no forecasts: 35" in stale["warnings"][0]
