"""Where spending is counted. Amounts are in the units of `money.py`."""

import asyncio
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable
from hashlib import sha256
from typing import NamedTuple, TypeVar

from svir.layers._helpers import PerProcess, Threads

T = TypeVar("T")

SETTLES_WITHIN_SECONDS = 3600


class Account(NamedTuple):
    name: str
    period: str
    key: str

    @property
    def hashed_key(self) -> str:
        """A tenant's key may itself be a credential, so only this is stored."""
        return sha256(self.key.encode(errors="surrogatepass")).hexdigest()


class Accounts(ABC):
    """Its methods may block, and raise `Unavailable`. `run` calls one without blocking the loop.

    Attributes:
        name: What an error calls it.
        fails_open: While it is down, calls go through uncounted.
        threads: Where its methods run, if they block.
    """

    name: str
    fails_open = False
    threads: Callable[[], Threads] | None = None

    @abstractmethod
    def reserve(self, account: Account, id: str, amount: int, limit: int | None) -> bool:
        """Add the amount, if the total then fits the limit."""

    @abstractmethod
    def settle(self, account: Account, id: str, reserved: int, amount: int) -> None:
        """Put the amount in the reservation's place, now or once the store is back."""

    @abstractmethod
    def spent(self, account: Account) -> int: ...

    async def run(self, work: Callable[[], T], undo: Callable[[], object] | None = None) -> T:
        """If the caller is cancelled too late to stop work that then returns true, `undo` runs."""
        if self.threads is None:
            return work()
        future = self.threads().submit(work)
        try:
            return await asyncio.shield(waiting := asyncio.wrap_future(future))
        except asyncio.CancelledError:
            if undo and not future.cancel():
                await asyncio.wait([waiting])
                if not waiting.exception() and waiting.result():
                    await self.threads().run(undo)
            raise


class MemoryAccounts(Accounts):
    """Those of one layer, which keeps only its newest two periods."""

    name = "memory"

    def __init__(self) -> None:
        self._periods: dict[str, dict[str, int]] = {}
        self._lock = PerProcess(threading.RLock)

    def reserve(self, account: Account, id: str, amount: int, limit: int | None) -> bool:
        with self._lock.get():
            if account.period not in self._periods:
                self._periods = dict(sorted(self._periods.items())[-1:]) | {account.period: {}}
            totals = self._periods[account.period]
            total = totals.get(account.key, 0) + amount
            if fits := limit is None or total <= limit:
                totals[account.key] = total
            return fits

    def settle(self, account: Account, id: str, reserved: int, amount: int) -> None:
        with self._lock.get():
            if account.key in (totals := self._periods.get(account.period, {})):
                totals[account.key] += amount - reserved

    def spent(self, account: Account) -> int:
        return self._periods.get(account.period, {}).get(account.key, 0)
