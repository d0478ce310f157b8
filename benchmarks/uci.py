"""Mean test accuracy on the UCI tables, from one `tomrt train` with default settings."""

import csv
import json
import statistics
import tempfile
import time
from pathlib import Path

from benchmarks.common import parser, save, tomrt

DATA_HELP = "a folder with index.csv and TASK.csv.gz; see docs/benchmarks.md"


def task_files(data: Path, max_rows: int) -> dict[str, Path]:
    with (data / "index.csv").open() as index:
        tasks = [row["task"] for row in csv.DictReader(index) if int(row["rows"]) <= max_rows]
    return {task: data / f"{task}.csv.gz" for task in tasks}


def main() -> None:
    options = parser(__doc__, DATA_HELP)
    options.add_argument("--max-rows", type=int, default=1_000)
    options.add_argument("--seed", type=int, default=0)
    options.add_argument("--keep", type=Path, help="keep the model here")
    args = options.parse_args()
    files = list(task_files(args.data, args.max_rows).values())
    split = ("--split-column", "split")
    with tempfile.TemporaryDirectory() as folder:
        model = args.keep or Path(folder, "uci.onnx")
        started = time.perf_counter()
        specs = [f"{file}:label" for file in files]
        tomrt("train", *specs, *split, "--classification", "--seed", args.seed, "-o", model)
        seconds = time.perf_counter() - started
        tasks = json.loads(tomrt("evaluate", model, *files, *split, "--json"))["tasks"]
    accuracy = {name: entry["accuracy"] for name, entry in tasks.items()}
    mean = statistics.mean(accuracy.values())
    print(f"{len(tasks)} tables: mean test accuracy {mean:.2%}, trained in {seconds:.0f} s")
    results = {"seed": args.seed, "seconds": seconds, "mean": mean, "accuracy": accuracy}
    save(args.results / f"uci{len(tasks)}.json", results)


if __name__ == "__main__":
    main()
