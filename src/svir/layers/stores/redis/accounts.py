"""Spending in Redis."""

from collections.abc import Callable
from functools import partial
from typing import Any
from urllib.parse import quote

from svir.layers._helpers import Threads
from svir.layers._helpers.overdue import Overdue, Unavailable
from svir.layers.spending.accounts import SETTLES_WITHIN_SECONDS, Account, Accounts
from svir.layers.spending.money import as_text, from_text
from svir.layers.stores.redis.server import RedisServer
from svir.layers.stores.redis.spend_script import SCRIPT

_VERSION = 1


class RedisAccounts(Accounts):
    def __init__(
        self,
        server: RedisServer,
        threads: Callable[[], Threads],
        overdue: Overdue,
        prefix: str,
        fails_open: bool,
    ) -> None:
        self.name, self.fails_open = f"Redis store at {server.name}", fails_open
        self.threads = threads
        self._server, self._overdue, self._prefix = server, overdue, prefix

    def reserve(self, account: Account, id: str, amount: int, limit: int | None) -> bool:
        try:
            return bool(self._run("reserve", account, id, amount, limit)[0])
        except Unavailable as error:
            if error.may_have_run:
                self._overdue.later(
                    partial(self._run, "settle", account, id), SETTLES_WITHIN_SECONDS
                )
            raise

    def settle(self, account: Account, id: str, reserved: int, amount: int) -> None:
        job = partial(self._run, "settle", account, id, amount)
        self._overdue.now_or_later(job, SETTLES_WITHIN_SECONDS)

    def spent(self, account: Account) -> int:
        return from_text(self._run("read", account, "none")[2].decode())

    def _run(
        self, action: str, account: Account, id: str, amount: int = 0, limit: int | None = None
    ) -> Any:
        name = quote(account.name, safe="")
        total = (
            f"{self._prefix}:spending:{_VERSION}:{name}:{account.period}:{{{account.hashed_key}}}"
        )
        arguments = action, as_text(amount), "" if limit is None else as_text(limit)
        return self._server.run(SCRIPT, [total, f"{total}:{id}"], arguments)
