"""Callers waiting their turn. One layer may serve several threads, each with its own loop."""

import asyncio
from collections import OrderedDict
from collections.abc import Callable
from contextlib import suppress

from svir.layers._helpers import clock
from svir.layers.kit import note


class Waiter:
    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._woken = asyncio.Event()

    async def sleep(self, seconds: float | None = None) -> None:
        """Until it is woken, or the time is up."""
        timer = None if seconds is None else self._loop.call_later(seconds, self._woken.set)
        try:
            await self._woken.wait()
        finally:
            self._woken.clear()
            if timer is not None:
                timer.cancel()

    def wake(self) -> None:
        if asyncio.get_running_loop() is self._loop:
            self._woken.set()
        else:
            with suppress(RuntimeError):  # Its loop has closed.
                self._loop.call_soon_threadsafe(self._woken.set)


class WaitQueue:
    """First come, first served, and anyone may leave. Its owner holds the lock."""

    __slots__ = ("_waiters",)

    def __init__(self) -> None:
        self._waiters: OrderedDict[Waiter, None] = OrderedDict()

    def join(self, waiter: Waiter) -> Waiter:
        self._waiters[waiter] = None
        return waiter

    def push_front(self, waiter: Waiter) -> None:
        self._waiters.move_to_end(self.join(waiter), last=False)

    def pop_last(self) -> Waiter:
        return self._waiters.popitem()[0]

    def leave(self, waiter: Waiter) -> bool:
        """Whether it was still in the queue."""
        return self._waiters.pop(waiter, False) is None

    @property
    def first(self) -> Waiter | None:
        return next(iter(self._waiters), None)

    @property
    def last(self) -> Waiter | None:
        return next(reversed(self._waiters), None)

    def __contains__(self, waiter: Waiter) -> bool:
        return waiter in self._waiters

    def __len__(self) -> int:
        return len(self._waiters)


async def wait_for_slot(
    waiter: Waiter, withdraw: Callable[[], None], max_wait: float | None = None
) -> None:
    """Sleep until the waiter is woken or `max_wait` has passed, and report the wait in a note.

    If the call is cancelled, `withdraw()` must take it out of its queue, or else release the slot
    that it was handed in the same moment.
    """
    began = clock.now()
    try:
        try:
            await waiter.sleep(max_wait)
        finally:
            note("wait", reason="concurrency", seconds=round(clock.now() - began, 3))
    except BaseException:
        withdraw()
        raise
