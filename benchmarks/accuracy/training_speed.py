"""Rows per second of the default training step at width 128, against the paper's loop."""

import time
from dataclasses import replace

import numpy as np

from benchmarks.accuracy.tables import DATA_HELP
from benchmarks.common import parser, save
from benchmarks.papers.uci import load
from tomrt.base.display import text_table
from tomrt.schema.network import Architecture
from tomrt.training.default.recipes import DEFAULT
from tomrt.training.loop.objective import Objective
from tomrt.training.loop.optimise import optimise
from tomrt.training.loop.sampler import Examples
from tomrt.training.loop.schedule import LinearDecay
from tomrt.training.loop.untrained import new_model
from tomrt.training.paper.tom_training import PAPER
from tomrt.training.run.training_run import start_run

# Each recipe, and its steps in a round.
LOOPS = {
    "default": (replace(DEFAULT, architecture=replace(DEFAULT.architecture, width=128)), 60),
    "the paper's loop, at our depth and size": (
        replace(PAPER, architecture=Architecture(scaled_sum=False)),
        1,
    ),
    "the paper's loop, at its depth of 10": (PAPER, 1),
}
ROUNDS = 3


def rows_per_second(datasets: list, recipe: object, steps: int, seed: int) -> float:
    with start_run(seed, None, None, "cpu", False) as run:
        model = new_model(datasets, recipe.architecture, recipe)[0]
        criterion, rows = Objective(model, list(map(Examples.of, datasets)), recipe, run.rng), []
        for sampler in criterion.samplers:

            def counted(size: int, draw: object = sampler.draw) -> object:
                rows.append(len(drawn := draw(size)))
                return drawn

            sampler.draw = counted
        started = time.perf_counter()
        optimise(model, criterion, recipe, LinearDecay(steps, None))
        return sum(rows) / (time.perf_counter() - started)


def main() -> None:
    args = parser(__doc__, DATA_HELP).parse_args()
    datasets = [task.data for task in load(args.data)]
    rounds = [
        [rows_per_second(datasets, *loop, seed) for loop in LOOPS.values()]
        for seed in range(ROUNDS)
    ]
    speeds = dict(zip(LOOPS, np.median(rounds, axis=0).tolist(), strict=True))
    rows = [
        [name, f"{speed:,.0f}", f"{speeds['default'] / speed:.1f}"]
        for name, speed in speeds.items()
    ]
    print(text_table(["loop", "rows a second", "the default's lead"], rows))
    save(args.results / "training_speed.json", {"rows_per_second": speeds})


if __name__ == "__main__":
    main()
