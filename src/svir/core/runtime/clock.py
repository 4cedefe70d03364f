"""The one clock. It is the event loop's, so a test that controls the loop's time controls all."""

import asyncio
from collections.abc import Callable
from contextvars import Context, copy_context
from functools import partial
from time import monotonic
from typing import Any, ClassVar

_PRECISION_SECONDS = 1e-6
_SHARED_TIMER_SECONDS = 1.0
_LATE_SECONDS = 0.005
_MAX_GRACE_SECONDS = 1.0
_GRACE_TURNS = 16  # Enough for bytes on a socket to pass through the engine and the layers.


def now() -> float:
    try:
        return asyncio.get_running_loop().time()
    except RuntimeError:
        return monotonic()


class Deadline:
    """Calls `expire` after `seconds`, or later if `remaining()` is still positive by then.

    Progress does not touch the timer: when it fires, it asks `remaining` and sets itself anew.

    A timer that fires late shows that the loop was blocked, which is not the server's fault. Then
    the deadline first lets the loop read what has arrived, and waits as long again as it was late.
    """

    __slots__ = ("_context", "_due", "_expire", "_handle", "_loop", "_remaining", "_shared")

    def __init__(
        self,
        seconds: float,
        expire: Callable[[], object],
        remaining: Callable[[], float] | None = None,
    ) -> None:
        self._loop = loop = asyncio.get_running_loop()
        self._expire, self._remaining = expire, remaining
        self._context = copy_context()
        self._due = loop.time() + seconds
        self._handle: asyncio.Handle | None = None
        self._shared = _SharedTimer.of(loop) if seconds > _SHARED_TIMER_SECONDS else None
        if self._shared is None:
            self._set_own_timer()
        else:
            self._shared.deadlines[self] = None

    def cancel(self) -> None:
        if self._shared is not None:
            self._shared.leave(self)
            self._shared = None
        elif self._handle is not None:
            self._handle.cancel()

    def _set_own_timer(self) -> None:
        self._shared = None
        self._handle = self._loop.call_at(self._due, self._fire, context=self._context)

    def _fire(self) -> None:
        if (late := self._loop.time() - self._due) < _LATE_SECONDS:
            self._check()
        else:
            self._handle = self._loop.call_later(min(late, _MAX_GRACE_SECONDS), self._catch_up)

    def _catch_up(self, turns: int = _GRACE_TURNS) -> None:
        if turns:
            self._handle = self._loop.call_soon(self._catch_up, turns - 1)
        else:
            self._check()

    def _check(self) -> None:
        seconds = self._remaining() if self._remaining else self._due - self._loop.time()
        if seconds > _PRECISION_SECONDS:
            self._due = self._loop.time() + seconds
            self._set_own_timer()
        else:
            self._expire()


class _SharedTimer:
    """One timer for all of a loop's new deadlines that are further off than it is.

    A call has several deadlines, and most are cancelled within moments. A timer is costly to set
    and to cancel, so a deadline gets its own only when it would be due before this one fires again.
    This waits twice as long each time, so that it seldom looks at the deadlines of a long stream.
    """

    # Only the newest is remembered. If several loops take turns, they just share less.
    _newest: ClassVar["_SharedTimer | None"] = None

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self.deadlines: dict[Deadline, None] = {}
        self._loop = loop
        self._set(_SHARED_TIMER_SECONDS)

    @classmethod
    def of(cls, loop: asyncio.AbstractEventLoop) -> "_SharedTimer":
        timer = cls._newest
        if timer is None or timer._loop is not loop:
            timer = cls._newest = cls(loop)
        return timer

    def leave(self, deadline: Deadline) -> None:
        del self.deadlines[deadline]
        if not self.deadlines:
            self._stop()

    def _set(self, seconds: float) -> None:
        self._handle = self._loop.call_later(seconds, self._fire, seconds * 2, context=Context())

    def _fire(self, next_wait: float) -> None:
        self._stop()
        next_firing = self._loop.time() + next_wait
        for deadline in [each for each in self.deadlines if each._due <= next_firing]:
            del self.deadlines[deadline]
            deadline._set_own_timer()
        if self.deadlines:
            self._set(next_wait)

    def _stop(self) -> None:
        self._handle.cancel()
        if _SharedTimer._newest is self:
            _SharedTimer._newest = None


class timeout:
    """`asyncio.timeout`, with a `Deadline`'s allowance for a blocked loop."""

    __slots__ = ("_deadline", "_scope", "_seconds")

    def __init__(self, seconds: float | None) -> None:
        self._seconds, self._scope = seconds, asyncio.timeout(None)
        self._deadline: Deadline | None = None

    async def __aenter__(self) -> None:
        await self._scope.__aenter__()
        if self._seconds is not None:
            self._deadline = Deadline(self._seconds, partial(self._scope.reschedule, 0))

    async def __aexit__(self, *exc_info: Any) -> None:
        if self._deadline is not None:
            self._deadline.cancel()
        await self._scope.__aexit__(*exc_info)
