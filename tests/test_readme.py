"""The README's code blocks run as they are written, but for the port."""

import json
import os
import re
import shutil
import signal
import socket
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest

from tests import samples

BLOCKS = re.findall(
    r"```(sh|python)\n(.*?)```", (samples.ROOT / "README.md").read_text(), re.DOTALL
)


@pytest.mark.skipif(not shutil.which("curl"), reason="needs curl")
def test_the_readme(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = str(probe.getsockname()[1])
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    environment = os.environ | {"PATH": path, "no_proxy": "127.0.0.1"}
    printed = []
    for language, code in BLOCKS:
        program = ["bash", "-e"] if language == "sh" else [sys.executable]
        command = [*program, "-c", code.replace("8000", port)]
        with subprocess.Popen(
            command,
            cwd=tmp_path,
            env=environment,
            stdout=subprocess.PIPE,
            text=True,
            start_new_session=True,
        ) as block:
            try:
                assert block.wait(300) == 0, code
            finally:
                with suppress(ProcessLookupError):
                    os.killpg(block.pid, signal.SIGKILL)
            printed.append(block.stdout.read())
    assert len((tmp_path / "predictions.csv").read_text().splitlines()) == 41
    (served,) = json.loads(printed[2])["predictions"]
    assert float(printed[1].strip("[]\n")) == pytest.approx(served) and 100 < served < 300
