"""Other projects' own clients. `make ecosystem-check` installs them."""

import json
import os
import re
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

import tomrt
import tomrt.mlflow
from tests import samples
from tests.forecast.panel import LATER
from tests.server.serving import serving
from tomrt.backends import sessions
from tomrt.compiler.fold import fold
from tomrt.compiler.probes import probe_cells
from tomrt.demo.simulation import simulated_shops
from tomrt.export.model_file import write_checked_model
from tomrt.family.schemas import FamilySchema
from tomrt.modelfile.changes import assembled
from tomrt.modelfile.graph import inputs_for
from tomrt.modelfile.reader import read_model
from tomrt.schema.scaling import scale_cells, variable_values
from tomrt.server.protocols.grpc_messages import DESCRIPTORS

pytestmark = pytest.mark.slow

KSERVE = """
import asyncio, json, sys
import numpy as np
from kserve import InferenceGRPCClient, InferenceRESTClient, InferInput, InferRequest, RESTConfig

def request(binary):
    tensor = InferInput("x", [2, 9], "FP64")
    tensor.set_data_from_numpy(np.arange(18.0).reshape(2, 9) / 9, binary_data=binary)
    return InferRequest("parts", [tensor])

async def main():
    grpc, rest = InferenceGRPCClient(sys.argv[2]), InferenceRESTClient(RESTConfig(protocol="v2"))
    assert await grpc.is_server_ready() and await grpc.is_model_ready("parts")
    found = [await grpc.infer(request(binary)) for binary in (True, False)]
    found += [await rest.infer(sys.argv[1], request(binary), "parts") for binary in (True, False)]
    print(json.dumps([each.get_output_by_name("length").as_numpy().tolist() for each in found]))

asyncio.run(main())
"""
MLSERVER = """
import sys, urllib.request
import grpc, pandas as pd
from mlserver.codecs import PandasCodec
from mlserver.grpc import converters, dataplane_pb2_grpc
from mlserver.types import InferenceResponse

frame = pd.read_csv(sys.argv[3]).drop(columns="species").fillna({"island": ""})
frame = frame.astype({"island": object})
body = PandasCodec.encode_request(frame, use_bytes=False).model_dump_json().encode()
with urllib.request.urlopen(f"{sys.argv[1]}/v2/models/birds/infer", body) as response:
    found = PandasCodec.decode_response(InferenceResponse.model_validate_json(response.read()))
stub = dataplane_pb2_grpc.GRPCInferenceServiceStub(grpc.insecure_channel(sys.argv[2]))
request = PandasCodec.encode_request(frame.dropna())
answer = stub.ModelInfer(converters.ModelInferRequestConverter.from_types(request, "birds"))
again = PandasCodec.decode_response(converters.ModelInferResponseConverter.to_types(answer))
assert again.species_gull.tolist() == found.species_gull[frame.dropna().index].tolist()
print(found.to_json(double_precision=15))
"""
HEALTH = """
import json, sys, grpc
from grpc_health.v1.health_pb2 import HealthCheckRequest, HealthCheckResponse
from grpc_health.v1.health_pb2_grpc import HealthStub
status = HealthStub(grpc.insecure_channel(sys.argv[2])).Check(HealthCheckRequest()).status
print(json.dumps(HealthCheckResponse.ServingStatus.Name(status)))
"""
OPENVINO = """
import numpy, openvino
model = openvino.Core().compile_model("m.onnx", "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
print(model(dict(numpy.load("feed.npz")))[0].tolist())
"""
SPARK = """
import sys
import pyarrow, tomrt
from pyspark.sql import SparkSession

spark = SparkSession.builder.master("local[2]").config("spark.driver.host", "127.0.0.1")
spark = spark.config("spark.driver.bindAddress", "127.0.0.1")
spark = spark.config("spark.ui.enabled", False).getOrCreate()
spark.read.parquet("source.parquet").write.partitionBy("shop").parquet("rows")
{example}
"""


def installed(name):
    if not (folder := samples.ROOT / "build" / name).exists():
        pytest.skip("needs `make ecosystem-check`")
    return folder


def printed(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stderr[-3_000:]
    return done.stdout


def client(name, code, model_path, folder, *arguments):
    python = installed(name) / "bin" / "python"
    with serving(model_path, folder / "log", "--grpc-port", "0") as server:
        addresses = f"http://127.0.0.1:{server.port}", server.grpc_address
        return json.loads(printed(python, "-c", code, *addresses, *arguments, cwd=folder))


def test_kserves_client(model_path, tmp_path):
    expected = tomrt.load(model_path)["parts"].predict(np.arange(18.0).reshape(2, 9) / 9)["length"]
    assert client("kserve", KSERVE, model_path, tmp_path) == [expected.tolist()] * 4


def test_mlservers_pandas_codec(model_path, tmp_path):
    frame, task = samples.birds(60), tomrt.load(model_path)["birds"]
    frame.to_csv(tmp_path / "birds.csv", index=False)
    found = pd.DataFrame(client("mlserver", MLSERVER, model_path, tmp_path, "birds.csv"))
    assert found.species.tolist() == task.predict(frame).tolist()
    np.testing.assert_allclose(found.iloc[:, 1:], task.predict_proba(frame), atol=1e-12)


def test_the_manuals_spark_example(cli):
    paths = {"PYTHONPATH": str(installed("pyspark")), "PYSPARK_PYTHON": sys.executable}
    frame = simulated_shops(6, 20).to_pandas().reset_index(names="id")
    frame.to_parquet("source.parquet")
    flags = "--task-column", "shop", "--drop", "id", "--steps", 20
    assert cli("train", "sales=source.parquet:sold", *flags)[0] == 0
    manual = (samples.ROOT / "docs" / "files.md").read_text()
    example = re.search(r"Spark.*?```python\n(.*?)```", manual[manual.index("On Spark") :], re.S)[1]
    printed(sys.executable, "-c", SPARK.format(example=example), env=os.environ | paths)
    assert cli("predict", "model.onnx", "rows", "--keep", "id", "-o", "ours")[0] == 0
    assert cli("train", "rows:sold", *flags, "-o", "again.onnx")[0] == 0
    assert sorted(tomrt.load("again.onnx")) == sorted(tomrt.load("model.onnx"))
    for folder in ("answers", "ours"):
        found = pd.read_parquet(folder).sort_values("id").sold
        np.testing.assert_allclose(
            found, tomrt.load("model.onnx")["sales"].predict(frame), rtol=1e-6
        )


def test_openvino_runs_every_network_and_member(family_path, tmp_path):
    python, path = installed("openvino") / "bin" / "python", tmp_path / "m.onnx"
    lone = samples.several_networks(6)
    families = read_model(family_path)
    contents = assembled(
        lone.networks, lone.tasks, [(families.network_of(f.shared), f) for f in families.families]
    )
    write_checked_model(contents, path)
    session = sessions.start(path.read_bytes(), 1)
    for task in (*contents.tasks, FamilySchema.of(contents.families[0])):
        cells = probe_cells(fold(contents.network_of(task), task), 30)
        values = variable_values(task.columns, scale_cells(task.columns, cells))
        np.savez(tmp_path / "feed.npz", **(feed := inputs_for(contents, task, values)))
        found = json.loads(printed(python, "-c", OPENVINO, cwd=tmp_path))
        np.testing.assert_allclose(found, session.run(None, feed)[0], atol=1e-3)


def test_mlflow_serves_a_model_from_a_fresh_environment(sales_path, tmp_path):
    installed("openvino")  # It stands for a machine that may install packages.
    tomrt.mlflow.save_model(sales_path, tmp_path / "m")
    printed(sys.executable, "-m", "venv", tmp_path / "fresh")
    python, week = tmp_path / "fresh" / "bin" / "python", LATER[0].drop(columns="sold")
    printed(python, "-m", "pip", "install", "-q", "-r", "requirements.txt", cwd=tmp_path / "m")
    rows = week.astype({"date": "M8[ns]"}).to_json(orient="split")
    (tmp_path / "rows.json").write_text(f'{{"dataframe_split": {rows}}}')
    command = "models predict -m m -i rows.json -o out.json --env-manager local".split()  # noqa: SIM905
    path = {"PATH": f"{python.parent}{os.pathsep}{os.environ['PATH']}"}
    printed(python, "-m", "mlflow", *command, cwd=tmp_path, env=os.environ | path)
    found = pd.DataFrame(json.loads((tmp_path / "out.json").read_text())["predictions"])
    np.testing.assert_allclose(found.sold, tomrt.load(sales_path)["sales"].predict(week))


def test_grpcs_own_health_client(model_path, tmp_path):
    assert client("protoc", HEALTH, model_path, tmp_path) == "SERVING"


def test_the_descriptors_are_those_of_the_proto_file(tmp_path):
    arguments = f"-I{DESCRIPTORS.parent}", f"-o{tmp_path / 'new'}", "messages.proto"
    printed(installed("protoc") / "bin" / "python", "-m", "grpc_tools.protoc", *arguments)
    assert (tmp_path / "new").read_bytes() == DESCRIPTORS.read_bytes(), "run `make messages`"
