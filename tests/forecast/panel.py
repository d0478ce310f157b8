"""Simulated weekly sales of 7 items in 5 stores, of which a model has seen the first 70 weeks."""

import pandas as pd

from tomrt.demo.simulation import simulated_sales
from tomrt.export import to_onnx
from tomrt.training import Table, fit

SALES = simulated_sales(5, 7, 90).to_pandas().astype({"date": str})
WEEKS = [week.reset_index(drop=True) for _, week in SALES.groupby("date")]
PAST, LATER = pd.concat(WEEKS[:70], ignore_index=True), WEEKS[70:]
FIRST_STORE = PAST.query("store == 'store1' and item == 'item1'").reset_index(drop=True)


def trained(rows, path, target="sold", time_column="date", steps=120, **naming):
    table = Table("sales", rows, target, time_column=time_column, **naming)
    to_onnx(fit([table], steps=steps, width=16, progress=False), path)
    return path
