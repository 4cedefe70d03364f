"""A cap on extra attempts, so that an outage does not multiply the traffic."""

import threading
import weakref
from collections import Counter

from svir import ConfigError, Route, current_route
from svir.layers._helpers import PerProcess, clock
from svir.layers._helpers.settings import number

_WINDOW_SECONDS = 10


class RetryBudget:
    """Allows extra attempts up to `ratio` of the calls of the last ten seconds.

    `min_per_second` more are always allowed, so that a quiet client can still retry. One budget
    may serve several `Retry` and `Hedge` layers.
    """

    def __init__(self, ratio: float = 0.2, *, min_per_second: float = 1) -> None:
        self._ratio = number(ratio, "ratio", zero=True)
        self._reserve = number(min_per_second, "min_per_second", zero=True) * _WINDOW_SECONDS
        self._lock = PerProcess(threading.Lock)
        self._calls: Counter[int] = Counter()
        self._extras: Counter[int] = Counter()
        self._counted: weakref.WeakSet[Route] = weakref.WeakSet()

    def deposit(self) -> None:
        """Count the present call: once, however many layers say so."""
        route = current_route()
        with self._lock.get():
            if route is not None:
                if route in self._counted:
                    return
                self._counted.add(route)
            self._calls[self._this_second()] += 1

    def withdraw(self) -> bool:
        """Take one extra attempt, if one is left."""
        with self._lock.get():
            second = self._this_second()
            allowed = self._reserve + self._ratio * self._calls.total()
            if self._extras.total() + 1 > round(allowed, 6):
                return False
            self._extras[second] += 1
            return True

    def _this_second(self) -> int:
        second = int(clock.now())
        for counts in (self._calls, self._extras):
            while counts and (oldest := next(iter(counts))) <= second - _WINDOW_SECONDS:
                del counts[oldest]
        return second


def checked_budget(budget: RetryBudget | None) -> RetryBudget | None:
    if budget is not None and not isinstance(budget, RetryBudget):
        raise ConfigError("budget must be a RetryBudget, as in budget=RetryBudget(0.2).")
    return budget
