import csv
import datetime
import gzip
import io
import json

import openpyxl
import pyarrow as pa
import pyarrow.parquet
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.formats.files import read, workbook
from tomrt import TomrtError
from tomrt.formats import text_encoding
from tomrt.training import Table

CLEAN = 'id,town,size\n007,"Évry, Sud",1.5\n008,Gap,\n'
EXPECTED = {"id": ["007", "008"], "town": ["Évry, Sud", "Gap"], "size": ["1.5", None]}
SHEET = [["id", "town ", "size"], ["007", "Évry, Sud", 1.5], ["008", "Gap"], [None]]


def as_text(table):
    return {name: table[name].cast(pa.string()).to_pylist() for name in table.column_names}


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
        '  id   town  size\n007 "Évry, Sud"\t1.5 \n008 Gap ""\n',
        '"id"\t"town"\t"size"\n"007"\t"Évry, Sud"\t1.5\n"008"\t"Gap"\t""\n',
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
    assert as_text(read(tmp_path, data)) == EXPECTED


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


def test_a_csv_file_may_start_as_parquet_does(tmp_path):
    assert read(tmp_path, "PAR1,size\n1,2\n").column_names == ["PAR1", "size"]


def test_columns_may_be_lined_up_with_spaces(tmp_path):
    found = read(tmp_path, " 9.9   5   206.1\n27.1  18     2.5  \n", header=False)
    assert list(found.to_pydict().values()) == [["9.9", "27.1"], ["5", "18"], ["206.1", "2.5"]]
    assert read(tmp_path, "size\n1 234\n2 345\n")["size"].to_pylist() == ["1 234", "2 345"]
    with pytest.raises(TomrtError, match="lined up with spaces"):
        read(tmp_path, "town      size\nLe Mans   1\nGap       2\n")


def test_quotes_swallow_no_rows(tmp_path):
    rows = [['"a', "x", "1"], ['b 5"', '"y" z', "2"], ['c"', "x", "3"]]
    found = read(tmp_path, "id\ttown\tsize\n" + "".join("\t".join(row) + "\n" for row in rows))
    assert [list(row.values()) for row in found.to_pylist()] == rows
    assert read(tmp_path, 'id\tsize\n"a\nb"\t1\n')["id"].to_pylist() == ["a\nb"]
    with pytest.warns(UserWarning, match="'id', row 1 has quotes around"):
        read(tmp_path, 'id,town,size\n"a,x,1\nb,y,2\nc",z,3\n')


def test_a_formula_needs_its_saved_value(tmp_path):
    with pytest.raises(TomrtError, match="cell B3 is a formula with no saved value"):
        read(tmp_path, workbook(s=[["id", "size"], ["a", 1], ["b", "=B2*2"]]))


def test_a_column_of_one_type_keeps_it(tmp_path):
    day = datetime.date(2024, 3, 5)
    rows = [["id", "size", "day", "mixed"], [7, 1, day, 2.226], [2**60, 1.5, None, "2.226"]]
    found = read(tmp_path, workbook(s=[rows[0], rows[1], [8, *rows[2][1:]]]))
    assert found.to_pylist()[0] == {"id": 7, "size": 1.0, "day": day, "mixed": "2.2260"}
    lines = (json.dumps(dict(zip(rows[0], row, strict=True)), default=str) for row in rows[1:])
    assert read(tmp_path, "\r".join(lines))["id"].to_pylist() == [7, 2**60]


def test_numbers_can_be_names(tmp_path):
    assert read(tmp_path, "0,1,2\n5,7,1\n", ["2"]).column_names == ["0", "1", "2"]
    assert read(tmp_path, "7,1.5,size\n5,7,1\n").column_names == ["7", "1.5", "size"]
    assert read(tmp_path, "7,1.5\n5,7\n", header=True).column_names == ["7", "1.5"]


def test_one_of_several_sheets_can_be_chosen(tmp_path):
    data = workbook(old=SHEET[:2], new=SHEET)
    with pytest.raises(TomrtError, match=r"'old', 'new'.*--sheet"):
        read(tmp_path, data)
    assert as_text(read(tmp_path, data, sheet="New")) == EXPECTED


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
        ('// Sizes\n{"size": 1}', "line 1 cannot be read"),
        ('[{"size": 1}]', "one JSON object on each line"),
        (gzip.compress(CLEAN.encode())[:-9], "cannot be read"),
        (parquet(EXPECTED)[:-9], "cannot be read"),
    ],
    ids=lambda value: value if isinstance(value, str) else "bytes",
)
def test_bad_files(tmp_path, data, message):
    with pytest.raises(TomrtError, match=rf"t\.csv: .*{message}"):
        read(tmp_path, data)


def test_a_merged_cell_holds_for_every_row_that_it_covers(tmp_path):
    sheet = (book := openpyxl.Workbook()).active
    for row in (
        ["shop", "x", "y"],
        ["a", 1, 5],
        [None, 2, 6],
        [None, 3, None],
        ["b", 4, 7],
        [None, 5, 8],
    ):
        sheet.append(row)
    for cells in ("A2:A4", "C3:C4"):
        sheet.merge_cells(cells)
    book.save(tmp_path / "t.xlsx")
    found = Table.from_file(tmp_path / "t.xlsx", "y").frame
    assert found.column(0).to_pylist() == ["a", "a", "a", "b", None]
    assert found.column(2).to_pylist() == [5, 6, 6, 7, 8]
