"""Calls that wait, in order for each key, for running calls to settle."""

import math
import threading
from collections import OrderedDict
from collections.abc import Awaitable, Callable

from svir.layers._helpers import clock
from svir.layers._helpers.wait_queue import Waiter
from svir.layers.kit import note
from svir.layers.spending.accounts import Standing

Reserve = Callable[[], Awaitable[Standing]]

# Nothing tells this process when another one settles, a lease lapses or a period ends.
_POLL_SECONDS = 0.25


class _Place(Waiter):
    def __init__(self, most_settled: int) -> None:
        super().__init__()
        self.most_settled = most_settled
        self.refusal: Standing | None = None  # Set once waiting can no longer help.


class _Queue:
    """One key's calls in the order of their arrival, with those whose first try is under way."""

    def __init__(self) -> None:
        self.places: OrderedDict[_Place, None] = OrderedDict()
        self.waiting = 0
        self.latest = Standing(0, 0, accepted=False)
        self._tightest: float = math.inf  # At most the lowest `most_settled` of any place.

    @property
    def first(self) -> _Place:
        return next(iter(self.places))

    def join(self, place: _Place) -> None:
        self.places[place] = None
        self._tightest = min(self._tightest, place.most_settled)

    def update(self, standing: Standing) -> None:
        """Refuse every call for which settled spending alone now leaves no room."""
        self.latest = standing._replace(accepted=False)
        if standing.settled <= self._tightest:
            return
        self._tightest = math.inf
        for place in self.places:
            if standing.settled <= place.most_settled:
                self._tightest = min(self._tightest, place.most_settled)
            elif place.refusal is None:
                place.refusal = self.latest
                place.wake()


class SpendQueues:
    """Keeps a queue for each key that has calls waiting.

    While no call of a key is waiting, new ones try the store side by side. After that only the
    first in the queue tries, so small calls cannot starve a large one.

    Attributes:
        waiting: The number of calls that are waiting, for all keys.
    """

    def __init__(self, max_wait: float | None) -> None:
        self.waiting = 0
        self._max_wait = math.inf if max_wait is None else max_wait
        self._lock = threading.RLock()
        self._queues: dict[str, _Queue] = {}

    async def enter(self, key: str, reserve: Reserve, most_settled: int) -> Standing:
        """Return an accepted reservation, or the account's amounts if the call is refused.

        A call is refused at `max_wait`, or as soon as more than `most_settled` is settled.
        """
        place, began = _Place(most_settled), clock.now()
        with self._lock:
            queue = self._queues.get(key) or self._queues.setdefault(key, _Queue())
            queue.join(place)
            if must_wait := queue.waiting > 0:
                queue.first.wake()  # Its next try shows whether the newcomer can ever fit.
        try:
            if not must_wait and (result := await self._try(queue, place, reserve)):
                return result
            return await self._wait(queue, place, reserve, began)
        finally:
            self._leave(key, queue, place)

    def wake(self, key: str) -> None:
        """Have the first in the queue try again, because the account has changed."""
        with self._lock:
            if queue := self._queues.get(key):
                queue.first.wake()

    async def _try(self, queue: _Queue, place: _Place, reserve: Reserve) -> Standing | None:
        standing = await reserve()
        with self._lock:
            queue.update(standing)
        return standing if standing.accepted else place.refusal

    async def _wait(self, queue: _Queue, place: _Place, reserve: Reserve, began: float) -> Standing:
        self._count_waiting(queue, 1)
        try:
            while place.refusal is None:
                with self._lock:
                    is_first = queue.first is place
                if is_first and (result := await self._try(queue, place, reserve)):
                    return result
                if (left := began + self._max_wait - clock.now()) <= 0:
                    return queue.latest
                seconds = min(left, _POLL_SECONDS) if is_first else left
                await place.sleep(None if seconds == math.inf else seconds)
            return place.refusal
        finally:
            self._count_waiting(queue, -1)
            note("wait", reason="spend_limit", seconds=round(clock.now() - began, 3))

    def _count_waiting(self, queue: _Queue, change: int) -> None:
        with self._lock:
            queue.waiting += change
            self.waiting += change

    def _leave(self, key: str, queue: _Queue, place: _Place) -> None:
        with self._lock:
            was_first = queue.first is place
            del queue.places[place]
            if not queue.places:
                del self._queues[key]
            elif was_first:
                queue.first.wake()
            if not self._queues:
                self._queues.clear()  # Unlike `del`, this frees the table's memory.
