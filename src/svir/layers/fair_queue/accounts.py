"""What each key of a FairQueue has used, and two indexes over the keys that have calls waiting."""

import heapq
from collections import OrderedDict, defaultdict
from collections.abc import Hashable
from dataclasses import dataclass, field
from itertools import count

from svir.layers._helpers.wait_queue import WaitQueue


@dataclass(eq=False, slots=True)
class Account:
    key: Hashable
    used: int = 0  # Tokens divided by their weights, in fixed point.
    running: int = 0
    is_new: bool = True  # None of its calls has had a slot yet.
    queue: WaitQueue = field(default_factory=WaitQueue)


class ByUsage:
    """Accounts in order of `used`, and of their arrival among equals."""

    def __init__(self) -> None:
        self._heap: list[tuple[int, int, Account]] = []
        self._live: dict[Account, int] = {}  # A heap entry with any other number is stale.
        self._numbers = count()

    def add(self, account: Account) -> None:
        """Add an account, or move it after its `used` has changed."""
        number = self._live[account] = next(self._numbers)
        heapq.heappush(self._heap, (account.used, number, account))
        if len(self._heap) > 2 * len(self._live) + 16:
            self._heap = [entry for entry in self._heap if self._is_live(entry)]
            heapq.heapify(self._heap)

    def discard(self, account: Account) -> None:
        self._live.pop(account, None)

    def least(self) -> Account | None:
        while self._heap and not self._is_live(self._heap[0]):
            heapq.heappop(self._heap)
        return self._heap[0][2] if self._heap else None

    def _is_live(self, entry: tuple[int, int, Account]) -> bool:
        _, number, account = entry
        return self._live.get(account) == number


class ByQueueLength:
    """Accounts grouped by the length of their queue. A length only ever changes by one."""

    def __init__(self) -> None:
        self._groups: defaultdict[int, OrderedDict[Account, None]] = defaultdict(OrderedDict)
        self.greatest_length = 0

    def move(self, account: Account, old_length: int) -> None:
        length = len(account.queue)
        if length:
            self._groups[length][account] = None
        if old_length:
            del self._groups[old_length][account]
            if not self._groups[old_length]:
                del self._groups[old_length]
        if length > self.greatest_length or self.greatest_length not in self._groups:
            self.greatest_length = length

    def longest(self) -> Account:
        return next(reversed(self._groups[self.greatest_length]))
