import csv
import datetime
import math

import openpyxl
import pyarrow as pa
import pyarrow.parquet
import pytest

from tests.formats.files import read
from tomrt import TomrtError
from tomrt.formats.writing import write_table

RISKY, SAFE = (
    ["=1+1", "@SUM(A1)", "-A1", "+cmd|x"],
    ["+", "-", "-$1.5", "+44 20", 'say "hi",\nok', "a=é"],
)


def test_labels_stay_text_in_a_spreadsheet(tmp_path):
    with pytest.warns(UserWarning, match="'=y' got a leading '") as caught:
        for name in ("o.csv", "o.xlsx"):
            write_table(iter([pa.table({"=y": RISKY + SAFE})]), tmp_path / name)
    assert len(caught) == 1
    with (tmp_path / "o.csv").open(newline="", encoding="utf-8") as file:
        assert [cell for (cell,) in csv.reader(file)] == [f"'{c}" for c in ["=y", *RISKY]] + SAFE
    cells = [cell for (cell,) in openpyxl.load_workbook(tmp_path / "o.xlsx").active]
    assert [(c.value, c.data_type) for c in cells] == [(c, "s") for c in ["=y", *RISKY, *SAFE]]


@pytest.mark.parametrize("name", ["o.csv", "o.tsv", "o.csv.gz", "o.jsonl", "o.xlsx", "o.parquet"])
def test_what_we_write_we_read_back(tmp_path, name):
    part = pa.table({"town": SAFE, "size": ["007", None] * 3})
    write_table(iter([part, part]), tmp_path / name)
    assert read(tmp_path, (tmp_path / name).read_bytes()) == pa.concat_tables([part, part])


def test_json_has_no_infinity(tmp_path):
    table = pa.table({"x": [-math.inf, math.nan], "list": [[math.inf], []]})
    write_table(iter([table]), tmp_path / "o.jsonl")
    assert (tmp_path / "o.jsonl").read_text().splitlines() == [
        '{"x": "-inf", "list": ["inf"]}',
        '{"x": null, "list": []}',
    ]


def test_a_sheet_gets_dates_and_cuts_no_text(tmp_path):
    moment = datetime.datetime(2024, 3, 5, 12, 30)
    zoned = pa.array([moment], pa.timestamp("s", "Europe/Oslo"))
    write_table(iter([pa.table({"a": [moment.date()], "b": zoned})]), tmp_path / "o.xlsx")
    assert read(tmp_path, (tmp_path / "o.xlsx").read_bytes(), ["a"]).to_pylist() == [
        {"a": moment.date(), "b": moment}
    ]
    with pytest.raises(TomrtError, match=r"'a', row 2: a cell holds 32,767 letters"):
        write_table(iter([pa.table({"a": ["x", "x" * 40_000]})]), tmp_path / "long.xlsx")
    assert not (tmp_path / "long.xlsx").exists()
