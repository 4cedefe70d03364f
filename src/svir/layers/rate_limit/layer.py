"""Limits on requests and tokens: reserved before a call, and settled on what the server reports."""

import math
import os
import threading
from collections import Counter
from collections.abc import Callable
from functools import partial

from svir import (
    ConfigError,
    Error,
    EventStream,
    Outcome,
    RejectedError,
    Request,
    Service,
    ToolCall,
    ToolResult,
    current_route,
    layer,
)
from svir.layers._helpers import PerProcess, clock
from svir.layers._helpers.settings import (
    Duration,
    check_functions,
    number,
    optional_seconds,
    seconds,
    whole_number,
)
from svir.layers._helpers.wait_queue import Waiter, WaitQueue
from svir.layers.kit import note
from svir.layers.rate_limit.memory_store import MemoryStore
from svir.layers.rate_store import RateStore, Reservation

Limit = int | Callable[[Request], int | None] | None

# Nothing tells this process when another one refunds tokens.
_SHARED_POLL_SECONDS = 0.25


class _Waiting:
    def __init__(self) -> None:
        self.lock = threading.RLock()
        self.queues: dict[str, WaitQueue] = {}
        self.opens_at: dict[str, float] = {}
        self.unsettled: Counter[str] = Counter()


class RateLimit:
    """At most so many requests and tokens in any `per` seconds. Calls over it wait, in order.

    A call reserves its estimate, and settles on the usage that the server reports. With none
    reported the estimate stands. A request that was never sent is refunded whole, and one that was
    refused with an HTTP status gets its tokens back.

    Args:
        requests: A number, or a function of the request that returns one (None for no limit).
        tokens: The same, for input and output tokens together.
        per: The length of the window.
        key: `key(request)` gives each tenant a limit of its own. Keys are compared as text.
        estimate: The tokens to reserve; by default a quarter of the text, plus `max_tokens`.
        store: Where the count is kept, such as a `RedisStore`; by default in this layer.
        max_wait: A call that would wait longer is `rejected`, with `retry_after`.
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
        self._store = MemoryStore() if store is None else store
        self._poll = math.inf if store is None else _SHARED_POLL_SECONDS
        longest = optional_seconds(max_wait, "max_wait", zero=True)
        self._max_wait = math.inf if longest is None else longest
        self._waiting = PerProcess(_Waiting)

    def wrap(self, inner: Service) -> Service:
        return layer(self._call).wrap(inner)

    async def _call(self, request: Request, inner: Service) -> EventStream:
        claim = self._claim(request)
        if claim.request_limit is None and claim.token_limit is None:
            return await inner.call(request)
        await self._reserve(claim)
        route = current_route()
        attempts = route.sent if route else 0
        self._count_unsettled(claim, +1)
        try:
            stream = await inner.call(request)
        except BaseException as error:
            await self._failed(claim, error, reached=route is None or route.sent > attempts)
            raise
        if claim.token_limit is not None:
            stream.on_end(partial(self._ended, claim))
        return stream

    def _claim(self, request: Request) -> Reservation:
        requests, limit = self._requests(request), self._tokens(request)
        tokens = 0
        if limit is not None:
            tokens = math.ceil(number(self._estimate(request), "The estimate", zero=True))
        if requests == 0 or (limit is not None and tokens > limit):
            raise RejectedError(
                f"The request would never fit: it needs 1 request and about {tokens} tokens, and "
                "that is over its whole limit. Shorten it, lower max_tokens or raise the limit.",
                reason="rate_limit",
            )
        return Reservation(
            id=os.urandom(12).hex(),
            key=str(self._key(request)) if self._key else "",
            per=self._per,
            tokens=tokens,
            request_limit=requests,
            token_limit=limit,
        )

    async def _reserve(self, claim: Reservation) -> None:
        began, key = clock.now(), claim.key
        if key not in self._waiting.get().queues:
            if not (wait := await self._store.reserve(claim)):
                return
            self._refuse_if_hopeless(key, wait, began)
        with self._waiting.get().lock:
            line = self._waiting.get().queues.setdefault(key, WaitQueue())
            waiter = line.join()
        try:
            await self._wait_in_line(claim, line, waiter, began)
        finally:
            with self._waiting.get().lock:
                line.leave(waiter)
                self._wake(key)
                if not line:
                    del self._waiting.get().queues[key]
                    self._waiting.get().opens_at.pop(key, None)
            note("wait", reason="rate_limit", seconds=round(clock.now() - began, 3))

    async def _wait_in_line(
        self, claim: Reservation, line: WaitQueue, waiter: Waiter, began: float
    ) -> None:
        while True:
            with self._waiting.get().lock:
                is_first = line.first is waiter
            if is_first:
                if not (wait := await self._store.reserve(claim)):
                    return
                self._waiting.get().opens_at[claim.key] = clock.now() + wait
            else:
                wait = max(self._waiting.get().opens_at.get(claim.key, 0) - clock.now(), 0.001)
            self._refuse_if_hopeless(claim.key, wait, began)
            left = began + self._max_wait - clock.now()
            nap = min(wait, self._poll, left) if is_first else left
            await waiter.sleep(None if nap == math.inf else nap)

    def _refuse_if_hopeless(self, key: str, wait: float, began: float) -> None:
        left = began + self._max_wait - clock.now()
        if left <= 0 or (wait > left and key not in self._waiting.get().unsettled):
            raise RejectedError(
                f"The rate limit is used up. Try again in {wait:.3g} s.",
                reason="rate_limit",
                retry_after=wait,
            )

    async def _failed(self, claim: Reservation, error: BaseException, *, reached: bool) -> None:
        try:
            if not reached or (isinstance(error, Error) and not error.sent):
                await self._store.release(claim)
            elif claim.tokens and isinstance(error, Error) and error.status and not error.started:
                await self._store.settle(claim, 0)
        finally:
            self._count_unsettled(claim, -1)

    async def _ended(self, claim: Reservation, outcome: Outcome) -> None:
        try:
            if usage := outcome.usage:
                await self._store.settle(claim, max(usage.input + usage.output, usage.total or 0))
        finally:
            self._count_unsettled(claim, -1)

    def _count_unsettled(self, claim: Reservation, change: int) -> None:
        """Keep waiting while a running call may still refund tokens."""
        with self._waiting.get().lock:
            if claim.token_limit is not None:
                self._waiting.get().unsettled[claim.key] += change
                if not self._waiting.get().unsettled[claim.key]:
                    del self._waiting.get().unsettled[claim.key]
                if not self._waiting.get().unsettled:
                    self._waiting.get().unsettled.clear()
            if change < 0:
                self._wake(claim.key)

    def _wake(self, key: str) -> None:
        if (line := self._waiting.get().queues.get(key)) and (waiter := line.first):
            waiter.wake()


def _as_function(limit: Limit, name: str) -> Callable[[Request], int | None]:
    if not callable(limit):
        fixed = None if limit is None else whole_number(limit, name)
        return lambda request: fixed

    def checked(request: Request) -> int | None:
        value = limit(request)
        return None if value is None else int(number(value, name, zero=True))

    return checked


def _estimate(request: Request) -> int:
    characters = len(request.system or "")
    for message in request.messages:
        for part in message.parts:
            if isinstance(part, ToolCall):
                characters += len(part.arguments)
            elif isinstance(part, ToolResult):
                characters += len(part.content)
            else:
                characters += len(getattr(part, "text", ""))
    return characters // 4 + (request.max_tokens or 0)
