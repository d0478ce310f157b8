"""Write times as the user's data did, by a template such as "{dd}.{mm}.{Y}" that training finds."""

import calendar
import datetime
import re
from collections.abc import Callable, Sequence

import numpy as np

from tomrt.base.zones import is_named, local_time
from tomrt.forecast.frequency import SECONDS_IN_DAY, Float64s

# A template that starts with this is written as a whole number. No template means NumPy's dates.
AS_NUMBER = "#"

_Field = Callable[[datetime.datetime], str]
# Those that tell the same thing stand together, and a template has at most one of them.
_GROUPS: list[dict[str, _Field]] = [
    {
        "Y": lambda t: f"{t.year:04}",
        "G": lambda t: f"{t.isocalendar().year:04}",
        "y": lambda t: f"{t.year % 100:02}",
    },
    {
        "mm": lambda t: f"{t.month:02}",
        "m": lambda t: str(t.month),
        "B": lambda t: calendar.month_name[t.month],
        "b": lambda t: calendar.month_abbr[t.month],
        "BBB": lambda t: calendar.month_abbr[t.month].upper(),
    },
    {"dd": lambda t: f"{t.day:02}", "d": lambda t: str(t.day)},
    {"VV": lambda t: f"{t.isocalendar().week:02}", "V": lambda t: str(t.isocalendar().week)},
    {"q": lambda t: str((t.month + 2) // 3)},
    {"A": lambda t: calendar.day_name[t.weekday()], "a": lambda t: calendar.day_abbr[t.weekday()]},
    {
        "HH": lambda t: f"{t.hour:02}",
        "H": lambda t: str(t.hour),
        "II": lambda t: f"{t.hour % 12 or 12:02}",
        "I": lambda t: str(t.hour % 12 or 12),
    },
    {"MM": lambda t: f"{t.minute:02}"},
    {"SS": lambda t: f"{t.second:02}"},
    {"P": lambda t: "AM" if t.hour < 12 else "PM", "p": lambda t: "am" if t.hour < 12 else "pm"},
    {"zz": lambda t: t.isoformat()[19:], "z": lambda t: t.isoformat()[19:].replace(":", "")},
]
_FIELDS = {name: field for group in _GROUPS for name, field in group.items()}
_PLACEHOLDER = re.compile("{(" + "|".join(_FIELDS) + ")}")


def spelled(template: str, days: Float64s, zone: str = "") -> np.ndarray:
    """The days as the template writes them. With no template, they are dates."""
    if not template and not is_named(zone):
        return np.round(SECONDS_IN_DAY * days).astype("M8[s]")
    times = [local_time(zone, day) for day in days.tolist()]
    if not template:
        return np.array(times, dtype=object)
    texts = [_filled(template.removeprefix(AS_NUMBER), time) for time in times]
    is_number = template.startswith(AS_NUMBER) and all(
        re.fullmatch("[0-9]{1,18}", x) for x in texts
    )
    return np.array(texts, dtype=np.int64 if is_number else object)


def _filled(template: str, time: datetime.datetime) -> str:
    return _PLACEHOLDER.sub(lambda found: _FIELDS[found[1]](time), template)


def spelling_of(texts: Sequence[str], days: Float64s, zone: str, numbers_weeks: bool) -> str:
    """The template that gives these texts for these days, or else that of ISO 8601."""
    times = [local_time(zone, day) for day in days.tolist()]
    groups = [
        {name: [field(time) for time in times] for name, field in own.items()} for own in _GROUPS
    ]
    if numbers_weeks:  # Most weeks are of the same year by either count.
        groups[0] = {"G": groups[0]["G"], **groups[0]}
    found = _template(list(texts), groups) if max(map(len, texts)) < 64 else None
    return found or "{Y}-{mm}-{dd}" + " {HH}:{MM}:{SS}" * bool((days % 1).any())


def _template(rests: list[str], groups: list[dict[str, list[str]]]) -> str | None:
    """A template for what is left of each text, from the groups of fields still unused, or None."""
    if not any(rests):
        return ""
    choices = [
        (f"{{{name}}}", written, [other for other in groups if other is not group])
        for group in groups
        for name, written in group.items()
    ]
    if rests[0] and rests[0][0] not in "123456789{}":
        choices.append((rests[0][0], [rests[0][0]] * len(rests), groups))
    for part, written, left in choices:
        if all(own and rest.startswith(own) for rest, own in zip(rests, written, strict=True)):
            shorter = [rest[len(own) :] for rest, own in zip(rests, written, strict=True)]
            if (more := _template(shorter, left)) is not None:
                return part + more
    return None
