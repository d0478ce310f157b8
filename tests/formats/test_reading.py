import csv
import gzip
import io

import openpyxl
import pyarrow as pa
import pyarrow.parquet
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.formats.files import read
from tomrt import TomrtError
from tomrt.formats import text_encoding

CLEAN = 'id,town,size\n007,"Évry, Sud",1.5\n008,Gap,\n'
EXPECTED = {"id": ["007", "008"], "town": ["Évry, Sud", "Gap"], "size": ["1.5", None]}
SHEET = [["id", "town ", "size"], ["007", "Évry, Sud", 1.5], [], ["008", "Gap"]]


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
