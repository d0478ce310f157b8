"""Time zones, by their IANA names or as fixed offsets such as +05:30.

Offsets in text seldom tell one zone. Then a column's zone is all those that fit, with | between.
"""

import datetime
import re
import zoneinfo
from collections import Counter
from collections.abc import Sequence
from functools import cache, lru_cache

import numpy as np
from numpy.typing import NDArray

from tomrt.base.errors import TomrtError

_EPOCH = datetime.datetime(1970, 1, 1, tzinfo=datetime.UTC)
# datetime holds these days since 1970 in any zone.
_FIRST_DAY, _LAST_DAY = -700_000, 2_900_000
# Times are rounded to milliseconds, or a midnight could fall into the day before.
_DAY_MS = 86_400_000
ALTERNATIVE = "|"
# The zone of a column that had none in training. Each time is read on its own clock.
OWN_CLOCK = "local"
_COMPARED_DAYS = range(0, 3_650, 7)
_REGIONS = "Africa", "America", "Asia", "Atlantic", "Australia", "Europe", "Indian", "Pacific"
# Of zones that keep the same clock, these name it.
_USUAL = {
    *(f"America/{city}" for city in ("New_York", "Chicago", "Denver", "Los_Angeles")),
    *("Europe/London", "Europe/Berlin", "Europe/Athens", "Australia/Sydney", "Pacific/Auckland"),
}


@lru_cache(maxsize=1_024)
def _rules(zone: str) -> datetime.tzinfo:
    try:
        if re.fullmatch("[-+][0-9]{2}:[0-9]{2}", zone):
            return datetime.datetime.strptime(zone, "%z").tzinfo or datetime.UTC
        return zoneinfo.ZoneInfo(zone)
    except (zoneinfo.ZoneInfoNotFoundError, ValueError, OSError):
        raise TomrtError(f"the time zone {zone!r} is unknown here. Install tzdata.") from None


def _offset_at(zone: str, day: float) -> datetime.timedelta:
    """A zone's offset from UTC at an instant, given in days since 1970."""
    instant = _EPOCH + datetime.timedelta(min(max(day, _FIRST_DAY), _LAST_DAY))
    return instant.astimezone(_rules(zone)).utcoffset() or datetime.timedelta()


def _on_one_clock(zone: str, instants: NDArray[np.float64]) -> NDArray[np.float64]:
    """The instants' local times in one zone. Offsets change only on quarters of an hour."""
    quarters, places = np.unique(np.floor(np.nan_to_num(instants) * 96 + 1e-7), return_inverse=True)
    offsets = [_offset_at(zone, (each + 0.5) / 96).total_seconds() for each in quarters.tolist()]
    return np.asarray(np.round(instants * _DAY_MS + 1_000 * np.array(offsets)[places]) / _DAY_MS)


def on_clock(zone: str, instants: NDArray[np.float64], written_in: str) -> NDArray[np.float64]:
    """The instants' local times in the zone, or infinity where its alternatives disagree.

    A time keeps the clock that it is `written_in`, if any of those has that clock.
    """
    if zone == OWN_CLOCK:
        return _on_one_clock(written_in, instants)
    clocks = np.array([_on_one_clock(each, instants) for each in zone.split(ALTERNATIVE)])
    if len(clocks) == 1:
        return np.asarray(clocks[0])
    own = _on_one_clock(written_in, instants)
    agreed = np.where(np.ptp(clocks, axis=0) > 0, np.inf, clocks[0])
    return np.where((clocks == own).any(axis=0), own, agreed)


def is_named(zone: str) -> bool:
    """Whether a zone is neither UTC, which is "", nor OWN_CLOCK."""
    return zone not in ("", OWN_CLOCK)


def local_time(zone: str, day: float) -> datetime.datetime:
    """A time on the zone's clock, from days since 1970. With no zone it has no offset."""
    time = _EPOCH + datetime.timedelta(seconds=round(86_400 * min(max(day, _FIRST_DAY), _LAST_DAY)))
    return time.replace(tzinfo=_rules(zone.split(ALTERNATIVE)[0]) if is_named(zone) else None)


def are_repeated(zone: str, local_times: NDArray[np.float64]) -> NDArray[np.bool_]:
    """Whether each time comes twice, because the clocks go back."""
    days, places = np.unique(local_times.clip(_FIRST_DAY, _LAST_DAY), return_inverse=True)
    found = np.zeros(len(days), dtype=bool)
    for rules in map(_rules, zone.split(ALTERNATIVE)):
        times = (_EPOCH.replace(tzinfo=rules) + datetime.timedelta(day) for day in days.tolist())
        found |= [each.timestamp() < each.replace(fold=1).timestamp() for each in times]
    return found[places]


def fixed_zone(offset: datetime.timedelta) -> str:
    minutes = round(offset.total_seconds() / 60)
    return "{}{:02}:{:02}".format("-+"[minutes >= 0], *divmod(min(abs(minutes), 1_439), 60))


def zone_with(offsets: Sequence[tuple[float, datetime.timedelta]]) -> str:
    """A zone that has these offsets at these instants: all that fit, or else the commonest offset.

    Zones that keep the same clock from then on count as one. UTC is "".
    """
    if not offsets:
        return OWN_CLOCK
    counts = Counter(offset for _, offset in offsets)
    if not any(counts):
        return ""
    last = max(day for day, _ in offsets)
    clocks: dict[tuple[datetime.timedelta, ...], str] = {}
    for zone in _zones():
        if all(
            _offset_at(zone, day) == offset for day, offset in offsets[:: 1 + len(offsets) // 800]
        ):
            later = tuple(_offset_at(zone, last + days) for days in _COMPARED_DAYS)
            is_fixed = {*later, *counts} == {later[0]}
            clocks.setdefault(later, fixed_zone(later[0]) if is_fixed else zone)
    return ALTERNATIVE.join(clocks.values()) or fixed_zone(counts.most_common(1)[0][0])


@cache
def _zones() -> list[str]:
    places = (zone for zone in zoneinfo.available_timezones() if zone.startswith(_REGIONS))
    return sorted(places, key=lambda zone: (zone not in _USUAL, zone))
