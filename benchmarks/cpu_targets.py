"""The CPU runtime's figures that `tomrt bench` does not give. Ratios are interleaved."""

import statistics
import subprocess
import sys
import tempfile
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa

import tomrt
from benchmarks.common import medians, parser, save
from tomrt.backends import sessions
from tomrt.backends.interface import Options
from tomrt.bench import timing
from tomrt.bench.modules import PublishedTask, RampTask
from tomrt.bench.peers import Peers, in_chunks
from tomrt.bench.synthetic import random_model, random_network
from tomrt.bench.workloads import Workload
from tomrt.export.model_file import write_checked_model
from tomrt.export.task_graph import task_graph
from tomrt.inference.predictor import Predictor
from tomrt.kernels import _native
from tomrt.kernels.instruction_sets import instruction_set
from tomrt.kernels.reference import predictions
from tomrt.model.predictors import Predictors
from tomrt.model.task import predictor_of
from tomrt.modelfile.contents import Contents
from tomrt.schema.fields import Category
from tomrt.training import Table, fit
from tomrt.training.default.recipes import DEFAULT

WIDTHS = (4, 30, 256)
RNG = np.random.default_rng(0)


def native_model(contents: Contents, threads: int = 1) -> tomrt.Model:
    return tomrt.Model(Predictors(contents, "native", Options(threads)))


def native_task(contents: Contents, threads: int = 1) -> tomrt.Task:
    return next(iter(native_model(contents, threads).values()))


def by_width(measure) -> dict[str, float]:
    found = {f"{n} variables": measure(random_model(n, 2, 3), n) for n in WIDTHS}
    return {**found, "geometric mean": statistics.geometric_mean(found.values())}


def matmul_share_of_peak() -> dict[str, float]:
    """ReLU included. A skipped zero counts as done, so sparse rows can pass 1."""
    isa, repeats = instruction_set(), 300
    weight = RNG.standard_normal((128, 128), "f4")
    peaks = []
    calls = {"peak": (lambda _: peaks.append(_native.fma_peak(isa)), [None])}
    for active in (1.0, 0.5, 0.2):
        rows = (RNG.random((192, 128)) - 1 + active).astype("f4")
        calls[f"{active:.0%} active"] = (
            lambda x: _native.relu_matmul(x, weight, isa, repeats),
            [rows],
        )
    seconds = medians(calls)
    flops = 2 * 128 * 128 * 192 * repeats
    return {
        name: flops / s / statistics.median(peaks) for name, s in seconds.items() if name != "peak"
    }


def two_threads(contents: Contents, variables: int) -> float:
    rows = [RNG.standard_normal((65_536, variables), "f4")]
    seconds = medians({n: (native_task(contents, n).predict_proba, rows) for n in (1, 2)}, 3)
    return seconds[1] / seconds[2]


def folded_graph(kind: type, contents: Contents, variables: int) -> float:
    """On 1,024 rows. The folded graph takes them at once, and the peer in its best chunks."""
    workload = Workload(contents.networks[0], contents.tasks[0])
    folded = sessions.start(task_graph(workload.network, workload.schema), 1)
    peer = Peers(workload, 1, kind)
    size = peer.best_chunk(peer.onnx_session, np.asarray, 1_024)
    plain = in_chunks(peer.onnx_session(), size, 1_024, np.concatenate)
    cells = RNG.standard_normal((1_024, variables))
    feed = {f"x{i}": column.copy() for i, column in enumerate(cells.T)}
    values = workload.peers_rows(cells)
    np.testing.assert_allclose(
        folded.run(None, feed)[1], predictions(workload.folded, cells), atol=1e-4
    )
    task = workload.expected_of(peer.as_published)
    np.testing.assert_allclose(plain(values), predictions(task, cells), atol=1e-4)
    seconds = medians(
        {"plain": (plain, [values]), "folded": (lambda f: folded.run(None, f), [feed])}
    )
    return seconds["plain"] / seconds["folded"]


def one_row_forms() -> dict[str, float]:
    """Each form's time over a NumPy row's."""
    found = {}
    for variables in WIDTHS:
        task = native_task(random_model(variables, 2, 3))
        frame = pd.DataFrame(RNG.standard_normal((64, variables)), columns=task.columns)
        forms = {
            "array": np.split(frame.to_numpy().copy(order="C"), 64),
            "dict": frame.to_dict("records"),
            "DataFrame": [frame[i : i + 1] for i in range(64)],
        }
        seconds = medians({name: (task.predict, rows) for name, rows in forms.items()})
        found |= {
            f"{name}, {variables} variables": seconds[name] / seconds["array"]
            for name in list(forms)[1:]
        }
    return found


def preprocessing() -> dict[str, float]:
    """Reading 15 numeric and 15 text columns, over the network's time on the same rows."""
    base = random_model(30, 2, 3).tasks[0]
    labels = tuple(f"label {i}" for i in range(10))
    columns = base.columns[:15] + tuple(Category(c.name, labels) for c in base.columns[15:])
    schema = replace(base, columns=columns)
    network = random_network(DEFAULT.architecture, schema.outputs.stop)
    predictor = predictor_of(native_task(Contents((network,), (schema,))))
    found = {}
    for rows in (1_024, 65_536):
        frame = pd.DataFrame(
            {
                c.name: RNG.choice(labels, rows) if c.size > 1 else RNG.normal(size=rows)
                for c in columns
            }
        )
        cells = predictor.read(frame)
        calls = {"network": (predictor.compiled().predictions, [np.asfortranarray(cells)])}
        for name, table in {"pandas": frame, "Arrow": pa.table(frame)}.items():
            calls[name] = (lambda given: list(predictor.reader.in_chunks(given)[1]), [table])
        seconds = medians(calls)
        found |= {
            f"{name}, {rows:,} rows": seconds[name] / seconds["network"] for name in list(calls)[1:]
        }
    return found


def many_tasks(count: int, variables: int) -> Contents:
    base = random_model(variables, 5, 3).tasks[0]
    size = base.outputs.stop
    tasks = tuple(replace(base, name=str(i), first_variable=size * i) for i in range(count))
    return Contents((random_network(DEFAULT.architecture, size * count),), tasks)


def export_megabytes() -> dict[str, float]:
    models = {n: random_model(n, 2, 3) for n in WIDTHS}
    return {
        f"{n} variables": len(task_graph(*m.networks, *m.tasks)) / 1e6 for n, m in models.items()
    }


def going_round() -> dict[str, float]:
    """One row for each task in turn. A mean, so that a task that compiles again counts."""
    found = {}
    for variables in (4, 30):
        model, row = (
            native_model(many_tasks(5_000, variables)),
            np.zeros(variables),
        )
        names = list(model)

        def go_round(some: list[str], model: tomrt.Model = model, row: np.ndarray = row) -> None:
            for name in some:
                model[name].predict(row)

        go_round(names)
        seconds = medians({count: (go_round, [names[:count]]) for count in (500, 5_000)})
        found |= {f"{n:,} tasks of {variables} variables": 1e6 * s / n for n, s in seconds.items()}
    return found


def fit_seconds() -> dict[str, float]:
    """On every core, with scikit-learn imported already."""
    found = {}
    for variables in (8, 30):
        frame = pd.DataFrame(RNG.standard_normal((500, variables))).add_prefix("x")
        table = Table("t", frame.assign(y=frame.x0 * frame.x1 > frame.x2), "y")
        runs = [timing.wall_clock(partial(fit, progress=False), [table]) for _ in range(3)]
        found[f"{variables} variables"] = statistics.median(runs)
    return found


def start_up() -> dict[str, float]:
    """Seconds from starting Python to one answer, with 120 tasks of 30 variables."""
    code = "import sys, tomrt; tomrt.load(sys.argv[1])['60'].predict([0.0] * 30)"
    with tempfile.TemporaryDirectory() as folder:
        write_checked_model(many_tasks(120, 30), Path(folder, "m.onnx"))
        command = [sys.executable, "-c", code, "m.onnx"]
        return medians(
            {"seconds": (lambda c: subprocess.run(c, cwd=folder, check=True), [command])}
        )


def compile_milliseconds() -> dict[str, float]:
    """A model's first task also packs the network's matrices, which the later ones share."""
    found = {}
    for variables in WIDTHS:
        contents, rounds = many_tasks(4, variables), []
        for _ in range(15):
            tasks = Predictors(contents, "native", Options(1)).values()
            rounds.append([timing.wall_clock(Predictor.compiled, task) for task in tasks])
        first, *later = 1e3 * np.median(rounds, axis=0)
        found[f"{variables} variables, the first task"] = first
        found[f"{variables} variables, a later one"] = statistics.fmean(later)
    return found


def memory_megabytes() -> dict[str, float]:
    """Beyond the input and the output."""
    task = native_task(random_model(8, 10, 3), threads=2)
    predictor_of(task).compiled()
    found = {}
    for rows in (1_000_000, 10_000_000):
        array = RNG.standard_normal((rows, 8), "f4")
        for name, given in {"array": array, "Arrow": pa.table(list(array.T), task.columns)}.items():
            peak = timing.peak_host_bytes(lambda given=given: task.predict(given))
            found[f"{name}, {rows:,} rows"] = (peak - 8 * rows) / 1e6
    return found


def main() -> None:
    args = parser(__doc__).parse_args()
    measures = {
        "matmul, share of the FMA peak": matmul_share_of_peak,
        "two threads against one": lambda: by_width(two_threads),
        "folded graph against fixed knots": lambda: by_width(partial(folded_graph, RampTask)),
        "folded graph against as published": lambda: by_width(partial(folded_graph, PublishedTask)),
        "one-task export, MB": export_megabytes,
        "going round the tasks, µs a call": going_round,
        "fit on 500 rows, seconds": fit_seconds,
        "one row, against a NumPy row": one_row_forms,
        "preprocessing, against the network": preprocessing,
        "start-up": start_up,
        "compile, ms": compile_milliseconds,
        "memory, MB": memory_megabytes,
    }
    results = {}
    for title, measure in measures.items():
        results[title] = {name: round(value, 3) for name, value in measure().items()}
        print(title, *(f"  {name}: {value}" for name, value in results[title].items()), sep="\n")
    save(args.results / "cpu_targets.json", results)


if __name__ == "__main__":
    main()
