"""A mapping that forgets idle keys, so that state for each tenant cannot grow without bound."""

import asyncio
import contextvars
import threading
from collections import OrderedDict
from collections.abc import Callable
from typing import Generic, TypeVar

from svir.layers._helpers import PerProcess, clock

T = TypeVar("T")


class ExpiringDict(Generic[T]):
    """Forgets a key `seconds` after it was last set, even if no call ever comes again.

    If `is_busy(value)` is true by then, the key is kept for another `seconds`. Callers must hold
    `lock` while they use the mapping.
    """

    def __init__(self, seconds: float, is_busy: Callable[[T], bool] = lambda value: False) -> None:
        self.lock = PerProcess(threading.RLock)
        self._seconds = seconds
        self._is_busy = is_busy
        self._entries: OrderedDict[str, tuple[T, float]] = OrderedDict()
        self._sweeper: asyncio.AbstractEventLoop | None = None

    def get(self, key: str) -> T | None:
        self._forget_idle_keys()
        return entry[0] if (entry := self._entries.get(key)) else None

    def values(self) -> list[T]:
        return [value for value, _ in self._entries.values()]

    def set(self, key: str, value: T) -> None:
        self._entries[key] = value, clock.now() + self._seconds
        self._entries.move_to_end(key)
        if self._sweeper is None or self._sweeper.is_closed():
            self._sweep_later()

    def _forget_idle_keys(self) -> None:
        entries, now = self._entries, clock.now()
        while entries and entries[next(iter(entries))][1] <= now:
            key, (value, _) = entries.popitem(last=False)
            if self._is_busy(value):
                entries[key] = value, now + self._seconds
        if not entries:
            entries.clear()  # Unlike `popitem`, this frees the table's memory.

    def _sweep_later(self) -> None:
        self._sweeper = asyncio.get_running_loop()
        self._sweeper.call_later(self._seconds / 2, self._sweep, context=contextvars.Context())

    def _sweep(self) -> None:
        with self.lock.get():
            self._forget_idle_keys()
            self._sweeper = None
            if self._entries:
                self._sweep_later()
