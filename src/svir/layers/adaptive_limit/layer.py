"""Pacing calls after a 429, so that they stop making it worse."""

from collections.abc import Callable
from functools import partial

from svir import EventStream, RateLimitedError, RejectedError, Request, Response, Service, layer
from svir.layers._helpers import PerProcess, clock
from svir.layers._helpers.expiring import ExpiringDict
from svir.layers._helpers.settings import Duration, check_functions, optional_seconds
from svir.layers._helpers.turnstile import Turnstile
from svir.layers.adaptive_limit.pace import Pace
from svir.layers.kit import note, seconds_until_reset

_IDLE_SECONDS = 45.0
_MAX_PAUSE_SECONDS = 120.0  # A header that asks for more is taken for a mistake.


class AdaptiveLimit:
    """Paces calls to stay under a vendor's rate limit, which it learns from the replies.

    Put it inside Retry, since it repeats no call itself. It does nothing until a 429 comes, or a
    reply whose headers say that nothing remains. From then on calls wait in order, and go out at
    the rate that the vendor is found to accept, until the limit lifts.

    Args:
        key: `key(request)` names the limit that a call falls under, such as its model.
        max_wait: A call that would wait longer is `rejected` with the reason "rate_limit".
    """

    def __init__(
        self, *, key: Callable[[Request], object] | None = None, max_wait: Duration | None = None
    ) -> None:
        check_functions(key=key)
        self._key = key
        longest = optional_seconds(max_wait, "max_wait", zero=True)
        self._turnstile = PerProcess(partial(Turnstile, longest))
        self._paces: ExpiringDict[Pace] = ExpiringDict(
            _IDLE_SECONDS, is_busy=lambda pace: pace.paused_until + _IDLE_SECONDS > clock.now()
        )

    def wrap(self, inner: Service) -> Service:
        return layer(self._call).wrap(inner)

    def snapshot(self) -> dict[str, object]:
        """Return how many calls are waiting, how many keys are paced, and the slowest rate."""
        with self._paces.lock.get():
            rates = [pace.rate for pace in self._paces.values() if pace.rate is not None]
        return {
            "waiting": self._turnstile.get().waiting,
            "paced_keys": len(rates),
            "per_second": round(min(rates), 3) if rates else None,
        }

    async def _call(self, request: Request, inner: Service) -> EventStream:
        key, turnstile = str(self._key(request)) if self._key else "", self._turnstile.get()
        number = 0

        async def ask() -> float:
            nonlocal number
            with self._paces.lock.get():
                pace, now = self._pace(key), clock.now()
                if not (wait := pace.wait(now, queued=turnstile.has_queue(key))):
                    number = pace.send(now)
                return wait

        try:
            await turnstile.enter(key, ask)
        except RejectedError as error:  # The cause tells Fallback that the limit is a vendor's.
            raise error from RateLimitedError("The vendor is limiting these calls.", sent=False)
        sent_at = clock.now()
        try:
            stream = await inner.call(request)
        except RateLimitedError as error:
            if error.retryable:  # Otherwise the request is too large, at any pace.
                self._refused(key, number, sent_at, error)
            raise
        if seconds := _sensible(_until_reset(stream.response)):
            with self._paces.lock.get():
                self._pace(key).pause(sent_at + seconds)
        return stream

    def _refused(self, key: str, number: int, sent_at: float, error: RateLimitedError) -> None:
        asked, reset = _sensible(error.retry_after), _sensible(_until_reset(error.response))
        # Retry-After is in whole seconds, so a reset within its last one is the exact figure.
        seconds = asked if asked and not (reset and asked - 1 < reset < asked) else reset
        with self._paces.lock.get():
            pace = self._pace(key)
            pace.refused(number, sent_at, clock.now(), seconds)
        note("pace", per_second=round(pace.rate or 0, 3), seconds=seconds)

    def _pace(self, key: str) -> Pace:
        self._paces.set(key, pace := self._paces.get(key) or Pace())
        return pace


def _until_reset(response: Response | None) -> float | None:
    return seconds_until_reset(response.headers) if response else None


def _sensible(seconds: float | None) -> float | None:
    return seconds if seconds is not None and 0 < seconds <= _MAX_PAUSE_SECONDS else None
