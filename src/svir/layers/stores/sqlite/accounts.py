"""Spending in a SQLite file.

The table `spending` has each account's total, which is settled plus reserved, and is all that the
first release knows. The table `leases` says which part of a total is reserved. It has a row for
each reservation, and one with an empty `id` for their sum. A reservation that lapses keeps its row
for a time, with what it was charged in `usd` and no `input_usd`.
"""

import sqlite3
import time
from collections.abc import Iterator
from contextlib import contextmanager

from svir.layers._helpers.overdue import Overdue
from svir.layers.spending.accounts import (
    REMEMBERED_SECONDS,
    Account,
    Lease,
    SharedAccounts,
    Standing,
)
from svir.layers.spending.money import as_text, from_text
from svir.layers.stores.sqlite.database import Database, Tables

TABLES: Tables = {
    "leases": [
        """CREATE TABLE leases (
    name TEXT NOT NULL, period TEXT NOT NULL, key TEXT NOT NULL, id TEXT NOT NULL,
    usd TEXT NOT NULL, input_usd TEXT, expires REAL,
    PRIMARY KEY (name, period, key, id)
) WITHOUT ROWID""",
        "CREATE INDEX leases_by_expiry ON leases (name, period, key, expires)",
    ]
}

_SUM_ID = ""
_OF_ACCOUNT = "WHERE name = ? AND period = ? AND key = ?"


class SqliteAccounts(SharedAccounts):
    def __init__(self, database: Database, overdue: Overdue) -> None:
        self.name, self.threads, self.overdue = database.name, database.threads, overdue
        self._database = database

    def reserve(
        self, account: Account, id: str, amount: int, lease: Lease, limit: int | None
    ) -> Standing:
        with self._changing(account) as rows:
            if limit is not None and rows.settled + rows.reserved + amount > limit:
                return Standing(rows.settled, rows.reserved, accepted=False)
            rows.replace(id, reserved=amount)
            rows.write(id, amount, lease.input_cost, time.time() + lease.seconds)
            return Standing(rows.settled, rows.reserved)

    def settle(self, account: Account, id: str, amount: int) -> None:
        # A transaction that fails has changed nothing, so a settlement needs no record of its own.
        with self._changing(account) as rows:
            rows.replace(id, settled=amount)

    def read(self, account: Account) -> Standing:
        with self._database.transaction(write=False) as sql:
            rows = _AccountRows(sql, account)
            if not rows.expired():
                return Standing(rows.settled, rows.reserved)
        with self._changing(account) as rows:
            return Standing(rows.settled, rows.reserved)

    @contextmanager
    def _changing(self, account: Account) -> Iterator["_AccountRows"]:
        with self._database.transaction(write=True) as sql:
            rows = _AccountRows(sql, account)
            rows.lapse_expired()
            yield rows
            rows.save()


class _AccountRows:
    """One account's rows, within a transaction."""

    def __init__(self, sql: sqlite3.Connection, account: Account) -> None:
        self._sql, self._account = sql, (account.name, account.period, account.hashed_key)
        self._has_changed = False
        total = sql.execute(f"SELECT usd FROM spending {_OF_ACCOUNT}", self._account).fetchone()
        self.reserved, _ = self._read(_SUM_ID)
        # The total is below the reservations if somebody has deleted it to start again.
        self.settled = max((from_text(str(total[0])) if total else 0) - self.reserved, 0)

    def expired(self) -> list[tuple[str, str | None]]:
        query = f"SELECT id, input_usd FROM leases {_OF_ACCOUNT} AND expires <= ?"
        return self._sql.execute(query, (*self._account, time.time())).fetchall()

    def lapse_expired(self) -> None:
        for id, input_usd in self.expired():
            if input_usd is None:
                self._delete(id)
            else:
                self.replace(id, settled=(cost := from_text(str(input_usd))))
                self.write(id, cost, None, time.time() + REMEMBERED_SECONDS)

    def replace(self, id: str, *, settled: int = 0, reserved: int = 0) -> None:
        """Count these amounts in place of what the id counted, and delete its row."""
        amount, is_reserved = self._read(id)
        self.reserved = max(self.reserved + reserved - (amount if is_reserved else 0), 0)
        self.settled = max(self.settled + settled - (0 if is_reserved else amount), 0)
        self._has_changed = True
        self._delete(id)

    def write(self, id: str, amount: int, input_cost: int | None, expires: float | None) -> None:
        row = id, as_text(amount), None if input_cost is None else as_text(input_cost), expires
        self._sql.execute("REPLACE INTO leases VALUES (?, ?, ?, ?, ?, ?, ?)", self._account + row)

    def save(self) -> None:
        if not self._has_changed:
            return
        total = as_text(self.settled + self.reserved)
        self._sql.execute("REPLACE INTO spending VALUES (?, ?, ?, ?)", (*self._account, total))
        if self.reserved:
            self.write(_SUM_ID, self.reserved, None, None)
        else:
            self._delete(_SUM_ID)

    def _read(self, id: str) -> tuple[int, bool]:
        """Return what an id counts, and whether that is a reservation."""
        query = f"SELECT usd, input_usd FROM leases {_OF_ACCOUNT} AND id = ?"
        row = self._sql.execute(query, (*self._account, id)).fetchone()
        return (from_text(str(row[0])), row[1] is not None) if row else (0, False)

    def _delete(self, id: str) -> None:
        self._sql.execute(f"DELETE FROM leases {_OF_ACCOUNT} AND id = ?", (*self._account, id))
