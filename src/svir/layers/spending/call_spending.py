"""One call's part in an account: reserved, renewed while it runs, settled, and corrected."""

import asyncio
import os
import threading
from collections import deque
from collections.abc import Awaitable
from concurrent.futures import Future
from contextlib import suppress
from contextvars import Context

from svir.layers._helpers.overdue import Unavailable
from svir.layers.spending.accounts import Account, Accounts, Lease, SharedAccounts, Standing

_RENEWALS_IN_A_LEASE = 4  # So that a lease outlasts two renewals that fail.
_RETRY_SECONDS = 3600  # How long a settlement that the store missed is sent again.


def new_id() -> str:
    return os.urandom(12).hex()


class CallSpending:
    """A call's spending in memory, where every update is made at once."""

    def __init__(self, accounts: Accounts, account: Account, amount: int, lease: Lease) -> None:
        self._accounts, self._account, self._id = accounts, account, new_id()
        self._amount, self._lease = amount, lease
        self._settled: int | None = None

    async def reserve(self, limit: int | None) -> Standing:
        return self._reserve(limit)

    def settle(self, amount: int) -> Awaitable[None] | None:
        """Charge this amount for the whole call, in place of its reservation or an earlier amount.

        The update is made whether or not the caller awaits the result.
        """
        if self._settled is None:
            id, change = self._id, amount
        else:
            id, change = new_id(), amount - self._settled
        self._settled = amount
        return self._record(id, change)

    def _reserve(self, limit: int | None) -> Standing:
        return self._accounts.reserve(self._account, self._id, self._amount, self._lease, limit)

    def _record(self, id: str, amount: int) -> Awaitable[None] | None:
        self._accounts.settle(self._account, id, amount)
        return None


class SharedCallSpending(CallSpending):
    """A call's spending in a store, which is updated from threads and may be down."""

    _accounts: SharedAccounts

    def __init__(
        self, accounts: SharedAccounts, account: Account, amount: int, lease: Lease
    ) -> None:
        super().__init__(accounts, account, amount, lease)
        # Keeps the updates in order. A renewal after the settlement would reserve the money again.
        self._lock = threading.Lock()
        self._unsent: deque[tuple[str, int]] = deque()
        self._has_failed = False
        self._timer: asyncio.TimerHandle | None = None
        self._renewal: Future[None] | None = None

    async def reserve(self, limit: int | None) -> Standing:
        future = self._accounts.threads().submit(self._reserve_or_undo, limit)
        try:
            standing = await asyncio.shield(waiting := asyncio.wrap_future(future))
        except asyncio.CancelledError:
            if not future.cancel():  # It is too late to stop the reservation, so undo it.
                await asyncio.wait([waiting])
                if not waiting.exception() and waiting.result().accepted:
                    await self._record(self._id, 0)
            raise
        if standing.accepted:
            self._renew_later()
        return standing

    def _renew_later(self) -> None:
        seconds = self._lease.seconds / _RENEWALS_IN_A_LEASE
        self._timer = asyncio.get_running_loop().call_later(seconds, self._tick, context=Context())

    def _tick(self) -> None:
        self._renew_later()
        if self._renewal is None or self._renewal.done():
            self._renewal = self._accounts.threads().submit(self._renew)

    def _record(self, id: str, amount: int) -> Awaitable[None]:
        if self._timer is not None:
            self._timer.cancel()
        self._unsent.append((id, amount))
        retry = self._accounts.overdue.now_or_later
        future = self._accounts.threads().submit(retry, self._send, _RETRY_SECONDS)
        return asyncio.shield(asyncio.wrap_future(future))

    # The rest runs in threads.

    def _reserve_or_undo(self, limit: int | None) -> Standing:
        try:
            return self._reserve(limit)
        except Unavailable as error:
            if error.may_have_run:
                self._unsent.append((self._id, 0))
                self._accounts.overdue.later(self._send, _RETRY_SECONDS)
            raise

    def _renew(self) -> None:
        """Extend the lease. This also brings back a reservation that has lapsed or been lost."""
        with self._lock, suppress(Unavailable):
            if self._settled is None:
                self._reserve(limit=None)

    def _send(self) -> None:
        with self._lock:
            while self._unsent:
                id, amount = self._unsent[0]
                try:
                    self._accounts.settle(self._account, id, amount)
                except Unavailable as error:
                    self._has_failed |= error.may_have_run
                    raise
                self._unsent.popleft()
                if not self._has_failed:  # Otherwise an earlier copy may still be on its way.
                    self._accounts.forget(self._account, id)
