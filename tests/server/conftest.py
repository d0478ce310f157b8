import pytest

import tomrt
from tests.server.serving import serving


@pytest.fixture(scope="session")
def model(model_path):
    return tomrt.load(model_path, "native")


@pytest.fixture(scope="session")
def server(model_path, tmp_path_factory):
    log = tmp_path_factory.mktemp("log") / "log"
    with serving(model_path, log, "--backend", "native", "--grpc-port", "0") as found:
        yield found
