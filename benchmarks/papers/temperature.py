"""Ten days' temperatures, where embeddings should find their order (TOM, table 2, figure 4)."""

from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.papers import harness
from benchmarks.papers.universe import Universe
from tomrt.base.charts import chart

PAPER = {
    "zero": "4.29 ± 0.002",
    "random": "4.27 ± 0.011",
    "learned": "3.32 ± 0.011",
    "oracle": "3.37 ± 0.005",
}
DAYS, DEGREES = 10, 27.0


def run(method: str, seed: int, steps: int, data: Path) -> dict:
    series = pd.read_csv(data, index_col=0, parse_dates=True).iloc[:, 0].asfreq("D")
    last = series.index.year.max()
    parts = []
    for years in (
        series.index.year < last - 1,
        series.index.year == last - 1,
        series.index.year == last,
    ):
        windows = np.lib.stride_tricks.sliding_window_view(
            series[years].to_numpy("f4") / DEGREES, DAYS
        )
        parts.append(windows[~np.isnan(windows).any(axis=1)])
    universe = Universe(parts[0], parts[1], binary=False)
    oracle = np.column_stack([np.linspace(-1, 1, DAYS), np.zeros(DAYS)])
    z = universe.fit(method, oracle, seed, steps).embeddings.detach().numpy()
    everywhere, hidden = DEGREES * np.sqrt(universe.score(np.tile(parts[2], (5, 1))))
    return {"score": float(hidden), "all days": float(everywhere), "embeddings": z}


def days_in_order(z: np.ndarray) -> bool:
    """Whether the shortest tree through the embeddings is the chain of days."""
    distances = np.linalg.norm(z[:, None] - z, axis=2)
    return all(
        distances[: day + 1, day + 1 :].min() == distances[day, day + 1]
        for day in range(len(z) - 1)
    )


def main() -> None:
    args = harness.arguments(__doc__, runs=2, data="daily-min-temperatures.csv")
    results = harness.compare(args, run, dict.fromkeys(PAPER, 6_000), args.data)
    harness.report(args, "temperature", "RMSE on the hidden days", results, PAPER, 2)
    for method, result in results.items():
        scores = [found["all days"] for found in result["runs"]]
        print(f"{method}, on all days: {harness.mean_and_error(scores, 2)}")
    learned = [found["embeddings"] for found in results["learned"]["runs"]]
    print(f"The days are in order in {sum(map(days_in_order, learned))} of {len(learned)} runs.")
    with chart(args.results / "temperature.png", 3 * len(learned), 3) as figure:
        for panel, z in zip(
            figure.subplots(1, len(learned), squeeze=False)[0], learned, strict=True
        ):
            panel.plot(*z.T, "o-")
            for day, point in enumerate(z, 1):
                panel.annotate(str(day), point, (5, 3), textcoords="offset points")
        figure.suptitle("The ten days' learned embeddings, one panel per run")


if __name__ == "__main__":
    main()
