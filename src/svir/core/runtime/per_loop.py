"""Things that belong to one event loop, held by an object that is used from several."""

import asyncio
from collections.abc import AsyncGenerator, Callable
from contextvars import Context
from typing import Generic, Protocol, TypeVar

from svir.core.runtime.forks import PerProcess
from svir.core.runtime.tasks import run_on


class Closeable(Protocol):
    async def aclose(self) -> None: ...


T = TypeVar("T", bound=Closeable)

_FOR_EVER = 1e9

_Entries = dict[asyncio.AbstractEventLoop, tuple[T, AsyncGenerator[None]]]


class PerLoop(Generic[T]):
    """One `T` for each loop: made at first use, and closed by `aclose` or when its loop ends."""

    def __init__(self, make: Callable[[], T]) -> None:
        self._make = make
        self._entries: PerProcess[_Entries[T]] = PerProcess(dict)

    async def get(self) -> T:
        loop, entries = asyncio.get_running_loop(), self._entries.get()
        if loop not in entries:
            for closed in [each for each in list(entries) if each.is_closed()]:
                entries.pop(closed, None)
            value = self._make()
            keeper = _close_when_finalized(value)
            entries[loop] = value, keeper
            await anext(keeper)
        return entries[loop][0]

    async def aclose(self) -> None:
        for loop, (value, _) in list(self._entries.get().items()):
            await run_on(loop, value.aclose)


async def _close_when_finalized(value: Closeable) -> AsyncGenerator[None]:
    # asyncio has no shutdown hook, but it does close every async generator that is still
    # suspended when its loop ends, or when the generator is dropped.
    # The timer makes the loop own the value. A forked child never frees its parent's loop, so no
    # finalizer of the child's closes a connection that the parent still uses.
    anchor = asyncio.get_running_loop().call_later(_FOR_EVER, id, value, context=Context())
    try:
        yield
    finally:
        anchor.cancel()
        await value.aclose()
