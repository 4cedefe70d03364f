"""Deadlines that keep-alives cannot defeat, because they count events and not bytes."""

import math
from typing import Literal

from svir import (
    Citation,
    Event,
    EventStream,
    Native,
    Progress,
    Request,
    Route,
    Service,
    Signature,
    TimedOutError,
    current_route,
    layer,
)
from svir.layers._helpers import clock
from svir.layers._helpers.settings import Duration, optional_seconds
from svir.layers.kit import Attempt

_Deadline = Literal["first_token", "silence", "total"]

_QUEUED_SHARE = 0.25  # The server is not blamed if more of the time passed in a local queue.
_MISSED = {
    "first_token": "The answer did not begin within",
    "silence": "The model was silent for",
    "total": "The answer was not complete within",
}


class Timeout:
    """Deadlines, as seconds or `timedelta`: per attempt inside Retry, and per call outside it.

    Args:
        first_token: From the call to the first event.
        silence: The longest wait for the next event. A slow reader does not trip it, it does not
            run after a `Progress`, and it also bounds the first event if `first_token` is unset.
        total: From the call to the completion, whether or not anybody is reading.
    """

    def __init__(
        self,
        *,
        first_token: Duration | None = None,
        silence: Duration | None = None,
        total: Duration | None = None,
    ) -> None:
        self._first_token = optional_seconds(first_token, "first_token")
        self._silence = optional_seconds(silence, "silence")
        self._total = optional_seconds(total, "total")

    def wrap(self, inner: Service) -> Service:
        return layer(self._call).wrap(inner)

    async def _call(self, request: Request, inner: Service) -> EventStream:
        began = clock.now()
        deadline, limit = self._first_deadline()
        route = current_route()
        sent_before = route.sent if route else 0
        stream = await Attempt.within(limit, inner, request)
        if stream is None:
            sent_at = route.sent_at[sent_before:] if route else (began,)
            error = _missed(deadline, limit, route, sent=bool(sent_at))
            error.local = bool(sent_at) and sent_at[0] - began > _QUEUED_SHARE * (limit or 0)
            raise error
        if self._silence or self._total:
            _Watch(stream, began, self._silence, self._total)
        return stream

    def _first_deadline(self) -> tuple[_Deadline, float | None]:
        limit = self._first_token or self._silence
        if self._total and (limit is None or self._total <= limit):
            return "total", self._total
        return "first_token" if self._first_token else "silence", limit

    def __repr__(self) -> str:
        limits = zip(_MISSED, (self._first_token, self._silence, self._total), strict=True)
        return f"Timeout({', '.join(f'{name}={limit:g}' for name, limit in limits if limit)})"


# A server's tool is still at work after the event that shows its input.
_ANNOTATIONS = (Native, Citation, Signature)


class _Watch:
    """Enforces `silence` and `total` with one timer, which events never have to reset."""

    def __init__(
        self, stream: EventStream, began: float, silence: float | None, total: float | None
    ) -> None:
        self._abort, self._waited = stream.abort, stream.waited
        self._began, self._silence, self._total = began, silence, total
        self._working_unseen = False
        deadline = clock.Deadline(self._seconds_left(), self._expire, self._seconds_left)
        if silence:
            stream.on_event(self._saw)
        stream.on_end(lambda outcome: deadline.cancel())

    def _saw(self, event: Event) -> None:
        if type(event) not in _ANNOTATIONS:
            self._working_unseen = type(event) is Progress

    def _seconds_left(self) -> float:
        return min(self._total_left(), self._silence_left())

    def _total_left(self) -> float:
        return self._began + self._total - clock.now() if self._total else math.inf

    def _silence_left(self) -> float:
        if not self._silence:
            return math.inf
        return self._silence - (0.0 if self._working_unseen else self._waited())

    def _expire(self) -> None:
        if self._silence_left() <= self._total_left():
            self._abort(_missed("silence", self._silence, None, sent=True))
        else:
            self._abort(_missed("total", self._total, None, sent=True))


def _missed(
    deadline: _Deadline, limit: float | None, route: Route | None, *, sent: bool
) -> TimedOutError:
    what = _MISSED[deadline] if sent else "The request was still waiting in a layer, unsent, after"
    return TimedOutError(
        f"{what} {limit:g} s. Try again, or allow more with Timeout({deadline}=…).",
        deadline=deadline,
        sent=sent,
        endpoint=route.endpoint if route else None,
        provider=route.provider if route else None,
    )
