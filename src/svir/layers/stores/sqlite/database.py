"""A connection to a store's file: opening it safely, transactions, failures and forks.

Spending and entries each have a `Database` of their own on the same file, with its own thread. So
neither queues behind the other's work, and a failure of one does not make the other rest.
"""

import os
import sqlite3
import threading
import time
import weakref
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from functools import partial
from pathlib import Path

from svir.layers._helpers import PerProcess, Threads, clock
from svir.layers._helpers.overdue import REST_SECONDS, Unavailable

Tables = Mapping[str, Sequence[str]]
"""The statements that create each table and its indexes, by the table's name."""

_VERSION = 1
_APPLICATION_ID = int.from_bytes(b"svir")
_LOCK_SECONDS = 3.0
# Every file has this table, even one that holds only entries, since every release expects it.
_SPENDING_TABLE = """CREATE TABLE spending (
    name TEXT NOT NULL, period TEXT NOT NULL, key TEXT NOT NULL, usd TEXT NOT NULL,
    PRIMARY KEY (name, period, key)
) WITHOUT ROWID"""


class WriteTurns:
    """Makes a file's two writers in this process take turns.

    SQLite's own lock is not fair. A writer that finds it taken sleeps, so a busy cache could keep
    spending out until it gave up.
    """

    def __init__(self) -> None:
        self._next, self._writing = threading.Lock(), threading.Lock()

    def __enter__(self) -> None:
        with self._next:
            self._writing.acquire()

    def __exit__(self, *exc_info: object) -> None:
        self._writing.release()


class Database:
    """Opens at first use. Its methods block, so call them in `threads()`.

    After a failure it rests, so that the calls queued behind it fail at once.

    Args:
        tables: The tables to add if the file lacks them. A release ignores those it does not know.
        verify: The tables to read through for damage, each time that the file is opened.
    """

    def __init__(
        self, path: Path, turns: PerProcess[WriteTurns], tables: Tables, verify: Sequence[str] = ()
    ) -> None:
        self.name = f"SQLite store {path}"
        self.threads = PerProcess(partial(Threads, 1)).get
        self._path, self._turns, self._tables, self._verify = path, turns, tables, verify
        self._connection = PerProcess(_Connection)
        self._has_data = False
        self._resting_until, self._cause = 0.0, ""

    @contextmanager
    def transaction(self, *, write: bool) -> Iterator[sqlite3.Connection]:
        connection = self._connection.get()
        turn: AbstractContextManager[None] = self._turns.get() if write else nullcontext()
        with connection.lock:
            if clock.now() < self._resting_until:
                raise Unavailable(self._cause, may_have_run=False)
            try:
                with turn, connection.current or self._open(connection) as sql:
                    sql.execute("BEGIN IMMEDIATE" if write else "BEGIN")
                    yield sql
            except (sqlite3.Error, OSError, ValueError) as error:
                connection.close()
                self._resting_until, self._cause = clock.now() + REST_SECONDS, str(error)
                raise Unavailable(self._cause, may_have_run=False) from None

    def close(self) -> None:
        self._connection.get().close()

    def _open(self, connection: "_Connection") -> sqlite3.Connection:
        sql = connection.open(self._path)
        with sql:
            sql.execute("BEGIN")
            is_ready = not self._is_new(sql) and not self._missing_tables(sql)
        if not is_ready:
            with sql:
                sql.execute("BEGIN IMMEDIATE")
                self._create(sql)
        self._has_data = True
        _use_a_write_ahead_log(sql)
        return sql

    def _is_new(self, sql: sqlite3.Connection) -> bool:
        """Whether the file is yet to be set up. Raises `ValueError` if it must not be used."""
        pragmas = "application_id", "user_version", "schema_version", "page_size"
        owner, version, changes, page = (sql.execute(f"PRAGMA {n}").fetchone()[0] for n in pragmas)
        if not changes and not self._has_data:
            return True
        if owner != _APPLICATION_ID:
            raise ValueError("the file has been emptied, or is another program's")
        if version > _VERSION:
            raise ValueError(f"its format is version {version}, so upgrade svir")
        # SQLite reads the lost end of a page as zeros, so a file cut short could pass for empty.
        checks = (f"PRAGMA quick_check({table})" for table in self._verify)
        if self._path.stat().st_size % page or any(
            sql.execute(check).fetchone()[0] != "ok" for check in checks
        ):
            raise ValueError("the file is damaged")
        return False

    def _missing_tables(self, sql: sqlite3.Connection) -> set[str]:
        return self._tables.keys() - {
            row[0] for row in sql.execute("SELECT name FROM sqlite_master")
        }

    def _create(self, sql: sqlite3.Connection) -> None:
        if self._is_new(sql):
            sql.execute(_SPENDING_TABLE)
            sql.execute(f"PRAGMA application_id = {_APPLICATION_ID}")
            sql.execute(f"PRAGMA user_version = {_VERSION}")
        for table in sorted(self._missing_tables(sql)):
            for statement in self._tables[table]:
                sql.execute(statement)


def _use_a_write_ahead_log(sql: sqlite3.Connection) -> None:
    """Retry the change of mode, which alone does not wait for a lock when workers start at once."""
    deadline = clock.now() + _LOCK_SECONDS
    while True:
        try:
            sql.execute("PRAGMA journal_mode = WAL")
        except sqlite3.OperationalError:
            if clock.now() > deadline:
                raise
            time.sleep(0.01)
        else:
            sql.execute("PRAGMA synchronous = NORMAL")
            return


class _Connection:
    """One process's connection, which is closed before every fork and opened again when needed.

    A child inherits SQLite's record of the locks that its parent holds, but not the locks. It would
    then use the file unlocked, even through a new connection, and lose what it wrote as soon as the
    last other process closed the file.
    """

    def __init__(self) -> None:
        self.lock = threading.RLock()
        self._opened: list[sqlite3.Connection] = []
        weakref.finalize(self, _close, self._opened, os.getpid())
        with _registry_lock:
            _registry.add(self)

    @property
    def current(self) -> sqlite3.Connection | None:
        return self._opened[0] if self._opened else None

    def open(self, path: Path) -> sqlite3.Connection:
        sql = sqlite3.connect(
            path, timeout=_LOCK_SECONDS, isolation_level=None, check_same_thread=False
        )
        self._opened.append(sql)
        return sql

    def close(self) -> None:
        with self.lock:
            _close(self._opened, os.getpid())


def _close(connections: list[sqlite3.Connection], opened_by: int) -> None:
    while connections and os.getpid() == opened_by:
        connections.pop().close()


_registry: weakref.WeakSet[_Connection] = weakref.WeakSet()
_registry_lock = threading.RLock()
_held_during_fork = ExitStack()


def _close_all_before_fork() -> None:
    _registry_lock.acquire()
    for connection in list(_registry):
        _held_during_fork.enter_context(connection.lock)
        connection.close()


def _resume_after_fork() -> None:
    _held_during_fork.close()
    _registry_lock.release()


if hasattr(os, "register_at_fork"):  # Windows has no fork.
    os.register_at_fork(
        before=_close_all_before_fork,
        after_in_parent=_resume_after_fork,
        after_in_child=_resume_after_fork,
    )
