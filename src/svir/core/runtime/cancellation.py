"""Work that is cancelled at most once, so that an `await` in its cleanup runs to the end.

Several parties may want a call to stop: its caller, each deadline, and a client that is closing.
asyncio would throw a `CancelledError` for each, and the second would cut short the cleanup that the
first began. So a call runs in a `GuardedTask`, which nobody cancels directly. The task counts the
requests to stop, and only the first reaches asyncio.

A `CancelScope` stops one stretch of such a task, and so needs no task of its own. When a cancelled
scope has unwound, it withdraws its request. If another is still pending, the unwinding goes on.
"""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine
from functools import partial
from typing import Any, Generic, TypeVar

from svir.core.runtime.clock import Deadline
from svir.core.runtime.tasks import spawn, wake_all

T = TypeVar("T")

Discard = Callable[[T], Awaitable[object]]
"""Releases a result that came after everyone had stopped waiting for it."""

# Not a context variable: a stream's task and timers would inherit it, and keep the call in memory.
_guards: "dict[object, GuardedTask[Any]]" = {}


class GuardedTask(Generic[T]):
    def __init__(self, work: Callable[[], Awaitable[T]], discard: Discard[T]) -> None:
        self._discard = discard
        self._stop_requests = 0
        self._waiters: list[asyncio.Future[None]] = []
        self._cleanup: asyncio.Task[None] | None = None
        self.task = spawn(partial(self._run, work), self._done)

    @property
    def abandoned(self) -> bool:
        return self._cleanup is not None

    async def wait(self, seconds: float | None = None) -> bool:
        """Whether the work ended in time. Cancelling this wait does not disturb it."""
        if not self.task.done():
            self._waiters.append(waiter := self.task.get_loop().create_future())
            wake = partial(wake_all, [waiter])
            deadline = None if seconds is None else Deadline(seconds, wake)
            try:
                await waiter
            finally:
                if deadline is not None:
                    deadline.cancel()
                if waiter in self._waiters:
                    self._waiters.remove(waiter)
        return self.task.done()

    async def result(self) -> T:
        """Return or raise what the work did. Cancelling this wait abandons the work."""
        try:
            await self.wait()
        except asyncio.CancelledError:
            await self.abandon()
            raise
        return self.task.result()

    def abandon(self) -> Coroutine[Any, Any, object]:
        """Stop the work now. Await what this returns to know that nothing of it is left."""
        if self._cleanup is None:
            self.request_stop()
            self._cleanup = spawn(self._clean_up)
        return asyncio.wait([self._cleanup])

    def request_stop(self) -> None:
        self._stop_requests += 1
        if self._stop_requests == 1:
            self.task.cancel()

    def withdraw_request(self) -> None:
        self._stop_requests -= 1
        if not self._stop_requests:
            self.task.uncancel()

    async def _run(self, work: Callable[[], Awaitable[T]]) -> T:
        _guards[self.task] = self
        try:
            return await work()
        finally:
            del _guards[self.task]
            wake_all(self._waiters)  # `_done` would wake them a turn of the loop later.

    def _done(self, task: asyncio.Task[T]) -> None:
        wake_all(self._waiters)
        if not task.cancelled():
            task.exception()  # Marks it as seen, or asyncio would log an abandoned call's error.

    async def _clean_up(self) -> None:
        await self.wait()
        if not self.task.cancelled() and self.task.exception() is None:
            await self._discard(self.task.result())


def guarded_task() -> GuardedTask[Any] | None:
    """The guarded task that is running this code, unless it is already being stopped."""
    guard = _guards.get(asyncio.current_task())
    return guard if guard is not None and not guard._stop_requests else None


class CancelScope:
    """One stretch of work that can be stopped from outside, without stopping its caller."""

    def __init__(self) -> None:
        self._cancelled = False
        self._guard: GuardedTask[Any] | None = None

    def cancel(self) -> None:
        if not self._cancelled:
            self._cancelled = True
            if self._guard is not None:
                self._guard.request_stop()

    async def run(
        self, work: Callable[[], Awaitable[T]], discard: Discard[T], *, own_task: bool = False
    ) -> T | None:
        """What the work returns or raises, or None if `cancel` stopped it."""
        if own_task or (guard := guarded_task()) is None:

            async def discard_any(result: T | None) -> None:
                if result is not None:
                    await discard(result)

            return await GuardedTask(partial(self.run, work, discard), discard_any).result()
        if self._cancelled:
            return None
        self._guard, cancellations = guard, guard.task.cancelling()
        try:
            result = await work()
            if not self._cancelled:
                return result
            await discard(result)
        except (Exception, asyncio.CancelledError):
            if not self._cancelled:
                raise
        finally:
            self._guard = None
            if self._cancelled:
                guard.withdraw_request()
        if guard.task.cancelling() > cancellations:
            raise asyncio.CancelledError
        return None
