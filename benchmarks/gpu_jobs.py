"""What `gpu_check` times. A job compiles, yields None, and then yields what it measures.

While it compiles, it yields the name of each peer before it tries that peer.
"""

import statistics
import tempfile
import time
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import torch

import tomrt
from tomrt.backends.gpu.backend import find_device
from tomrt.base.errors import TomrtError, first_line
from tomrt.bench import gpu_contenders, timing
from tomrt.bench.contest import run_case
from tomrt.bench.peers import peers_of
from tomrt.bench.synthetic import random_model, random_network
from tomrt.bench.workloads import of_model
from tomrt.compiler.fold import fold
from tomrt.compiler.probes import TOLERANCES, difference, probe_cells
from tomrt.demo.simulation import simulated_sales
from tomrt.export import to_onnx
from tomrt.kernels import reference
from tomrt.kernels.gpu import config, launch
from tomrt.schema.network import Architecture
from tomrt.training import Table, fit

Job = partial[Iterator[dict | str | None]]

_RAMP_SETTINGS = ("rows", "warps", "chunk", "columns", "stages", "core_stages")
_RAMP_TILES = [
    *((128, 8, 128, 32, stages, core) for stages, core in [(3, 2), (3, 1), (2, 1), (4, 2)]),
    *((64, 4, 128, 32, stages, core) for stages, core in [(3, 2), (3, 1), (2, 1)]),
    *((128, 8, 128, 16, 3, 2), (128, 8, 64, 32, 3, 1), (64, 4, 64, 16, 3, 1)),
    *((64, 8, 64, 32, 3, 1), (32, 8, 64, 32, 3, 1)),
]
# Without the chunk, which is the whole width.
_NARROW_RAMP_TILES = [
    *((rows, warps, 32, 3, 2) for rows, warps in [(64, 4), (128, 4), (128, 8), (256, 8)]),
    *((64, 4, 32, stages, 1) for stages in (1, 2, 4)),
]
_CALLS = 10
_DIRECT_TILES = [(64, 8, 128), (64, 4, 128), (64, 8, 64), (128, 8, 128), (32, 8, 64), (32, 4, 64)]


def tiles_of(kernel: str, width: int) -> list[dict]:
    if kernel == "direct":
        return [dict(zip(_RAMP_SETTINGS[:3], tile, strict=True)) for tile in _DIRECT_TILES]
    narrow = [(rows, warps, width, *rest) for rows, warps, *rest in _NARROW_RAMP_TILES]
    tiles = _RAMP_TILES if width == 128 else narrow
    return [dict(zip(_RAMP_SETTINGS, tile, strict=True)) for tile in tiles]


def sweep(
    kernel: str, precision: str, width: int, rows: int, tiles: Sequence[dict]
) -> Iterator[dict | None]:
    """At 30 columns. A tile is timed only if it compiles and gives the right answers."""
    device, on_ramps = find_device()[0], kernel == "ramps"
    capability, (schema,) = config.capability_of(device), random_model(30, 2, 3).tasks
    shape = Architecture(width, shared_decoder=True, fixed_knots=on_ramps)
    task = fold(random_network(shape, schema.outputs.stop), schema)
    choose = config.ramp_config_for if on_ramps else config.config_for
    pack = launch.on_ramps if on_ramps else partial(launch.direct, tables=None)
    default, cells = choose(width, precision, capability), probe_cells(task, rows)
    picked = slice(None, None, 1 + rows // 100)
    expected, sent = reference.predictions(task, cells[picked]), torch.from_numpy(cells).to(device)
    records, calls = [], {}
    for index, tile in enumerate(tiles):
        records.append({"for": config.tuned_key(kernel, default, capability), "tile": tile})
        try:
            call = pack(task, replace(default, **tile), device).run
            error = difference(task, call(sent).cpu().numpy()[picked], expected)
        except Exception as failure:  # A tile may need more shared memory than there is.
            records[-1]["failed"] = first_line(failure)
            continue
        if error <= TOLERANCES[precision]:
            calls[index] = (call, [sent])
        else:
            records[-1]["failed"] = f"its predictions differ by {error:.2g}"
    yield None

    def back_to_back(call: timing.Call, given: torch.Tensor) -> float:
        """So that each launch hides behind the kernel before it."""
        wait = torch.get_device_module(device).synchronize
        return timing.wall_clock(lambda x: ([call(x) for _ in range(_CALLS)], wait()), given)

    for index, times in timing.interleave(calls, 0.1, back_to_back).items():
        records[index]["p50_us"] = round(1e6 * statistics.median(times) / _CALLS, 1)
    yield from records


def winners(records: Sequence[dict]) -> dict[str, dict]:
    timed = sorted((r for r in records if "p50_us" in r), key=lambda r: -r["p50_us"])
    return {record["for"]: record["tile"] for record in timed}


@torch.no_grad()
def cases(
    variables: int,
    outputs: int,
    rows: int,
    width: int,
    precision: str,
    compile_until: float,
    without: Collection[str] = (),
) -> Iterator[dict | str | None]:
    """`tomrt bench`'s GPU cases for one shape, `without` the peers that ended an earlier try."""

    def may_compile() -> None:
        if time.monotonic() > compile_until:
            raise TomrtError("no time was left to compile it")

    (workload,) = of_model(random_model(variables, outputs, 3, width))
    device = find_device()[0]
    arenas = [
        (arena, [contender for contender in field if contender.name not in without])
        for arena, field in gpu_contenders.arenas(workload, peers_of(workload, 1), may_compile)
        if arena.precision == precision
    ]
    # Only the peers: tomrt's own kernels wait for the sweep's winners.
    for peer in (contender for _, field in arenas for contender in field if contender.is_peer):
        yield peer.name
        with suppress(Exception):  # It will fail again in its case, which says why.
            entry = peer.prepare(rows)
            entry.call(entry.convert(probe_cells(workload.folded, rows, missing=0)))
        # After a fault on the device this raises, and nothing in the process can use it again.
        torch.get_device_module(device).synchronize()
    torch.cuda.empty_cache()
    yield None
    peak = gpu_contenders.peak_flops(device, precision)
    for arena, field in arenas:
        found = run_case(workload, rows, replace(arena, peak_flops=peak), field, 0.1)
        found["skipped"] |= dict.fromkeys(without, "it crashed its process or hung")
        yield found


def forecaster(rows: int) -> Iterator[dict | None]:
    """`predict` from an Arrow table in host memory, beside `native` on every core."""
    sales = simulated_sales(10, 10, 83)
    table = Table("sales", sales[:7_000], "sold", task_column=["store", "item"], time_column="date")
    asked = sales[7_000:].take(np.arange(rows) % 1_300)
    with tempfile.TemporaryDirectory() as folder:
        to_onnx(
            fit([table], steps=60, device="cpu", progress=False), path := Path(folder, "m.onnx")
        )
        calls = {
            name: tomrt.load(path, name)["sales"].predict for name in ("native", "triton-full")
        }
    ours, theirs = (call(asked) for call in calls.values())
    error = float(np.max(abs(ours - theirs) / (1 + ours)))
    assert error < 10 * TOLERANCES["float32"], f"a forecaster's predictions differ by {error:.2g}"
    yield None
    for name, times in timing.interleave({n: (c, [asked]) for n, c in calls.items()}, 1).items():
        milliseconds = round(1e3 * statistics.median(times), 2)
        yield {"backend": name, "rows": rows, "p50_ms": milliseconds, "error": error}
