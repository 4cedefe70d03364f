"""What the built-in rate stores tell beyond `RateStore`: the counts in a key's window."""

from abc import ABC, abstractmethod
from typing import NamedTuple, Self

from svir.layers.rate_store import Reservation


class Counts(NamedTuple):
    """What a key's window holds, and when it will be empty by this process's clock."""

    requests: int
    tokens: int
    empty_at: float


class CountedWait(float):
    """The seconds that `RateStore.reserve` returns, with the counts that the same trip found."""

    __slots__ = ("counts",)

    counts: Counts

    @classmethod
    def of(cls, seconds: float, counts: Counts) -> Self:
        wait = cls(seconds)
        wait.counts = counts
        return wait


class CountingStore(ABC):
    """A built-in rate store. `RedisStore` offers one as `__svir_rates__`, which is not public."""

    @abstractmethod
    async def read(self, key: str, per: float) -> Counts:
        """Return a key's counts, and change nothing."""

    @abstractmethod
    async def stop_waiting(self, reservation: Reservation) -> None:
        """Give up any room that is being held for a call that will not ask again."""
