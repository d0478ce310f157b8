"""tomrt's speed beside boosted trees' on real tables, with each model's test score."""

import statistics
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

import tomrt
from benchmarks.accuracy.raw_files import FILES, read_frame
from benchmarks.accuracy.tables import DATA_HELP
from benchmarks.common import medians, parser, save
from benchmarks.tree_peers import Peer, tree_peers
from tomrt.base.display import number, text_table
from tomrt.export import to_onnx
from tomrt.kernels.instruction_sets import instruction_set
from tomrt.modelfile.reader import read_model
from tomrt.training import Table, fit

KINDS = {
    "two classes": [
        *(
            "pima",
            "magic",
            "bank",
            "statlog-german-credit",
            "breast-cancer-wisc-diag",
            "ionosphere",
        ),
        *(
            "chess-krvkp",
            "oocytes_merluccius_nucleus_4d",
            "spambase",
            "conn-bench-sonar-mines-rocks",
        ),
        *("ozone", "musk-1"),
    ],
    "many classes": [
        *("iris", "wine-quality-red", "statlog-vehicle", "waveform-noise", "libras", "arrhythmia")
    ],
    "regression": ["Auto.csv", "insurance.csv", "concrete.csv", "abalone.csv"],
}
BATCH = 1_024


def read_table(name: str, uci: Path, raw: Path) -> tuple[pd.DataFrame, np.ndarray, np.ndarray]:
    """Its inputs as numbers, its target, and which rows are for testing."""
    if name not in FILES:
        frame = pd.read_csv(uci / f"{name}.csv.gz")
        return frame.iloc[:, 1:-1], frame.label.to_numpy(), (frame.split == "test").to_numpy()
    frame = read_frame(raw / name).drop(columns="name", errors="ignore")
    target = frame.pop(FILES[name][0]).to_numpy(float)
    frame = frame.apply(lambda c: c if pd.api.types.is_numeric_dtype(c) else pd.factorize(c)[0])
    return frame, target, np.random.default_rng(0).permutation(len(frame)) % 4 == 0


def ours(x: pd.DataFrame, y: np.ndarray, is_class: bool, width: int | None, path: Path) -> Peer:
    if not path.exists():
        table = Table("t", x.copy().assign(y=y), "y", classification=is_class)
        to_onnx(fit([table], width=width, progress=False), path)
    task = tomrt.load(path, "native", threads=1)["t"]
    used = x.columns.get_indexer(task.columns)  # Without any constant ones.
    return Peer(task.predict_proba if is_class else task.predict, lambda a: a.take(used, axis=1))


def score(found: np.ndarray, truth: np.ndarray, classes: np.ndarray | None) -> float:
    """Accuracy or R², in percent."""
    found = np.reshape(found, (len(truth), -1))
    if classes is None:
        return float(100 * (1 - np.mean((found[:, 0] - truth) ** 2) / truth.var()))
    chosen = (found[:, 0] > 0.5).astype(int) if found.shape[1] == 1 else found.argmax(axis=1)
    return float(100 * np.mean(classes[chosen] == truth))


def compare(table: tuple, is_class: bool, widths: list[int], folder: Path) -> dict:
    frame, y, is_test = table
    x = np.ascontiguousarray(frame.to_numpy("f4"), "f8")
    field = {
        f"tomrt at {width}" if width else "tomrt": ours(
            frame[~is_test], y[~is_test], is_class, width, folder / f"{width}.onnx"
        )
        for width in (None, *widths)
    }
    field |= tree_peers(x[~is_test], y[~is_test], is_class, folder)
    classes, test = np.unique(y[~is_test]) if is_class else None, x[is_test]
    shape = read_model(folder / "None.onnx").networks[0].architecture
    found = {"columns": x.shape[1], "width": shape.width, "depth": shape.depth}
    found["score"] = {
        n: score(p.run(p.convert(test)), y[is_test], classes) for n, p in field.items()
    }
    # Rows are made by shuffling each column, because trees run faster on rows that repeat.
    rng = np.random.default_rng(0)
    batch = np.column_stack([rng.choice(column, BATCH) for column in test.T])
    for label, parts in {"one row": np.split(test, len(test)), "batch": [batch]}.items():
        calls = {name: (p.run, [p.convert(a) for a in parts]) for name, p in field.items()}
        found[label] = {name: 1e6 * s / len(parts[0]) for name, s in medians(calls, 0.4).items()}
    return found


def show(kind: str, tables: dict[str, dict]) -> None:
    names = list(next(iter(tables.values()))["score"])
    for label in ("score", "one row", "batch"):
        rows = [[t, f"{r['width']}", *map(number, r[label].values())] for t, r in tables.items()]
        mean = statistics.mean if label == "score" else statistics.geometric_mean
        means = {name: mean(r[label][name] for r in tables.values()) for name in names}
        rows.append(["mean", "", *map(number, means.values())])
        if label != "score":
            rows.append(
                ["lleaves over it", "", *(number(means["lleaves"] / m) for m in means.values())]
            )
        unit = "%" if label == "score" else "µs a row"
        print(text_table([f"{kind}: {label}, {unit}", "width", *names], rows), end="\n\n")


def main() -> None:
    options = parser(__doc__, DATA_HELP)
    options.add_argument("--raw", type=Path, required=True, help="the files of `raw_files`")
    options.add_argument("--widths", type=int, nargs="*", default=[16, 32])
    options.add_argument("--kinds", nargs="+", choices=KINDS, default=list(KINDS))
    options.add_argument("--cache", type=Path, help="keep the models and the compiled trees here")
    args = options.parse_args()
    results: dict[str, dict] = {kind: {} for kind in args.kinds}
    with tempfile.TemporaryDirectory() as scratch:
        for kind, tables in results.items():
            for name in KINDS[kind]:
                (folder := Path(args.cache or scratch, name)).mkdir(parents=True, exist_ok=True)
                table = read_table(name, args.data, args.raw)
                tables[name] = compare(table, kind != "regression", args.widths, folder)
            show(kind, tables)
    isa = instruction_set()
    save(args.results / f"trees_{isa}.json", results)


if __name__ == "__main__":
    main()
