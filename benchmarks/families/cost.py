"""What training a family costs: beside CatBoost, with many members, and with every core busy."""

import statistics
import tempfile
import time
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pandas as pd
import pyarrow.csv

from benchmarks.common import parser, save, watch
from benchmarks.families.data import DATA_HELP, read_families
from benchmarks.families.peers import answers_of
from tomrt.backends.interface import Options
from tomrt.base.display import number, text_table
from tomrt.demo.simulation import simulated_shops
from tomrt.training import Table, fit

SIZES = [(500, 18), (1_000, 90)]


def cpu_seconds(frame: pd.DataFrame) -> dict[str, float]:
    table = Table("t", frame, "target", task_column="group", split_column="split")
    found = {}
    for name, train in {
        "tomrt": lambda: fit([table], progress=False),
        "CatBoost": lambda: answers_of("CatBoost", frame),
    }.items():
        started = time.process_time()
        train()
        found[name] = time.process_time() - started
    return found


def command_seconds(members: int, rows: int, at_once: int) -> float:
    """Of the slowest `tomrt train`, with its start and its export."""
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(at_once) as pool:
        pyarrow.csv.write_csv(simulated_shops(members, rows), file := Path(folder, "sales.csv"))
        command = "train", f"{file}:sold", "--task-column", "shop", "-o"
        return max(pool.map(lambda n: watch(*command, f"{folder}/{n}.onnx")[0], range(at_once)))


def main() -> None:
    args, cores = parser(__doc__, DATA_HELP).parse_args(), Options.checked().threads
    warnings.simplefilter("ignore")
    families = read_families(args.data)
    cpu_seconds(min(families.values(), key=len))  # So that neither side pays for its imports.
    found = {name: cpu_seconds(frame) for name, frame in families.items()}
    rows = [[name, *map(number, own.values())] for name, own in found.items()]
    print(text_table(["CPU seconds", "tomrt", "CatBoost"], rows))
    ratio = statistics.geometric_mean(own["tomrt"] / own["CatBoost"] for own in found.values())
    print(f"Geometric mean of the ratios: {ratio:.2f}")
    cases = [(*size, 1) for size in SIZES] + [(*SIZES[0], cores)]
    commands = {"{} x {}, {} at once".format(*case): command_seconds(*case) for case in cases}
    print(*(f"{case}: {seconds:.1f} s" for case, seconds in commands.items()), sep="\n")
    save(args.results / "families_cost.json", {"cpu_seconds": found, "commands": commands})


if __name__ == "__main__":
    main()
