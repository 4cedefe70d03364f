"""The store that a whole fleet shares."""

import asyncio
from concurrent.futures import Future
from functools import partial
from hashlib import sha256
from typing import NoReturn, Self

from svir import RejectedError
from svir.layers._helpers import PerProcess, Threads, clock, handles_credentials
from svir.layers._helpers.expiring import ExpiringDict
from svir.layers._helpers.overdue import REST_SECONDS, Overdue, Unavailable
from svir.layers.kit import note
from svir.layers.rate_store import Reservation
from svir.layers.stores.key_value import checked_ttl, checked_value, encode_key
from svir.layers.stores.redis.accounts import RedisAccounts
from svir.layers.stores.redis.entries import RedisEntries
from svir.layers.stores.redis.rate_script import SCRIPT
from svir.layers.stores.redis.server import RedisServer

_THREADS = 8
_MAX_TOKENS = 2**48  # So that Lua's numbers stay exact.
_ASKS_AGAIN_SECONDS = 5.0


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
        self._server = RedisServer(url)
        self._entries = RedisEntries(RedisServer(url), prefix)
        self._prefix = prefix
        self._fail_open = fail_open
        self._threads = PerProcess(lambda: Threads(_THREADS))
        self._overdue = Overdue()
        self._accounts = RedisAccounts(
            self._server, self._threads.get, self._overdue, prefix, fail_open
        )
        # For each reservation that is waiting: when it was first refused, and whether it may hold.
        self._refused: ExpiringDict[tuple[float, bool]] = ExpiringDict(_ASKS_AGAIN_SECONDS)

    async def get(self, key: str) -> bytes | None:
        """Return the value, or None if there is none or it has expired."""
        return await self._entries.get(encode_key(key))

    async def put(self, key: str, value: bytes, ttl: float | None) -> None:
        """Keep the value for `ttl` seconds, or for ever if that is None. It replaces any other."""
        await self._entries.put(encode_key(key), checked_value(value), checked_ttl(ttl))

    async def reserve(self, reservation: Reservation) -> float:
        with self._refused.lock.get():
            refused = self._refused.get(reservation.id)
        since = refused[0] if refused else clock.now()
        waited = clock.now() - since if refused else None
        future = self._threads.get().submit(self._reserve, reservation, waited)
        try:
            wait = await asyncio.wrap_future(future)
        except asyncio.CancelledError:
            if not future.cancelled():  # It is too late to stop it, so undo it.
                await asyncio.gather(asyncio.wrap_future(future), return_exceptions=True)
                await self.release(reservation)
            raise
        except Unavailable as error:
            cause = str(error)
        else:
            if wait:
                with self._refused.lock.get():
                    self._refused.set(reservation.id, (since, refused is not None))
            return wait
        if self._fail_open:
            note("store_unavailable", store=self._server.name, cause=cause)
            return 0.0
        raise RejectedError(
            f"The rate limit's Redis store at {self._server.name} is unavailable ({cause}). "
            "Restore it, or let calls through uncounted with RedisStore(…, fail_open=True).",
            reason="store_unavailable",
            retry_after=REST_SECONDS,
        )

    async def settle(self, reservation: Reservation, tokens: int) -> None:
        await asyncio.shield(asyncio.wrap_future(self._submit("settle", reservation, tokens)))

    async def release(self, reservation: Reservation) -> None:
        await asyncio.shield(asyncio.wrap_future(self._submit("release", reservation, 0)))

    async def aclose(self) -> None:
        """Finish what is under way, and close the connections."""
        await Threads(1).run(self._threads.get().shutdown)
        await Threads(1).run(self._overdue.close)
        await Threads(1).run(self._entries.close)
        self._server.close()

    async def _stop_waiting(self, reservation: Reservation) -> None:
        """Without this, its hold on the limit would last for another second."""
        with self._refused.lock.get():
            refused = self._refused.get(reservation.id)
        if refused and refused[1]:
            await self.release(reservation)

    def _submit(self, action: str, claim: Reservation, used: int) -> Future[None]:
        job = partial(self._run, action, claim, used)
        return self._threads.get().submit(self._overdue.now_or_later, job, claim.per)

    # The rest runs in threads.

    def _reserve(self, claim: Reservation, waited: float | None) -> float:
        try:
            return self._run("reserve", claim, 0, waited)
        except Unavailable as error:
            if error.may_have_run:
                self._overdue.later(partial(self._run, "release", claim, 0), claim.per)
            raise

    def _run(
        self, action: str, claim: Reservation, used: int, waited: float | None = None
    ) -> float:
        # A tenant's key may itself be a credential, so only its hash leaves the process.
        digest = sha256(f"{float(claim.per)} {claim.key!a}".encode()).hexdigest()[:32]
        keys = [f"{self._prefix}:{{{digest}}}:{name}" for name in ("window", claim.id)]
        counts = claim.tokens, used, claim.request_limit, claim.token_limit
        arguments = [
            *(action, claim.id, claim.per * 1000),
            *("" if each is None else min(each, _MAX_TOKENS) for each in counts),
            "" if waited is None else waited * 1000,
        ]
        return float(self._server.run(SCRIPT, keys, arguments)[0] / 1000)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        await self.aclose()

    def __reduce__(self) -> NoReturn:
        raise TypeError("A RedisStore cannot be pickled. Make one in each process.")

    def __repr__(self) -> str:
        return f"RedisStore({self._server.name}, prefix={self._prefix!r})"
