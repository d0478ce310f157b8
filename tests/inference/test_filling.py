import io
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import tomrt
from tests.samples import linked
from tomrt import backends
from tomrt.export import to_onnx
from tomrt.training import Table, fit

SMALL = {"width": 32, "progress": False}


@pytest.fixture(scope="module")
def filler(tmp_path_factory):
    path = tmp_path_factory.mktemp("fill") / "m.onnx"
    to_onnx(fit([Table("t", linked(), "y")], autoencode=True, steps=400, **SMALL), path)
    return path


@pytest.mark.parametrize("backend", backends.NAMES)
@pytest.mark.parametrize("known", ["a", "b", "y"])
def test_any_column_is_predicted_from_any_other(filler, backend, known):
    truth = linked(40, seed=1)
    filled = tomrt.load(filler, backend)["t"].fill(
        truth.assign(**{c: None for c in truth if c != known})
    )
    np.testing.assert_array_equal(filled[known], truth[known])
    assert (filled["side"] == truth.side).mean() > 0.85
    for column in "aby":
        assert np.abs(filled[column] - truth[column]).mean() < 0.25 * truth[column].std()


def test_fill_changes_only_the_missing_cells(cli, filler):
    Path("rows.csv").write_text("id,A,b,side\n007,0.50,,\n008,NA,58,L\n009,-0.9,59,middle\n")
    with pytest.warns(tomrt.UnseenCategoryWarning):
        status, out, _ = cli("predict", filler, "rows.csv", "--fill")
        tomrt.load(filler)["t"].fill({"a": 0, "b": 50, "side": "middle"})
    found = pd.read_csv(io.StringIO(out), dtype=str)
    assert status == 0 and list(found) == ["id", "A", "b", "side", "y"]
    assert (found.id[0], found.A[0], found.side.tolist()) == ("007", "0.50", ["R", "L", "middle"])
    assert (float(found.b[0]), float(found.A[1])) == (
        pytest.approx(45, abs=1.5),
        pytest.approx(-0.8, abs=0.15),
    )


def test_fill_needs_an_autoencoder(model_path):
    with pytest.raises(tomrt.TomrtError, match="--autoencode"):
        tomrt.load(model_path)["meters"].fill({"clock": 1, "load": None})
