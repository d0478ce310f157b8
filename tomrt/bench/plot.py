"""Chart the results of `tomrt bench`: each backend's speed against the best peer, case by case."""

import itertools
from pathlib import Path
from typing import Any

from tomrt.base.charts import chart
from tomrt.base.display import number, printable
from tomrt.bench.report import rows_text


def draw_results(results: dict[str, Any], path: Path) -> None:
    cases = results["cases"]
    # With no peer installed there is no ratio, so the chart shows rows per second.
    key = (
        "vs_best_peer" if any(r["peer"] for c in cases for r in c["results"]) else "rows_per_second"
    )
    counts = sorted({case["rows"] for case in cases})
    lines = list(dict.fromkeys(map(_label, cases)))
    names = list(dict.fromkeys(r["name"] for c in cases for r in c["results"] if not r["peer"]))
    keys = {key: ""}
    if any(case["fixed_knots"] for case in cases) and key == "vs_best_peer":
        keys = {key: ", against any peer", "vs_published": ", against TOM as published"}
    series = list(itertools.product(names, keys))
    with chart(path, 3 + 2.4 * len(counts), 1.7 + 0.3 * len(keys) * len(lines)) as figure:
        panels = figure.subplots(1, len(counts), sharex=True, sharey=True, squeeze=False)[0]
        for panel, count in zip(panels, counts, strict=True):
            for name, shown in series:
                place, lower = names.index(name), 0.4 * (shown != key)
                points = [
                    (result[shown], lines.index(_label(case)) + lower)
                    for case in cases
                    for result in case["results"]
                    if case["rows"] == count and result["name"] == name and result[shown]
                ]
                panel.scatter(
                    [x for x, _ in points],
                    [y for _, y in points],
                    label=f"tomrt {name}{keys[shown]}",
                    s=22,
                    edgecolors=f"C{place}",
                    facecolors="none" if lower else f"C{place}",
                )
                # Every other backend's figures stand to the left, so that close ones stay legible.
                shift, side = ((-5, -3), "right") if place % 2 else ((5, -3), "left")
                for point in points:
                    panel.annotate(
                        number(point[0]), point, shift, textcoords="offset points", size=7, ha=side
                    )
            _style(panel, rows_text(count), key == "vs_best_peer")
        panels[0].set_yticks(range(len(lines)), lines, size=8)
        panels[0].invert_yaxis()
        machine = results["machine"]
        what = "Times faster than the best peer" if key == "vs_best_peer" else "Rows per second"
        figure.suptitle(
            f"{what} ({machine.get('gpu', machine['cpu'])}, threads: {machine['threads']})", size=11
        )
        figure.legend(
            *panels[0].get_legend_handles_labels(),
            loc="outside lower center",
            ncols=2,
            frameon=False,
        )


def _style(panel: Any, title: str, has_peers: bool) -> None:
    panel.set_title(title, size=10)
    panel.set_xscale("log")
    panel.xaxis.set_major_formatter("{x:g}")
    panel.xaxis.set_minor_formatter("")
    panel.margins(x=0.25)
    panel.grid(axis="y", color="0.92")
    panel.set_axisbelow(True)
    if has_peers:
        panel.axvline(1, color="0.3", linewidth=1)


def _label(case: dict[str, Any]) -> str:
    shape = f"{case['variables']} variables, {case['outputs']} outputs, depth {case['depth']}"
    name = (
        ""
        if case["task"] == f"{case['variables']}x{case['outputs']}"
        else f"{printable(case['task'])}: "
    )
    where = "" if case["arena"] == "CPU" else f" ({case['arena']}, {case['precision']})"
    return name + shape + where
