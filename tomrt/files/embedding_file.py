"""Read known embeddings: a column `variable` of names, and a column for each dimension."""

import numpy as np
from numpy.typing import NDArray

from tomrt.columns import to_array, to_numbers
from tomrt.errors import TomrtError, about, listed
from tomrt.files.number_formats import plain_numbers
from tomrt.files.paths import PathLike
from tomrt.files.reading import read_table
from tomrt.names import positions


def read_embeddings(path: PathLike, decimal: str | None) -> dict[str, NDArray[np.float64]]:
    table = read_table(path, ["variable"])
    with about(path):
        header = table.column_names
        (key,) = positions(["variable"], header)
        places = [place for place, name in enumerate(header) if place != key and name]
        table = plain_numbers(table, places, decimal)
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
