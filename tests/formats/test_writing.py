import csv

import openpyxl
import pyarrow as pa
import pyarrow.parquet
import pytest

from tests.formats.files import read
from tomrt.formats.writing import write_table

RISKY, SAFE = ["=1+1", "@SUM(A1)", "-A1", "+cmd|x"], ["+", "-", "-1.5", "a=b", 'say "hi",\nok', "é"]


def test_labels_stay_text_in_a_spreadsheet(tmp_path):
    for name in ("o.csv", "o.xlsx"):
        write_table(iter([pa.table({"=y": RISKY + SAFE})]), tmp_path / name)
    with (tmp_path / "o.csv").open(newline="") as file:
        assert [cell for (cell,) in csv.reader(file)] == [f"'{c}" for c in ["=y", *RISKY]] + SAFE
    cells = [cell for (cell,) in openpyxl.load_workbook(tmp_path / "o.xlsx").active]
    assert [(c.value, c.data_type) for c in cells] == [(c, "s") for c in ["=y", *RISKY, *SAFE]]


@pytest.mark.parametrize("name", ["o.csv", "o.tsv", "o.csv.gz", "o.jsonl", "o.xlsx", "o.parquet"])
def test_what_we_write_we_read_back(tmp_path, name):
    part = pa.table({"town": SAFE, "size": ["007", None] * 3})
    write_table(iter([part, part]), tmp_path / name)
    assert read(tmp_path, (tmp_path / name).read_bytes()) == pa.concat_tables([part, part])
