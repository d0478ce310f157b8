"""Made-up tables with known rules, and networks of any shape."""

import os
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from tomrt import Model, backends
from tomrt.backends.interface import Options
from tomrt.bench.synthetic import random_network
from tomrt.compiler.fold import fold
from tomrt.compiler.probes import difference, probe_cells
from tomrt.model.predictors import Predictors
from tomrt.modelfile.contents import Contents
from tomrt.schema.fields import Category, Number, are_numbers
from tomrt.schema.network import EVEN_KNOTS, Architecture
from tomrt.schema.tasks import Schema
from tomrt.training import Table
from tomrt.training.data.dataset import prepare
from tomrt.training.models import eager
from tomrt.training.results.trained import contents_of

ROOT = Path(__file__).parents[1]


def birds(rows=300, seed=0):
    """Classes from numbers, a category and a boolean, with missing cells."""
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "wing": rng.normal(20, 4, rows).round(2),
            "island": rng.choice(["Île Nord", "South", "West"], rows),
            "mass": rng.integers(2_000, 6_000, rows),
            "ringed": rng.random(rows) < 0.5,
        }
    )
    frame["species"] = np.where(
        frame.island == "West", "tern", np.where(frame.wing > 20, "gull", "auk")
    )
    frame.loc[rng.random(rows) < 0.05, "wing"] = np.nan
    frame.loc[rng.random(rows) < 0.05, "island"] = None
    return frame


def numbered_birds(count):
    return birds(count).assign(id=[f"{i:06}" for i in range(count)])


def meters(rows=300, seed=1):
    """A number from a column of 1e9 plus small steps."""
    rng = np.random.default_rng(seed)
    steps, load = rng.random(rows), rng.normal(size=rows)
    return pd.DataFrame({"clock": 1e9 + steps, "load": load, "reading": 5e8 + 10 * steps + load})


def parts(rows=300, seed=2):
    """Two targets of different kinds."""
    x = np.random.default_rng(seed).normal(size=(rows, 9))
    frame = pd.DataFrame(x, columns=[f"x{i}" for i in range(9)])
    return frame.assign(passed=(x[:, 0] > 0).astype(int), length=3 * x[:, 1] - x[:, 2])


def linked(count=400, seed=0):
    """Any column tells the others."""
    t = np.random.default_rng(seed).uniform(-1, 1, count)
    side = np.where(t > 0, "R", "L")
    return pd.DataFrame({"a": t.round(3), "b": (50 - 10 * t).round(2), "side": side, "y": 2 * t})


def clinic(number, rows=25, seed=0):
    """One rule for all, and a level for each."""
    rng, level = np.random.default_rng([number, seed]), number % 5 - 2
    age, dose = rng.normal(50, 10, rows).round(1), rng.normal(size=rows).round(2)
    ward = rng.choice(["east", "west"], rows)
    stay = 10 + 2 * level + (age - 50) / 5 + dose + 2 * (ward == "east") + rng.normal(0, 0.3, rows)
    risk = np.where(dose + level / 2 > 0, "high", "low")
    return pd.DataFrame({"age": age, "ward": ward, "dose": dose, "risk": risk, "stay": stay})


def clinics(rows=25, seed=0):
    frames = {f"c{number}": clinic(number, rows, seed) for number in range(12)}
    frames["c1"] = frames["c1"].drop(columns="ward")
    frames["c2"] = frames["c2"].rename(columns={"age": "AGE", "stay": "Stay"}).iloc[:, ::-1]
    frames["c3"] = frames["c3"].assign(seen=pd.date_range("2024-01-01", periods=rows, freq="3D"))
    frames["c4"] = frames["c4"].assign(stay=lambda frame: 1_440 * frame.stay)  # In minutes.
    frames["c5"] = frames["c5"].assign(risk="low")
    frames["c7"] = frames["c7"][: rows if seed else 1]
    return frames


def stacked(frames):
    """As one table, with the family's spellings and its task column."""
    parts = (frame.rename(columns=str.lower).assign(task=name) for name, frame in frames.items())
    return pd.concat(parts, ignore_index=True)


def tables():
    return [
        Table("birds", birds(), "species"),
        Table("meters", meters(), "reading"),
        Table("parts", parts(), ["passed", "length"]),
    ]


def schema_of(column_sizes, target_sizes):
    """Size 0 is a number."""

    def field(name, size):
        if size:
            return Category(name, tuple(f"v{code}" for code in range(size)))
        return Number(name, centre=7.0, scale=2.0, low=-2.5, high=3.0)

    return Schema(
        "task",
        tuple(field(f"c{i}", size) for i, size in enumerate(column_sizes)),
        tuple(field(f"t{i}", size) for i, size in enumerate(target_sizes)),
    )


def random_task(column_sizes, target_sizes=(3,), **shape):
    schema = schema_of(column_sizes, target_sizes)
    shape.setdefault("knot_offsets", shape.get("fixed_knots", False))
    network = random_network(Architecture(embedding_size=8, **shape), schema.outputs.stop)
    if network.architecture.fixed_knots:
        # Some columns have few values, and so repeat their last knot.
        for variable, knots in enumerate(network.weights["knots"]):
            count = [16, 9, 3, 2, 15, 1, 5, 4, 16][variable % 9]
            knots[:] = knots[np.minimum(np.arange(16) + 8 - count // 2, 7 + count - count // 2)]
        network.weights["knots"][: len(schema.inputs)][~are_numbers(schema.columns)] = EVEN_KNOTS
    if network.architecture.knot_offsets:
        network.weights["offset_rows"][: len(schema.inputs)][~are_numbers(schema.columns)] = 0
    return network, schema


def several_networks(count=3):
    made = [random_task([0, 2], width=8 + i, depth=1 + i, fixed_knots=i != 1) for i in range(count)]
    tasks = tuple(replace(schema, name=str(i), network=i) for i, (_, schema) in enumerate(made))
    return Contents(tuple(network for network, _ in made), tasks)


def widened(trained, variables):
    """The trained weights, under a task with this many columns drawn from its embeddings."""
    parts = contents_of(trained).schema("parts")
    network, schema = contents_of(trained).network_of(parts), schema_of([0] * variables, [3])
    rng = np.random.default_rng(variables)
    rows = [*rng.choice(parts.inputs, variables), *parts.outputs]
    embeddings = network.weights["embeddings"][rows]
    embeddings = embeddings + rng.normal(0, 0.02, embeddings.shape)
    own = {name: weight[rows] for name, weight in network.variables.items()}
    return replace(
        network, weights={**network.weights, **own, "embeddings": embeddings.astype("f4")}
    ), schema


def model_of(contents, backend):
    return Model(Predictors(contents, backend, Options(1)))


def weights(trained):
    return np.concatenate([w.ravel() for w in contents_of(trained).initializers().values()])


def dataset(frame, target="y", **options):
    return prepare(Table("t", frame, target, **options), np.random.default_rng(0))


def runner(backend, task, threads=1, precision="float32"):
    return backends.open_named(backend, Options(threads, precision)).compile(task)


def gap_to_pytorch(network, schema, compile_task, row_counts):
    """The worst difference over batches of these sizes, with missing cells and one empty row."""
    task = fold(network, schema)
    predictions = compile_task(task).predictions
    cells = probe_cells(task, max(row_counts))
    cells[1:2] = np.nan
    expected = eager.eager_predictor(network, schema)(cells)
    return max(difference(task, predictions(cells[:rows]), expected[:rows]) for rows in row_counts)


def python(code, *arguments, cwd=None, **environment):
    """Run code in a fresh interpreter. A variable set to None is removed."""
    merged = {
        key: value for key, value in {**os.environ, **environment}.items() if value is not None
    }
    command = [sys.executable, "-c", code, *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, env=merged, cwd=cwd, timeout=500)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout
