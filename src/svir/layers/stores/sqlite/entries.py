"""Entries in a SQLite file. These functions block."""

import time

from svir.layers.stores.sqlite.database import Database, Tables

# A key is UTF-8. `expires` is in seconds since 1970, or null for an entry that is kept for ever.
TABLES: Tables = {
    "entries": [
        "CREATE TABLE entries (key BLOB PRIMARY KEY NOT NULL, expires REAL, value BLOB NOT NULL)",
        "CREATE INDEX entries_by_expiry ON entries (expires) WHERE expires IS NOT NULL",
    ]
}

_DELETED_FOR_EACH_PUT = 256  # A bound, so that no single write holds the file for long.
_DELETE_EXPIRED = (
    "DELETE FROM entries WHERE rowid IN (SELECT rowid FROM entries WHERE expires <= ? LIMIT ?)"
)
_SELECT = (
    "SELECT CAST(value AS BLOB) FROM entries WHERE key = ? AND (expires IS NULL OR expires > ?)"
)


def get(database: Database, key: bytes) -> bytes | None:
    with database.transaction(write=False) as sql:
        row = sql.execute(_SELECT, (key, time.time())).fetchone()
    return row[0] if row else None


def put(database: Database, key: bytes, value: bytes, ttl: float | None) -> None:
    with database.transaction(write=True) as sql:
        now = time.time()
        sql.execute(_DELETE_EXPIRED, (now, _DELETED_FOR_EACH_PUT))
        if ttl == 0:
            sql.execute("DELETE FROM entries WHERE key = ?", (key,))
        else:
            expires = None if ttl is None else now + ttl
            sql.execute("REPLACE INTO entries VALUES (?, ?, ?)", (key, expires, value))
