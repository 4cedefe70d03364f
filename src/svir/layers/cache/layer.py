"""Answers a call from a store, or from an equal call that is running."""

from collections.abc import AsyncIterator, Callable
from contextlib import suppress
from functools import partial

from svir import (
    Completed,
    Completion,
    ConfigError,
    Event,
    EventStream,
    FinishReason,
    Outcome,
    RejectedError,
    Request,
    Service,
    layer,
)
from svir.layers._helpers.settings import Duration, check_functions, optional_seconds
from svir.layers.cache.embeddings import Batch
from svir.layers.cache.entries import read_answer, write_answer
from svir.layers.cache.flights import Flights
from svir.layers.cache.keys import NoKeyError, has_files, key_of, scope_of
from svir.layers.cache.visit import StoreVisit
from svir.layers.kit import note
from svir.layers.stores.key_value import KeyValueStore
from svir.layers.stores.memory import MemoryStore


class Cache:
    """Answer equal calls once: from a store, or by sharing the stream of one that is running.

    Two calls are equal if their requests are, with their `context` and headers. A file counts by
    its name and content. A call whose context is not JSON data is always a miss. Embeddings are
    cached text by text. A store that is down, or silent for a second, costs only a miss.

    The cache cannot see the layers or the server inside it, so give each stack a store or a `key`
    of its own.

    Args:
        store: A `MemoryStore` (the default), `SqliteStore`, `RedisStore` or other `KeyValueStore`.
        ttl: How long an answer is kept. None keeps it for ever.
        key: `key(request)` returns JSON data that is compared in place of the context and headers.
        keep: `keep(completion)` may refuse to store an answer. One that did not finish with `stop`
            or `tool_calls` is never stored.
        offline: Reject a miss with the reason "cache_miss", and so never make a request.
    """

    def __init__(
        self,
        store: KeyValueStore | None = None,
        *,
        ttl: Duration | None = 300,
        key: Callable[[Request], object] | None = None,
        keep: Callable[[Completion], object] | None = None,
        offline: bool = False,
    ) -> None:
        is_store = all(callable(getattr(store, name, None)) for name in ("get", "put"))
        if store is not None and (isinstance(store, type) or not is_store):
            raise ConfigError(
                "store must be a KeyValueStore, such as MemoryStore() or SqliteStore(path), not "
                f"{type(store).__name__}."
            )
        if not isinstance(offline, bool):
            raise ConfigError(f"offline must be True or False, not {type(offline).__name__}.")
        check_functions(key=key, keep=keep)
        self._store = MemoryStore() if store is None else store
        self._ttl = optional_seconds(ttl, "ttl")
        self._key, self._keep, self._offline = key, keep, offline
        self._flights = Flights()

    def wrap(self, inner: Service) -> Service:
        return layer(self._call).wrap(inner)

    def snapshot(self) -> dict[str, object]:
        """How many answers are `running`, and how many calls are `waiting` for one to start."""
        return {"running": len(self._flights), "waiting": self._flights.waiting}

    async def _call(self, request: Request, inner: Service) -> EventStream:
        try:
            scope = scope_of(request, self._key)
            if request.operation == "embeddings":
                answer = partial(self._embed, await Batch.of(request, scope), inner)
            else:
                key = await key_of(request, scope)
                fetch = partial(self._fetch, request, inner, scope, key)
                answer = partial(self._flights.answer, key, fetch)
        except NoKeyError as error:
            note("cache", result="miss", reason=str(error))
            answer = partial(self._ask, request, inner)
        return await answer()

    async def _fetch(
        self, request: Request, inner: Service, scope: object, key: str
    ) -> Completion | EventStream:
        visit = StoreVisit(self._store, self._ttl)
        if (stored := await visit.get(key, read_answer)) is not None:
            return stored

        async def store(outcome: Outcome) -> None:
            if (done := outcome.completion) and self._may_keep(done):
                # The transport read the files after they were hashed, and they may have changed.
                with suppress(NoKeyError):
                    if not has_files(request) or await key_of(request, scope) == key:
                        await visit.put(key, done, write_answer)

        stream = await self._ask(request, inner)
        stream.on_end(store)  # A stream's end callbacks run before its reader has the last event.
        return stream

    async def _embed(self, batch: Batch, inner: Service) -> EventStream:
        visit = StoreVisit(self._store, self._ttl)
        if (rest := await batch.look_up(visit)) is None:
            return EventStream.of(batch.stored_answer())

        async def completed(events: AsyncIterator[Event]) -> AsyncIterator[Event]:
            async for event in events:
                if isinstance(event, Completed):
                    whole = batch.with_answer(event.completion)
                    if self._may_keep(event.completion):
                        await batch.store(visit)
                    yield Completed(whole)
                else:
                    yield event

        return (await self._ask(rest, inner)).transform(completed)

    async def _ask(self, request: Request, inner: Service) -> EventStream:
        if self._offline:
            raise RejectedError(
                "The cache is offline and has no answer to this request. To record one, make the "
                "same call, with the same context and headers, with offline=False.",
                reason="cache_miss",
            )
        return await inner.call(request)

    def _may_keep(self, done: Completion) -> bool:
        if done.finish not in (FinishReason.STOP, FinishReason.TOOL_CALLS):
            return False
        try:
            return self._keep is None or bool(self._keep(done))
        except Exception as error:  # The answer is paid for, so its caller still gets it.
            note("cache", result="not_stored", reason="keep_failed", error=type(error).__name__)
            return False

    def __repr__(self) -> str:
        return f"Cache({type(self._store).__name__})"
