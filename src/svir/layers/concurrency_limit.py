"""A bound on the streams that are open at once."""

import threading
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field

from svir import EventStream, RejectedError, Request, Service, layer
from svir.layers._helpers import PerProcess
from svir.layers._helpers.settings import check_functions, whole_number
from svir.layers._helpers.wait_queue import Waiter, WaitQueue, wait_for_slot
from svir.layers.kit import call_with_end


@dataclass(slots=True)
class _Slots:
    taken: int = 0
    queue: WaitQueue = field(default_factory=WaitQueue)


class ConcurrencyLimit:
    """Limits the open streams. A call holds a slot until its stream ends, and the rest wait.

    Args:
        limit: The number of slots.
        queue: With this many already waiting, a call is `rejected` with the reason "queue_full".
        key: `key(request)` gives each tenant slots and a queue of its own.
    """

    def __init__(
        self,
        limit: int,
        *,
        queue: int | None = None,
        key: Callable[[Request], Hashable] | None = None,
    ) -> None:
        check_functions(key=key)
        self._limit = whole_number(limit, "limit")
        self._max_waiting = None if queue is None else whole_number(queue, "queue", zero=True)
        self._key = key
        self._lock = PerProcess(threading.RLock)
        self._slots: PerProcess[dict[Hashable, _Slots]] = PerProcess(dict)

    def wrap(self, inner: Service) -> Service:
        return layer(self._call).wrap(inner)

    def snapshot(self) -> dict[str, object]:
        """Return the `limit`, and the calls that are `running` and `waiting` under all keys."""
        with self._lock.get():
            in_use = list(self._slots.get().values())
            running = sum(slots.taken for slots in in_use)
            waiting = sum(len(slots.queue) for slots in in_use)
        return {"limit": self._limit, "running": running, "waiting": waiting}

    async def _call(self, request: Request, inner: Service) -> EventStream:
        key = self._key(request) if self._key else None
        if waiter := self._take_or_join(key):
            await wait_for_slot(waiter, lambda: self._withdraw(key, waiter))
        return await call_with_end(inner, request, lambda outcome: self._release(key))

    def _take_or_join(self, key: Hashable) -> Waiter | None:
        with self._lock.get():
            table = self._slots.get()
            slots = table.get(key) or table.setdefault(key, _Slots())
            if slots.taken < self._limit:
                slots.taken += 1
                return None
            if self._max_waiting is None or len(slots.queue) < self._max_waiting:
                return slots.queue.join(Waiter())
        raise RejectedError(
            f"All {self._limit} slots are taken and {self._max_waiting} calls wait. Try later.",
            reason="queue_full",
        )

    def _withdraw(self, key: Hashable, waiter: Waiter) -> None:
        with self._lock.get():
            if not self._slots.get()[key].queue.leave(waiter):  # It was handed a slot just now.
                self._release(key)

    def _release(self, key: Hashable) -> None:
        with self._lock.get():
            table = self._slots.get()
            slots = table[key]
            if waiter := slots.queue.first:  # Hand the slot on, so that no new call takes it.
                slots.queue.leave(waiter)
                waiter.wake()
            elif slots.taken > 1:
                slots.taken -= 1
            elif len(table) > 1:
                del table[key]
            else:
                table.clear()  # Unlike `del`, this frees the table's memory.

    def __repr__(self) -> str:
        return f"ConcurrencyLimit({self._limit})"
