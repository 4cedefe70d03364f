"""Finding the rate that a vendor accepts. This holds the arithmetic, and never waits.

Two things answer a 429. The *rate* drops by a fixed step, while every request that goes out raises
it by a small one. The two balance where one request in twelve is refused, just above the vendor's
rate, and stray 429s that are rarer than that cannot drag it down. A 429 that asks for a pause costs
more, so it takes a larger step, and the rate climbs back slowly enough to make such pauses rare.

A *pause* covers the time in which the vendor takes nothing: as long as it says, or twice as long
each time while request after request is refused. Such a run only halves the rate, since a limit by
the minute refuses everything for a while and then accepts as much as before.
"""

import math
from dataclasses import dataclass

_MEMORY_SECONDS = 1.25  # How far back the rate of arriving calls is measured.
_FIRST_RATE = 1.0  # The lowest rate at which pacing begins.
_STEP_DOWN = 0.6  # Requests a second.
_SHARE_DOWN = 0.12  # The share of the rate that a pause of a second or more takes away.
_CLIMB_FOR_A_PAUSE = 15  # The climb back lasts so many times as long as the pause.
_COSTLIEST_PAUSE_SECONDS = 2.0  # After a longer one, a window has room for as much as before.
_STEP_UP = 0.05  # For each request, which makes 5% a second.
_FAST_STEP_UP = 0.15  # Once nothing has been refused for `_CALM_SECONDS`.
_MAX_STEP_UP = 0.05  # As a share of the rate, for rates of a few requests a minute.
_CALM_SECONDS = 10.0
_LIFTED_SECONDS = 45.0
_CATCH_UP_SECONDS = 0.05  # So that late timers cost no throughput.
_FIRST_PAUSE_SECONDS = 0.1
_MAX_PAUSE_SECONDS = 15.0


@dataclass(slots=True)
class Pace:
    rate: float | None = None  # Requests a second, or None while there is no limit.
    paused_until: float = -math.inf
    _next_at: float = -math.inf
    _sent: int = 0
    _sent_at: float = -math.inf
    _recent: float = 0.0  # The requests of about the last `_MEMORY_SECONDS`.
    _last_refused: int = -1
    _reacted_at: float = -math.inf
    _pause: float = 0.0
    _step_up: float = _STEP_UP
    _climb: float = 0.0  # The seconds in which it climbs back to the rate that was refused.
    _floor: float = 0.0  # The rate that the present run of refusals may bring it down to.

    def wait(self, now: float, *, queued: bool) -> float:
        """The seconds until the next request may go."""
        if not queued and now > self.paused_until + _LIFTED_SECONDS:
            self.rate = None
        wait = 0.0 if self.rate is None else max(self._next_at, self.paused_until) - now
        return wait if wait > 1e-6 else 0.0

    def send(self, now: float) -> int:
        """Count a request, and return its number."""
        gap, self._sent_at = now - self._sent_at, now
        self._recent = self._recent * math.exp(-gap / _MEMORY_SECONDS) + 1
        if self.rate is not None:
            calm = now - self.paused_until > _CALM_SECONDS + self._climb
            step = _FAST_STEP_UP if calm else self._step_up
            self.rate += min(step, _MAX_STEP_UP * self.rate)
            earliest = max(self._next_at, self.paused_until, now - _CATCH_UP_SECONDS)
            self._next_at = earliest + 1 / self.rate
        self._sent += 1
        return self._sent

    def refused(self, number: int, sent_at: float, now: float, seconds: float | None) -> None:
        """Slow down after request `number` got a 429 that asked for a pause of `seconds`."""
        if self.rate is None:
            self.rate = max(self._recent / _MEMORY_SECONDS, _FIRST_RATE)
            self._floor, self._pause = _FIRST_RATE, 0.0
            self._next_at, self._reacted_at = now + 1 / self.rate, now
        elif sent_at >= self._reacted_at:  # An earlier request says nothing of the new rate.
            self._reacted_at = now
            if number == self._last_refused + 1:
                first = max(1 / self.rate, _FIRST_PAUSE_SECONDS)
                self._pause = min(max(self._pause, first) * 2, _MAX_PAUSE_SECONDS)
            else:
                self._floor, self._pause = self.rate / 2, 0.0
        cost = min(seconds or 0, _COSTLIEST_PAUSE_SECONDS)
        step = max(_STEP_DOWN, _SHARE_DOWN * min(cost, 1) * self.rate)
        self._climb = _CLIMB_FOR_A_PAUSE * cost
        self._step_up = step / max(_STEP_DOWN / _STEP_UP, self._climb * self.rate)
        self.rate = max(self.rate - step, self._floor)
        self._last_refused = max(self._last_refused, number)
        self.pause(now + max(self._pause, seconds or 0))

    def pause(self, until: float) -> None:
        self.paused_until = max(self.paused_until, until)
        self.rate = self.rate or max(self._recent / _MEMORY_SECONDS, _FIRST_RATE)
