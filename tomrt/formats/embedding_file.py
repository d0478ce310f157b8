"""Read known embeddings: a column `variable` of names, and a column for each dimension."""

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tomrt.base.errors import TomrtError, about, listed
from tomrt.base.paths import PathLike
from tomrt.cells.arrays import to_array
from tomrt.cells.columns import to_numbers
from tomrt.cells.names import positions
from tomrt.cells.notation import Notation
from tomrt.formats.dialect import Dialect
from tomrt.formats.file_cells import FileCells
from tomrt.formats.reading import open_table


def read_embeddings(path: PathLike, tables: Dialect) -> dict[str, NDArray[np.float64]]:
    """Each variable's vector, by name.

    The file shares only its mark and encoding with the `tables`.
    """
    dialect = Dialect(tables.decimal, encoding=tables.encoding)
    with open_table(path, ["variable"], dialect) as source, about(path):
        header = source.header
        (key,) = positions(["variable"], header)
        places = [place for place, name in enumerate(header) if place != key and name]
        clean = FileCells(dict.fromkeys(places, Notation()), {}, dialect, source.delimiter)
        table = pa.concat_tables(map(clean, source.parts(range(len(header)))))
        rows = [
            (row, name)
            for row, cell in enumerate(table.column(key).to_pylist())
            if (name := str(cell or "").strip())
        ]
        if not places or not rows:
            raise TomrtError("it holds no embeddings. Give each variable a row of numbers.")
        columns = [
            to_numbers(to_array(table.column(p)), header[p], range(len(table))) for p in places
        ]
        found = {name: np.array([column[row] for column in columns]) for row, name in rows}
        if len(found) < len(rows):
            names = [name for _, name in rows]
            raise TomrtError(
                f"{listed({n for n in names if names.count(n) > 1})} has two rows. Keep one."
            )
        return found
