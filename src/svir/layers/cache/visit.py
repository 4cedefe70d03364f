"""One call's use of the store, which may delay that call by a second but never fails it."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable
from functools import partial
from typing import TypeVar

from svir.layers._helpers import clock
from svir.layers.cache.entries import UNREADABLE
from svir.layers.kit import note
from svir.layers.stores.key_value import KeyValueStore

T = TypeVar("T")

_PATIENCE_SECONDS = 1
_AT_ONCE = 16


class StoreVisit:
    """Reads and writes entries for one call, and stops asking once the store has failed it."""

    def __init__(self, store: KeyValueStore, ttl: float | None) -> None:
        self._store, self._ttl = store, ttl
        self._is_down = self._met_unreadable = False

    async def get(self, key: str, read: Callable[[bytes], T]) -> T | None:
        entry = await self._ask(partial(self._store.get, key), "miss")
        try:
            return None if entry is None else read(entry)
        except UNREADABLE:
            if not self._met_unreadable:
                self._met_unreadable = True
                note("cache", result="miss", reason="unreadable_entry")
            return None

    async def put(self, key: str, value: T, write: Callable[[T], bytes]) -> None:
        await self._ask(lambda: self._store.put(key, write(value), self._ttl), "not_stored")

    async def _ask(self, work: Callable[[], Awaitable[T]], result: str) -> T | None:
        if self._is_down:
            return None
        try:
            async with clock.timeout(_PATIENCE_SECONDS):
                return await work()
        except Exception as error:
            if not self._is_down:
                self._is_down = True
                # Only the type is reported, because a driver's message may quote its password.
                note("cache", result=result, reason="store_unavailable", error=type(error).__name__)
            return None


async def for_each(keys: Iterable[str], work: Callable[[str], Awaitable[object]]) -> None:
    """Work on a few keys at a time, so that neither the store nor the event loop is flooded."""
    left = list(keys)
    queue = iter(left)

    async def worker() -> None:
        for key in queue:
            await work(key)
            await asyncio.sleep(0)  # A store in memory never gives way by itself.

    async with asyncio.TaskGroup() as workers:
        for _ in range(min(len(left), _AT_ONCE)):
            workers.create_task(worker())
