"""What a loaded model keeps in memory, and how it travels."""

import pickle
from dataclasses import replace

import numpy as np
import psutil

import tomrt
import tomrt.dask
from tests import samples
from tomrt.base.system import trim_heap
from tomrt.bench.synthetic import random_network
from tomrt.model.task import predictor_of
from tomrt.modelfile.contents import Contents
from tomrt.schema.network import Architecture


def many_tasks(count, width=128):
    schema = samples.schema_of([0], [2])
    shape = Architecture(width, fixed_knots=True, shared_decoder=True)
    tasks = tuple(replace(schema, name=str(i), first_variable=3 * i) for i in range(count))
    return Contents((random_network(shape, 3 * count),), tasks)


def test_tasks_of_one_network_share_its_core():
    model = samples.model_of(many_tasks(300), "native")
    core = 4 * 128 * 128 * 4
    trim_heap()
    before = psutil.Process().memory_info().rss
    for task in model.values():
        predictor_of(task).compiled()
    grown = psutil.Process().memory_info().rss - before
    assert grown < 300 * core / 2 and predictor_of(model["7"]).compiled().nbytes < core / 2


def test_going_round_more_tasks_than_fit_still_finds_most_of_them(monkeypatch):
    model, compiled = samples.model_of(many_tasks(50, width=8), "native"), []
    monkeypatch.setattr(
        "tomrt.model.predictors.MODEL_MEMORY_BYTES", 45 * predictor_of(model["0"]).compiled().nbytes
    )
    for _ in range(10):
        for task in model.values():
            compiled.append(predictor_of(task).runner is None)
            task.predict([7.0])
    assert sum(predictor_of(task).runner is not None for task in model.values()) == 45
    assert 0 < np.mean(compiled[50:]) < 0.35


def test_a_task_that_is_sent_twice_compiles_once(model_path):
    task, frame = tomrt.load(model_path, "native", 1)["birds"], samples.birds(9)
    first, second = (pickle.loads(pickle.dumps(task)) for _ in range(2))
    assert first is second and first is not task
    np.testing.assert_array_equal(first.predict_proba(frame), task.predict_proba(frame))
