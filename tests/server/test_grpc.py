"""gRPC, through NVIDIA's client."""

import sys
import threading

import grpc
import numpy as np
import pytest

from tests.server.serving import serving, wait_for
from tomrt.server import request_limits

try:
    import tritonclient.grpc as triton
except (ImportError, RuntimeError):
    pytest.skip("NVIDIA's client needs a recent grpcio", allow_module_level=True)
from tritonclient.grpc import service_pb2, service_pb2_grpc
from tritonclient.utils import InferenceServerException, np_to_triton_dtype


@pytest.fixture(scope="module")
def client(server):
    with triton.InferenceServerClient(server.grpc_address) as found:
        yield found


def tensor(name, values):
    found = triton.InferInput(name, list(values.shape), np_to_triton_dtype(values.dtype))
    return found.set_data_from_numpy(values)


def refusal(call, *arguments, **options):
    with pytest.raises(InferenceServerException) as caught:
        call(*arguments, **options)
    return caught.value.status().removeprefix("StatusCode."), caught.value.message()


def test_descriptions(client, model):
    assert (
        client.is_server_live() and client.is_server_ready() and client.is_model_ready("birds", "1")
    )
    assert not client.is_model_ready("fish") and client.get_server_metadata().name == "tomrt"
    assert [list(y.shape) for y in client.get_model_metadata("birds").outputs] == [[-1], [-1, 3]]
    config = client.get_model_config("parts", as_json=True)["config"]
    assert config["input"][0] == {"name": "x0", "data_type": "TYPE_FP64", "dims": ["-1"]}
    assert (
        config["output"][1]["dims"] == ["-1", "2"]
        and config["output"][0]["data_type"] == "TYPE_INT64"
    )
    assert [entry.name for entry in client.get_model_repository_index().models] == list(model)


@pytest.mark.parametrize("copies", [1, 2_000])
def test_answers_are_pythons(client, model, copies):
    rows = {
        "wing": np.array([np.nan, 24.5]),
        "island": np.array(["Île Nord", "Atlantis"], object),
        "mass": np.array([2500, 4000], "i4"),
        "ringed": np.array([True, False]),
    }
    rows = {name: np.tile(values, copies) for name, values in rows.items()}
    before = client.get_inference_statistics("birds").model_stats[0].inference_count
    inputs = [tensor(*pair) for pair in rows.items()]
    found = client.infer("birds", inputs, request_id="r1", compression_algorithm="gzip")
    with pytest.warns(UserWarning):
        assert (found.as_numpy("species_probabilities") == model["birds"].predict_proba(rows)).all()
    response = found.get_response()
    assert (response.id, response.parameters["checksum"].string_param) == ("r1", model.checksum)
    assert "'island'" in response.parameters["warning"].string_param
    assert (
        client.get_inference_statistics("birds").model_stats[0].inference_count
        == before + 2 * copies
    )


def test_typed_contents_and_bfloat16(server, model):
    x = np.arange(9, dtype="f4") / 4
    stub = service_pb2_grpc.GRPCInferenceServiceStub(grpc.insecure_channel(server.grpc_address))
    typed = {"name": "x", "datatype": "FP32", "shape": [1, 9], "contents": {"fp32_contents": x}}
    found = stub.ModelInfer(service_pb2.ModelInferRequest(model_name="parts", inputs=[typed]))
    expected = model["parts"].predict(x)["length"]
    assert found.outputs[2].contents.fp64_contents[0] == expected
    halves = {"name": "x", "datatype": "BF16", "shape": [1, 9]}
    raw = [x.view("u2")[1::2].tobytes()]
    found = stub.ModelInfer(
        service_pb2.ModelInferRequest(model_name="parts", inputs=[halves], raw_input_contents=raw)
    )
    assert np.frombuffer(found.raw_output_contents[2]) == expected


def test_refusals(client):
    def infer(name, values, **options):
        return refusal(client.infer, name, [tensor("x", values)], **options)

    assert infer("fish", np.zeros((1, 9))) == (
        "NOT_FOUND",
        "no such route or task. Check its spelling.",
    )
    status, message = infer("parts", np.full((1, 9), np.inf))
    assert status == "INVALID_ARGUMENT" and "'x0', row 1" in message
    assert infer("parts", np.zeros((request_limits.ROWS + 1, 9), "i1"))[0] == "RESOURCE_EXHAUSTED"
    for compression in (None, "gzip"):
        huge = np.zeros((1, request_limits.BODY_BYTES // 4))
        assert infer("parts", huge, compression_algorithm=compression)[0] == "RESOURCE_EXHAUSTED"


def test_the_token_holds_for_every_worker(model_path, tmp_path):
    flags = "--grpc-port", "0", "--workers", "2"
    with (
        serving(model_path, tmp_path / "log", *flags, TOMRT_TOKEN="s3") as server,
        triton.InferenceServerClient(server.grpc_address) as client,
    ):
        assert client.is_server_live()
        inputs = [tensor("x", np.zeros((1, 9)))]
        assert refusal(client.infer, "parts", inputs)[0] == "UNAUTHENTICATED"
        assert refusal(client.get_model_repository_index)[0] == "UNAUTHENTICATED"
        found = client.infer("parts", inputs, headers={"authorization": "Bearer s3"})
        assert found.as_numpy("length").shape == (1,)
    assert server.process.returncode == 0 and "Traceback" not in server.log.read_text()
    assert ("so one runs, not 2" in server.log.read_text()) == (sys.platform != "linux")


def test_stalled_senders_hold_up_nobody_and_their_deadlines_count(server, client):
    release, channel = threading.Event(), grpc.insecure_channel(server.grpc_address)

    def stalled():
        release.wait(60)
        yield b""

    call = channel.stream_unary("/inference.GRPCInferenceService/ModelInfer")
    before = server.counter("tomrt_requests_total", status="408")
    calls = [call.future(stalled()) for _ in range(3 * request_limits.ARRIVING_MESSAGES)]
    try:
        with pytest.raises(grpc.RpcError):
            call(stalled(), timeout=0.3)
        found = client.infer("parts", [tensor("x", np.zeros((1, 9)))], client_timeout=20)
        assert found.as_numpy("length").shape == (1,) and not calls[-1].done()
        wait_for(lambda: server.counter("tomrt_requests_total", status="408") > before)
        assert calls[0].exception(30).code() == grpc.StatusCode.DEADLINE_EXCEEDED
        wait_for(lambda: server.counter("tomrt_requests_total", status="408") == before + 34)
    finally:
        release.set()


def test_the_standard_health_check(server):
    channel, other = grpc.insecure_channel(server.grpc_address), b"\x0a\x05other"
    check = channel.unary_unary("/grpc.health.v1.Health/Check")
    watch = channel.unary_stream("/grpc.health.v1.Health/Watch")
    assert check(b"") == next(watch(b"")) == b"\x08\x01" and next(watch(other)) == b"\x08\x03"
    with pytest.raises(grpc.RpcError, match="NOT_FOUND"):
        check(other)


def test_statistics_have_every_field_of_the_extension(server, client):
    client.infer("parts", [tensor("x", np.zeros((1, 9)))])
    (found,) = server.ask("/v2/models/parts/stats")[1]["model_stats"]
    assert set(found) >= set(service_pb2.ModelStatistics.DESCRIPTOR.fields_by_name)
    assert set(found["inference_stats"]) == set(
        service_pb2.InferStatistics.DESCRIPTOR.fields_by_name
    )
    own = client.get_inference_statistics("parts").model_stats[0].inference_stats
    assert own.compute_infer == own.success and own.queue.count == own.success.count > 0
