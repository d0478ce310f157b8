"""Tell a member's own rows from those whose task columns name another member."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tomrt.base.errors import TomrtError
from tomrt.cells.containers import is_column, with_index
from tomrt.cells.labels import UNSEEN, LabelCodes
from tomrt.cells.names import columns_in, positions
from tomrt.cells.records import as_mapping, one_record
from tomrt.schema.fields import Label


class OwnRows:
    """Finds rows that name another member. A blank cell or an absent column names nobody."""

    def __init__(self, member: str, family: str, labels: Mapping[str, list[Label]]) -> None:
        """`labels` are those that name the `member`, for each task column of its `family`."""
        self._name, self._family = member, family
        self._codes = {name: LabelCodes(own, are_identifiers=True) for name, own in labels.items()}

    def check(self, rows: Any, first_row: int = 0) -> None:
        if type(rows) is np.ndarray and not rows.dtype.names:
            return
        for name, is_other in self.others(rows).items():
            if is_other.any():
                raise TomrtError(
                    f"column {name!r}, row {first_row + int(is_other.argmax()) + 1}: it names "
                    f"another task than {self._name!r}. Use the task {self._family!r}, which "
                    "answers each row for its own, or leave out that column."
                )

    def others(self, rows: Any) -> dict[str, NDArray[np.bool_]]:
        """For each task column that the rows have, whether each cell names another member."""
        names = list(self._codes)
        rows = one_record(with_index(rows, names, []), names)
        if isinstance(rows, Mapping) and not any(map(is_column, rows.values())):
            rows = [rows]
        if isinstance(rows, list | tuple):
            found: dict[str, NDArray[np.bool_]] = {}
            for row, record in enumerate(as_mapping(each, names) or {} for each in rows):
                present, cells = columns_in(names, list(record)), list(record.values())
                for name, place in zip(present, positions(present, list(record)), strict=True):
                    if self._codes[name].code(cells[place]) == UNSEEN:
                        found.setdefault(name, np.zeros(len(rows), dtype=bool))[row] = True
            return found
        is_table = isinstance(rows, Mapping) or hasattr(rows, "columns")
        if not (is_table or getattr(getattr(rows, "dtype", None), "names", None)):
            return {}
        from tomrt.cells.arrays import named_columns, to_array  # pyarrow takes a while to import.
        from tomrt.cells.columns import to_codes

        header, column_at = named_columns(rows)
        present = columns_in(names, header)
        pairs = zip(present, map(column_at, positions(present, header)), strict=True)
        return {name: to_codes(to_array(x), self._codes[name]) == UNSEEN for name, x in pairs}
