"""How long a server asks to be left alone, in each of the ways that servers write it."""

import math
import re
import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from datetime import UTC, datetime

_REMAINING = re.compile(r"(x|anthropic)-ratelimit-([\w-]+-)?remaining(-[\w-]+)?")
_DURATION = re.compile(r"(\d+(?:\.\d+)?)(ms|s|m|h|d)")
_UNIT_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400}
_SHORT_RESET_SECONDS = 5
_MAX_RESET_SECONDS = 86400


def retry_after(headers: Mapping[str, str]) -> float | None:
    for name, per_second in (
        ("retry-after-ms", 1000),
        ("x-amz-retry-after", 1000),
        ("retry-after", 1),
    ):
        if (seconds := _number(headers.get(name, ""))) is not None:
            return max(seconds / per_second, 0.0)
    if "retry-after" not in headers:
        return None
    from email.utils import parsedate_to_datetime  # Slow to import, and seldom needed.

    try:
        return max(_seconds_until(parsedate_to_datetime(headers["retry-after"])), 0.0)
    except (ValueError, OverflowError):
        return None


def seconds_until_reset(headers: Mapping[str, str]) -> float | None:
    """Return how long to wait if a reply's headers say that a limit has nothing left, or else None.

    It reads `x-ratelimit-*` and `anthropic-ratelimit-*`, as in `stream.response.headers`.
    """
    return max(_resets({name.lower(): value for name, value in headers.items()}), default=None)


def _resets(headers: Mapping[str, str]) -> Iterator[float]:
    for name, value in headers.items():
        if "remaining" in name and _REMAINING.fullmatch(name) and _number(value) == 0:
            seconds = duration(headers.get(name.replace("remaining", "reset"), ""))
            if seconds is None or not 0 < seconds <= _MAX_RESET_SECONDS:
                continue
            # A reset is when the limit is full again. Most refill steadily, so have room sooner.
            limit = _number(headers.get(name.replace("remaining", "limit"), "")) or 0
            steady = seconds > _SHORT_RESET_SECONDS and limit > 1
            yield seconds / limit if steady else seconds


def duration(text: str) -> float | None:
    """Seconds from now, written as "1.5", "6m0s", a Unix time or an RFC 3339 time."""
    text = text.strip()[:64]
    if (number := _number(text)) is not None:
        epoch = number / 1000 if number > 1e12 else number
        return epoch - time.time() if number > 1e9 else number
    if text and not _DURATION.sub("", text):
        return sum(float(amount) * _UNIT_SECONDS[unit] for amount, unit in _DURATION.findall(text))
    with suppress(ValueError, OverflowError):
        return _seconds_until(datetime.fromisoformat(text))
    return None


def _seconds_until(moment: datetime) -> float:
    return (moment.replace(tzinfo=moment.tzinfo or UTC) - datetime.now(UTC)).total_seconds()


def _number(text: str) -> float | None:
    try:
        return number if math.isfinite(number := float(text)) else None
    except ValueError:
        return None
