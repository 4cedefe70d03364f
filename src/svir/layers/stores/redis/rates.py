"""Rate limits in Redis. `rate_script.py` describes how they are counted."""

import asyncio
from collections.abc import Callable
from functools import partial
from hashlib import sha256

from svir.layers._helpers import Threads, clock
from svir.layers._helpers.expiring import ExpiringDict
from svir.layers._helpers.overdue import Overdue, Unavailable
from svir.layers.kit import note
from svir.layers.rate_limit.counts import CountedWait, CountingStore, Counts
from svir.layers.rate_store import Reservation
from svir.layers.stores.redis.rate_script import SCRIPT
from svir.layers.stores.redis.server import RedisServer

_MAX_TOKENS = 2**48  # So that Lua's numbers stay exact.
_ASKS_AGAIN_SECONDS = 5.0


class RedisRates(CountingStore):
    def __init__(
        self,
        server: RedisServer,
        threads: Callable[[], Threads],
        overdue: Overdue,
        prefix: str,
        fails_open: bool,
    ) -> None:
        self._server, self._threads, self._overdue = server, threads, overdue
        self._prefix, self._fails_open = prefix, fails_open
        self._name = f"The rate limit's Redis store at {server.name}"
        # For each reservation that is waiting: when it was first refused, and whether it may hold.
        self._refused: ExpiringDict[tuple[float, bool]] = ExpiringDict(_ASKS_AGAIN_SECONDS)

    async def reserve(self, reservation: Reservation) -> float:
        with self._refused.lock.get():
            refused = self._refused.get(reservation.id)
        since = refused[0] if refused else clock.now()
        waited = clock.now() - since if refused else None
        future = self._threads().submit(self._reserve, reservation, waited)
        try:
            wait = await asyncio.wrap_future(future)
        except asyncio.CancelledError:
            if not future.cancelled():  # It is too late to stop the reservation, so undo it.
                await asyncio.gather(asyncio.wrap_future(future), return_exceptions=True)
                await self.update("release", reservation)
            raise
        except Unavailable as error:
            if not self._fails_open:
                advice = (
                    "Restore it, or let calls through uncounted with RedisStore(…, fail_open=True)."
                )
                raise error.as_rejection(self._name, advice) from None
            note("store_unavailable", store=self._server.name, cause=str(error))
            return 0.0
        if wait:
            with self._refused.lock.get():
                self._refused.set(reservation.id, (since, refused is not None))
        return wait

    async def update(self, action: str, reservation: Reservation, tokens: int = 0) -> None:
        """Settle or release a reservation, now or once the store is back."""
        job = partial(self._run, action, reservation, tokens)
        future = self._threads().submit(self._overdue.now_or_later, job, reservation.per)
        await asyncio.shield(asyncio.wrap_future(future))

    async def read(self, key: str, per: float) -> Counts:
        nothing = Reservation(id="", key=key, per=per, tokens=0, request_limit=0, token_limit=0)
        try:
            return (await self._threads().run(partial(self._run, "read", nothing))).counts
        except Unavailable as error:
            raise error.as_rejection(self._name) from None

    async def stop_waiting(self, reservation: Reservation) -> None:
        with self._refused.lock.get():
            refused = self._refused.get(reservation.id)
        if refused and refused[1]:  # Otherwise its hold on the limit would last another second.
            await self.update("release", reservation)

    # The rest runs in threads.

    def _reserve(self, claim: Reservation, waited: float | None) -> float:
        try:
            return self._run("reserve", claim, 0, waited)
        except Unavailable as error:
            if error.may_have_run:
                self._overdue.later(partial(self._run, "release", claim), claim.per)
            raise

    def _run(
        self, action: str, claim: Reservation, used: int = 0, waited: float | None = None
    ) -> CountedWait:
        # A tenant's key may itself be a credential, so only its hash leaves the process.
        digest = sha256(f"{float(claim.per)} {claim.key!a}".encode()).hexdigest()[:32]
        keys = [f"{self._prefix}:{{{digest}}}:{name}" for name in ("window", claim.id)]
        amounts = claim.tokens, used, claim.request_limit, claim.token_limit
        arguments = [
            *(action, claim.id, claim.per * 1000),
            *("" if each is None else min(each, _MAX_TOKENS) for each in amounts),
            "" if waited is None else waited * 1000,
        ]
        wait, _, requests, tokens, empty_in = self._server.run(SCRIPT, keys, arguments)
        return CountedWait.of(wait / 1000, Counts(requests, tokens, clock.now() + empty_in / 1000))
