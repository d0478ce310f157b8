"""The code blocks of the README and the tutorial run as they are written, but for the port."""

import io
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

import pandas as pd
import pytest

from tests import samples
from tests.systems import needs_signals

# They run in bash, whose process group is then killed. `make windows-check` runs the README apart.
pytestmark = needs_signals


def run_blocks(page, tmp_path):
    """What each one prints."""
    text = (samples.ROOT / page).read_text("utf-8")
    blocks = re.findall(r"```(sh|python)\n(.*?)```", text, re.DOTALL)
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = str(probe.getsockname()[1])
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    environment = os.environ | {"PATH": path, "no_proxy": "127.0.0.1"}
    printed = []
    for language, code in blocks:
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
    return printed


@pytest.mark.slow
def test_the_guide_to_scoring_a_risk(tmp_path):
    _, effects, _, scores = run_blocks("docs/guides/risk-scoring.md", tmp_path)
    assert effects.count("only rises") == effects.count("only falls") == 2
    assert "the class 'bad'" in scores and len(list(tmp_path.glob("*.png"))) == 2
    decisions = pd.read_csv(tmp_path / "decisions.csv")
    assert ((decisions.outcome == "bad") == (decisions.outcome_bad >= 0.2)).all()


def test_the_readme(tmp_path):
    forecasting, _, python = run_blocks("README.md", tmp_path)
    assert "learned 30 rows" in forecasting and 80 < float(python.strip("[]\n")) < 160
    decisions = pd.read_csv(tmp_path / "decisions.csv")
    assert "debt" in set(decisions.query("outcome == 'bad'").outcome_reason_1)


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("curl"), reason="needs curl")
def test_the_tutorial(tmp_path):
    _, training, forecasts, totals, serving, scores = run_blocks("docs/tutorial.md", tmp_path)
    assert "a family of 30 tasks" in training and "sold_q0.95" in forecasts
    easter = pd.read_csv(io.StringIO(totals), index_col="date").loc["2026-03-30"]
    assert easter.sold_holidays > 0.2 * easter.sold
    before, after = (json.loads(line) for line in serving.splitlines() if line.startswith("{"))
    assert before["checksum"] != after["checksum"] and before["predictions"] != after["predictions"]
    ours, last_value = map(float, re.findall(r"rmse +([0-9.]+)", scores)[:2])
    assert ours < 0.6 * last_value and len(list(tmp_path.glob("*.png"))) == 2
