import shutil

import pytest

import tomrt


@pytest.fixture
def own_path(sales_path, tmp_path):
    return shutil.copy(sales_path, tmp_path / "model.onnx")


@pytest.fixture
def model(own_path):
    return tomrt.load(own_path, "native", 1)
