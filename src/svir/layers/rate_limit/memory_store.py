"""A rate limit's count, within one process."""

from collections import OrderedDict
from dataclasses import dataclass, field

from svir.layers._helpers import clock
from svir.layers._helpers.expiring import ExpiringDict
from svir.layers.rate_limit.counts import CountedWait, CountingStore, Counts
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

    def add(self, id: str, entry: _Entry) -> None:
        self.entries[id] = entry
        self.requests += entry.requests
        self.tokens += entry.tokens

    def remove(self, id: str) -> None:
        if entry := self.entries.pop(id, None):
            self.requests -= entry.requests
            self.tokens -= entry.tokens

    def expire(self, now: float) -> None:
        while self.entries and self.entries[id := next(iter(self.entries))].expires_at <= now:
            self.remove(id)

    def counts(self, now: float) -> Counts:
        newest = next(reversed(self.entries.values()), None)
        return Counts(self.requests, self.tokens, newest.expires_at if newest else now)

    def fits_at(self, claim: Reservation, now: float) -> float:
        requests = 0 if claim.request_limit is None else self.requests + 1 - claim.request_limit
        tokens = 0 if claim.token_limit is None else self.tokens + claim.tokens - claim.token_limit
        for entry in self.entries.values():
            if requests <= 0 and tokens <= 0:
                break
            now = entry.expires_at
            requests, tokens = requests - entry.requests, tokens - entry.tokens
        return now


class MemoryRateStore(CountingStore):
    """Counts for one layer only, so all its windows have the same length and expire in order."""

    def __init__(self, per: float) -> None:
        self._windows: ExpiringDict[_Window] = ExpiringDict(per)

    async def reserve(self, reservation: Reservation) -> float:
        with self._windows.lock.get():
            window, now = self._window(reservation.key)
            if not (wait := window.fits_at(reservation, now) - now):
                window.add(reservation.id, _Entry(now + reservation.per, 1, reservation.tokens))
                self._windows.set(reservation.key, window)
            return CountedWait.of(wait, window.counts(now))

    async def settle(self, reservation: Reservation, tokens: int) -> None:
        with self._windows.lock.get():
            window, now = self._window(reservation.key)
            if entry := window.entries.get(reservation.id):
                window.tokens += tokens - entry.tokens
                entry.tokens = tokens
            elif (excess := tokens - reservation.tokens) > 0:
                window.add(reservation.id, _Entry(now + reservation.per, 0, excess))
                self._windows.set(reservation.key, window)

    async def release(self, reservation: Reservation) -> None:
        with self._windows.lock.get():
            self._window(reservation.key)[0].remove(reservation.id)

    async def read(self, key: str, per: float) -> Counts:
        with self._windows.lock.get():
            window, now = self._window(key)
            return window.counts(now)

    async def stop_waiting(self, reservation: Reservation) -> None:
        """Do nothing, since this store holds no room for calls that wait."""

    def _window(self, key: str) -> tuple[_Window, float]:
        window, now = self._windows.get(key) or _Window(), clock.now()
        window.expire(now)
        return window, now
