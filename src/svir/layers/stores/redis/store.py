"""The store that a whole fleet shares."""

from functools import partial
from typing import NoReturn, Self

from svir.layers._helpers import PerProcess, Threads, handles_credentials
from svir.layers._helpers.overdue import Overdue
from svir.layers.rate_store import Reservation
from svir.layers.stores.key_value import checked_ttl, checked_value, encode_key
from svir.layers.stores.redis.accounts import RedisAccounts
from svir.layers.stores.redis.entries import RedisEntries
from svir.layers.stores.redis.rates import RedisRates
from svir.layers.stores.redis.server import RedisServer

_THREADS = 8


class RedisStore:
    """A store for `RateLimit` and `SpendLimit` that machines share. It needs the `redis` extra.

    It is also a `KeyValueStore`, whose entries are under its `prefix`. The URL may be that of any
    node of a cluster. Every rate limit with the same `prefix` and `per` is the same limit, so give
    each a prefix of its own. Close it with `aclose` or `async with`.

    While the store is down, calls are `rejected` within about a second, with the reason
    "store_unavailable". With `fail_open=True` the limits let them through uncounted instead, but
    `get` and `put` still raise.
    """

    @handles_credentials
    def __init__(self, url: str, *, prefix: str = "svir", fail_open: bool = False) -> None:
        self._server, self._prefix = RedisServer(url), prefix
        self._threads = PerProcess(partial(Threads, _THREADS))
        self._overdue = Overdue()
        shared = self._server, self._threads.get, self._overdue, prefix, fail_open
        self.__svir_accounts__ = RedisAccounts(*shared)
        self.__svir_rates__ = RedisRates(*shared)
        self._entries = RedisEntries(RedisServer(url), prefix)

    async def get(self, key: str) -> bytes | None:
        """Return the value, or None if there is none or it has expired."""
        return await self._entries.get(encode_key(key))

    async def put(self, key: str, value: bytes, ttl: float | None) -> None:
        """Keep the value for `ttl` seconds, or for ever if that is None. It replaces any other."""
        await self._entries.put(encode_key(key), checked_value(value), checked_ttl(ttl))

    async def reserve(self, reservation: Reservation) -> float:
        """Record a rate limit's reservation and return 0, or return the seconds until it fits."""
        return await self.__svir_rates__.reserve(reservation)

    async def settle(self, reservation: Reservation, tokens: int) -> None:
        """Count `tokens` in place of a reservation's estimate."""
        await self.__svir_rates__.update("settle", reservation, tokens)

    async def release(self, reservation: Reservation) -> None:
        """Forget a reservation whose request was never sent."""
        await self.__svir_rates__.update("release", reservation)

    async def aclose(self) -> None:
        """Finish what is under way, and close the connections."""
        await Threads(1).run(self._close)

    def _close(self) -> None:
        self._threads.get().shutdown()
        self._overdue.close()
        self._entries.close()
        self._server.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        await self.aclose()

    def __reduce__(self) -> NoReturn:
        raise TypeError("A RedisStore cannot be pickled. Make one in each process.")

    def __repr__(self) -> str:
        return f"RedisStore({self._server.name}, prefix={self._prefix!r})"
