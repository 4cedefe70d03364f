"""Limits on requests and tokens: reserved before a call, and settled on what the server reports."""

import asyncio
import math
import os
import threading
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from svir import (
    ConfigError,
    Error,
    EventStream,
    Outcome,
    RejectedError,
    Request,
    Service,
    UnsupportedError,
    current_route,
    layer,
)
from svir.layers._helpers import PerProcess
from svir.layers._helpers.settings import (
    Duration,
    check_functions,
    number,
    optional_seconds,
    seconds,
    whole_number,
)
from svir.layers._helpers.turnstile import Turnstile
from svir.layers.kit import call_with_end
from svir.layers.rate_limit.counts import CountedWait, CountingStore
from svir.layers.rate_limit.headers import RateHeaders
from svir.layers.rate_limit.memory_store import MemoryRateStore
from svir.layers.rate_store import RateStore, Reservation
from svir.layers.stores.redis.store import RedisStore

Limit = int | Callable[[Request], int | None] | None

# Nothing tells this process when another one refunds tokens.
_SHARED_POLL_SECONDS = 0.25


@dataclass(frozen=True, slots=True, kw_only=True)
class RateStatus:
    """What one key has in its present window, from `RateLimit.status`.

    Attributes:
        requests: The calls that were admitted.
        tokens: Their usage, or their estimates while they run. Tokens are counted only for calls
            that have a limit on tokens.
    """

    requests: int
    tokens: int


class RateLimit:
    """Allows so many requests and tokens in any `per` seconds. Calls over it wait, in order.

    A call reserves its estimate, and settles on the usage that the server reports. With none
    reported the estimate stands, or what was received if that is more. A request that was never
    sent is refunded whole, and one that was refused with an HTTP status gets its tokens back.

    Args:
        requests: A number, or a function of the request that returns one (None for no limit).
        tokens: The same, for input and output tokens together.
        per: The length of the window.
        key: `key(request)` gives each tenant a limit of its own. Keys are compared as text.
        estimate: The tokens to reserve; by default a quarter of the text, plus `max_tokens`.
        store: Where the count is kept, such as a `RedisStore`; by default in this layer.
        max_wait: A call that would wait longer is `rejected`, with `retry_after`.
        headers: Whether a gateway's replies and rejections tell the caller what is left, in
            `x-ratelimit-{limit,remaining,reset}-{requests,tokens}`.
    """

    def __init__(
        self,
        *,
        requests: Limit = None,
        tokens: Limit = None,
        per: Duration = 60,
        key: Callable[[Request], object] | None = None,
        estimate: Callable[[Request], int] | None = None,
        store: RateStore | None = None,
        max_wait: Duration | None = None,
        headers: bool = False,
    ) -> None:
        if requests is None and tokens is None:
            raise ConfigError("RateLimit needs requests=, tokens= or both.")
        if store is not None and not hasattr(store, "reserve"):
            raise ConfigError("store must be a RateStore, such as RedisStore(url).")
        check_functions(key=key, estimate=estimate)
        self._requests = _as_function(requests, "requests")
        self._tokens = _as_function(tokens, "tokens")
        self._per = seconds(per, "per")
        self._key = key
        self._estimate = estimate or _estimate
        self._store = MemoryRateStore(self._per) if store is None else store
        self._counting = _as_counting(self._store)
        self._headers = RateHeaders(self._per) if headers else None
        self._running: PerProcess[dict[str, set[str]]] = PerProcess(dict)
        self._lock = PerProcess(threading.RLock)
        turnstile = partial(
            Turnstile,
            optional_seconds(max_wait, "max_wait", zero=True),
            poll=math.inf if store is None else _SHARED_POLL_SECONDS,
            # Keep waiting while a running call may still refund tokens.
            may_open_sooner=lambda key: key in self._running.get(),
        )
        self._turnstile = PerProcess(turnstile)

    def wrap(self, inner: Service) -> Service:
        return layer(self._call).wrap(inner)

    async def status(self, key: object = None) -> RateStatus:
        """Return what is in a key's window. With your own `RateStore` this is `unsupported`."""
        if self._counting is None:
            raise UnsupportedError(
                f"RateLimit.status cannot read the counts in a {type(self._store).__name__}. "
                "It works in memory and with a RedisStore.",
                sent=False,
            )
        counts = await self._counting.read(str(key) if self._key else "", self._per)
        return RateStatus(requests=counts.requests, tokens=counts.tokens)

    def snapshot(self) -> dict[str, object]:
        """Return the window's length, and how many calls are waiting in this process."""
        return {"per": self._per, "waiting": self._turnstile.get().waiting}

    async def _call(self, request: Request, inner: Service) -> EventStream:
        claim = self._claim(request)
        if claim.request_limit is None and claim.token_limit is None:
            return await inner.call(request)
        await self._reserve(claim)
        route = current_route()
        sent_before, started = route.sent if route else 0, False

        async def settle(outcome: Outcome) -> None:
            try:
                if started and route is not None and not outcome.charges:
                    await self._store.settle(claim, 0)  # A layer answered, as a Cache does.
                elif started:
                    await self._charge(claim, request, outcome)
                else:
                    sent = route is None or route.sent > sent_before
                    await self._refund(claim, outcome.error, sent=sent)
            finally:
                self._forget(claim)

        def ended(outcome: Outcome) -> object:
            return None if started and claim.token_limit is None else settle(outcome)

        stream = await call_with_end(inner, request, ended)
        started = True
        return stream

    def _claim(self, request: Request) -> Reservation:
        requests, limit = self._requests(request), self._tokens(request)
        tokens = 0
        if limit is not None:
            estimate = self._estimate(request)
            if isinstance(estimate, int):  # An untrusted max_tokens may be too large for a float.
                estimate = min(estimate, 2**63)
            tokens = math.ceil(number(estimate, "The estimate", zero=True))
        return Reservation(
            id=os.urandom(12).hex(),
            key=str(self._key(request)) if self._key else "",
            per=self._per,
            tokens=tokens,
            request_limit=requests,
            token_limit=limit,
        )

    async def _reserve(self, claim: Reservation) -> None:
        headers, counts = self._headers, None

        async def ask() -> float:
            nonlocal counts
            wait = await self._store.reserve(claim)
            if headers is not None and self._counting is not None and isinstance(wait, CountedWait):
                headers.record(claim.key, counts := wait.counts)
            return wait

        try:
            _refuse_if_it_can_never_fit(claim)
            await self._turnstile.get().enter(claim.key, ask)
        except (RejectedError, asyncio.CancelledError):
            if headers is not None:
                headers.show(claim, headers.latest(claim.key))
            if self._counting is not None:
                await self._counting.stop_waiting(claim)
            raise
        if headers is not None:
            headers.show(claim, counts)
        if claim.token_limit is not None:
            with self._lock.get():
                self._running.get().setdefault(claim.key, set()).add(claim.id)

    async def _charge(self, claim: Reservation, request: Request, outcome: Outcome) -> None:
        received = max(
            (each.usage.output - each.assumed_output for each in outcome.charges), default=0
        )
        if usage := outcome.usage:
            # The usage of an unfinished answer may date from its start.
            output = usage.output if outcome.completion else max(usage.output, received)
            await self._store.settle(claim, max(usage.input + output, usage.total or 0))
        elif (excess := received - min(request.max_tokens or 0, claim.tokens)) > 0:
            await self._store.settle(claim, claim.tokens + excess)

    async def _refund(self, claim: Reservation, error: BaseException | None, *, sent: bool) -> None:
        if not sent or (isinstance(error, Error) and not error.sent):
            await self._store.release(claim)
        elif claim.tokens and isinstance(error, Error) and error.status and not error.started:
            inside_a_200 = error.response is not None and error.response.status < 300
            if not inside_a_200:
                await self._store.settle(claim, 0)

    def _forget(self, claim: Reservation) -> None:
        with self._lock.get():
            running = self._running.get()
            running.get(claim.key, set()).discard(claim.id)
            if not running.get(claim.key):
                running.pop(claim.key, None)
            if not running:
                running.clear()  # Unlike `pop`, this frees the table's memory.
        self._turnstile.get().wake(claim.key)


def _as_counting(store: RateStore) -> CountingStore | None:
    if isinstance(store, RedisStore):
        return store.__svir_rates__
    return store if isinstance(store, CountingStore) else None


def _refuse_if_it_can_never_fit(claim: Reservation) -> None:
    too_large = claim.token_limit is not None and claim.tokens > claim.token_limit
    if claim.request_limit == 0 or too_large:
        raise RejectedError(
            f"The request would never fit: it needs 1 request and about {claim.tokens} tokens, and "
            "that is over its whole limit. Shorten it, lower max_tokens or raise the limit.",
            reason="rate_limit",
        )


def _estimate(request: Request) -> int:
    output = request.max_tokens if request.operation == "chat" else None
    return request.estimate_tokens(text_only=True) + (output or 0)


def _as_function(limit: Limit, name: str) -> Callable[[Request], int | None]:
    if not callable(limit):
        fixed = None if limit is None else whole_number(limit, name)
        return lambda request: fixed

    def checked(request: Request) -> int | None:
        value = limit(request)
        return None if value is None else int(number(value, name, zero=True))

    return checked
