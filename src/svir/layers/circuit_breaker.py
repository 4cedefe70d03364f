"""Refusing calls at once while a server is failing, to spare both it and the callers."""

import threading
from functools import partial
from typing import Literal

from svir import EventStream, Outcome, RejectedError, Request, Service, layer
from svir.layers._helpers import clock
from svir.layers._helpers.settings import Duration, seconds, whole_number
from svir.layers.kit import call_with_end, note, server_failed

_State = Literal["closed", "open", "half_open"]


class CircuitBreaker:
    """Open after `failures` of the server in a row, those in mid-answer too.

    While it is open, calls are `rejected` with the reason "circuit_open". After `cooldown` one call
    goes through as a probe, and its end closes the circuit or opens it again. The caller's own
    mistakes, rate limits and cancellations count neither way.
    """

    def __init__(self, failures: int = 5, *, cooldown: Duration = 30) -> None:
        self._threshold = whole_number(failures, "failures")
        self._cooldown = seconds(cooldown, "cooldown", zero=True)
        self._state: _State = "closed"
        self._epoch = 0
        self._failures = 0
        self._changed_at = 0.0
        self._lock = threading.RLock()
        self._probing = False

    def wrap(self, inner: Service) -> Service:
        return layer(self._call).wrap(inner)

    async def _call(self, request: Request, inner: Service) -> EventStream:
        epoch = self._admit()
        return await call_with_end(inner, request, partial(self._ended, epoch))

    def _admit(self) -> int:
        with self._lock:
            left = self._changed_at + self._cooldown - clock.now()
            if self._state == "open" and left <= 0:
                self._become("half_open")
            if self._state == "open" or self._probing:
                raise RejectedError(
                    "The server keeps failing, so its circuit is open. Try again later.",
                    reason="circuit_open",
                    retry_after=min(self._cooldown, 1.0) if self._probing else left,
                )
            self._probing = self._state == "half_open"
            return self._epoch

    def _ended(self, epoch: int, outcome: Outcome) -> None:
        with self._lock:
            if epoch != self._epoch:  # A call from before the last change says nothing of now.
                return
            was_probe, self._probing = self._probing, False
            if outcome.completion is not None:
                self._failures = 0
                if was_probe:
                    self._become("closed")
            elif server_failed(outcome.error):
                self._failures += 1
                if was_probe or self._failures >= self._threshold:
                    self._become("open")

    def _become(self, state: _State) -> None:
        self._state, self._changed_at = state, clock.now()
        self._epoch += 1
        note("circuit", state=state)

    def __repr__(self) -> str:
        return f"CircuitBreaker({self._threshold})"
