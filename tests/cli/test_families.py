import io
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import tomrt
from tests import samples
from tomrt.demo.simulation import simulated_shops

QUICK = ("--steps", 4, "--width", 16)


@pytest.fixture
def shops(cli):
    frame = simulated_shops(4, 12).to_pandas()
    frame.to_csv("sales.csv", index=False)
    for name, rows in frame.groupby("shop"):
        rows.drop(columns="shop").to_csv(f"{name}.csv", index=False)
    return frame


def predicted(cli, *arguments):
    status, out, err = cli("predict", *arguments)
    assert status == 0, err
    return pd.read_csv(io.StringIO(out)), err


@pytest.mark.filterwarnings("default::tomrt.UnseenCategoryWarning")
@pytest.mark.parametrize(
    ("arguments", "families"),
    [
        ("shop1.csv shop2.csv shop3.csv --target sold", ["sold"]),
        ("shop1.csv:sold shop2.csv:sold shop3.csv:sold --model csmtl", ["sold"]),
        ("shop1.csv shop2.csv shop3.csv --target sold --family chain", ["chain"]),
        ("sales.csv:sold --task-column shop", ["sales"]),
    ],
)
def test_a_familys_whole_life(cli, shops, arguments, families):
    assert cli("train", *arguments.split(), *QUICK)[0] == 0
    assert tomrt.load("model.onnx").families == families
    assert (
        cli("add", "model.onnx", "shop4.csv", "shop1.csv", "--target", "sold", "-o", "model.onnx")[
            0
        ]
        == 0
    )
    assert cli("remove", "model.onnx", "shop2", "-o", "model.onnx")[1].startswith("removed 'shop2'")
    assert list(tomrt.load("model.onnx")) == ["shop1", "shop3", "shop4"]

    mixed, err = predicted(cli, "model.onnx", "sales.csv", "--task-column", "shop")
    assert err == "warning: rows of unknown tasks got the family's own prediction: 12\n"
    np.testing.assert_allclose(
        mixed.sold[36:], predicted(cli, "model.onnx", "shop4.csv")[0].sold, rtol=1e-6
    )
    scores = json.loads(
        cli("evaluate", "model.onnx", "sales.csv", "--task-column", "shop", "--json")[1]
    )
    assert scores["tasks"][families[0]]["rmse"] == pytest.approx(
        np.mean((mixed.sold - shops.sold) ** 2) ** 0.5
    )


def test_no_family_keeps_all_apart(cli, shops):
    assert cli("train", "sales.csv:sold", "--task-column", "shop", "--no-family", *QUICK)[0] == 0
    model = tomrt.load("model.onnx")
    assert len(model) == 4 and not model.families
    assert (
        "the model has none"
        in cli("predict", "model.onnx", "sales.csv", "--task-column", "shop")[2]
    )


def test_task_labels_stay_as_they_are_written(cli, shops):
    shops.assign(shop=shops.shop.str.replace("shop", "00")).to_csv("sales.csv", index=False)
    assert cli("train", "sales.csv:sold", "--task-column", "shop", *QUICK)[0] == 0
    assert list(tomrt.load("model.onnx")) == ["001", "002", "003", "004"]
    assert predicted(cli, "model.onnx", "sales.csv")[1] == ""


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("train sales.csv:sold --task-column store", "sales.csv: no column 'store'"),
        ("train sales.csv:sold --family a --no-family", "not both"),
        ("train shop1.csv shop2.csv", "--target"),
        ("predict MODEL c.csv", "in --task-column, or pass --task"),
        ("predict MODEL c.csv --task-column age", "'age' is one of the columns"),
        ("predict MODEL c.csv --task-column site --task c0", "Pass --task with one of 'risk_stay'"),
        ("remove MODEL c99 -o new.onnx", "no task 'c99'"),
        ("inspect MODEL --relatedness --task birds", "'birds' is in no family"),
    ],
)
def test_mistakes_name_their_cure(cli, shops, family_path, arguments, message):
    samples.clinic(0).to_csv("c.csv", index=False)
    extra = ["--task", "risk_stay"] * (arguments == "predict MODEL c.csv")
    status, _, err = cli(*arguments.replace("MODEL", str(family_path)).split(), *extra)
    assert status == 1 and message in err and not list(Path().glob("*.onnx"))


def test_inspect_shows_the_family_and_which_members_are_alike(cli, family_path):
    text = cli("inspect", family_path, "--plot", "e.svg")[1]
    assert "Family 'risk_stay', on TOM of width 48" in text and "tasks (12): 'c0'" in text
    lines = cli("inspect", family_path, "--relatedness", "--task", "c0", "--plot", "r.svg")[
        1
    ].splitlines()
    assert lines[2].split()[0] in ("c5", "c10")  # They have its level.
