"""Lone tables against CatBoost: errors and CPU seconds, and the same under monotone constraints."""

import importlib
import statistics
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from benchmarks.accuracy import scoring_tables
from benchmarks.accuracy.scoring_tables import Split
from benchmarks.common import parser, save
from benchmarks.papers.harness import in_parallel
from tomrt.backends.interface import Options
from tomrt.base.display import number, text_table
from tomrt.training import Table, fit

Predict = Callable[[pd.DataFrame], np.ndarray]

# What a modeller would ask for. They apply to a number, or to the second class in sorted order.
CONSTRAINTS = {
    "lending_club": {
        "int_rate": -1,
        "annual_inc": 1,
        "revol_util": -1,
        "all_util": -1,
        "inq_last_6mths": -1,
        "inq_last_12m": -1,
        "open_il_12m": -1,
        "delinq_2yrs": -1,
    },
    "taxi": {"distance": 1},
    "diamonds": {"carat": 1, "x": 1, "y": 1, "z": 1},
    "hotel_rates": {"adults": 1, "children": 1, "historical_adr": 1},
    "Default": {"balance": 1},
    "flchain": {"age": 1, "kappa": 1, "lambda": 1, "creatinine": 1},
    "Bank_Customer_Churn": {"credit_score": -1, "balance": 1},
    "concrete_compressive_strength": {"cement": 1, "slag": 1, "age": 1, "water": -1},
    "credit-g": {"duration": 1, "installment_rate": 1, "age": -1},
    "healthcare_insurance_expenses": {"age": 1, "bmi": 1, "children": 1},
}
PAIRS = 1_000_000


def tomrt(split: Split, constraints: dict[str, int]) -> Predict:
    rising, falling = ([n for n, own in constraints.items() if own == way] for way in (1, -1))
    kind: dict[str, Any] = {"classification" if split.is_class else "regression": True}
    table = Table("t", split.train, "target", increasing=rising, decreasing=falling, **kind)
    task = fit([table], progress=False)["t"]
    return task.predict_proba if split.is_class else task.predict


def catboost(split: Split, constraints: dict[str, int]) -> Predict:
    from catboost import CatBoostClassifier, CatBoostRegressor

    def inputs(frame: pd.DataFrame) -> pd.DataFrame:
        return frame.drop(columns="target").fillna(dict.fromkeys(split.categories, "missing"))

    kind = CatBoostClassifier if split.is_class else CatBoostRegressor
    model = kind(thread_count=1, verbose=0, allow_writing_files=False)
    model.fit(inputs(split.train), split.train.target, cat_features=split.categories)
    return lambda rows: (model.predict_proba if split.is_class else model.predict)(inputs(rows))


def lightgbm(split: Split, constraints: dict[str, int]) -> Predict:
    """At its defaults, but for its most accurate way to keep constraints."""
    from lightgbm import LGBMClassifier, LGBMRegressor

    kinds = {name: split.train[name].astype("category").dtype for name in split.categories}

    def inputs(frame: pd.DataFrame) -> pd.DataFrame:
        # By position: LightGBM refuses names with punctuation.
        return frame.drop(columns="target").astype(kinds).set_axis(range(len(signs)), axis=1)

    signs = [constraints.get(name, 0) for name in split.train.drop(columns="target")]
    options = {"monotone_constraints": signs, "monotone_constraints_method": "advanced"}
    kind = LGBMClassifier if split.is_class else LGBMRegressor
    model = kind(n_jobs=1, verbose=-1, **(options if constraints else {}))
    model.fit(inputs(split.train), split.train.target)
    return lambda rows: (model.predict_proba if split.is_class else model.predict)(inputs(rows))


def worst_violation(predict: Predict, split: Split, constraints: dict[str, int]) -> float:
    """The largest step the wrong way, in probability or in the target's standard deviations.

    Each pair is a random row, a third of whose numbers are far outside the table's, and that row
    with one constrained column moved.
    """
    rng, count = np.random.default_rng(0), PAIRS // len(constraints)
    rows = pd.DataFrame(
        {n: rng.choice(cells.to_numpy(), count) for n, cells in split.train.items()}
    )
    for name in rows.drop(columns="target").select_dtypes("number"):
        rows[name] = rows[name] + rng.normal(0, 5 * rows[name].std(), count) * (
            rng.random(count) < 0.3
        )
    before, worst = predict(rows).reshape(count, -1)[:, -1], 0.0
    for name, way in constraints.items():
        step = way * split.train[name].std() * 10 ** rng.uniform(-4, 1, count)
        after = predict(rows.assign(**{name: rows[name] + step})).reshape(count, -1)[:, -1]
        worst = max(worst, float((before - after).max()))
    return worst / (1 if split.is_class else float(split.train.target.std()))


def run(method: Callable, split: Split, constraints: dict[str, int]) -> dict[str, float]:
    warnings.simplefilter("ignore")
    for library in ("catboost", "lightgbm", "sklearn.ensemble", "scipy.optimize"):
        importlib.import_module(library)  # Before the clock starts.
    started = time.process_time()
    predict = method(split, constraints)
    found = {"seconds": time.process_time() - started, "error": split.error(predict(split.test))}
    if constraints and method is tomrt:
        found["violation"] = worst_violation(predict, split, constraints)
    return found


def compare(splits: dict[str, Split], methods: list[Callable], constrained: bool) -> dict:
    cases = [(name, method) for name in splits for method in methods]
    jobs = [(m, splits[name], CONSTRAINTS[name] if constrained else {}) for name, m in cases]
    found: dict[str, dict] = {name: {} for name in splits}
    for (name, method), own in zip(
        cases, in_parallel(run, jobs, Options.checked().threads), strict=True
    ):
        found[name][method.__name__] = own
    return found


def show(title: str, tables: dict[str, dict]) -> None:
    ours, *peers = next(iter(tables.values()))
    ratios = [
        [own[ours]["error"] / own[peer]["error"] for peer in peers] for own in tables.values()
    ]
    rows = [
        [name, *(f"{number(r['error'])} in {r.get('seconds', np.nan):.1f} s" for r in own.values())]
        + [f"{ratio:.3f}" for ratio in each]
        for (name, own), each in zip(tables.items(), ratios, strict=True)
    ]
    means = [f"{statistics.geometric_mean(each):.3f}" for each in zip(*ratios, strict=True)]
    rows.append(["geometric mean", *[""] * (1 + len(peers)), *means])
    print(text_table([title, ours, *peers, *(f"over {peer}" for peer in peers)], rows), flush=True)


def main() -> None:
    options = parser(__doc__, "a folder of TabArena's tables; see docs/accuracy.md")
    parts = ["large", "arena", "unseen", "constrained"]
    options.add_argument("--parts", nargs="+", choices=parts, default=parts)
    args, results = options.parse_args(), {}
    groups = {
        group: {name: scoring_tables.from_rdatasets(name, *own) for name, own in tables.items()}
        for group, tables in {
            "large": scoring_tables.LARGE,
            "unseen": scoring_tables.UNSEEN,
        }.items()
    } | {"arena": scoring_tables.arena(Path(args.data))}
    every = {name: split for group in groups.values() for name, split in group.items()}
    for part in args.parts:
        if part == "constrained":
            results[part] = compare({n: every[n] for n in CONSTRAINTS}, [tomrt, lightgbm], True)
            print("worst violation:", max(r["tomrt"]["violation"] for r in results[part].values()))
        else:
            results[part] = compare(groups[part], [tomrt, catboost, lightgbm], False)
        if part == "arena":
            for name, error in scoring_tables.published_catboost(args.data).items():
                results[part][name]["published catboost"] = {"error": error}
        show(part, results[part])
        save(args.results / "scoring.json", results)


if __name__ == "__main__":
    main()
