"""Time zones, by their IANA names or as fixed offsets such as +05:30."""

import datetime
import re
import zoneinfo
from collections import Counter
from collections.abc import Sequence
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from tomrt.base.errors import TomrtError

_EPOCH = datetime.datetime(1970, 1, 1, tzinfo=datetime.UTC)
# datetime holds these days since 1970 in any zone.
_FIRST_DAY, _LAST_DAY = -700_000, 2_900_000
# Times are rounded to milliseconds, or a midnight could fall into the day before.
_DAY_MS = 86_400_000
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
    """At an instant, in days since 1970 in UTC."""
    instant = _EPOCH + datetime.timedelta(min(max(day, _FIRST_DAY), _LAST_DAY))
    return instant.astimezone(_rules(zone)).utcoffset() or datetime.timedelta()


def on_clock(zone: str, instants: NDArray[np.float64]) -> NDArray[np.float64]:
    """A zone's offset changes on a quarter of an hour, so each quarter is looked up once."""
    quarters, places = np.unique(np.floor(np.nan_to_num(instants) * 96 + 1e-7), return_inverse=True)
    offsets = [_offset_at(zone, (each + 0.5) / 96).total_seconds() for each in quarters.tolist()]
    return np.asarray(np.round(instants * _DAY_MS + 1_000 * np.array(offsets)[places]) / _DAY_MS)


def zone_with(offsets: Sequence[tuple[float, datetime.timedelta]]) -> str:
    """One that has these offsets at these instants, or else the commonest offset. UTC is ""."""
    counts = Counter(offset for _, offset in offsets)
    if len(counts) == 2:  # Summer time.
        for zone in sorted(zoneinfo.available_timezones(), key=lambda z: (z not in _USUAL, z)):
            if all(_offset_at(zone, day) == offset for day, offset in offsets):
                return zone
    minutes = round(counts.most_common(1)[0][0].total_seconds() / 60) if counts else 0
    is_proper = 0 < abs(minutes) < 24 * 60
    return "{}{:02}:{:02}".format("-+"[minutes > 0], *divmod(abs(minutes), 60)) if is_proper else ""
