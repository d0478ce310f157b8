import os
import re
from importlib.util import find_spec

from tomrt.backends.gpu.driver import has_gpu

# Triton reads this once, when a kernel is defined.
if not has_gpu():
    os.environ["TRITON_INTERPRET"] = "1"

os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"
# So that the same training gives the same file.
os.environ["SOURCE_DATE_EPOCH"] = "1700000000"

import pytest
from hypothesis import settings

from tests import samples
from tests.forecast import panel
from tomrt.cli import main
from tomrt.export import to_onnx
from tomrt.training import Table, fit
from tomrt.training.teachers.soft_labels import Teachers

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


# Triton has no build for macOS.
HAS_TRITON = find_spec("triton") is not None
NEED_TRITON = ["kernels/test_film_sum.py", "kernels/test_gpu_compile.py"]
NEED_TRITON += ["backends/test_gpu.py", "backends/test_auto.py", "benchmarks/test_gpu_check.py"]
collect_ignore = [] if HAS_TRITON else NEED_TRITON


def pytest_runtest_setup(item):
    if not HAS_TRITON and re.search(r"\[.*triton", item.name):
        pytest.skip("needs Triton")
    if item.get_closest_marker("gpu") and not has_gpu():
        pytest.skip("needs a CUDA device")


@pytest.fixture(scope="session")
def trained():
    return fit(samples.tables(), steps=200, progress=False)


@pytest.fixture(scope="session")
def model_path(trained, tmp_path_factory):
    path = tmp_path_factory.mktemp("model") / "model.onnx"
    to_onnx(trained, path)
    return path


@pytest.fixture(scope="session")
def family():
    """Twelve clinics, one of them awkward in each way, beside a lone table."""
    tables = [Table(name, frame, ["risk", "stay"]) for name, frame in samples.clinics().items()]
    return fit(
        [*tables, Table("birds", samples.birds(60), "species")], steps=150, width=48, progress=False
    )


@pytest.fixture(scope="session")
def family_path(family, tmp_path_factory):
    path = tmp_path_factory.mktemp("family") / "model.onnx"
    to_onnx(family, path)
    return path


@pytest.fixture(scope="session")
def sales_path(tmp_path_factory):
    path = tmp_path_factory.mktemp("sales") / "model.onnx"
    return panel.trained(panel.PAST, path, task_column=["store", "item"], steps=300)


@pytest.fixture
def cli(capfd, tmp_path, monkeypatch):
    """Runs `tomrt` in an empty folder, and gives its exit status, output and errors."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        with pytest.raises(SystemExit) as stopped:
            main([str(argument) for argument in arguments])
        return stopped.value.code, *capfd.readouterr()

    return run


@pytest.fixture
def teachers(monkeypatch):
    """The name of each table that a teacher labels, as it does."""
    taught, right = [], Teachers.soft_labels

    def noted(self, *arguments):
        taught.append(self.dataset.schema.name)
        return right(self, *arguments)

    monkeypatch.setattr(Teachers, "soft_labels", noted)
    return taught
