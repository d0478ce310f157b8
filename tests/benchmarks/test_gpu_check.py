"""`make gpu-check`'s machinery, with the interpreter in place of a GPU."""

import json
import os
import time
from functools import partial

import pytest

from benchmarks import gpu_check, gpu_jobs
from tomrt.kernels.gpu import config


def stalls():
    yield None
    yield {"rows": config.ramp_config_for(32, "float16", 90).rows}
    time.sleep(600)


def crashes():
    raise RuntimeError("no kernel image")


@pytest.mark.slow
def test_later_jobs_use_the_winners_and_what_is_done_survives_a_late_one(tmp_path, monkeypatch):
    monkeypatch.setattr(gpu_check, "PREPARING_SHARE", 1)
    saved, save = [], gpu_check.save

    def stop_after_a_case(path, results):
        save(path, results)
        saved.append(json.loads(path.read_text()))
        if results["cases"]:
            monkeypatch.setattr(gpu_check, "seconds_to", lambda deadline: 0)

    monkeypatch.setattr(gpu_check, "save", stop_after_a_case)
    (tmp_path / "test_it.py").write_text("def test_it():\n    assert False\n")
    sweep = partial(gpu_jobs.sweep, "ramps", "float16", 32, 3, [{"rows": 16}, {"rows": 17}])
    jobs = [sweep, partial(crashes), partial(stalls)]
    gpu_check.check([[str(tmp_path / "test_it.py")]], jobs, 300, tmp_path / "gpu.json")
    assert [(len(s["tiles"]), len(s["cases"])) for s in saved[:4]] == [
        (0, 0),
        (1, 0),
        (2, 0),
        (2, 1),
    ]
    last = saved[-1]
    assert [outcome["passed"] for outcome in last["tests"].values()] == [False]
    assert "failed" in last["tiles"][1]
    assert last["tuned"] == {"ramps, sm_90, width 32, float16": {"rows": 16}}
    assert (last["cases"], last["unfinished"]) == ([{"rows": 16}], ["crashes()", "stalls()"])


def with_bad_peers(without=()):
    for peer, attempt in {"sound": int, "crashing": partial(os._exit, 1)}.items():
        if peer not in without:
            yield peer
            attempt()
    yield None
    yield {"without": without}


@pytest.mark.slow
def test_a_peer_that_crashes_does_not_take_its_case_along(tmp_path):
    results = gpu_check.check([], [partial(with_bad_peers)], 300, tmp_path / "gpu.json")
    assert (results["cases"], results["unfinished"]) == ([{"without": ("crashing",)}], [])


def test_the_fastest_right_tile_wins():
    records = [{"for": "a", "tile": n, "p50_us": us} for n, us in enumerate([5, 3, 4])]
    assert gpu_jobs.winners([*records, {"for": "b", "tile": 9, "failed": "wrong"}]) == {"a": 1}
