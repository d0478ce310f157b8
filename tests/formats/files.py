import io

import openpyxl
import pyarrow as pa

from tomrt.base.errors import about
from tomrt.formats.dialect import Dialect
from tomrt.formats.reading import open_table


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
