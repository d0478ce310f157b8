"""Files that are predicted in many parts."""

import io
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import tomrt
import tomrt.dask
from tests.samples import numbered_birds


@pytest.mark.parametrize("source", ["csv", "parquet"])
@pytest.mark.parametrize("target", ["csv", "parquet"])
def test_rows_keep_their_order_and_their_kept_columns(cli, model_path, small_parts, source, target):
    frame = numbered_birds(1_000)
    getattr(frame, f"to_{source}")(f"birds.{source}", index=False)
    flags = ("--keep", "id,species", "--proba", "-o", f"o.{target}")
    assert cli("predict", model_path, f"birds.{source}", *flags) == (0, "", "")
    found = (
        pd.read_csv("o.csv", dtype={"id": str}) if target == "csv" else pd.read_parquet("o.parquet")
    )
    task = tomrt.load(model_path)["birds"]
    assert list(found)[:3] == ["id", "species_input", "species"]
    assert (found.id == frame.id).all() and (found.species == task.predict(frame)).all()
    np.testing.assert_allclose(found.iloc[:, 3:], task.predict_proba(frame), atol=1e-12)


def test_a_long_file_gets_one_warning_and_errors_with_their_own_row(cli, model_path, small_parts):
    frame = numbered_birds(1_000).astype({"wing": object})
    frame.loc[[5, 900], "island"] = "Atlantis"
    frame.to_csv("birds.csv", index=False)
    with pytest.warns(tomrt.UnseenCategoryWarning, match="2 in 'island'") as caught:
        tomrt.cli.predict.predict(model_path, Path("birds.csv"), output=Path("o.csv"))
    assert len(caught) == 1
    before = Path("o.csv").read_bytes()
    frame.loc[950, "wing"] = "wide"
    frame.to_csv("birds.csv", index=False)
    status, _, err = cli("predict", model_path, "birds.csv", "-o", "o.csv")
    assert status == 1 and "birds.csv: column 'wing', row 951" in err
    assert Path("o.csv").read_bytes() == before and len(list(Path().iterdir())) == 2


def test_empty_rows_can_be_skipped(cli, model_path):
    Path("meters.csv").write_text("clock,load\n1e9,1\n,\n1e9,2\n,\n")
    _, out, err = cli("predict", model_path, "meters.csv", "--skip-empty-rows", "--keep", "load")
    assert (pd.read_csv(io.StringIO(out)).load.tolist(), err) == ([1, 2], "")


def test_a_file_may_lack_a_column_only_with_the_flag(cli, model_path):
    Path("birds.csv").write_text("wing,island,species\n25,South,gull\n")
    assert (
        "'mass', 'ringed'" in (err := cli("predict", model_path, "birds.csv")[2])
        and "--allow-missing" in err
    )
    assert cli("predict", model_path, "birds.csv", "--allow-missing") == (0, "species\ngull\n", "")
    assert "1.00" in cli("evaluate", model_path, "birds.csv", "--allow-missing")[1]
