"""One service made of several that can each answer the same requests."""

import random
import threading
from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial

from svir import ConfigError, Error, ErrorKind, EventStream, Outcome, Request, Service
from svir.layers._helpers import clock
from svir.layers._helpers.settings import as_client
from svir.layers.kit import call_with_end, note, server_failed

_SKIP_SECONDS = 5.0


@dataclass(eq=False, slots=True)
class _Member:
    service: Service
    index: int
    open: int = 0
    skipped_until: float = 0.0


class Balance:
    """A service that picks two of `services` at random, and calls the one with fewer open streams.

    One that fails, is rate limited or has an open circuit is skipped for five seconds, unless all
    are. It repeats nothing itself: put Retry around it, as in `Client(Balance(…), [Retry()])`.
    """

    def __init__(self, services: Iterable[Service]) -> None:
        listed = list(services) if isinstance(services, Iterable) else []
        if not listed:
            raise ConfigError("Balance needs a list of at least one service.")
        self._members = [
            _Member(as_client(service, "Balance"), index) for index, service in enumerate(listed)
        ]
        self._lock = threading.RLock()

    async def call(self, request: Request) -> EventStream:
        member = self._pick()
        return await call_with_end(member.service, request, partial(self._ended, member))

    def _pick(self) -> _Member:
        with self._lock:
            usable = [member for member in self._members if member.skipped_until <= clock.now()]
            usable = usable or [min(self._members, key=lambda member: member.skipped_until)]
            member = min(random.sample(usable, min(2, len(usable))), key=lambda each: each.open)
            member.open += 1
            return member

    def _ended(self, member: _Member, outcome: Outcome) -> None:
        with self._lock:
            member.open -= 1
        if outcome.completion is not None:
            member.skipped_until = 0.0
        elif isinstance(error := outcome.error, Error) and _is_unavailable(error):
            member.skipped_until = clock.now() + _SKIP_SECONDS
            note("skip", service=member.index, error_kind=error.kind.value, seconds=_SKIP_SECONDS)

    def __repr__(self) -> str:
        return f"Balance({len(self._members)} services)"


def _is_unavailable(error: Error) -> bool:
    return (
        server_failed(error)
        or (error.kind is ErrorKind.RATE_LIMITED and error.retryable)
        or error.kind is ErrorKind.QUOTA_EXHAUSTED
        or getattr(error, "reason", None) == "circuit_open"
    )
