"""The store that the workers of one machine share."""

import os
from functools import partial
from pathlib import Path
from typing import NoReturn, Self

from svir import ConfigError
from svir.layers._helpers import PerProcess, Threads
from svir.layers._helpers.overdue import Overdue
from svir.layers.stores.key_value import checked_ttl, checked_value, encode_key, run_in_thread
from svir.layers.stores.sqlite import accounts, entries
from svir.layers.stores.sqlite.database import Database, WriteTurns


class SqliteStore:
    """A file that survives restarts, and that the workers of one machine share.

    It holds a `SpendLimit`'s spending, and is also a `KeyValueStore`. The file is made at first
    use, in a folder that must exist, on a local disk. If it is locked, full or damaged, calls are
    `rejected` with the reason "store_unavailable". Close it with `aclose` or `async with`.
    """

    def __init__(self, path: str | os.PathLike[str]) -> None:
        if not isinstance(path, str | os.PathLike) or os.fspath(path).strip() in ("", ":memory:"):
            raise ConfigError(
                "SqliteStore takes a file's path. With no store, a layer keeps its data in memory."
            )
        self._path, turns = Path(path).expanduser().absolute(), PerProcess(WriteTurns)
        self._spending = Database(self._path, turns, accounts.TABLES, verify=["spending"])
        self._entries = Database(self._path, turns, entries.TABLES)
        self._overdue = Overdue()
        self.__svir_accounts__ = accounts.SqliteAccounts(self._spending, self._overdue)

    async def get(self, key: str) -> bytes | None:
        """Return the value, or None if there is none or it has expired."""
        work = partial(entries.get, self._entries, encode_key(key))
        return await run_in_thread(self._entries.threads(), work, self._entries.name)

    async def put(self, key: str, value: bytes, ttl: float | None) -> None:
        """Keep the value for `ttl` seconds, or for ever if that is None. It replaces any other."""
        entry = encode_key(key), checked_value(value), checked_ttl(ttl)
        work = partial(entries.put, self._entries, *entry)
        await run_in_thread(self._entries.threads(), work, self._entries.name)

    async def aclose(self) -> None:
        """Finish what is under way, and close the file."""
        await Threads(1).run(self._close)

    def _close(self) -> None:
        self._entries.threads().shutdown()
        self._spending.threads().shutdown()
        self._overdue.close()
        self._entries.close()
        self._spending.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        await self.aclose()

    def __reduce__(self) -> NoReturn:
        raise TypeError("A SqliteStore cannot be pickled. Make one in each process.")

    def __repr__(self) -> str:
        return f"SqliteStore({str(self._path)!r})"
