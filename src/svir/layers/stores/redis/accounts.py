"""Spending in Redis. `spend_script.py` describes the stored form."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from urllib.parse import quote

from svir.layers._helpers import Threads
from svir.layers._helpers.overdue import Overdue, Unavailable
from svir.layers.spending.accounts import (
    REMEMBERED_SECONDS,
    Account,
    Lease,
    SharedAccounts,
    Standing,
)
from svir.layers.spending.money import as_text, from_text
from svir.layers.stores.redis.server import RedisServer
from svir.layers.stores.redis.spend_script import SCRIPT

_VERSION = 1
_NO_LEASE = Lease(0, 0)
_UNDO_SECONDS = 3600


class RedisAccounts(SharedAccounts):
    def __init__(
        self,
        server: RedisServer,
        threads: Callable[[], Threads],
        overdue: Overdue,
        prefix: str,
        fails_open: bool,
    ) -> None:
        self.name, self.fails_open = f"Redis store at {server.name}", fails_open
        self.threads, self.overdue = threads, overdue
        self._server, self._prefix = server, prefix

    def reserve(
        self, account: Account, id: str, amount: int, lease: Lease, limit: int | None
    ) -> Standing:
        return self._run("reserve", account, id, amount, lease, limit)

    def settle(self, account: Account, id: str, amount: int) -> None:
        self._run("settle", account, id, amount)

    def adjust(self, account: Account, id: str, amount: int) -> None:
        try:
            self._run("adjust", account, id, amount)
        except Unavailable as error:
            if error.may_have_run:  # The caller is told that it failed, and may well try again.
                self.overdue.later(partial(self.settle, account, id, 0), _UNDO_SECONDS)
            raise
        self.forget(account, id)

    def forget(self, account: Account, id: str) -> None:
        with suppress(Unavailable):  # The record then expires by itself.
            self._run("forget", account, id)

    def read(self, account: Account) -> Standing:
        return self._run("read", account)

    def _run(
        self,
        action: str,
        account: Account,
        id: str = "",
        amount: int = 0,
        lease: Lease = _NO_LEASE,
        limit: int | None = None,
    ) -> Standing:
        name = quote(account.name, safe="")
        total = (
            f"{self._prefix}:spending:{_VERSION}:{name}:{account.period}:{{{account.hashed_key}}}"
        )
        arguments = [
            *(action, id, as_text(amount), "" if limit is None else as_text(limit)),
            *(as_text(lease.input_cost), lease.seconds * 1000, REMEMBERED_SECONDS * 1000),
        ]
        keys = [total, f"{total}:leases", f"{total}:expiries"]
        accepted, _, settled, reserved = self._server.run(SCRIPT, keys, arguments)
        return Standing(from_text(settled.decode()), from_text(reserved.decode()), bool(accepted))
