"""Calls that wait in order, for each key, for a limit that says when to ask again."""

import math
import threading
from collections.abc import Awaitable, Callable

from svir import RejectedError
from svir.layers._helpers import clock
from svir.layers._helpers.wait_queue import Waiter, WaitQueue
from svir.layers.kit import note

Ask = Callable[[], Awaitable[float]]
"""Takes a place under the limit and returns 0, or returns the seconds until there is one."""

_WOKEN_BY_EACH = 4


class _Queue:
    """The calls that wait for one key. Those at the front are awake, and may ask the limit.

    While the limit is reached, only the first is awake. Each call that passes wakes several more,
    so the queue drains in a few turns of the loop, however long a turn or an answer takes.
    """

    def __init__(self) -> None:
        self.awake, self.asleep = WaitQueue(), WaitQueue()
        self.opens_at = 0.0

    def wake_next(self, count: int) -> None:
        for _ in range(count):
            if waiter := self.asleep.first:
                self.asleep.leave(waiter)
                self.awake.join(waiter).wake()

    def keep_only_the_first_awake(self) -> None:
        while len(self.awake) > 1:
            self.asleep.push_front(self.awake.pop_last())


class Turnstile:
    """Keeps a queue for each key that has calls waiting.

    Args:
        max_wait: A call that would wait longer is rejected.
        poll: The longest time that the first in a queue goes without asking.
        may_open_sooner: Whether a key's limit may have room before the time that it named.
    """

    def __init__(
        self,
        max_wait: float | None,
        *,
        poll: float = math.inf,
        may_open_sooner: Callable[[str], bool] = lambda key: False,
    ) -> None:
        self._max_wait = math.inf if max_wait is None else max_wait
        self._poll = poll
        self._may_open_sooner = may_open_sooner
        self._lock = threading.RLock()
        self._queues: dict[str, _Queue] = {}

    @property
    def waiting(self) -> int:
        """The number of calls that are waiting, for all keys."""
        with self._lock:
            return sum(len(queue.awake) + len(queue.asleep) for queue in self._queues.values())

    def has_queue(self, key: str) -> bool:
        return key in self._queues

    async def enter(self, key: str, ask: Ask) -> None:
        began = clock.now()
        if key not in self._queues:
            if not (wait := await ask()):
                return
            self._refuse_if_too_long(key, wait, began)
        with self._lock:
            queue = self._queues.get(key) or self._queues.setdefault(key, _Queue())
            waiter = (queue.asleep if queue.awake else queue.awake).join(Waiter())
        passed = False
        try:
            await self._wait(key, queue, waiter, ask, began)
            passed = True
        finally:
            self._leave(key, queue, waiter, passed)
            note("wait", reason="rate_limit", seconds=round(clock.now() - began, 3))

    def wake(self, key: str) -> None:
        """Have the first in the queue ask again, because room has been made."""
        with self._lock:
            if (queue := self._queues.get(key)) and (waiter := queue.awake.first):
                waiter.wake()

    async def _wait(self, key: str, queue: _Queue, waiter: Waiter, ask: Ask, began: float) -> None:
        while True:
            nap = math.inf
            if waiter in queue.awake:
                if not (wait := await ask()):
                    return
                with self._lock:
                    queue.opens_at, nap = clock.now() + wait, min(wait, self._poll)
                    queue.keep_only_the_first_awake()
            self._refuse_if_too_long(key, max(queue.opens_at - clock.now(), 0.001), began)
            nap = min(nap, began + self._max_wait - clock.now())
            await waiter.sleep(None if nap == math.inf else nap)

    def _leave(self, key: str, queue: _Queue, waiter: Waiter, passed: bool) -> None:
        with self._lock:
            was_first = queue.awake.first is waiter
            if not queue.awake.leave(waiter):
                queue.asleep.leave(waiter)
            if was_first:
                self.wake(key)
            queue.wake_next(_WOKEN_BY_EACH if passed else 0 if queue.awake else 1)
            if not queue.awake:
                del self._queues[key]
            if not self._queues:
                self._queues.clear()  # Unlike `del`, this frees the table's memory.

    def _refuse_if_too_long(self, key: str, wait: float, began: float) -> None:
        left = began + self._max_wait - clock.now()
        if left <= 0 or (wait > left and not self._may_open_sooner(key)):
            raise RejectedError(
                f"The rate limit is used up. Try again in {wait:.3g} s.",
                reason="rate_limit",
                retry_after=wait,
            )
