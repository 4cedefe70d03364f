"""A rate limit's count, within one process."""

import asyncio
import contextvars
import threading
from collections import OrderedDict
from dataclasses import dataclass, field

from svir.layers._helpers import PerProcess, clock
from svir.layers.rate_store import Reservation


@dataclass(slots=True)
class _Entry:
    expires_at: float
    requests: int
    tokens: int


@dataclass(slots=True)
class _Window:
    entries: OrderedDict[str, _Entry] = field(default_factory=OrderedDict)
    requests: int = 0
    tokens: int = 0
    expires_at: float = 0.0

    def add(self, id: str, entry: _Entry) -> None:
        self.entries[id] = entry
        self.requests += entry.requests
        self.tokens += entry.tokens
        self.expires_at = entry.expires_at

    def remove(self, id: str) -> None:
        if entry := self.entries.pop(id, None):
            self.requests -= entry.requests
            self.tokens -= entry.tokens

    def expire(self, now: float) -> None:
        while self.entries and self.entries[id := next(iter(self.entries))].expires_at <= now:
            self.remove(id)

    def fits_at(self, claim: Reservation, now: float) -> float:
        requests = 0 if claim.request_limit is None else self.requests + 1 - claim.request_limit
        tokens = 0 if claim.token_limit is None else self.tokens + claim.tokens - claim.token_limit
        for entry in self.entries.values():
            if requests <= 0 and tokens <= 0:
                break
            now, requests, tokens = (
                entry.expires_at,
                requests - entry.requests,
                tokens - entry.tokens,
            )
        return now


class MemoryStore:
    """The store of one layer, so all its windows have the same length and expire in order."""

    def __init__(self) -> None:
        self._lock = PerProcess(threading.RLock)
        self._windows: OrderedDict[str, _Window] = OrderedDict()
        self._sweeper: asyncio.AbstractEventLoop | None = None

    async def reserve(self, reservation: Reservation) -> float:
        with self._lock.get():
            now = clock.now()
            window = self._window(reservation, now)
            if window and (wait := window.fits_at(reservation, now) - now) > 0:
                return wait
            self._add(reservation, _Entry(now + reservation.per, 1, reservation.tokens))
            return 0.0

    async def settle(self, reservation: Reservation, tokens: int) -> None:
        with self._lock.get():
            now = clock.now()
            window = self._window(reservation, now)
            if window and (entry := window.entries.get(reservation.id)):
                window.tokens += tokens - entry.tokens
                entry.tokens = tokens
            elif tokens > reservation.tokens:
                self._add(
                    reservation, _Entry(now + reservation.per, 0, tokens - reservation.tokens)
                )

    async def release(self, reservation: Reservation) -> None:
        with self._lock.get():
            if window := self._windows.get(reservation.key):
                window.remove(reservation.id)

    def _window(self, reservation: Reservation, now: float) -> _Window | None:
        self._forget_idle_keys(now)
        if window := self._windows.get(reservation.key):
            window.expire(now)
        return window

    def _add(self, reservation: Reservation, entry: _Entry) -> None:
        window = self._windows.get(reservation.key) or _Window()
        window.add(reservation.id, entry)
        self._windows[reservation.key] = window
        self._windows.move_to_end(reservation.key)
        if self._sweeper is None or self._sweeper.is_closed():
            self._sweep_later(reservation.per)

    def _forget_idle_keys(self, now: float) -> None:
        windows = self._windows
        while windows and windows[key := next(iter(windows))].expires_at <= now:
            del windows[key]
        if not windows:
            windows.clear()  # Unlike `del`, this frees the table's memory.

    def _sweep_later(self, per: float) -> None:
        """So that keys are forgotten even if no call ever comes again."""
        self._sweeper = asyncio.get_running_loop()
        self._sweeper.call_later(per / 2, self._sweep, per, context=contextvars.Context())

    def _sweep(self, per: float) -> None:
        with self._lock.get():
            self._forget_idle_keys(clock.now())
            self._sweeper = None
            if self._windows:
                self._sweep_later(per)
