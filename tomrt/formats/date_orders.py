"""Rewrite dates such as 03/05/2024 as 2024-05-03, where a file or its user settles the order."""

from collections.abc import Collection

import pyarrow as pa

from tomrt.cells.columns import distinct, is_text, to_array
from tomrt.cells.dates import check_order, order_of, readings, to_iso

_JUDGED_CELLS = 20_000


class DateOrders:
    """Only a file's first part may settle an order, since rows that are answered stay answered.

    Where nothing does, cells stay as they are, and the task reads them as it did in training.
    """

    def __init__(self, places: Collection[int], stated: str | None) -> None:
        check_order(stated)
        self._orders = dict.fromkeys(places, stated)

    def __call__(self, table: pa.Table) -> pa.Table:
        for place, order in self._orders.items():
            if not is_text(column := to_array(table.column(place))):
                continue
            if order is None:
                order = self._orders[place] = order_of(distinct(column[:_JUDGED_CELLS])[0])
            if order:
                cells, index = distinct(column)
                rewritten = pa.array([cell and _as_iso(cell, order) for cell in cells], pa.string())
                table = table.set_column(place, table.column_names[place], rewritten.take(index))
        return table


def _as_iso(cell: str, order: str) -> str:
    days = readings(cell)
    if order not in days:
        return f"{cell} (among dates in {order} order)" if days else cell
    return to_iso(days[order])
