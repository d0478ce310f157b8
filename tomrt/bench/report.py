"""Write the results of `tomrt bench` as text, wins and losses alike."""

import itertools
import statistics
from collections import defaultdict
from typing import Any

from tomrt.base.display import number, text_table

_HEADER = ("", "p50 µs", "p99 µs", "rows/s", "peak MB", "vs best peer", "vs published", "of peak")
_KINDS = (
    "Peers with fixed knots compute the same function as tomrt. Those marked as published run the "
    "same network's encoder on every cell, as the paper does."
)


def title(case: dict[str, Any]) -> str:
    return (
        f"{case['task']}: {case['variables']} variables, {case['outputs']} outputs, width "
        f"{case['width']}, depth {case['depth']}, {rows_text(case['rows'])}; "
        f"{case['arena']}, {case['precision']}"
    )


def rows_text(rows: int) -> str:
    return "1 row" if rows == 1 else f"{rows:,} rows"


def results_as_text(results: dict[str, Any]) -> str:
    machine = results["machine"]
    versions = ", ".join(f"{name} {version}" for name, version in machine["versions"].items())
    parts = [
        f"{machine['cpu']}, {machine['instruction_set']}, threads: {machine['threads']}, measured "
        f"peak {machine['peak_gflops']} GFLOP/s. GPU: {machine.get('gpu', 'none')}.\n{versions}"
    ]
    notes = list(results["notes"])
    for case in results["cases"]:
        table = text_table(_HEADER, [_line(case, result) for result in case["results"]])
        skipped = [f"{name} was not timed: {why}" for name, why in case["skipped"].items()]
        parts.append("\n".join([title(case), table, *skipped]))
    if any(case["fixed_knots"] for case in results["cases"]):
        notes.append(_KINDS)
    if any(r["rows_timed"] < case["rows"] for case in results["cases"] for r in case["results"]):
        notes.append("~ marks a peer that was timed on a leading part of the rows, and scaled.")
    return "\n\n".join(filter(None, [*parts, _summary(results["cases"]), "\n".join(notes)]))


def _line(case: dict[str, Any], result: dict[str, Any]) -> list[str]:
    mark = "~" if result["rows_timed"] < case["rows"] else ""
    memory = result["peak_memory_bytes"]

    def times(ratio: float | None) -> str:
        if ratio is None:
            return "-"
        return f"{number(ratio)}x{' (slower)' if ratio < 1 and not result['peer'] else ''}"

    return [
        result["name"] if result["peer"] else f"tomrt {result['name']}",
        *(mark + number(result[key]) for key in ("p50_us", "p99_us", "rows_per_second")),
        "-" if memory is None else f"{memory / 1e6:.1f}",
        times(result["vs_best_peer"]),
        times(result["vs_published"]),
        f"{result['share_of_peak']:.0%}",
    ]


def _summary(cases: list[dict[str, Any]]) -> str:
    ratios = defaultdict(list)
    for case in cases:
        kinds = {"vs_best_peer": "any", "vs_published": "as published"}
        for result, (key, kind) in itertools.product(case["results"], kinds.items()):
            if not result["peer"] and result[key] and (case["fixed_knots"] or kind == "any"):
                where = f"{case['arena']}, {case['precision']}"
                shape = case["width"], case["depth"], case["rows"]
                ratios[where, result["name"], kind, *shape].append(result[key])
    rows = [
        [
            *(where, name, kind, str(width), str(depth), f"{count:,}"),
            *(f"{number(f(found))}x" for f in (statistics.geometric_mean, min)),
        ]
        for (where, name, kind, width, depth, count), found in sorted(ratios.items())
    ]
    header = [
        "against the best peer",
        "backend",
        "peers",
        "width",
        "depth",
        "rows",
        "geometric mean",
        "worst",
    ]
    return text_table(header, rows) if rows else ""
