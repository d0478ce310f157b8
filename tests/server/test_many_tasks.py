"""A family's members share one engine, and nothing grows with their number."""

import asyncio
import json
from dataclasses import replace

import numpy as np
import onnxruntime
import pytest

import tomrt
from tests import samples
from tests.server.serving import served
from tomrt.cells.rows import LATE, STALE, UNTIMED, RowCounts
from tomrt.export import to_onnx
from tomrt.export.task_graph import task_graph
from tomrt.modelfile.reader import read_model
from tomrt.modelfile.writer import without_graph
from tomrt.server import drift, request_limits
from tomrt.server.current_model import CurrentModel, ModelFile
from tomrt.server.metrics import Metrics
from tomrt.server.protocols import open_inference, openapi, rows_json
from tomrt.server.protocols.messages import Request
from tomrt.server.service import Service
from tomrt.training import remove


def service_of(path):
    return Service(
        CurrentModel(ModelFile(path, "native", 1, "float32").read()), None, Metrics(None)
    )


def asking(rows, **more):
    return Request(rows_json.parse, json.dumps({"rows": rows, **more}, default=str).encode())


def test_every_member_answers_as_in_python_and_in_one_batch(family_path):
    service, model = service_of(family_path), tomrt.load(family_path)
    frames = samples.clinics(3, seed=1)
    requests = [(name, frame.to_dict("records")) for name, frame in frames.items()]
    requests += [("c2", [requests[2][1][0] | {"AGE": cell}]) for cell in ("old", np.inf)]

    async def ask(requests):
        tasks = service.current.model.task
        futures = [service.batcher.reply(tasks(name), asking(rows)) for name, rows in requests]
        return await asyncio.gather(*futures, return_exceptions=True)

    assert [reply.shared for reply in asyncio.run(ask(requests[:12]))] == [False] + [True] * 11
    *replies, word, infinity = asyncio.run(ask(requests))
    assert "'AGE', row 1: 'old'" in str(word) and "'AGE', row 1: inf" in str(infinity)
    for (name, frame), reply in zip(frames.items(), replies, strict=True):
        risk, stay = model[name].predict(frame).items()
        found = json.loads(reply.body)["predictions"]
        assert [row[risk[0]] for row in found] == list(risk[1])
        np.testing.assert_allclose([row[stay[0]] for row in found], stay[1], rtol=1e-5)


def test_drift_goes_by_a_members_own_columns(family_path):
    task = served(family_path).task("c2")
    parsed = asking([{"AGE": 500, "ward": "north", "dose": None}]).parsed(task, True)
    tally = drift.odd_cells(task.engine, [parsed.cells])
    tally.update(drift.unseen_cells(task, parsed.counts))
    assert +tally == {("age", "out_of_range"): 1, ("ward", "unseen"): 1, ("dose", "missing"): 1}


def test_known_categories_take_no_room_in_the_metrics(family_path):
    counts = RowCounts()
    counts.unseen["ward"] += 0
    # Rows at odd times are no unseen cells of any column.
    counts.unseen |= {STALE: 1, UNTIMED: 2, LATE: 3}
    assert not drift.unseen_cells(served(family_path).task("c2"), counts)


def test_a_member_that_leaves_compiles_no_other_task_again(family_path, tmp_path):
    current = service_of(family_path).current
    old = current.model
    to_onnx(remove(family_path, "c6"), tmp_path / "m.onnx")
    current.take(replace(current.file, path=tmp_path / "m.onnx").read())
    assert current.model.task("birds").engine.runner is old.task("birds").engine.runner
    assert "c6" not in current.model
    parsed = asking(samples.clinic(9, 2).to_dict("records")).parsed
    before, after = (
        m.task("c9").predictions(parsed(m.task("c9"), True).cells) for m in (old, current.model)
    )
    assert (before == after).all()


def test_a_task_compiles_once_for_all_that_wait(model_path):
    service, calls = service_of(model_path), []
    engine = service.current.model.task("birds").engine
    engine.compiled = lambda: calls.append(1)

    async def ask():
        await asyncio.gather(*(service.compile(engine) for _ in range(16)))

    asyncio.run(ask())
    assert calls == [1]


def test_metrics_and_the_description_stay_small(family_path, tmp_path):
    contents = read_model(family_path)
    many = replace(
        contents.families[0].only([0] * 3_000), members=tuple(map("m{}".format, range(3_000)))
    )
    (path := tmp_path / "m.onnx").write_bytes(without_graph(replace(contents, families=(many,))))
    service = service_of(path)
    model, request = service.current.model, asking([{"age": None}], allow_missing=True)
    for task in map(model.task, many.members):
        service.counts.count(task.label, service.answer_now(task, request), 0.001)
    assert b'tomrt_missing_cells_total{column="age",task="risk_stay"} 3000' in service.counts.text()
    assert len(openapi.openapi_document(False, model)) < 100 * 3_000
    for number in range(2 * request_limits.LABELS):
        service.counts.count(f"lone{number}", service.answer_now(task, request), 0.001)
    assert service.counts.text().count(b"tomrt_rows_total{") == request_limits.LABELS + 1


def test_the_one_task_exports_tensors_are_taken(family_path):
    task, contents = served(family_path).task("c3"), read_model(family_path)
    schema = contents.schema("c3")
    session = onnxruntime.InferenceSession(task_graph(contents.network_of(schema), schema))
    feeds = {"age": [40.0, 60], "ward": ["east", ""], "dose": [0.0, 1], "seen": [19_750.5, np.nan]}

    def infer(feeds):
        inputs = [
            {
                "name": name,
                "datatype": "BYTES" if name == "ward" else "FP64",
                "shape": [2],
                "data": data,
            }
            for name, data in feeds.items()
        ]
        cells, _, finish = open_inference.parse(
            task, json.dumps({"inputs": inputs}).encode(), None, True
        )
        return {
            y["name"]: y["data"]
            for y in json.loads(finish(task.predictions(cells)).body)["outputs"]
        }

    np.testing.assert_allclose(infer(feeds)["stay"], session.run(["stay"], feeds)[0], rtol=1e-4)
    assert infer(feeds) == infer(feeds | {"seen": ["2024-01-28 12:00", ""]})
    with pytest.raises(tomrt.TomrtError, match="days since 1970"):
        infer(feeds | {"seen": [20240128, 0]})
