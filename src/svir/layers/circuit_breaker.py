"""Refusing calls at once while a server is failing, to spare both it and the callers."""

import threading
from dataclasses import dataclass
from functools import partial
from typing import Literal

from svir import EventStream, Outcome, RejectedError, Request, Service, current_route, layer
from svir.layers._helpers import PerProcess, clock
from svir.layers._helpers.settings import Duration, seconds, whole_number
from svir.layers.kit import call_with_end, note, server_failed


class CircuitBreaker:
    """Open after `failures` of the server in a row, those in mid-answer too.

    "In a row" is in the order that the attempts began. Failures end sooner than answers do, so in
    the order of their ends a few of them would always be neighbours.

    While it is open, calls are `rejected` with the reason "circuit_open". After `cooldown` one call
    goes through as a probe, and its first event closes the circuit. The caller's own mistakes, rate
    limits and cancellations count neither way.
    """

    def __init__(self, failures: int = 5, *, cooldown: Duration = 30) -> None:
        self._threshold = whole_number(failures, "failures")
        cooldown = seconds(cooldown, "cooldown", zero=True)
        self._circuit = PerProcess(partial(_Circuit, self._threshold, cooldown))

    def wrap(self, inner: Service) -> Service:
        return layer(self._call).wrap(inner)

    async def _call(self, request: Request, inner: Service) -> EventStream:
        circuit = self._circuit.get()
        attempt = circuit.admit()
        stream = await call_with_end(inner, request, partial(circuit.ended, attempt))
        circuit.started(attempt)
        return stream

    def snapshot(self) -> dict[str, object]:
        """The circuit's "state": "closed", "open" or "half_open"."""
        return {"state": self._circuit.get().state}

    def __repr__(self) -> str:
        return f"CircuitBreaker({self._threshold})"


@dataclass(eq=False, slots=True)
class _Attempt:
    is_probe: bool = False
    started: bool = False
    failures_after: int = 0  # Of the attempts that began between this one and the next in the list.


class _Circuit:
    _endpoint: str | None = None  # That of the failure that opened it.

    def __init__(self, threshold: int, cooldown: float) -> None:
        self._threshold, self._cooldown = threshold, cooldown
        self._lock = threading.RLock()
        self._state: Literal["closed", "open", "half_open"] = "closed"
        self._opened_at = 0.0
        # The newest success, and then each later attempt that is still running, oldest first.
        # An attempt that began before that success says nothing of the server as it is now.
        self._attempts = [_Attempt()]

    @property
    def state(self) -> str:
        return self._state

    def admit(self) -> _Attempt:
        with self._lock:
            left = self._opened_at + self._cooldown - clock.now()
            if self._state == "open" and left <= 0:
                self._become("half_open")
            probing = self._state == "half_open" and len(self._attempts) > 1
            if self._state == "open" or probing:
                raise RejectedError(
                    "The server keeps failing, so its circuit is open. Try again later.",
                    reason="circuit_open",
                    retry_after=min(self._cooldown, 1.0) if probing else left,
                )
            self._attempts.append(attempt := _Attempt(is_probe=self._state == "half_open"))
            return attempt

    def started(self, attempt: _Attempt) -> None:
        with self._lock:
            attempt.started = True
            if self._state == "half_open" and attempt in self._attempts:
                self._become("closed")

    def ended(self, attempt: _Attempt, outcome: Outcome) -> None:
        with self._lock:
            if attempt not in self._attempts:
                return
            place, failed = self._attempts.index(attempt), server_failed(outcome.error)
            if not failed and (attempt.started or outcome.completion is not None):
                del self._attempts[:place]
                return
            del self._attempts[place]
            previous = self._attempts[place - 1]
            previous.failures_after += attempt.failures_after + failed
            # A later answer that has started outdates failures to start, but not failures to end.
            recovered = not attempt.started and any(a.started for a in self._attempts[place:])
            in_a_row = previous.failures_after >= self._threshold and not recovered
            if in_a_row or (failed and attempt.is_probe):
                self._opened_at, self._attempts = clock.now(), [_Attempt()]
                route = current_route()
                failed_at = getattr(outcome.error, "endpoint", None)
                self._endpoint = failed_at or (route.endpoint if route else None)
                self._become("open")

    def _become(self, state: Literal["closed", "open", "half_open"]) -> None:
        self._state = state
        note("circuit", state=state, endpoint=self._endpoint)
