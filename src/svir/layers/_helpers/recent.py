"""A bounded memory for results that are costly to work out again."""

import threading
from collections import OrderedDict
from typing import Generic, TypeVar

from svir.layers._helpers import PerProcess

T = TypeVar("T")

_BYTES_PER_ENTRY = 256


class Recent(Generic[T]):
    """Keeps about `max_bytes` of values, and forgets the least recently used. It is thread-safe."""

    def __init__(self, max_bytes: int) -> None:
        self._entries: OrderedDict[bytes, tuple[T, int]] = OrderedDict()
        self._max_bytes = self._free = max_bytes
        self._lock = PerProcess(threading.Lock)

    def get(self, key: bytes) -> T | None:
        with self._lock.get():
            if key not in self._entries:
                return None
            self._entries.move_to_end(key)
            return self._entries[key][0]

    def put(self, key: bytes, value: T, size: int = 0) -> None:
        """Keep a value of `size` bytes, unless it would push out all the others."""
        if size + _BYTES_PER_ENTRY > self._max_bytes:
            return
        with self._lock.get():
            if key in self._entries:
                self._free += self._entries.pop(key)[1]
            self._entries[key] = value, size + _BYTES_PER_ENTRY
            self._free -= size + _BYTES_PER_ENTRY
            while self._free < 0:
                self._free += self._entries.popitem(last=False)[1][1]
