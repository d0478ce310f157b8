"""Grey CIFAR pixels, where embeddings should find the 32 x 32 grid (TOM, table 2, figure 3)."""

from pathlib import Path

import numpy as np

from benchmarks.papers import harness
from benchmarks.papers.universe import Universe
from tomrt.base.charts import chart

PAPER = {"learned": "0.591", "oracle": "0.590", "random": "0.660", "zero": "0.662"}
SIDE, TEST_IMAGES = 32, 300
GRID = np.indices((SIDE, SIDE)).reshape(2, -1).T / (SIDE - 1)


def run(method: str, seed: int, steps: int, data: Path) -> dict:
    with np.load(data) as file:
        images, is_test = (
            file["images"].reshape(-1, SIDE * SIDE).astype("f4") / 255,
            file["is_test"],
        )
    universe = Universe(images[~is_test], images[:0], binary=True)
    z = universe.fit(method, 2 * GRID - 1, seed, steps).embeddings.detach().numpy()
    test = np.random.default_rng(0).permutation(images[is_test])[:TEST_IMAGES]
    return {"score": float(universe.score(test)[0]), "embeddings": z}


def true_neighbours(z: np.ndarray) -> float:
    """The share of pixels whose nearest embedding is that of an adjacent pixel."""
    distances = np.linalg.norm(z[:, None] - z, axis=2) + np.diag(np.full(len(z), np.inf))
    return float(np.mean(np.abs(GRID[distances.argmin(axis=1)] - GRID).max(axis=1) < 1.5 / SIDE))


def main() -> None:
    args = harness.arguments(__doc__, runs=2, data="cifar10_gray.npz, with `images` and `is_test`")
    results = harness.compare(args, run, dict.fromkeys(PAPER, 3_000), args.data)
    harness.report(args, "cifar", "binary cross-entropy", results, PAPER, 3)
    learned = [found["embeddings"] for found in results["learned"]["runs"]]
    print(
        "Pixels whose nearest embedding is adjacent:",
        *(f"{true_neighbours(z):.0%}" for z in learned),
    )
    colours = np.column_stack([GRID, 1 - GRID.mean(axis=1)])
    panels = {"oracle": GRID, **{f"learned, run {i + 1}": z for i, z in enumerate(learned)}}
    with chart(args.results / "cifar.png", 3.2 * len(panels), 3.3) as figure:
        for panel, (title, z) in zip(figure.subplots(1, len(panels)), panels.items(), strict=True):
            panel.scatter(*z.T, c=colours, s=7)
            panel.set(title=title, xticks=[], yticks=[])


if __name__ == "__main__":
    main()
