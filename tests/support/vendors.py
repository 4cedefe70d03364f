"""Scripted model servers for the outages. Each is a function from the time to a reply."""

import itertools
import math
import random
from collections import deque
from collections.abc import Callable

import svir

Script = Callable[[float], object]

ANSWER = [0.2, "High", 2, " tide."]


def healthy(now: float) -> object:
    return ANSWER


def always(error: type[svir.Error], **details: object) -> Script:
    return lambda now: error(**details)


def between(start: float, end: float, script: Script) -> Script:
    return lambda now: script(now) if start <= now < end else ANSWER


def every(nth: int, error: Script, answer: object = ANSWER) -> Script:
    count = itertools.count(1)
    return lambda now: error(now) if next(count) % nth == 0 else answer


def at_random(share: float, error: Script) -> Script:
    return lambda now: error(now) if random.random() < share else ANSWER


def breaks(now: float) -> object:
    return [0.2, "High", 2, svir.TruncatedStreamError()]


def stalls(now: float) -> object:
    return [math.inf]


class Limit:
    """`size` requests in `seconds`. `room` returns the seconds until one fits, and until all do."""

    def __init__(self, size: int, seconds: float, headers: tuple[str, ...] = ()) -> None:
        self.size, self.seconds, self._headers = size, seconds, headers

    def room(self, now: float) -> tuple[float, float]:
        raise NotImplementedError

    def __call__(self, now: float) -> object:
        wait, reset = self.room(now)
        if not wait:
            return ANSWER
        headers = {
            "x-ratelimit-limit-requests": str(self.size),
            "x-ratelimit-remaining-requests": "0",
            "x-ratelimit-reset-requests": f"{reset:.3f}s",
        }
        response = svir.Response(
            status=429,
            headers=headers if "reset" in self._headers else {},
            request_id=None,
            endpoint="scripted",
            provider="scripted",
        )
        retry_after = math.ceil(wait) if "retry-after" in self._headers else None
        return [0.05, svir.RateLimitedError(status=429, retry_after=retry_after, response=response)]


class Bucket(Limit):
    _used = _at = 0.0

    def room(self, now: float) -> tuple[float, float]:
        each = self.seconds / self.size
        self._used, self._at = max(self._used - (now - self._at) / each, 0), now
        wait = max(self._used + 1 - self.size, 0) * each
        self._used += not wait
        return wait, self._used * each


class FixedWindow(Limit):
    _used = _window = 0

    def room(self, now: float) -> tuple[float, float]:
        window, reset = int(now / self.seconds), self.seconds - now % self.seconds
        self._used, self._window = (self._used if window == self._window else 0) + 1, window
        return 0 if self._used <= self.size else reset, reset


class SlidingWindow(Limit):
    def __init__(self, size: int, seconds: float, headers: tuple[str, ...] = ()) -> None:
        super().__init__(size, seconds, headers)
        self._expiries: deque[float] = deque(maxlen=size)

    def room(self, now: float) -> tuple[float, float]:
        if len(self._expiries) == self.size and self._expiries[0] > now:
            return self._expiries[0] - now, self._expiries[-1] - now
        self._expiries.append(now + self.seconds)
        return 0, self.seconds
