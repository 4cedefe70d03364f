"""Entries in the memory of one process."""

import heapq
import threading
from collections import OrderedDict
from typing import NamedTuple

from svir.layers._helpers import PerProcess, clock
from svir.layers._helpers.settings import whole_number
from svir.layers.kit import note
from svir.layers.stores.key_value import checked_ttl, checked_value, encode_key


class _Entry(NamedTuple):
    value: bytes
    expires_at: float | None


class MemoryStore:
    """A `KeyValueStore` in this process's memory. Threads and event loops may share one.

    Args:
        max_bytes: The most that its keys and values may add up to. To make room it drops expired
            entries, and then those used least recently. An entry that is larger than this by
            itself is left out, with a `dropped` note.
    """

    def __init__(self, max_bytes: int = 64 * 2**20) -> None:
        self._max_bytes = whole_number(max_bytes, "max_bytes")
        self._bytes = 0
        self._entries: OrderedDict[bytes, _Entry] = OrderedDict()  # Least recently used first.
        # A heap of expiry times and keys. It may also name entries that are gone or were replaced.
        self._expiries: list[tuple[float, bytes]] = []
        self._lock = PerProcess(threading.Lock)

    async def get(self, key: str) -> bytes | None:
        """Return the value, or None if there is none or it has expired."""
        name = encode_key(key)
        with self._lock.get():
            entry = self._entries.get(name)
            if entry is None or (entry.expires_at is not None and entry.expires_at <= clock.now()):
                return None
            self._entries.move_to_end(name)
            return entry.value

    async def put(self, key: str, value: bytes, ttl: float | None) -> None:
        """Keep the value for `ttl` seconds, or for ever if that is None. It replaces any other."""
        name, value, ttl = encode_key(key), checked_value(value), checked_ttl(ttl)
        fits, now = len(name) + len(value) <= self._max_bytes, clock.now()
        with self._lock.get():
            self._remove(name)
            self._remove_expired(now)
            if fits and ttl != 0:
                self._add(name, _Entry(value, None if ttl is None else now + ttl))
        if not fits:
            note("dropped", what="an entry that is larger than its MemoryStore")

    def _add(self, name: bytes, entry: _Entry) -> None:
        self._entries[name] = entry
        self._bytes += len(name) + len(entry.value)
        while self._bytes > self._max_bytes:
            self._remove(next(iter(self._entries)))
        if entry.expires_at is not None:
            heapq.heappush(self._expiries, (entry.expires_at, name))
        if len(self._expiries) > 2 * len(self._entries):
            self._expiries = sorted(
                (each.expires_at, key)
                for key, each in self._entries.items()
                if each.expires_at is not None
            )

    def _remove(self, name: bytes) -> None:
        if (entry := self._entries.pop(name, None)) is not None:
            self._bytes -= len(name) + len(entry.value)

    def _remove_expired(self, now: float) -> None:
        while self._expiries and self._expiries[0][0] <= now:
            expires_at, name = heapq.heappop(self._expiries)
            if (entry := self._entries.get(name)) and entry.expires_at == expires_at:
                self._remove(name)

    def __repr__(self) -> str:
        return f"MemoryStore(max_bytes={self._max_bytes})"
