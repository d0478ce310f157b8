import gzip
import json
import re
import select
import socket
import zlib
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import jsonschema
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tomrt
from tests import samples
from tests.server.serving import BIRD, ONE, served, serving, wait_for
from tests.systems import needs_shared_sockets
from tomrt.modelfile.reader import read_model
from tomrt.modelfile.writer import without_graph
from tomrt.server import request_limits
from tomrt.server.protocols import open_inference, rows_json
from tomrt.server.protocols.messages import RefusedError, TooLargeForNowError


def records(frame):
    return json.loads(frame.to_json(orient="records", double_precision=15))


@pytest.mark.parametrize("count", [0, 1, 7, 3_000])
def test_the_plain_route_answers_as_python_does(server, model, count):
    description = server.ask("/openapi.json")[1]["paths"]
    for name, make in (
        ("birds", samples.birds),
        ("meters", samples.meters),
        ("parts", samples.parts),
    ):
        rows, task = records(make(count)), model[name]
        status, found = server.ask(f"/predict/{name}", {"rows": rows})
        expected = task.predict(rows)
        if name == "parts":
            expected = [{"passed": p, "length": n} for p, n in zip(*expected.values(), strict=True)]
        assert (status, found["predictions"], found.get("classes")) == (
            200,
            list(expected),
            task.classes,
        )
        if name == "birds":
            assert found["probabilities"] == task.predict_proba(rows).tolist()
        route = description[f"/predict/{name}"]["post"]
        for document, part in (
            ({"rows": rows}, route["requestBody"]),
            (found, route["responses"]["200"]),
        ):
            if count < 10:
                jsonschema.validate(document, part["content"]["application/json"]["schema"])


def test_gaps_and_unseen_categories_are_unobserved(server):
    def ask(row, **more):
        return server.ask("/predict/birds", {"rows": [row], **more})[1]

    expected = ask(BIRD | {"island": None, "wing": None})
    assert ask(BIRD | {"island": float("nan"), "wing": float("nan")}) == expected
    assert ask({"ringed": 1, " Mass": "3000", "extra": [1]}, allow_missing=True) == expected
    unseen = ask(BIRD | {"island": "Atlantis", "wing": None})
    assert "1 in 'island'" in unseen.pop("warnings")[0] and unseen == expected
    assert sum(ask(dict.fromkeys(BIRD))["probabilities"][0]) == pytest.approx(1)


@pytest.mark.parametrize(
    ("path", "body", "status", "message"),
    [
        ("/predict/birds", {"rows": [BIRD, BIRD | {"wing": "secret"}]}, 400, "'wing', row 2"),
        (
            "/predict/birds",
            {"rows": [BIRD] * 999 + [BIRD | {"mass": 1e999}]},
            400,
            "'mass', row 1000",
        ),
        ("/predict/birds", {"rows": [BIRD | {"island": ["South"]}]}, 400, "'island', row 1"),
        ("/predict/birds", {"rows": [{"wing": 1}]}, 400, "no column 'island'"),
        ("/predict/birds", BIRD, 400, "no list of rows"),
        ("/predict/birds", '{"rows": [secret', 400, "not JSON"),
        ("/predict/birds", '{"rows": ' + "[" * 5_000 + "]" * 5_000 + "}", 400, "not JSON"),
        ("/predict/birds", {"rows": [{}] * (request_limits.ROWS + 1)}, 413, "at most 100,000"),
        ("/predict/birds", b" " * (request_limits.BODY_BYTES + 1), 413, "16 MiB"),
        ("/predict/birds", None, 405, "POST"),
        ("/predict/fish", ONE, 404, "no such route or task"),
        ("/v2/models/fish/ready", None, 404, "no such route or task"),
        ("/v2/models/birds/versions/2", None, 404, "no such route"),
        ("/v2/models/birds/infer", {"inputs": []}, 400, "'wing'"),
        *(
            (
                "/v2/models/meters/infer",
                {"inputs": [{"name": "x", "datatype": "FP64", "shape": [3, 2], "data": data}]},
                400,
                "nested unlike",
            )
            for data in ([[1, 2, 3], [4, 5, 6]], [[1, 2], [3, 4], 5, 6], [[1, 2, 3, 4, 5, 6]])
        ),
    ],
    ids=lambda value: ascii(value)[:24],
)
def test_bad_requests(server, path, body, status, message):
    found, answer = server.ask(path, body)
    assert found == status and message in answer["error"]
    assert "secret" not in server.log.read_text() and "meters" not in answer["error"]


def test_compressed_and_chunked_bodies_count_by_what_they_hold(server):
    zipped, body = {"Content-Encoding": "gzip"}, json.dumps(ONE).encode()
    expected = server.ask("/predict/birds", ONE)
    assert server.ask("/predict/birds", gzip.compress(body), zipped) == expected
    assert server.ask("/predict/birds", iter([body[:9], b" " * 50_000, body[9:]])) == expected
    assert server.ask("/predict/birds", gzip.compress(b" " * (20 << 20)), zipped)[0] == 413
    assert server.ask("/predict/birds", b"secret", zipped)[0] == 400
    assert server.ask("/predict/birds", gzip.compress(body)[:-5], zipped)[0] == 400
    assert (
        server.ask("/predict/birds", zlib.compress(body)[2:-4], {"Content-Encoding": "deflate"})
        == expected
    )


@pytest.mark.parametrize(
    ("head", "status"),
    [
        (b"secret nonsense", 400),
        (b"GET /v2 HTTP/1.1\r\nsecret header", 400),
        (b"GET /v2 HTTP/1.1\r\nX: " + b"secret" * 9_000, 400),
        (b"POST /predict/birds HTTP/1.1\r\nHost: x\r\nContent-Length: -1", 400),
        (b"POST /predict/birds HTTP/1.1\r\nHost: x\r\nContent-Length: 9", 400),
        (b"POST /predict/birds HTTP/1.1\r\nHost: x\r\nContent-Encoding: br", 415),
    ],
    ids=range(6),
)
def test_every_error_is_json(server, head, status):
    found, _, body = server.raw(head + b"\r\n\r\n").partition(b"\r\n\r\n")
    assert int(found.split()[1]) == status and list(json.loads(body)) == ["error"]
    assert "secret" not in server.log.read_text()


@pytest.mark.parametrize("rows", [1, 2_000])
def test_a_client_that_has_closed_its_sending_side_gets_every_answer(server, rows):
    body = json.dumps({"rows": [BIRD] * rows})
    request = "POST http://127.0.0.1/predict/birds?a=b HTTP/1.1\r\nHost: x\r\n"
    request += f"Content-Length: {len(body)}\r\n\r\n{body}"
    for count in (1, 3):
        assert server.raw(count * request.encode()).count(b'"predictions"') == count


def test_many_middling_requests_are_all_answered(server):
    with ThreadPoolExecutor(32) as pool:
        found = pool.map(
            lambda _: server.ask("/predict/birds", {"rows": [BIRD] * 300})[0], range(96)
        )
        assert set(found) == {200}


def test_everything_says_which_model_answered(server, model):
    checksum = model.checksum
    assert server.ask("/v2")[1]["checksum"] == checksum
    assert server.ask("/predict/birds", {"rows": [BIRD] * 300})[1]["checksum"] == checksum
    properties = server.ask("/v2/models/birds")[1]["properties"]
    assert properties["checksum"] == checksum and "accuracy" in properties["validation"]
    assert checksum.encode() in server.raw(b"GET /nothing HTTP/1.1\r\nHost: x\r\n\r\n")
    assert server.counter("tomrt_model_info", checksum=checksum) == 1


@pytest.mark.parametrize("copies", [1, 200])
def test_drift_is_counted_by_column(server, copies):
    def counts():
        pairs = [
            ("missing", "wing"),
            ("missing", "island"),
            ("unseen", "island"),
            ("out_of_range", "mass"),
        ]
        return np.array(
            [
                server.counter(f"tomrt_{kind}_cells_total", task="birds", column=c)
                for kind, c in pairs
            ]
        )

    before, odd = counts(), {"wing": None, "island": "Atlantis", "mass": 1e6}
    server.ask("/predict/birds", {"rows": [BIRD, BIRD | odd] * copies})
    assert (counts() - before).tolist() == [copies, 0, copies, copies]


CLIENT = """
import sys, numpy as np, tritonclient.http as triton, tomrt
from tritonclient.utils import InferenceServerException, np_to_triton_dtype
client, model = triton.InferenceServerClient(sys.argv[1]), tomrt.load(sys.argv[2], "native")
assert client.is_server_live() and client.is_server_ready() and client.is_model_ready("birds", "1")
assert not client.is_model_ready("fish")
assert "binary_tensor_data" in client.get_server_metadata()["extensions"]
assert client.get_model_config("birds")["input"][1]["data_type"] == "TYPE_STRING"
assert [m["name"] for m in client.get_model_repository_index()] == list(model)
counted = lambda: client.get_inference_statistics("parts")["model_stats"][0]["inference_count"]
before = counted()
described = client.get_model_metadata("birds")
assert [i["datatype"] for i in described["inputs"]] == ["FP64", "BYTES", "FP64", "BYTES"]
assert [o["shape"] for o in described["outputs"]] == [[-1], [-1, 3]]

def tensor(name, values, binary):
    found = triton.InferInput(name, list(values.shape), np_to_triton_dtype(values.dtype))
    return found.set_data_from_numpy(values, binary_data=binary)

for binary in (True, False):
    for copies in (1, 40, 2_000):
        rows = {"wing": np.array([np.nan, 24.5]), "island": np.array(["Île Nord", "West"], object),
                "mass": np.array([2500, 4000], "i4"), "ringed": np.array([True, False])}
        rows = {name: np.tile(values, copies) for name, values in rows.items()}
        inputs = [tensor(name, values[:, None], binary) for name, values in rows.items()]
        wanted = [triton.InferRequestedOutput(o["name"], binary) for o in described["outputs"]]
        found = client.infer("birds", inputs, outputs=wanted, request_id="r1")
        assert found.get_response()["id"] == "r1"
        labels = [x.decode() if binary else x for x in found.as_numpy("species")]
        assert labels == list(model["birds"].predict(rows))
        assert (found.as_numpy("species_probabilities") == model["birds"].predict_proba(rows)).all()
    x = np.random.default_rng(0).normal(size=(5, 9)).astype("f4")
    found = client.infer("parts", [tensor("x", x, binary)], request_compression_algorithm="deflate")
    assert all((found.as_numpy(t) == y).all() for t, y in model["parts"].predict(x).items())
    x[3, 2] = np.inf
    try:
        client.infer("parts", [tensor("x", x, binary)])
    except InferenceServerException as error:
        print(error.status(), error.message()[:18])
assert counted() == before + 10
assert "parts" in [m["name"] for m in client.get_inference_statistics()["model_stats"]]
"""


def test_nvidias_client_works_unchanged(server, model_path):
    printed = samples.python(CLIENT, f"127.0.0.1:{server.port}", model_path)
    assert printed == "400 column 'x2', row 4\n" * 2


LEAVES = st.none() | st.booleans() | st.integers(-1, 3) | st.floats() | st.integers()
WORDS = st.sampled_from([*BIRD, "FP64", "BYTES", "species", "binary_data_size", "name", "\ud800"])
JSON = st.recursive(
    LEAVES | WORDS,
    lambda x: st.lists(x, max_size=3) | st.dictionaries(WORDS, x, max_size=3),
    max_leaves=6,
)


@pytest.fixture(scope="module")
def birds(model_path):
    return served(model_path).task("birds")


@settings(max_examples=400)
@given(st.data(), JSON)
def test_any_change_to_a_request_gets_an_answer_or_a_refusal(birds, data, value):
    inputs = [
        {"name": n, "datatype": "BYTES", "shape": [1], "data": [c], "parameters": {}}
        for n, c in BIRD.items()
    ]
    outputs = [{"name": "species", "parameters": {}}]
    request = {
        "id": "",
        "inputs": inputs,
        "outputs": outputs,
        "parameters": {},
        "rows": [dict(BIRD)],
    }
    owner = data.draw(
        st.sampled_from([request, *inputs[:2], inputs[1]["parameters"], *outputs, *request["rows"]])
    )
    owner[data.draw(st.sampled_from([*owner] or ["binary_data_size"]))] = value
    for protocol in (rows_json, open_inference):
        try:
            cells, _, finish = protocol.parse(birds, json.dumps(request).encode(), None, True)
            reply = finish(birds.predictions(cells))
        except (tomrt.TomrtError, RefusedError, TooLargeForNowError):
            continue
        assert (reply.status, reply.rows) == (200, len(cells))


def test_slow_and_surplus_clients_are_turned_away_and_hold_up_nobody(model_path, tmp_path):
    tight = {"TRANSFER_SECONDS": 3, "HELD_BYTES": 150_000, "CONNECTIONS": 5}
    with serving(model_path, tmp_path / "log", "--backend", "onnxruntime", limits=tight) as server:
        # Clients that have left take no place.
        assert {server.ask("/v2/health/ready")[0] for _ in range(50)} == {200}
        large = [server.begin("/predict/birds", 100_000) for _ in range(2)]
        for connection in large:
            connection.sendall(b" " * 60_000)
        assert server.ask("/predict/birds", ONE)[0] == 200
        assert server.ask("/predict/birds", {"rows": [BIRD] * 1_000})[0] == 503
        heads = [socket.create_connection(("127.0.0.1", server.port)) for _ in range(4)]
        surplus, _, _ = select.select(heads[2:], [], [], 30)
        assert surplus[0].recv(12) == b"HTTP/1.1 503"
        heads[0].sendall(b"POST /pre")
        assert [slow.recv(12) for slow in (*large, heads[0])] == [b"HTTP/1.1 408"] * 3
        assert server.ask("/predict/birds", {"rows": [BIRD] * 1_000})[0] == 200
        for connection in large + heads:
            connection.close()


def test_a_swap_fails_no_request_and_sigterm_finishes_those_in_flight(model_path, tmp_path):
    path, contents = tmp_path / "m.onnx", read_model(model_path)
    path.write_bytes(model_path.read_bytes())
    birds = contents.tasks[0]
    renamed = replace(birds, targets=(replace(birds.targets[0], labels=("A", "G", "T")),))
    new = without_graph(replace(contents, tasks=(renamed,)))
    with serving(path, tmp_path / "log") as server, ThreadPoolExecutor(1) as pool:

        def answers_until_swapped():
            seen = []
            wait_for(
                lambda: (
                    seen.append(server.ask("/predict/birds", ONE)) or "A" in seen[-1][1]["classes"]
                )
            )
            return {(status, answer["predictions"][0]) for status, answer in seen}

        predictions = pool.submit(answers_until_swapped)
        server.ask("/v2")
        path.write_bytes(new[:-100])
        wait_for(lambda: "old model is still serving" in server.log.read_text())
        path.write_bytes(new)
        assert predictions.result() == {(200, "gull"), (200, "G")}
        swaps = [server.counter("tomrt_model_swaps_total", result=r) for r in ("taken", "refused")]
        assert swaps == [1, 1] and server.ask("/predict/meters", ONE)[0] == 404

        body = json.dumps(ONE).encode()
        with server.begin("/predict/birds", len(body)) as unfinished:
            server.ask("/v2")
            server.stop()
            wait_for(lambda: socket.socket().connect_ex(("127.0.0.1", server.port)))
            unfinished.sendall(body)
            assert b'"predictions":["G"]' in unfinished.makefile("rb").read()
        assert server.process.wait(30) == 0


@needs_shared_sockets
def test_workers_share_the_token_the_metrics_and_the_last_good_model(model_path, tmp_path):
    (path := tmp_path / "m.onnx").write_bytes(model_path.read_bytes())
    with serving(path, tmp_path / "log", "--workers", "2", TOMRT_TOKEN="s3") as server:
        token = {"Authorization": "Bearer s3"}
        assert server.ask("/v2/health/live")[0] == 200
        for headers in ({}, {"Authorization": "Bearer s"}, {"Authorization": "Bearer é"}):
            assert server.ask("/predict/birds", ONE, headers)[0] == 401
        with ThreadPoolExecutor(4) as pool:
            assert {
                *pool.map(lambda _: server.ask("/predict/birds", ONE, token)[0], range(40))
            } == {200}
        wait_for(lambda: server.counter("tomrt_rows_total", token, task="birds") == 40)
        assert server.counter("tomrt_request_seconds_count", token, task="birds") == 40
        contents = read_model(path)
        path.write_bytes(without_graph(replace(contents, tasks=contents.tasks[:1])))
        checksum = tomrt.load(path).checksum
        wait_for(lambda: server.log.read_text().count(f"is serving: {checksum}") == 2)
        path.write_bytes(b"damaged")
        wait_for(lambda: server.counter("tomrt_model_swaps_total", token, result="refused") == 1)
        for worker in server.children():
            worker.kill()
        for rows in (1, 300):
            found = server.ask("/predict/birds", {"rows": [BIRD] * rows}, token)[1]
            assert found["checksum"] == checksum
        wait_for(lambda: len(re.findall("worker [0-9]+ ended", server.log.read_text())) == 2)
    assert server.process.returncode == 0 and "Traceback" not in server.log.read_text()


def test_the_process_for_large_requests_is_replaced(server):
    (helper,) = server.children()
    helper.kill()
    wait_for(lambda: server.ask("/predict/birds", {"rows": [BIRD] * 300})[0] == 200)


def test_a_port_that_is_taken_gets_one_line(cli, server, model_path):
    taken = server.grpc_address.split(":")[1]
    assert "or --grpc-port" in cli("serve", model_path, "--port", 0, "--grpc-port", taken)[2]
    status, _, err = cli("serve", model_path, "--port", server.port)
    assert status == 1 and "Choose another --host or --port" in err


def test_a_family_and_its_members_are_served(family_path, tmp_path):
    model, rows = tomrt.load(family_path), samples.clinic(4, 300)[["age", "ward", "dose"]]
    expected = model["c4"].predict(rows)["stay"]
    mixed = rows.assign(seen=None, task="c4")
    with serving(family_path, tmp_path / "log", "--backend", "native") as server:
        for task, frame in (("c4", rows), ("risk_stay", mixed)):
            for count in (2, 300):  # The second goes to the process for large requests.
                _, answer = server.ask(
                    f"/predict/{task}", {"rows": frame[:count].to_dict("records")}
                )
                found = [row["stay"] for row in answer["predictions"]]
                np.testing.assert_allclose(found, expected[:count], rtol=1e-5)
        unknown_member = {"rows": mixed[:1].assign(task="new").to_dict("records")}
        assert "unknown tasks" in server.ask("/predict/risk_stay", unknown_member)[1]["warnings"][0]
        assert server.ask("/v2/models/risk_stay")[1]["inputs"][-1]["name"] == "task"


@pytest.mark.parametrize("count", [1, 40])
def test_both_protocols_explain(server, model, count):
    frame = samples.meters(count)
    expected = model["meters"].explain(frame)
    found = server.ask("/predict/meters", {"rows": frame.to_dict("records"), "explain": True})[1]
    assert found["explanation"]["columns"] == ["clock", "load"]
    np.testing.assert_array_equal(found["explanation"]["values"], expected.values)
    np.testing.assert_array_equal(found["explanation"]["base_values"], expected.base_values)
    cells = frame[["clock", "load"]].to_numpy().tolist()
    tensor = {"name": "x", "shape": [count, 2], "datatype": "FP64", "data": cells}
    body = {"inputs": [tensor], "parameters": {"explain": True}}
    outputs = {y["name"]: y for y in server.ask("/v2/models/meters/infer", body)[1]["outputs"]}
    assert outputs["reading_shap_values"]["data"] == expected.values.ravel().tolist()
    assert server.ask("/predict/meters", {"rows": [[1, 1]] * 50_001, "explain": True})[0] == 413
