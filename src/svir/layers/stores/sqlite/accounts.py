"""Spending in a SQLite file."""

import sqlite3
from functools import partial

from svir.layers._helpers.overdue import Overdue
from svir.layers.spending.accounts import SETTLES_WITHIN_SECONDS, Account, Accounts
from svir.layers.spending.money import as_text, from_text
from svir.layers.stores.sqlite.database import Database, Tables

TABLES: Tables = {}


class SqliteAccounts(Accounts):
    def __init__(self, database: Database, overdue: Overdue) -> None:
        self.name, self.threads = database.name, database.threads
        self._database, self._overdue = database, overdue

    def reserve(self, account: Account, id: str, amount: int, limit: int | None) -> bool:
        return self._add(account, amount, limit)

    def settle(self, account: Account, id: str, reserved: int, amount: int) -> None:
        job = partial(self._add, account, amount - reserved, None)
        self._overdue.now_or_later(job, SETTLES_WITHIN_SECONDS)

    def spent(self, account: Account) -> int:
        with self._database.transaction(write=False) as sql:
            return _total(sql, account)

    def _add(self, account: Account, amount: int, limit: int | None) -> bool:
        with self._database.transaction(write=True) as sql:
            total = max(_total(sql, account) + amount, 0)
            if fits := limit is None or total <= limit:
                row = account.name, account.period, account.hashed_key, as_text(total)
                sql.execute("REPLACE INTO spending VALUES (?, ?, ?, ?)", row)
            return fits


def _total(sql: sqlite3.Connection, account: Account) -> int:
    query = "SELECT usd FROM spending WHERE name = ? AND period = ? AND key = ?"
    row = sql.execute(query, (account.name, account.period, account.hashed_key)).fetchone()
    return from_text(str(row[0])) if row else 0
