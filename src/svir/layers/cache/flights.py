"""Equal calls at the same time, of which one asks and the others wait for its answer."""

import asyncio
from collections.abc import Awaitable, Callable
from contextvars import ContextVar
from functools import partial

from svir import Completion, EventStream, current_route
from svir.layers.kit import SharedStream, note

Fetch = Callable[[], Awaitable[Completion | EventStream]]
"""Returns the stored answer, or else a new stream."""

_TRIES = 2  # If a request fails for everyone, taking turns would make the last wait very long.

# What the calls around this code are fetching, as pairs of a loop and a key.
_being_fetched: ContextVar[tuple[object, ...]] = ContextVar("svir.cache_keys", default=())


class _Flight:
    """One call's search for an answer. Once it has `landed`, no `answer` means that it failed."""

    def __init__(self) -> None:
        self.call_id = _call_id()
        self.landed = asyncio.Event()
        self.answer: Completion | SharedStream | None = None
        self.waiting = 0

    async def wait(self) -> None:
        self.waiting += 1
        try:
            await self.landed.wait()
        finally:
            self.waiting -= 1


class Flights:
    """The searches that are running, by event loop and key."""

    def __init__(self) -> None:
        self._running: dict[object, _Flight] = {}

    def __len__(self) -> int:
        return len(self._running)

    @property
    def waiting(self) -> int:
        return sum(flight.waiting for flight in self._running.copy().values())

    async def answer(self, key: str, fetch: Fetch) -> EventStream:
        """Share the answer of an equal call, or else fetch one that others may share."""
        place = asyncio.get_running_loop(), key
        for _ in range(_TRIES):
            if (flight := self._running.get(place)) is None:
                return await self._lead(place, fetch)
            # A hedge must not wait for its own call, nor must a spare that has the same cache.
            if place in _being_fetched.get() or (flight.call_id and flight.call_id == _call_id()):
                break
            await flight.wait()
            if isinstance(flight.answer, Completion):
                return _as_stream(flight.answer)
            if flight.answer is not None and (stream := flight.answer.join()) is not None:
                note("cache", result="shared")
                return stream
            self._forget(place, flight)
        return _as_stream(await fetch())

    async def _lead(self, place: object, fetch: Fetch) -> EventStream:
        # The look in the store is part of the flight. Otherwise a slow look could miss both an
        # equal call that ended meanwhile and the entry that it stored.
        flight = self._running[place] = _Flight()
        token = _being_fetched.set((*_being_fetched.get(), place))
        try:
            found = await fetch()
        except BaseException:
            self._forget(place, flight)
            raise
        finally:
            _being_fetched.reset(token)
            # Wake the others first, so that they have joined by the time this caller can leave.
            flight.landed.set()
        if isinstance(found, Completion):
            flight.answer = found
            self._forget(place, flight)
            return _as_stream(found)
        found.on_end(partial(self._forget, place, flight))
        flight.answer = SharedStream(found)
        stream = flight.answer.join()
        assert stream is not None
        return stream

    def _forget(self, place: object, flight: _Flight, _: object = None) -> None:
        if self._running.get(place) is flight:
            del self._running[place]


def _as_stream(found: Completion | EventStream) -> EventStream:
    if isinstance(found, EventStream):
        return found
    note("cache", result="hit")
    return EventStream.of(found)


def _call_id() -> str | None:
    return route.id if (route := current_route()) else None
