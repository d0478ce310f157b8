"""One row from C++, beside compiled trees and two C APIs; a batch; and the time to compile."""

import ctypes
import re
import subprocess
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import lightgbm
import numpy as np
import pandas as pd
import tl2cgen
import treelite
import ydf
from sklearn.datasets import load_breast_cancer

import tomrt
from benchmarks.common import medians, parser, save
from benchmarks.forecasting.cost import train, weeks_of
from benchmarks.tree_peers import trees_as_onnx
from tomrt.backends import sessions
from tomrt.base.display import number, text_table
from tomrt.demo.simulation import simulated_shops
from tomrt.export import task_to_c, task_to_onnx, to_onnx
from tomrt.modelfile.reader import read_model
from tomrt.training import Table, fit

FLAGS, BATCH = ("-O2", "-march=native", "-fPIC"), 1_024
CALLERS = Path(__file__).with_name("callers.cpp")


def built(folder: Path, name: str, *arguments: object, model: object = "") -> ctypes.CDLL:
    output = folder / f"{name}.so"
    command = ["c++", "-std=c++20", *FLAGS, "-shared", "-I.", CALLERS, *arguments, "-o", output]
    subprocess.run(list(map(str, command)), cwd=folder, check=True)
    library = ctypes.CDLL(output)
    library.load(str(model).encode())
    return library


def compile_seconds(model: Path, task: str, folder: Path) -> float:
    source, started = task_to_c(model, task, folder, "m")[1], time.perf_counter()
    subprocess.run(["c++", *FLAGS, "-c", source, "-o", folder / "m.o"], check=True)
    return time.perf_counter() - started


def row_by_row(library: ctypes.CDLL, convert: Callable[[np.ndarray], np.ndarray]) -> tuple:
    def run(rows: np.ndarray) -> np.ndarray:
        predictions = np.empty(len(rows))
        library.row_by_row(rows.ctypes, *rows.shape, predictions.ctypes)
        return predictions

    return run, lambda rows: np.ascontiguousarray(convert(rows))


def tree_peers(x: pd.DataFrame, y: np.ndarray, folder: Path, runtime: list[str]) -> dict:
    booster, columns = (
        lightgbm.LGBMClassifier(verbose=-1).fit(x, y).booster_,
        f"-DCOLUMNS={x.shape[1]}",
    )
    booster.save_model(trees := folder / "trees.txt")
    library = Path(lightgbm.__file__).parent / "lib"
    linked = f"-L{library}", "-l_lightgbm", f"-Wl,-rpath,{library}"
    found = {
        "LightGBM's C API": row_by_row(
            built(folder, "l", "-DLIGHTGBM", columns, *linked, model=trees), np.array
        )
    }
    (graph := folder / "trees.onnx").write_bytes(trees_as_onnx(booster))
    found["its trees in onnxruntime"] = row_by_row(
        built(folder, "o", *runtime, columns, "-DCELL=float", model=graph), np.float32
    )
    for quantize in (0, 1):
        tl2cgen.generate_c_code(
            treelite.frontend.from_lightgbm(booster),
            own := folder / f"t{quantize}",
            {"quantize": quantize},
        )
        subprocess.run(["cc", *FLAGS, "-O3", "-c", *own.glob("*.c")], cwd=own, check=True)
        found["TL2cgen" + ", quantized" * quantize] = row_by_row(
            built(own, "t", "-DTL2CGEN", *own.glob("*.o")), np.array
        )
    model = ydf.GradientBoostedTreesLearner(label="y").train(x.assign(y=y), verbose=0)
    for algorithm in ("ROUTING", "IF_ELSE"):
        source = model.to_standalone_cc("trees", algorithm, "PROBABILITY")
        (folder / "ydf.h").write_text(source)
        used = x.columns.get_indexer(re.findall(r"  Numerical (x[0-9]+);", source))
        found[f"YDF, {algorithm.lower()}"] = row_by_row(
            built(folder, algorithm, "-DYDF", "-O3"),
            lambda rows, used=used: np.float32(rows[:, used]),
        )
    return found


def one_table(folder: Path, runtime: list[str]) -> dict:
    x, y = load_breast_cancer(return_X_y=True)
    frame = pd.DataFrame(x).add_prefix("x")
    is_test, path = np.random.default_rng(0).permutation(len(y)) % 4 == 0, folder / "model.onnx"
    to_onnx(fit([Table("t", frame.assign(y=y)[~is_test], "y")], progress=False), path)
    found = {"width": read_model(path).networks[0].architecture.width}
    found["compile a lone task, s"] = compile_seconds(path, "t", folder)
    task_to_onnx(path, "t", graph := folder / "task.onnx")
    ours = built(folder, "m", "-DTOMRT", "m.o")
    theirs = built(folder, "g", *runtime, f"-DCOLUMNS={x.shape[1]}", "-DCELL=double", model=graph)
    field = {
        "tomrt": row_by_row(ours, np.array),
        "its graph in onnxruntime": row_by_row(theirs, np.array),
    }
    field |= tree_peers(frame[~is_test], y[~is_test], folder, runtime)
    # Trees run faster on rows that repeat, so there are many, made by shuffling each column.
    rng, task = np.random.default_rng(0), tomrt.load(path, "native", 1)["t"]
    rows = np.column_stack([rng.choice(column, BATCH) for column in x[is_test].T])
    timed = medians({name: (run, [convert(rows)]) for name, (run, convert) in field.items()})
    found["one row"] = {
        name: {
            "µs": 1e6 * timed[name] / BATCH,
            "accuracy": float(np.mean((run(convert(x[is_test])) > 0.5) == y[is_test])),
        }
        for name, (run, convert) in field.items()
    }
    predictions = np.empty((BATCH, 2))
    calls = {
        "source": lambda a: ours.batch(a.ctypes, BATCH, predictions.ctypes),
        "native": task.predict_proba,
    }
    timed = medians({name: (call, [rows]) for name, call in calls.items()})
    found |= {f"a batch by {name}, µs a row": 1e6 * s / BATCH for name, s in timed.items()}
    return found | {"largest difference": float(abs(predictions - task.predict_proba(rows)).max())}


def large_families(folder: Path) -> dict:
    table, path = (
        Table("sales", simulated_shops(10_000, 5), "sold", task_column="shop"),
        folder / "f.onnx",
    )
    to_onnx(fit([table], steps=50, width=32, progress=False), path)
    found = {"compile 10,000 members, s": compile_seconds(path, "sales", folder)}
    train(pd.concat(weeks_of(2, 100, 70)), path, steps=50, width=32)
    (model := tomrt.load(path))["sales"].learn(weeks_of(100, 100, 71)[-1])
    model.save(path)
    return found | {"the same over time, s": compile_seconds(path, "sales", folder)}


def main() -> None:
    options = parser(__doc__)
    options.add_argument("--onnxruntime", type=Path, required=True, help="a folder of its headers")
    args = options.parse_args()
    header = next(args.onnxruntime.rglob("onnxruntime_cxx_api.h"))
    # Its wheel has the library, and no headers.
    library = next(Path(sessions.runtime().__file__).parent.rglob("libonnxruntime.so*"))
    ctypes.CDLL(library, ctypes.RTLD_GLOBAL)
    runtime = ["-DONNXRUNTIME", f"-I{header.parent}"]
    with tempfile.TemporaryDirectory() as folder:
        found = one_table(Path(folder), runtime) | large_families(Path(folder))
    ours = found["one row"]["tomrt"]["µs"]
    rows = [
        [n, *map(number, (r["µs"], r["µs"] / ours, r["accuracy"]))]
        for n, r in found["one row"].items()
    ]
    print(text_table(["one row", "µs", "over tomrt's", "accuracy"], rows))
    print(*(f"{name}: {x:.3g}" for name, x in found.items() if name != "one row"), sep="\n")
    save(args.results / "exported.json", found)


if __name__ == "__main__":
    main()
