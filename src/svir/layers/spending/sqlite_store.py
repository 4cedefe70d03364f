"""Spending in a file, for the workers of one machine."""

import os
import sqlite3
import threading
import time
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import NoReturn, Self

from svir import ConfigError
from svir.layers._helpers import PerProcess, Threads, clock
from svir.layers._helpers.overdue import REST_SECONDS, Overdue, Unavailable
from svir.layers.spending.accounts import SETTLES_WITHIN_SECONDS, Account, Accounts
from svir.layers.spending.money import as_text, from_text

_VERSION = 1
_APPLICATION_ID = int.from_bytes(b"svir")
_LOCK_SECONDS = 3.0
_TABLE = """CREATE TABLE spending (
    name TEXT NOT NULL, period TEXT NOT NULL, key TEXT NOT NULL, usd TEXT NOT NULL,
    PRIMARY KEY (name, period, key)
) WITHOUT ROWID"""


class SqliteStore:
    """For `SpendLimit`: spending that survives restarts, and that one machine's workers share.

    The file is made at first use, in a folder that must exist, on a local disk. If it is locked,
    full or damaged, calls are `rejected` with the reason "store_unavailable". Close it with
    `aclose` or `async with`.
    """

    def __init__(self, path: str | os.PathLike[str]) -> None:
        if not isinstance(path, str | os.PathLike) or os.fspath(path).strip() in ("", ":memory:"):
            raise ConfigError(
                "SqliteStore takes a file's path. With no store, spending is in memory."
            )
        self._accounts = _SqliteAccounts(Path(path).expanduser().absolute())

    async def aclose(self) -> None:
        """Finish what is under way, and close the file."""
        await Threads(1).run(self._accounts.close)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        await self.aclose()

    def __reduce__(self) -> NoReturn:
        raise TypeError("A SqliteStore cannot be pickled. Make one in each process.")

    def __repr__(self) -> str:
        return f"SqliteStore({str(self._accounts.path)!r})"


class _SqliteAccounts(Accounts):
    def __init__(self, path: Path) -> None:
        self.path, self.name = path, f"SQLite store {path}"
        self._file = PerProcess(partial(_File, path))
        self._thread = PerProcess(partial(Threads, 1))
        self.threads = self._thread.get
        self._overdue = Overdue()

    def reserve(self, account: Account, id: str, amount: int, limit: int | None) -> bool:
        return self._add(account, amount, limit)

    def settle(self, account: Account, id: str, reserved: int, amount: int) -> None:
        job = partial(self._add, account, amount - reserved, None)
        self._overdue.now_or_later(job, SETTLES_WITHIN_SECONDS)

    def spent(self, account: Account) -> int:
        with self._file.get().transaction("DEFERRED") as database:
            return _total(database, account)

    def close(self) -> None:
        self._thread.get().shutdown()
        self._overdue.close()
        self._file.get().close()

    def _add(self, account: Account, amount: int, limit: int | None) -> bool:
        with self._file.get().transaction("IMMEDIATE") as database:
            total = max(_total(database, account) + amount, 0)
            if fits := limit is None or total <= limit:
                row = account.name, account.period, account.hashed_key, as_text(total)
                database.execute("REPLACE INTO spending VALUES (?, ?, ?, ?)", row)
            return fits


def _total(database: sqlite3.Connection, account: Account) -> int:
    query = "SELECT usd FROM spending WHERE name = ? AND period = ? AND key = ?"
    row = database.execute(query, (account.name, account.period, account.hashed_key)).fetchone()
    return from_text(str(row[0])) if row else 0


class _File:
    """After a failure it rests, so that the calls queued behind it fail at once."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._lock = threading.Lock()
        self._open: list[sqlite3.Connection] = []
        self._has_data = False
        self._resting_until, self._cause = 0.0, ""
        weakref.finalize(self, _close, self._open, os.getpid())

    @contextmanager
    def transaction(self, kind: str) -> Iterator[sqlite3.Connection]:
        with self._lock:
            if clock.now() < self._resting_until:
                raise Unavailable(self._cause, may_have_run=False)
            try:
                with self._open[0] if self._open else self._connect() as database:
                    database.execute(f"BEGIN {kind}")
                    yield database
            except (sqlite3.Error, ValueError) as error:
                _close(self._open, os.getpid())
                self._resting_until, self._cause = clock.now() + REST_SECONDS, str(error)
                raise Unavailable(self._cause, may_have_run=False) from None

    def close(self) -> None:
        with self._lock:
            _close(self._open, os.getpid())

    def _connect(self) -> sqlite3.Connection:
        database = sqlite3.connect(
            self._path, timeout=_LOCK_SECONDS, isolation_level=None, check_same_thread=False
        )
        self._open.append(database)
        with database:
            database.execute("BEGIN IMMEDIATE")
            self._check_or_create(database)
        self._has_data = True
        _use_a_write_ahead_log(database)
        return database

    def _check_or_create(self, database: sqlite3.Connection) -> None:
        pragmas = "application_id", "user_version", "schema_version"
        owner, version, changes = (database.execute(f"PRAGMA {n}").fetchone()[0] for n in pragmas)
        if not changes and not self._has_data:
            database.execute(_TABLE)
            database.execute(f"PRAGMA application_id = {_APPLICATION_ID}")
            database.execute(f"PRAGMA user_version = {_VERSION}")
        elif owner != _APPLICATION_ID:
            raise ValueError("the file has been emptied, or is another program's")
        elif version > _VERSION:
            raise ValueError(f"its format is version {version}, so upgrade svir")
        elif database.execute("PRAGMA quick_check(1)").fetchone()[0] != "ok":
            raise ValueError("the file is damaged")  # One that was cut short would read as empty.


def _use_a_write_ahead_log(database: sqlite3.Connection) -> None:
    """This alone does not wait for a lock, so it fails when workers start together."""
    deadline = clock.now() + _LOCK_SECONDS
    while True:
        try:
            database.execute("PRAGMA journal_mode = WAL")
        except sqlite3.OperationalError:
            if clock.now() > deadline:
                raise
            time.sleep(0.01)
        else:
            database.execute("PRAGMA synchronous = NORMAL")
            return


def _close(connections: list[sqlite3.Connection], opened_by: int) -> None:
    while connections and os.getpid() == opened_by:
        connections.pop().close()
