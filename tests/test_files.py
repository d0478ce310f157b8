import csv
import errno
import gzip

import numpy as np
import pyarrow as pa
import pyarrow.parquet
import pytest

from tomrt import TomrtError
from tomrt.columns import to_array, try_numbers
from tomrt.files.number_formats import plain_numbers
from tomrt.files.paths import atomic_write
from tomrt.files.reading import read_table
from tomrt.files.writing import write_columns

CLEAN = 'id,town,size\n007,"Évry, Sud",1.5\n008,Gap,\n'
EXPECTED = {"id": ["007", "008"], "town": ["Évry, Sud", "Gap"], "size": ["1.5", ""]}


def read(tmp_path, data, expected=("size",)):
    (tmp_path / "t.csv").write_bytes(data if isinstance(data, bytes) else data.encode())
    return read_table(tmp_path / "t.csv", expected)


@pytest.mark.parametrize(
    "data",
    [
        CLEAN,
        CLEAN.rstrip(),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("\n", "\n\n"),
        CLEAN + "  \n",
        *(CLEAN.encode(encoding) for encoding in ("utf-8-sig", "utf-16", "cp1252")),
        gzip.compress(CLEAN.encode()),
        "Towns, by size\n\n" + CLEAN,
        "Towns,,\n,,\n" + CLEAN,
        "id;town;size\n007;Évry, Sud;1.5\n008;Gap;\n",
        "sep=;\nid;town;size\n007;Évry, Sud;1.5\n008;Gap;\n",
        "id\ttown\tsize\n007\tÉvry, Sud\t1.5\n008\tGap\t\n",
        'id , town, size\n007, "Évry, Sud", 1.5\n008, Gap,\n',
        'id,town,size\n007,"Évry, Sud",1.5,,\n008,Gap,,\n',
    ],
)
def test_files_as_people_save_them(tmp_path, data):
    assert read(tmp_path, data).to_pydict() == EXPECTED


def test_parquet_is_known_by_its_contents(tmp_path):
    pyarrow.parquet.write_table(pa.table(EXPECTED), tmp_path / "t")
    assert read_table(tmp_path / "t", []).to_pydict() == EXPECTED


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ("", "is empty"),
        (CLEAN + "009,Nice\n", "row 3 has 2 cells, and the header has 3"),
        (CLEAN + "009,Nice,1,5\n", "row 3 has 4 cells"),
        (CLEAN + '009,Nice,"1\n010,Pau,2\n', "row 3 .*quotes"),
        (b"PK\x03\x04\0\0", "not a CSV or Parquet file"),
        (gzip.compress(CLEAN.encode())[:-9], "cannot be read"),
        (b"PAR1 broken", "cannot be read"),
    ],
)
def test_bad_files(tmp_path, data, message):
    with pytest.raises(TomrtError, match=rf"t\.csv: .*{message}"):
        read(tmp_path, data)


@pytest.mark.parametrize(
    ("cells", "neighbour", "decimal", "expected"),
    [
        (["1,5", "NA"], "x", None, [1.5, np.nan]),
        (["1,234.5", "2"], "x", None, [1234.5, 2]),
        (["1.234,5", "1 000"], "x", None, [1234.5, 1000]),
        (["0,125", "1,250"], "x", None, [0.125, 1.25]),
        (["1,234", "2"], "0.5", None, [1234, 2]),
        (["1,234", "2"], "0,5", None, [1.234, 2]),
        (["1.234", "2"], "0,5", None, [1234, 2]),
        (["1.234", "2"], "x", None, [1.234, 2]),
        (["1,234", "2"], "x", ",", [1.234, 2]),
    ],
)
def test_decimal_commas_and_thousands(cells, neighbour, decimal, expected):
    table = plain_numbers(pa.table({"a": cells, "b": [neighbour] * 2}), [0, 1], decimal)
    np.testing.assert_array_equal(try_numbers(to_array(table["a"])), expected)


def test_an_ambiguous_comma_names_the_flag():
    with pytest.raises(TomrtError, match=r"'a'.*'1,234'.*--decimal"):
        plain_numbers(pa.table({"a": ["1,234", "7"]}), [0], None)


def test_labels_stay_text_in_a_spreadsheet(tmp_path):
    risky, safe = ["=1+1", "@SUM(A1)", "-A1", "+cmd|x"], ["+", "-", "-1.5", "a=b", 'say "hi",\nok']
    write_columns([("=y", np.array(risky + safe, dtype=object))], tmp_path / "o.csv")
    with (tmp_path / "o.csv").open(newline="") as file:
        assert [cell for (cell,) in csv.reader(file)] == [f"'{c}" for c in ["=y", *risky]] + safe


def test_a_failed_write_leaves_the_old_file_whole(tmp_path):
    path = tmp_path / "old"
    path.write_text("old")
    with pytest.raises(TomrtError, match="Free some space"), atomic_write(path) as file:
        file.write(b"half")
        raise OSError(errno.ENOSPC, "No space left on device")
    assert [(p.name, p.read_text()) for p in tmp_path.iterdir()] == [("old", "old")]


def test_a_write_keeps_links_and_permissions(tmp_path):
    (tmp_path / "real").touch(0o600)
    (tmp_path / "link").symlink_to("real")
    with atomic_write(tmp_path / "link") as file:
        file.write(b"new")
    assert (tmp_path / "real").read_bytes() == b"new"
    assert (tmp_path / "real").stat().st_mode & 0o777 == 0o600
