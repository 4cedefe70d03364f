"""The one clock. It is the event loop's, so a test that controls the loop's time controls all."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from time import monotonic

_PRECISION_SECONDS = 1e-6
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

    __slots__ = ("_due", "_expire", "_handle", "_loop", "_remaining")

    def __init__(self, remaining: Callable[[], float], expire: Callable[[], object]) -> None:
        self._loop = asyncio.get_running_loop()
        self._remaining = remaining
        self._expire = expire
        self._set(remaining())

    @classmethod
    def after(cls, seconds: float, expire: Callable[[], object]) -> "Deadline":
        time = asyncio.get_running_loop().time
        due = time() + seconds
        return cls(lambda: due - time(), expire)

    def cancel(self) -> None:
        self._handle.cancel()

    def _set(self, seconds: float) -> None:
        self._due = self._loop.time() + seconds
        self._handle: asyncio.Handle = self._loop.call_at(self._due, self._fire)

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
            self._set(seconds)
        else:
            self._expire()


@asynccontextmanager
async def timeout(seconds: float | None) -> AsyncIterator[None]:
    """`asyncio.timeout`, with a `Deadline`'s allowance for a blocked loop."""
    async with asyncio.timeout(None) as scope:
        deadline = None if seconds is None else Deadline.after(seconds, lambda: scope.reschedule(0))
        try:
            yield
        finally:
            if deadline is not None:
                deadline.cancel()
