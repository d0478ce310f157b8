"""What the benchmark checks and reports. No test here judges a speed."""

import json
import sys
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch

from tests import samples
from tomrt import TomrtError
from tomrt.bench import cases, contest, report, timing, workloads
from tomrt.bench.contest import Arena, Contender, Prepared, run_case
from tomrt.bench.peers import peers_of
from tomrt.bench.plot import draw_results
from tomrt.export.model_file import write_checked_model
from tomrt.kernels import reference
from tomrt.modelfile.contents import Contents

WORKLOAD = workloads.Workload(*samples.random_task([0, 0], width=8, depth=2))
FIXED = {"width": 8, "fixed_knots": True, "shared_decoder": True}
KNOTTED = workloads.Workload(*samples.random_task([0, 0], **FIXED))
EAGER = [
    f"eager PyTorch ({kind})" for kind in ("fixed knots", "fixed knots, sparse", "as published")
]
CPU = Arena("CPU", "float32", 1e9)


def contender(name, is_peer, error=0.0):
    def call(cells):
        return reference.predictions(WORKLOAD.folded, cells) + error

    return Contender(name, is_peer, 100, lambda rows: Prepared(call, np.asarray, call), is_peer)


def no_compiler():
    raise TomrtError("not now")


def test_a_wrong_answer_is_never_timed():
    case = run_case(WORKLOAD, 4, CPU, [contender("ours", False), contender("peer", True, 1e-3)], 0)
    assert [result["name"] for result in case["results"]] == ["ours"]
    assert "differ" in case["skipped"]["peer"]
    with pytest.raises(TomrtError, match="ours is wrong"):
        run_case(WORKLOAD, 4, CPU, [contender("ours", False, np.nan)], 0)


def test_figures_follow_from_the_clock_and_a_loss_is_shown(monkeypatch, tmp_path):
    monkeypatch.setattr(contest, "_MOST_FLOPS", 1)
    arena = replace(CPU, clock=lambda call, rows: 1e-3 if len(rows) == 1_024 else 4e-3)
    case = run_case(WORKLOAD, 2_048, arena, [contender("ours", False), contender("peer", True)], 0)
    ours, peer = case["results"]
    assert (ours["p50_us"], ours["rows_per_second"], ours["vs_best_peer"]) == (4_000, 512_000, 0.5)
    assert (ours["share_of_peak"], peer["p50_us"], peer["rows_timed"]) == (0.0512, 2_000, 1_024)
    results = {**cases.run_cases([], []), "cases": [{**case, "task": r"$\bad$"}]}
    assert "0.500x (slower)" in report.results_as_text(
        results
    ) and "~2,000" in report.results_as_text(results)
    draw_results(results, tmp_path / "chart.svg")
    assert r"$\bad$" in (tmp_path / "chart.svg").read_text()


def test_contenders_take_turns():
    order = []
    timing.interleave({name: (order.append, [name]) for name in "ab"}, 0)
    assert order == list("ab") * timing.ROUNDS


def test_peak_memory_sees_a_buffer_that_is_freed_again():
    peak = timing.peak_host_bytes(lambda: np.ones(10_000_000).sum())
    assert 70e6 < peak < 100e6 if sys.platform == "linux" else peak is None


@pytest.mark.slow
def test_the_command_times_a_models_own_task_beside_every_peer(cli):
    network, schema = samples.random_task([0, 2], [2, 0], width=8, depth=1)
    write_checked_model(Contents((network,), (schema,)), "m.onnx")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(cases, "DEFAULT_ROWS", (64,))
        patch.setattr("tomrt.bench.cases._DEFAULT_SECONDS", 1e9)
        status, out, _ = cli("bench", "m.onnx", "--json", "--plot", "chart.png")
    case = json.loads(out)["cases"][0]
    assert (status, case["task"], case["skipped"]) == (0, "task", {})
    names = [result["name"] for result in case["results"]]
    assert names == [
        "native",
        "onnxruntime",
        "eager PyTorch",
        "torch.compile",
        "onnxruntime, plain export",
    ]
    assert Path("chart.png").read_bytes().startswith(b"\x89PNG")


@torch.no_grad()
@pytest.mark.parametrize("columns", [[0, 3, 0], [2]])
def test_each_kind_of_peer_is_checked_against_its_own_function_and_named(columns):
    workload = workloads.Workload(*samples.random_task(columns, [2, 0], **FIXED))
    field = [kind.on_cpu(no_compiler)[0] for kind in peers_of(workload, 1)]
    times = iter([2.0, 4.0, 20.0] * timing.ROUNDS)
    case = run_case(workload, 5, replace(CPU, clock=lambda *_: next(times)), field, 0)
    found = [(r["name"], r["vs_best_peer"], r["vs_published"]) for r in case["results"]]
    assert found == list(zip(EAGER, [1, 0.5, 0.1], [10, 5, 1], strict=True))
    assert "as published run the" in report.results_as_text(
        {**cases.run_cases([], []), "cases": [case]}
    )


def test_each_peer_gets_the_chunk_that_is_best_for_it(monkeypatch):
    monkeypatch.setattr("tomrt.bench.peers.wall_clock", lambda call, rows: call(len(rows)))
    peers = peers_of(KNOTTED, 1)[0]
    for best in (64, 512):
        cost = partial(lambda rows, best: rows * (1 + abs(rows - best)), best=best)
        assert peers.best_chunk(lambda cost=cost: cost, np.asarray, 1_024) == best


def test_a_spent_budget_says_what_was_left_out():
    results = cases.run_cases([WORKLOAD], [1], budget=0, places=["CPU"])
    assert (results["cases"], results["notes"]) == (
        [],
        ["Time ran out with 1 tasks unfinished. --full times them all."],
    )


@pytest.mark.slow
@torch.no_grad()
def test_the_gpu_arenas_agree_on_their_answers():
    pytest.importorskip("triton")
    from tomrt.bench import gpu_contenders

    seen = set()
    for arena, contenders in gpu_contenders.arenas(KNOTTED, peers_of(KNOTTED, 1), no_compiler):
        case = run_case(KNOTTED, 3, arena, contenders, 0)
        names = {result["name"] for result in case["results"]}
        assert names >= (
            {"fused", "unfused"} if arena.sums_only else {"triton", "triton-full", *EAGER}
        )
        seen.add((arena.name, arena.precision))
    assert len(seen) == 6
