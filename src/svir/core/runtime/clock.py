"""The one clock. It is the event loop's, so a test that controls the loop's time controls all."""

import asyncio
from collections.abc import Callable
from contextvars import Context, copy_context
from functools import partial
from time import monotonic
from typing import Any, ClassVar
from weakref import WeakValueDictionary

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
    """Calls `expire` once `remaining()` is no longer positive.

    Progress does not touch the timer: when it fires, it asks again and sets itself anew.

    A timer that fires late shows that the loop was blocked, which is not the server's fault. Then
    the deadline first lets the loop read what has arrived, and waits as long again as it was late.
    """

    __slots__ = ("_context", "_due", "_expire", "_handle", "_loop", "_remaining", "_shared")

    def __init__(self, remaining: Callable[[], float], expire: Callable[[], object]) -> None:
        self._loop = asyncio.get_running_loop()
        self._remaining = remaining
        self._expire = expire
        self._context = copy_context()
        self._due = self._loop.time() + remaining()
        self._handle: asyncio.Handle | None = None
        self._shared = _SharedTimer.join(self)
        if self._shared is None:
            self._set_own_timer()

    @classmethod
    def after(cls, seconds: float, expire: Callable[[], object]) -> "Deadline":
        time = asyncio.get_running_loop().time
        due = time() + seconds
        return cls(lambda: due - time(), expire)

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
        if (seconds := self._remaining()) > _PRECISION_SECONDS:
            self._due = self._loop.time() + seconds
            self._set_own_timer()
        else:
            self._expire()


class _SharedTimer:
    """One timer for all of a loop's new deadlines that are further off than it is.

    A call has several deadlines, and most are cancelled within moments. A timer is costly to set
    and to cancel, so a deadline gets its own only if it is still wanted when this one fires.
    """

    _of_loop: ClassVar["WeakValueDictionary[int, _SharedTimer]"] = WeakValueDictionary()

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self._key = id(loop)
        self._due = loop.time() + _SHARED_TIMER_SECONDS
        self._deadlines: dict[Deadline, None] = {}
        self._handle = loop.call_at(self._due, self._fire, context=Context())
        self._of_loop[self._key] = self

    @classmethod
    def join(cls, deadline: Deadline) -> "_SharedTimer | None":
        """Return the timer that now waits for the deadline, or None if it would fire too late."""
        timer = cls._of_loop.get(id(deadline._loop))
        if timer is None and deadline._due > deadline._loop.time() + _SHARED_TIMER_SECONDS:
            timer = cls(deadline._loop)
        elif timer is None or deadline._due <= timer._due:
            return None
        timer._deadlines[deadline] = None
        return timer

    def leave(self, deadline: Deadline) -> None:
        del self._deadlines[deadline]
        if not self._deadlines:
            self._stop()

    def _fire(self) -> None:
        self._stop()
        for deadline in self._deadlines:
            deadline._set_own_timer()

    def _stop(self) -> None:
        self._handle.cancel()
        self._of_loop.pop(self._key, None)


class timeout:
    """`asyncio.timeout`, with a `Deadline`'s allowance for a blocked loop."""

    __slots__ = ("_deadline", "_scope", "_seconds")

    def __init__(self, seconds: float | None) -> None:
        self._seconds, self._scope = seconds, asyncio.timeout(None)
        self._deadline: Deadline | None = None

    async def __aenter__(self) -> None:
        await self._scope.__aenter__()
        if self._seconds is not None:
            self._deadline = Deadline.after(self._seconds, partial(self._scope.reschedule, 0))

    async def __aexit__(self, *exc_info: Any) -> None:
        if self._deadline is not None:
            self._deadline.cancel()
        await self._scope.__aexit__(*exc_info)
