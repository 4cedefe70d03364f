"""What a spending limit asks of a store, and the store in memory.

An account has a settled amount and a reserved one. Each call counts towards one of them under an id
of its own, and every update *replaces* whatever that id counted before, if anything. That one rule
covers a renewal, a settlement that is sent twice, one that comes after its lease has lapsed, and
one whose reservation the store has lost. Amounts are in the units of `money.py`.
"""

import threading
from abc import ABC, abstractmethod
from collections.abc import Callable
from hashlib import sha256
from typing import Any, NamedTuple

from svir.layers._helpers import PerProcess, Threads
from svir.layers._helpers.overdue import Overdue

# How long a store remembers what a lapsed lease was charged, in case its call settles after all.
REMEMBERED_SECONDS = 7 * 86_400


class Account(NamedTuple):
    """The spending of one key, under one limit's name, in one period."""

    name: str
    period: str
    key: str

    @property
    def hashed_key(self) -> str:
        """The key as it is stored. A tenant's key may itself be a credential."""
        return sha256(self.key.encode(errors="surrogatepass")).hexdigest()


class Lease(NamedTuple):
    """A reservation that is not renewed for `seconds` lapses, and is settled at `input_cost`."""

    seconds: float
    input_cost: int


class Standing(NamedTuple):
    """An account's amounts after an update. `accepted` is false if a reservation did not fit."""

    settled: int
    reserved: int
    accepted: bool = True


class Accounts(ABC):
    """Keeps accounts. A store offers its own as `__svir_accounts__`, which is not public.

    Attributes:
        name: What an error calls the store.
        fails_open: Whether calls go through uncounted while the store is down.
    """

    name: str
    fails_open = False

    @abstractmethod
    def reserve(
        self, account: Account, id: str, amount: int, lease: Lease, limit: int | None
    ) -> Standing:
        """Count the amount as reserved, unless that takes the account's total past the limit."""

    @abstractmethod
    def settle(self, account: Account, id: str, amount: int) -> None:
        """Count the amount as settled. It may be negative, but the account stops at zero."""

    @abstractmethod
    def read(self, account: Account) -> Standing:
        """Return the account's present amounts."""

    def adjust(self, account: Account, id: str, amount: int) -> None:
        """Settle under a new id. If this raises, the amount does not stay counted."""
        self.settle(account, id, amount)


class SharedAccounts(Accounts):
    """Accounts outside this process. Their methods block, and may raise `Unavailable`.

    Attributes:
        threads: Returns the threads in which to call the methods.
        overdue: Repeats the settlements that the store missed.
    """

    threads: Callable[[], Threads]
    overdue: Overdue

    def forget(self, account: Account, id: str) -> None:
        """Drop any record of a settlement, because it will not be sent again. Never raises."""


class _Reservations:
    def __init__(self) -> None:
        self.lock = threading.RLock()
        self.by_id: dict[str, int] = {}
        self.by_account: dict[Account, int] = {}


class MemoryAccounts(Accounts):
    """Keeps one layer's accounts for its newest two periods.

    Reservations need no lease here, since they end with their process. A forked child starts with
    its parent's settled amounts and no reservations.
    """

    name = "memory"

    def __init__(self) -> None:
        self._periods: dict[str, dict[str, int]] = {}  # The settled amounts, by period and key.
        self._reservations = PerProcess(_Reservations)

    def reserve(
        self, account: Account, id: str, amount: int, lease: Lease, limit: int | None
    ) -> Standing:
        running = self._reservations.get()
        with running.lock:
            settled = self._open_period(account.period).get(account.key, 0)
            reserved = running.by_account.get(account, 0)
            if limit is not None and settled + reserved + amount > limit:
                return Standing(settled, reserved, accepted=False)
            if amount:
                running.by_id[id], running.by_account[account] = amount, reserved + amount
            return Standing(settled, reserved + amount)

    def settle(self, account: Account, id: str, amount: int) -> None:
        running = self._reservations.get()
        with running.lock:
            if reserved := running.by_account.pop(account, 0) - running.by_id.pop(id, 0):
                running.by_account[account] = reserved
            if (totals := self._periods.get(account.period)) is not None:
                totals[account.key] = max(totals.get(account.key, 0) + amount, 0)

    def adjust(self, account: Account, id: str, amount: int) -> None:
        with self._reservations.get().lock:
            self._open_period(account.period)
            self.settle(account, id, amount)

    def read(self, account: Account) -> Standing:
        running = self._reservations.get()
        with running.lock:
            settled = self._periods.get(account.period, {}).get(account.key, 0)
            return Standing(settled, running.by_account.get(account, 0))

    def _open_period(self, period: str) -> dict[str, int]:
        if period not in self._periods:
            self._periods = dict(sorted(self._periods.items())[-1:]) | {period: {}}
        return self._periods[period]

    def __getstate__(self) -> dict[str, Any]:
        return {"_periods": self._periods}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self._periods, self._reservations = state["_periods"], PerProcess(_Reservations)
