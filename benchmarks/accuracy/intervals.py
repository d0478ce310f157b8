"""Coverage and pinball loss of 90% intervals, beside CatBoost's MultiQuantile at its defaults."""

import warnings
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.accuracy.raw_files import FILES, read_frame
from benchmarks.accuracy.teachers import NUMBERS
from benchmarks.common import parser, save
from benchmarks.families.data import DATA_HELP, classes_of, read_families
from benchmarks.papers.harness import in_parallel
from tomrt.backends.interface import Options
from tomrt.base.display import number, text_table
from tomrt.inference.scores import interval_scores
from tomrt.training import Table, fit

LEVELS = (0.05, 0.5, 0.95)


def as_split(path: Path) -> pd.DataFrame:
    frame = read_frame(path).rename(columns={FILES[path.name][0]: "target"})
    test = np.random.default_rng(0).permutation(len(frame)) % 4 == 0
    return frame.assign(split=np.where(test, "test", "train"))


def compare(frame: pd.DataFrame) -> dict[str, dict[str, float]]:
    from catboost import CatBoostRegressor

    warnings.simplefilter("ignore")
    test, task_column = (
        (frame.pop("split") == "test").to_numpy(),
        "group" if "group" in frame else None,
    )
    table = Table("t", frame[~test], "target", regression=True, task_column=task_column)
    ours = fit([table], quantiles=LEVELS, progress=False)["t"].predict_quantiles(frame[test])
    y, labels = frame.pop("target").to_numpy(), list(frame.select_dtypes(exclude="number"))
    frame[labels] = frame[labels].fillna("")
    loss = f"MultiQuantile:alpha={','.join(map(str, LEVELS))}"
    peer = CatBoostRegressor(
        loss_function=loss, thread_count=1, verbose=0, allow_writing_files=False
    )
    theirs = peer.fit(frame[~test], y[~test], cat_features=labels).predict(frame[test])
    found = {"tomrt": ours, "CatBoost": np.sort(theirs)}
    return {name: dict(interval_scores(LEVELS, each, y[test])) for name, each in found.items()}


def main() -> None:
    options = parser(__doc__, "a folder with the raw files; see docs/accuracy.md")
    options.add_argument("--families", type=Path, required=True, help=DATA_HELP)
    args = options.parse_args()
    frames = {name: as_split(args.data / name) for name in NUMBERS}
    frames |= {name: f for name, f in read_families(args.families).items() if not classes_of(f)}
    found = dict(
        zip(
            frames,
            in_parallel(compare, [(f,) for f in frames.values()], Options.checked().threads),
            strict=True,
        )
    )
    rows = [
        [name, *(number(own[m][k]) for k in ("coverage", "pinball") for m in own)]
        for name, own in found.items()
    ]
    print(text_table(["table", "coverage", "CatBoost's", "pinball", "CatBoost's"], rows))
    ratios = [own["tomrt"]["pinball"] / own["CatBoost"]["pinball"] for own in found.values()]
    print(f"Mean coverage: {np.mean([own['tomrt']['coverage'] for own in found.values()]):.1%}")
    print(f"Pinball loss over CatBoost's: {np.exp(np.log(ratios).mean()):.3f}")
    save(args.results / "intervals.json", {"levels": LEVELS, "tables": found})


if __name__ == "__main__":
    main()
