"""Read the JSON of formats 1 to 3 as today's."""

from typing import Any

from tomrt.base.errors import TomrtError
from tomrt.forecast.forecaster import COLUMN
from tomrt.forecast.frequency import DAYS, NUMBERS
from tomrt.forecast.time_parts import WHOLE

# In format 2, network K's variables were numbered from K times this.
_NETWORK_STRIDE = 1_000_000_000


def upgraded(document: Any, version: int) -> Any:
    """A model's decoded JSON of any format version, changed in place to be that of today's."""
    try:
        for index, network in enumerate(document["networks"] if version < 3 else ()):
            if version == 2:
                network["start"] = index * _NETWORK_STRIDE
            elif network.setdefault("fixed_knots", False):
                raise ValueError("format 1 had no fixed knots")
        if version == 3:
            document["tasks"] = list(map(_with_forecaster, document["tasks"]))
            for family in document.get("families", ()):
                family["shared"] = _with_forecaster(family["shared"])
    except (ArithmeticError, AttributeError, LookupError, StopIteration, TypeError, ValueError):
        raise TomrtError(f"its metadata is not that of format {version}") from None
    return document


def _with_forecaster(task: dict[str, Any]) -> dict[str, Any]:
    """A task's JSON with format 3's `memory` as a `forecaster`.

    Its features were among its columns.
    """
    if "memory" not in task:
        return task
    columns, memory = task["columns"], task["memory"]
    time, clock = next(c["source"] for c in columns if c.get("feature") == 1), memory["clock"]
    known = [c.get("source") for c in columns].index(time)
    features: list[dict[str, Any]] = [{"kind": COLUMN, "index": index} for index in range(known)]
    for column in columns[known:]:
        scaling = {key: column[key] for key in ("name", "period", "centre", "scale", "low", "high")}
        number = column.get("feature", 0)
        features.append(
            scaling | {"kind": "state" if number else "cycle", "index": max(number - 1, 0)}
        )

    def ranged(covariate: dict[str, Any]) -> dict[str, Any]:
        own = columns[covariate["column"]]
        least, most = (own["centre"] + own["scale"] * own[end] for end in ("low", "high"))
        return covariate | {"least": least, "most": most}

    calendar = "months" if clock["monthly"] else DAYS if clock["dates"] else NUMBERS
    design = {key: own for key, own in memory.items() if key != "clock"} | {
        "kind": "moving averages",
        "frequency": {"calendar": calendar, "origin": clock["origin"], "step": clock["step"]},
        "time_parts": [WHOLE],
        "known_columns": known,
        "features": features,
        "covariates": list(map(ranged, memory["covariates"])),
    }
    times = {"name": time, "centre": 0.0, "scale": 1.0, "low": -1e6, "high": 1e6, "period": 0.0}
    times |= {"squashed": False, "source": time if clock["dates"] else ""}
    times |= {"order": clock["order"], "zone": clock["zone"]}
    background = task.get("background", [])
    return {key: own for key, own in task.items() if key != "memory"} | {
        "columns": [*columns[:known], times],
        "background": background and [*background[:known], [None] * len(background[0])],
        "forecaster": design,
    }
