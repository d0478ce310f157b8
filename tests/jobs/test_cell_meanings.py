"""What training decides about a cell holds in every format, and in Python."""

from pathlib import Path

import numpy as np
import onnxruntime
import pandas as pd
import pyarrow as pa
import pyarrow.dataset
import pyarrow.parquet
import pytest

import tomrt
from tests import samples
from tests.formats.files import workbook
from tomrt.base.limits import MAX_COLUMNS
from tomrt.model.task import predictor_of

QUICK = ("--steps", 20, "--width", 16)


def sales(count=80):
    rng = np.random.default_rng(0)
    qty, price = rng.integers(0, 3_000, count), rng.uniform(1, 2_000, count).round(2)
    margin = rng.integers(5, 40, count) / 100
    return pd.DataFrame({"qty": qty, "price": price, "margin": margin}).assign(
        profit=(qty * margin - price / 4).round(2)
    )


def german(frame):
    swap = str.maketrans(".,", ",.")
    return pd.DataFrame(
        {
            "qty": [f"{n:,}".translate(swap) for n in frame.qty],
            "price": [f"{n:,.2f} €".translate(swap) for n in frame.price],
            "margin": [f"{n:.0%}" for n in frame.margin],
            "profit": [
                (f"{n:.2f}" if n > 0 else f"({-n:.2f})").translate(swap) for n in frame.profit
            ],
        }
    )


SAVED = {
    "t.csv": lambda frame, path: frame.to_csv(path, index=False),
    "t.xlsx": lambda frame, path: frame.to_excel(path, index=False),
    "t.jsonl": lambda frame, path: frame.to_json(path, orient="records", lines=True),
    "t.parquet": lambda frame, path: frame.to_parquet(path),
}


def predictions(cli, *arguments):
    status, out, err = cli("predict", "model.onnx", *arguments)
    assert status == 0, err
    return np.array(out.split()[1:], dtype=float)


def train(cli, frame, *flags, target="profit"):
    frame.to_csv("train.csv", index=False)
    status, out, err = cli("train", f"t=train.csv:{target}", *QUICK, *flags)
    return tomrt.load("model.onnx")["t"] if status == 0 else None, out + err


@pytest.mark.parametrize("name", SAVED)
def test_written_numbers_train_and_predict_as_plain_ones(cli, name):
    expected = train(cli, sales())[0].predict(sales())
    SAVED[name](written := german(sales()), name)
    assert cli("train", f"{name}:profit", *QUICK)[0] == 0
    task = tomrt.load("model.onnx")["t"]
    np.testing.assert_array_equal(predictions(cli, name), expected)
    for rows in (sales(), written, written.to_dict("records")):
        np.testing.assert_array_equal(task.predict(rows), expected)
    SAVED[name](pd.DataFrame({"qty": ["2.226"], "price": [1.125], "margin": ["9%"]}), name)
    alone = predictions(cli, name)
    assert alone == task.predict([2226, 1125 if name == "t.csv" else 1.125, 0.09])


def test_a_sheets_numbers_are_numbers_under_any_decimal_mark(cli):
    task = train(cli, sales())[0]
    rows = [["qty", "price", "margin"], ["2.226", 1.125, 0.1], [1.125, "1,5", 0.1]]
    Path("t.xlsx").write_bytes(workbook(s=rows))
    expected = task.predict([[2226, 1.125, 0.1], [1.125, 1.5, 0.1]])
    np.testing.assert_array_equal(predictions(cli, "t.xlsx", "--decimal", ","), expected)


def test_other_rows_can_refuse_a_reading_but_not_change_it(cli, small_parts):
    task = train(cli, sales())[0]
    Path("t.tsv").write_text(start := "qty\tprice\tmargin\n1,500\t7\t0\n" + "5\t7\t0\n" * 2_000)
    assert predictions(cli, "t.tsv")[0] == task.predict([1500, 7, 0])
    Path("t.tsv").write_text(start + "5\t7,5\t0\n")
    assert "'qty', row 1: '1,500' has a mark" in cli("predict", "model.onnx", "t.tsv")[2]
    assert predictions(cli, "t.tsv", "--decimal", ",")[0] == task.predict([1.5, 7, 0])


def test_each_table_of_a_family_has_its_own_marks(cli):
    sales()[:40].to_csv("a.csv", index=False)
    german(sales()[40:]).to_csv("b.csv", index=False)
    assert cli("train", "a.csv", "b.csv", "--target", "profit", *QUICK)[0] == 0
    qty, price, margin = predictor_of(tomrt.load("model.onnx")["b"]).schema.columns
    assert (qty.centre, price.unit, margin.unit) == (sales().qty.mean(), "€", "%")


def test_words_for_missing_hold_everywhere(cli):
    frame = sales().astype(object)
    frame.loc[::4, "qty"], frame.loc[1::4, "price"] = -200, "Suppressed"
    assert "pass --na Suppressed" in train(cli, frame)[1]
    assert "pass --na -200" in train(cli, frame, "--na", "Suppressed")[1]
    task, told = train(cli, frame, "--na", "Suppressed", "--na", "-200")
    assert "--na" not in told
    expected = task.predict([None, None, 0.2])[0]
    row = {"qty": -200, "price": "suppressed", "margin": 0.2}
    coded = np.tile([-200, -200, 0.2], (40, 1))
    for rows in (row, pd.DataFrame([row] * 40), coded, coded[:1], coded.tolist()):
        assert task.predict(rows)[0] == pytest.approx(expected, rel=1e-6)
    assert cli("export", "model.onnx", "--task", "t", "-o", "t.onnx")[0] == 0
    feeds = dict(zip(task.columns, np.ascontiguousarray(coded.T), strict=True))
    found = onnxruntime.InferenceSession("t.onnx").run(None, feeds)[0]
    assert found[0] == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"profit": [f"{n} kg" for n in range(80)]}, "80 classes in 80 rows"),
        ({"price": ["$5", "$6", "€7", "$8"] * 20}, "row 3: '€7' is in €"),
        ({"margin": ["5%", "6%", "7", "8%"] * 20}, "row 3: '7' has no % sign"),
        ({"qty": ["1,500", "2"] * 40, "price": 1, "margin": 1, "profit": range(80)}, "--decimal"),
    ],
)
def test_what_looks_wrong_is_told(cli, change, message):
    task, told = train(cli, sales().assign(**change))
    assert task is None and message in told


def test_a_few_prices_are_classes_as_they_are_written(cli):
    assert train(cli, sales().assign(profit=["$5", "$10"] * 40))[0].classes == ["$10", "$5"]


def test_the_order_of_dates_is_trainings(cli):
    days = pd.date_range("2024-01-01", periods=80, freq="4D")
    task = train(cli, sales().assign(day=days.strftime("%m.%d.%Y")), "--dates", "mdy")[0]
    row = {"qty": 1, "price": 1, "margin": 0.1}
    assert task.predict(row | {"day": "03.05.2024"}) == task.predict(row | {"day": "2024-03-05"})
    pd.DataFrame([row | {"day": day} for day in ("03/05/2024", "25/05/2024")]).to_csv("t.csv")
    assert "Pass --dates dmy" in cli("predict", "model.onnx", "t.csv")[2]
    assert predictions(cli, "t.csv", "--dates", "dmy")[0] == task.predict(
        row | {"day": "2024-05-03"}
    )


@pytest.mark.parametrize("name", SAVED)
def test_empty_rows_are_alike_in_every_format(cli, model_path, name):
    frame = pd.DataFrame({"id": ["a", None, "c", "d"], "clock": [1e9, None, None, 1e9]})
    SAVED[name](frame.assign(load=[1, None, None, 2]), name)
    _, out, err = cli("predict", model_path, name, "--task", "meters", "--keep", "id")
    assert len(out.splitlines()) == 5 and "1 empty rows, first row 2" in err
    _, out, err = cli("predict", model_path, name, "--task", "meters", "--skip-empty-rows")
    assert (len(out.splitlines()), err) == (4, "")


def test_filled_cells_are_written_as_the_files_own(cli):
    written = german(sales()).assign(phone="+44 20")
    train(cli, written, "--autoencode", "--drop", "phone")
    written.loc[0, ["price", "margin"]] = None
    written[:3].to_csv("t.csv", sep=";", index=False)
    assert cli("predict", "model.onnx", "t.csv", "--fill", "-o", "o.csv") == (0, "", "")
    found = pd.read_csv("o.csv", dtype=str)
    assert found[1:].to_numpy().tolist() == written[1:3].to_numpy().tolist()
    assert "." not in found.price[0] and found.margin[0].endswith("%")
    assert len(predictions(cli, "o.csv")) == 3


def test_a_folder_as_spark_writes_it(cli):
    frame = sales().assign(town=["Le Mans", "a/b", None, "Gap"] * 20)
    frame["ends"] = np.full(80, "9999-12-31", "M8[us]")
    options = {"use_deprecated_int96_timestamps": True}
    pyarrow.parquet.write_to_dataset(pa.table(frame), "rows", ["town"], **options)
    assert cli("train", "rows:profit", *QUICK)[0] == 0
    task = tomrt.load("model.onnx")["rows"]
    assert predictor_of(task).schema.columns[-1].labels == ("Gap", "Le Mans", "a/b")
    assert cli("predict", "model.onnx", "rows", "--keep", "price,town,ends", "-o", "out")[0] == 0
    found = (
        pyarrow.dataset.dataset("out", partitioning="hive").to_table().sort_by("price").to_pydict()
    )
    frame = frame.sort_values("price")
    np.testing.assert_allclose(found["profit"], task.predict(frame), rtol=1e-5)
    assert found["ends"][0].year == 9999 and found["town"].count("a/b") == 20


def test_only_inputs_count_towards_their_limit(cli):
    spare = pd.DataFrame(0, range(80), [f"s{n}" for n in range(MAX_COLUMNS)])
    frame = pd.concat([sales(), spare], axis=1)
    assert "10,003 inputs" in train(cli, frame)[1]
    assert train(cli, frame, "--drop", ",".join(spare))[0].columns == ["qty", "price", "margin"]


def test_a_spreadsheets_day_numbers_are_pointed_out(cli):
    assert "format them as dates" in train(cli, sales().assign(day=45_000 + sales().qty))[1]


@pytest.mark.parametrize("flags", [("--no-family",), ()])
def test_a_total_needs_no_task_and_no_weight(cli, flags):
    frame = sales().assign(shop=["a", "b"] * 40).iloc[:, ::-1]
    pd.concat([frame, pd.DataFrame([{"shop": "Total", "profit": 1e6}])]).to_csv(
        "t.csv", index=False
    )
    weighted = "--weight-column", "price"
    assert cli("train", "t.csv:profit", "--task-column", "shop", *weighted, *flags, *QUICK)[0] == 0
    assert list(tomrt.load("model.onnx")) == ["a", "b"]
    status, out, err = cli("evaluate", "model.onnx", "a=t.csv" if flags else "t.csv", *weighted)
    assert status == 0 and " 80 " in out and "totals: 81" in err


def test_no_note_advises_a_code_that_is_a_real_value():
    low = np.random.default_rng(0).random(100).round(3) / 10

    def notes(end, other=low):
        rows = {"x": np.where(np.arange(100) < 9, end, low), "other": other, "y": low[::-1]}
        return " ".join(samples.dataset(rows).notes)

    assert not notes(1) and not notes(100) and "pass --na 999" in notes(999)
    assert "--na" not in notes(-1, (40 * low - 2).round()) and "pass --na -1" in notes(-1)
