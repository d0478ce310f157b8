"""tomrt's speed against LightGBM's defaults on ten real tables, on one thread."""

import statistics
import tempfile
from pathlib import Path

import lightgbm
import lleaves
import numpy as np
import onnxmltools
import pandas as pd
from onnxmltools.convert.common.data_types import FloatTensorType

import tomrt
from benchmarks.accuracy.tables import DATA_HELP
from benchmarks.common import medians, parser, save
from tomrt.backends import sessions
from tomrt.base.display import number, text_table
from tomrt.export import to_onnx
from tomrt.training import Table, fit

TASKS = [
    *("iris", "pima", "wine-quality-red", "statlog-vehicle", "breast-cancer-wisc-diag"),
    *("waveform-noise", "spambase", "libras", "musk-1", "arrhythmia"),
]
BATCH = 1_024


def tree_runners(booster: lightgbm.Booster, folder: Path) -> dict:
    """Each way to run the trees, with the type of array that it is fastest on."""
    graph = onnxmltools.convert_lightgbm(
        booster,
        initial_types=[("x", FloatTensorType([None, booster.num_feature()]))],
        zipmap=False,
        target_opset=15,
    )
    session = sessions.start(graph.SerializeToString(), 1)
    runners = {
        "Booster.predict": (lambda x: booster.predict(x, num_threads=1), "f8"),
        "onnxruntime": (lambda x: session.run(["probabilities"], {"x": x})[0], "f4"),
    }
    # Compiled trees. lleaves was 3 to 5 times faster than tl2cgen on the tables that we tried.
    booster.save_model(folder / "trees.txt")
    compiled = lleaves.Model(str(folder / "trees.txt"))
    compiled.compile(cache=str(folder / "lleaves.o"))
    runners["lleaves"] = (lambda x: compiled.predict(x, n_jobs=1), "f8")
    return runners


def compare(task: tomrt.Task, frame: pd.DataFrame, folder: Path) -> dict:
    train, test = frame[frame.split == "train"], frame[frame.split == "test"]
    inputs = frame.columns[1:-1]
    trees = lightgbm.LGBMClassifier(verbose=-1).fit(train[inputs].to_numpy(), train.label)
    x = np.ascontiguousarray(test[inputs].to_numpy("f4"), "f8")
    runners = tree_runners(trees.booster_, folder)
    expected = trees.predict_proba(x)[:, -1]
    for run, dtype in runners.values():
        # float32 thresholds send the odd row down another branch.
        last = run(x.astype(dtype)).reshape(len(x), -1)[:, -1]
        assert np.mean(np.abs(last - expected) < 1e-4) > 0.9
    ours = inputs.get_indexer(task.columns)  # Without any constant ones.
    # Rows are made by shuffling each column, because trees run faster on rows that repeat.
    rng = np.random.default_rng(0)
    batch = np.column_stack([rng.choice(column, BATCH) for column in x.T])
    found = {"columns": x.shape[1]}
    for label, parts in {"one row": np.split(x, len(x)), "batch": [batch]}.items():
        calls = {
            name: (run, [a.astype(dtype) for a in parts]) for name, (run, dtype) in runners.items()
        }
        calls["tomrt"] = (task.predict_proba, [a.take(ours, axis=1) for a in parts])
        found[label] = {name: 1e6 * s / len(parts[0]) for name, s in medians(calls, 0.3).items()}
    return found


def wide_against_narrow(model: tomrt.Model, frames: dict[str, pd.DataFrame]) -> float:
    """A batch's time at 166 columns, over its time at 4."""
    rng, calls = np.random.default_rng(0), {}
    for name in ("musk-1", "iris"):
        columns = [rng.choice(frames[name][column], BATCH) for column in model[name].columns]
        calls[name] = (model[name].predict_proba, [np.column_stack(columns)])
    seconds = medians(calls)
    return seconds["musk-1"] / seconds["iris"]


def main() -> None:
    options = parser(__doc__, DATA_HELP)
    options.add_argument("--cache", type=Path, help="keep the model and the compiled trees here")
    args = options.parse_args()
    frames = {name: pd.read_csv(args.data / f"{name}.csv.gz") for name in TASKS}
    tables = [
        Table(n, f, "label", classification=True, split_column="split") for n, f in frames.items()
    ]
    results = {}
    with tempfile.TemporaryDirectory() as scratch:
        folder = args.cache or Path(scratch)
        folder.mkdir(exist_ok=True)
        if not Path(folder, "m.onnx").exists():
            to_onnx(fit(tables), Path(folder, "m.onnx"))
        model = tomrt.load(Path(folder, "m.onnx"), "native", threads=1)
        for name in TASKS:
            Path(folder, name).mkdir(exist_ok=True)
            results[name] = compare(model[name], frames[name], Path(folder, name))
    for label in ("one row", "batch"):
        names = list(results[TASKS[0]][label])
        rows = [[t, str(r["columns"]), *map(number, r[label].values())] for t, r in results.items()]
        print(text_table([f"µs per row, {label}", "columns", *names], rows))
        for name in names[:-1]:
            ratios = [r[label][name] / r[label]["tomrt"] for r in results.values()]
            print(
                f"{name}: {statistics.geometric_mean(ratios):.1f}x slower, least {min(ratios):.2f}x"
            )
        print()
    ratio = wide_against_narrow(model, frames)
    print(f"tomrt takes {ratio:.2f}x as long for a batch at 166 columns as at 4.")
    save(args.results / "trees.json", {"tables": results, "166 columns against 4": ratio})


if __name__ == "__main__":
    main()
