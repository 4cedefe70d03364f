"""The periods of a spending limit, by the UTC calendar."""

import calendar
import time
from typing import Literal

Per = Literal["hour", "day", "month"] | None

FORMATS: dict[Per, str] = {"hour": "%Y-%m-%dT%H", "day": "%Y-%m-%d", "month": "%Y-%m", None: "ever"}


def present_period(per: Per) -> str:
    """Return the name under which the present period's spending is stored."""
    return time.strftime(FORMATS[per], time.gmtime(time.time()))


def seconds_left(per: Per) -> float | None:
    """Return the time until the present period ends, or None if it never does."""
    now = time.time()
    if per is None:
        return None
    if per == "month":
        year, month = time.gmtime(now)[:2]
        return calendar.timegm((year + month // 12, month % 12 + 1, 1, 0, 0, 0)) - now
    length = 3600 if per == "hour" else 86_400
    return length - now % length
