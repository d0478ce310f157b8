"""Test scores on the UCI tables from one `tomrt train` with default settings, beside the peers'.

The peers' scores are those that `python -m benchmarks.accuracy.peers` last recorded.
"""

import json
import tempfile
import time
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import pyarrow.csv

import tomrt as runtime
from benchmarks.accuracy.tables import DATA_HELP, SMALL_ROWS, quality, read_parts, task_files
from benchmarks.common import RESULTS, parser, save, tomrt
from benchmarks.papers.harness import in_parallel
from tomrt.backends.interface import Options
from tomrt.base.display import text_table
from tomrt.export import to_onnx
from tomrt.training import Table, fit

FLAGS = ("--split-column", "split", "--classification")
Scores = Mapping[str, Mapping[str, float]]


def on_test_rows(task: runtime.Task, file: Path) -> dict[str, float]:
    inputs, labels = read_parts(file)["test"]
    rows = {f"x{place + 1}": column for place, column in enumerate(inputs.T)}
    return quality(task.predict_proba(rows), np.array(task.classes), labels)


def alone(name: str, file: Path, seed: int) -> dict[str, float]:
    frame = pyarrow.csv.read_csv(file)
    table = Table(name, frame, "label", classification=True, split_column="split")
    with tempfile.TemporaryDirectory() as folder:
        to_onnx(fit([table], seed, progress=False), Path(folder, "m.onnx"))
        return on_test_rows(runtime.load(Path(folder, "m.onnx"))[name], file)


def show(ours: Scores, others: Mapping[str, Scores], unseen: list[str]) -> None:
    """`unseen` are the tables that played no part in choosing the recipe."""
    rows = []
    for method, scores in {"tomrt": ours, **others}.items():
        mean = {key: np.mean([scores[t][key] for t in ours]) for key in next(iter(ours.values()))}
        lead = np.array([ours[t]["accuracy"] - scores[t]["accuracy"] for t in ours]).round(9)
        rows.append(
            [
                *(method, f"{mean['accuracy']:.2%}"),
                f"{np.mean([scores[t]['accuracy'] for t in unseen]):.2%}",
                *(f"{mean['log_loss']:.3f}", f"{mean['calibration']:.3f}"),
                f"{100 * lead.mean():+.2f} ± {100 * lead.std() / len(lead) ** 0.5:.2f}",
                f"{(lead > 0).sum()}, {(lead == 0).sum()}, {(lead < 0).sum()}",
            ]
        )
    header = ["accuracy", "on the other half", "log-loss", "calibration", "tomrt's lead"]
    print(text_table([f"{len(ours)} tables", *header, "wins, ties, losses"], rows))


def main() -> None:
    options = parser(__doc__, DATA_HELP)
    options.add_argument("--all", action="store_true", help="also the tables of over 1,000 rows")
    options.add_argument("--alone", action="store_true", help="a model per table, to compare")
    options.add_argument("--seed", type=int, default=0)
    options.add_argument("--keep", type=Path, help="keep the model here")
    args = options.parse_args()
    files = task_files(args.data, np.inf if args.all else SMALL_ROWS)
    started = time.perf_counter()
    if args.alone:
        jobs = [(name, file, args.seed) for name, file in files.items()]
        scores = dict(zip(files, in_parallel(alone, jobs, Options.checked().threads), strict=True))
        found = {"tables": scores}
    else:
        with tempfile.TemporaryDirectory() as folder:
            path = args.keep or Path(folder, "uci.onnx")
            specs = [f"{file}:label" for file in files.values()]
            tomrt("train", *specs, *FLAGS, "--seed", args.seed, "-o", path)
            found = {"seconds": time.perf_counter() - started, "bytes": path.stat().st_size}
            model = runtime.load(path)
        found["tables"] = scores = {t: on_test_rows(model[t], file) for t, file in files.items()}
        print(f"Trained in {found['seconds']:.0f} s.")
    save(
        args.results / f"uci{len(files)}{'_alone' * args.alone}.json", {"seed": args.seed, **found}
    )

    peers = json.loads((RESULTS / "uci_peers.json").read_text())["tables"]
    others = {name: {t: peers[t][name] for t in files} for name in next(iter(peers.values()))}
    if args.alone and (joint := args.results / f"uci{len(files)}.json").exists():
        others["tomrt, all together"] = json.loads(joint.read_text())["tables"]
    small = task_files(args.data, SMALL_ROWS)
    show(scores, others, list(small)[1::2] + [t for t in files if t not in small][1::2])


if __name__ == "__main__":
    main()
