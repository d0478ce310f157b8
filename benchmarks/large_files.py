"""`tomrt predict` on 10 million rows, against pyarrow reading them and writing the predictions."""

import tempfile
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet

import tomrt as runtime
from benchmarks.common import parser, save, watch
from tomrt.base.display import text_table
from tomrt.export import to_onnx
from tomrt.model.task import predictor_of
from tomrt.training import Table, fit

PART_ROWS = 500_000
FORMATS = {
    "csv": (pyarrow.csv.CSVWriter, pyarrow.csv.read_csv, pyarrow.csv.write_csv),
    "parquet": (
        pyarrow.parquet.ParquetWriter,
        pyarrow.parquet.read_table,
        pyarrow.parquet.write_table,
    ),
}


def part(rows: int, index: int) -> pa.Table:
    """An ID, eight numbers and two categories."""
    rng = np.random.default_rng(index)
    numbers = {f"x{i}": rng.normal(50, 10, rows).round(2) for i in range(8)}
    labels = {
        f"c{i}": pa.array(["north", "south", "east"]).take(rng.integers(3, size=rows)) for i in "01"
    }
    return pa.table({"id": np.arange(rows) + index * rows, **numbers, **labels})


def seconds_of(call: object, *arguments: object) -> float:
    started = time.perf_counter()
    call(*arguments)
    return time.perf_counter() - started


def main() -> None:
    options = parser(__doc__)
    options.add_argument("--rows", type=int, default=10_000_000)
    args = options.parse_args()
    sample, parts, found = part(PART_ROWS, 0), args.rows // PART_ROWS, {}
    taught = sample[:500].append_column("y", pa.array(sample["x0"][:500].to_numpy() > 50))
    with tempfile.TemporaryDirectory() as name:
        model = Path(name, "m.onnx")
        to_onnx(
            fit([Table("t", taught, "y", drop="id")], steps=200, width=32, progress=False), model
        )
        predictor = predictor_of(runtime.load(model)["t"])
        chunks = [cells for _, cells in predictor.reader.in_chunks(sample)[1]]
        kernel = parts * np.median(
            [sum(seconds_of(predictor.predictions, c) for c in chunks) for _ in range(5)]
        )
        for suffix, (writer, read, write) in FORMATS.items():
            source, output = Path(name, f"t.{suffix}"), Path(name, f"out.{suffix}")
            peaks = []
            for count in (max(1, parts // 5), parts):
                with writer(source, sample.schema) as file:
                    for index in range(count):
                        file.write_table(part(PART_ROWS, index))
                ours, peak = watch(
                    "predict", model, source, "--keep", "id", "--proba", "-o", output
                )
                peaks.append(peak / 1e6)
            predictions = read(output)
            assert np.array_equal(predictions["id"], np.arange(parts * PART_ROWS))
            arrow = min(seconds_of(read, source) for _ in range(2)) + seconds_of(
                write, predictions, output
            )
            figures = {"tomrt": ours, "pyarrow": arrow, "kernel": kernel}
            found[suffix] = {**figures, "MB at a fifth": peaks[0], "MB": peaks[1]}
    rows = [[suffix, *(f"{value:.1f}" for value in r.values())] for suffix, r in found.items()]
    print(text_table(["seconds", *found["csv"]], rows))
    save(args.results / "large_files.json", {"rows": args.rows, "formats": found})


if __name__ == "__main__":
    main()
