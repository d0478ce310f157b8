import csv
import errno
import gzip
import io

import numpy as np
import openpyxl
import pyarrow as pa
import pyarrow.parquet
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tomrt import TomrtError
from tomrt.base.errors import about
from tomrt.base.paths import atomic_write
from tomrt.cells.columns import to_array, try_numbers
from tomrt.formats import text_encoding
from tomrt.formats.number_formats import NumberNormaliser
from tomrt.formats.reading import open_table
from tomrt.formats.source import Dialect
from tomrt.formats.writing import write_table

CLEAN = 'id,town,size\n007,"Évry, Sud",1.5\n008,Gap,\n'
EXPECTED = {"id": ["007", "008"], "town": ["Évry, Sud", "Gap"], "size": ["1.5", None]}


def read(tmp_path, data, expected=("size",), **dialect):
    (tmp_path / "t.csv").write_bytes(data if isinstance(data, bytes) else data.encode())
    with open_table(tmp_path / "t.csv", expected, Dialect(**dialect)) as source, about("t.csv"):
        return pa.concat_tables(source.parts(range(len(source.header))))


def workbook(**sheets):
    book, file = openpyxl.Workbook(), io.BytesIO()
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    book.save(file)
    return file.getvalue()


def parquet(columns):
    pyarrow.parquet.write_table(pa.table(columns), file := io.BytesIO())
    return file.getvalue()


SHEET = [["id", "town ", "size"], ["007", "Évry, Sud", 1.5], [], ["008", "Gap"]]


@pytest.mark.parametrize(
    "data",
    [
        CLEAN,
        CLEAN.rstrip(),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("\n", "\n\n"),
        CLEAN + "  \n",
        *(
            CLEAN.encode(encoding)
            for encoding in ("utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252")
        ),
        gzip.compress(CLEAN.encode()),
        "Towns, by size\n\n" + CLEAN,
        "Towns,,\n,,\n" + CLEAN,
        "id;town;size\n007;Évry, Sud;1.5\n008;Gap;\n",
        "sep=;\nid;town;size\n007;Évry, Sud;1.5\n008;Gap;\n",
        "id\ttown\tsize\n007\tÉvry, Sud\t1.5\n008\tGap\t\n",
        'id , town, size\n007, "Évry, Sud", 1.5\n008, Gap,\n',
        'id,town,size\n007,"Évry, Sud",1.5,,\n008,Gap,,\n',
        '{"id": "007", "town": "Évry, Sud"  , "size": 1.5}\n\n{"town": "Gap", "id": "008"}',
        parquet(EXPECTED),
        workbook(notes=[["From the census"]], towns=[["Towns"], [], *SHEET]),
    ],
    ids=lambda data: (
        ascii(data[:12]) if data[:2] != b"\x1f\x8b" and data[:2] != b"PK" else "zipped"
    ),
)
def test_files_as_people_save_them(tmp_path, data):
    assert read(tmp_path, data).to_pydict() == EXPECTED


@given(
    st.lists(st.lists(st.text('ab1 é,;"\n', max_size=5), min_size=2, max_size=2), max_size=30),
    st.integers(40, 90),
    st.sampled_from(["utf-8", "utf-16"]),
)
def test_a_file_reads_the_same_wherever_its_blocks_end(tmp_path_factory, rows, block, encoding):
    rows = [[f"x{cell}" for cell in row] for row in rows]
    csv.writer(text := io.StringIO()).writerows([["id", "size"], *rows])
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(text_encoding, "BLOCK_BYTES", block)
        table = read(tmp_path_factory.mktemp("t"), text.getvalue().encode(encoding), ["id", "size"])
    assert [list(row.values()) for row in table.to_pylist()] == rows


def test_what_comes_late_in_a_long_file_is_read_or_named_by_its_row(tmp_path, monkeypatch):
    monkeypatch.setattr(text_encoding, "BLOCK_BYTES", 64)
    start = "id,size\n" + "a,1\n" * 100
    found = read(tmp_path, (start + "5'10\",2\n" + "b,3\n" * 50 + "é,4\n").encode("cp1252"))
    assert found["id"].to_pylist()[100::51] == ["5'10\"", "é"]
    with pytest.raises(TomrtError, match="row 101 has 3 cells"):
        read(tmp_path, start + "a,1,2\n")
    with pytest.raises(TomrtError, match="Save it as UTF-8"):
        read(tmp_path, ("é" + start).encode() + "é,1\n".encode("cp1252"))


@pytest.mark.parametrize("data", ["b,30.8,0,+\na,58.7,4.5,-\n", "b;30,8;0;+\na;58,7;4,5;-\n"])
def test_a_first_row_of_data_is_not_taken_for_names(tmp_path, data):
    with pytest.raises(TomrtError, match=r"looks like data.*--no-header"):
        read(tmp_path, data.replace(";", "\t").replace(",", ".") if ";" in data else data, ["0"])
    assert read(tmp_path, data, header=False)["column4"].to_pylist() == ["+", "-"]


def test_a_row_of_totals_is_pointed_out(tmp_path):
    with pytest.warns(UserWarning, match="looks like a total"):
        read(tmp_path, CLEAN + "Total,,1.5\n")


def test_numbers_can_be_names(tmp_path):
    assert read(tmp_path, "0,1,2\n5,7,1\n", ["2"]).column_names == ["0", "1", "2"]
    assert read(tmp_path, "7,1.5,size\n5,7,1\n").column_names == ["7", "1.5", "size"]
    assert read(tmp_path, "7,1.5\n5,7\n", header=True).column_names == ["7", "1.5"]


def test_one_of_several_sheets_can_be_chosen(tmp_path):
    data = workbook(old=SHEET[:2], new=SHEET)
    with pytest.raises(TomrtError, match=r"'old', 'new'.*--sheet"):
        read(tmp_path, data)
    assert read(tmp_path, data, sheet="New").to_pydict() == EXPECTED


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ("", "is empty"),
        (CLEAN + "009,Nice\n", "row 3 has 2 cells, and the header has 3"),
        (CLEAN + "009,Nice,1,5\n", "row 3 has 4 cells"),
        (CLEAN + '009,Nice,"1\n010,Pau,2\n', "row 3 .*quotes"),
        (b"PK\x03\x04\0\0", "cannot be read as xlsx"),
        (b"\xd0\xcf\x11\xe0\0\0", "Save it as CSV, xlsx or Parquet"),
        ('{"size": 1}\n{"size": \n', "line 2 cannot be read"),
        ('[{"size": 1}]', "one JSON object on each line"),
        (gzip.compress(CLEAN.encode())[:-9], "cannot be read"),
        (b"PAR1 broken", "cannot be read"),
    ],
    ids=lambda value: value if isinstance(value, str) else "bytes",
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
        (["1,23,456", "2"], "x", None, [123456, 2]),
        (["1,234", "2"], "x", ",", [1.234, 2]),
    ],
)
def test_decimal_commas_and_thousands(cells, neighbour, decimal, expected):
    table = NumberNormaliser([0, 1], Dialect(decimal))(pa.table({"a": cells, "b": [neighbour] * 2}))
    np.testing.assert_array_equal(try_numbers(to_array(table["a"])), expected)


def test_an_ambiguous_comma_names_the_flag():
    with pytest.raises(TomrtError, match=r"'a'.*'1,234'.*--decimal"):
        NumberNormaliser([0], Dialect())(pa.table({"a": ["1,234", "7"]}))


def test_later_parts_cannot_change_what_a_mark_meant():
    clean = NumberNormaliser([0], Dialect())
    clean(pa.table({"a": ["1.234"]}))
    with pytest.raises(TomrtError, match=r"'1\.234'.*--decimal"):
        clean(pa.table({"a": ["2,5"]}))
    clean = NumberNormaliser([0], Dialect())
    found = [clean(pa.table({"a": [cell]}))["a"] for cell in ("2,5", "1.234", "1,234", "2.5")]
    assert [try_numbers(to_array(part))[0] for part in found] == [2.5, 1234, 1.234, np.inf]


def test_a_users_own_words_for_missing():
    table = pa.table({"a": ["-999.0", " Unknown", "5"], "b": [1, -999, 2]})
    found = NumberNormaliser([], Dialect(na=("-999", "unknown")))(table)
    assert found.to_pydict() == {"a": [None, None, "5"], "b": [1, None, 2]}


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
