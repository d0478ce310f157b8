"""What a model of many tasks keeps in memory."""

from dataclasses import replace

import numpy as np

from tests import samples
from tomrt.backends.interface import Options
from tomrt.bench import timing
from tomrt.bench.synthetic import random_network
from tomrt.model import open_model
from tomrt.modelfile import Contents
from tomrt.network import Architecture


def many_tasks(count, width=128):
    schema = samples.schema_of([0], [2])
    shape = Architecture(width, fixed_knots=True, shared_decoder=True)
    tasks = tuple(replace(schema, name=str(i), first_variable=3 * i) for i in range(count))
    return Contents((random_network(shape, 3 * count),), tasks)


def test_tasks_of_one_network_share_its_core():
    model = open_model(many_tasks(300), "native", Options(1))
    core = 4 * 128 * 128 * 4
    peak = timing.peak_host_bytes(lambda: [task._compiled() for task in model.values()])
    assert peak < 300 * core / 2 and model["7"]._compiled().nbytes < core / 2


def test_going_round_more_tasks_than_fit_still_finds_most_of_them(monkeypatch):
    model, compiled = open_model(many_tasks(50, width=8), "native", Options(1)), []
    monkeypatch.setattr("tomrt.model.MODEL_MEMORY_BYTES", 45 * model["0"]._compiled().nbytes)
    for _ in range(10):
        for task in model.values():
            compiled.append(task._runner is None)
            task.predict([7.0])
    assert sum(task._runner is not None for task in model.values()) == 45
    assert 0 < np.mean(compiled[50:]) < 0.35
