"""What a cache or a gateway's history asks of the place where it keeps its entries."""

import math
from collections.abc import Callable
from typing import Protocol, TypeVar

from svir import ConfigError
from svir.layers._helpers import Threads
from svir.layers._helpers.overdue import Unavailable

T = TypeVar("T")

_LONGEST_TTL_SECONDS = 1e12  # Longer than any store lives, and short enough for Redis to accept.


class KeyValueStore(Protocol):
    """Keeps bytes under text keys. Any object with these two methods is one.

    A store may drop an entry early, to make room. While a built-in store is down, both methods
    raise `RejectedError` with the reason "store_unavailable".
    """

    async def get(self, key: str) -> bytes | None:
        """Return the value, or None if there is none or it has expired."""

    async def put(self, key: str, value: bytes, ttl: float | None) -> None:
        """Keep the value for `ttl` seconds, or for ever if that is None. It replaces any other."""


def encode_key(key: str) -> bytes:
    if not isinstance(key, str):
        raise ConfigError(f"A store's key must be text, not {type(key).__name__}.")
    return key.encode(errors="surrogatepass")


def checked_value(value: bytes) -> bytes:
    if not isinstance(value, bytes | bytearray | memoryview):
        raise ConfigError(f"A store's value must be bytes, not {type(value).__name__}.")
    return bytes(value)


def checked_ttl(ttl: float | None) -> float | None:
    """Return the seconds to keep an entry, which are 0 if it has expired, or None for ever."""
    if ttl is None:
        return None
    if not isinstance(ttl, int | float) or (isinstance(ttl, float) and math.isnan(ttl)):
        raise ConfigError(f"ttl must be a number of seconds or None, not {ttl!r}.")
    return None if ttl > _LONGEST_TTL_SECONDS else max(ttl, 0)


async def run_in_thread(threads: Threads, work: Callable[[], T], store_name: str) -> T:
    """Do a store's blocking work, and turn an outage into the error that its caller sees."""
    try:
        return await threads.run(work)
    except Unavailable as error:
        raise error.as_rejection(f"The {store_name}") from None
