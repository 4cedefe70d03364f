"""Holds an answer until it is complete, so that a break in its middle can be retried."""

from collections.abc import AsyncIterator

from svir import Completed, ConfigError, Event, EventStream, Request, Service, current_route, layer


class Buffer:
    """Hold an answer until it is complete, so that Retry and Fallback cover a break in its middle.

    Its place is `standard(per_attempt=[Buffer()])`. Every attempt is still charged.

    Args:
        always: Hold streamed calls too. By default it holds only those whose caller takes the
            answer whole, and so loses nothing by the wait.
    """

    def __init__(self, *, always: bool = False) -> None:
        if not isinstance(always, bool):
            raise ConfigError(f"always must be True or False, not {type(always).__name__}.")
        self._always = always

    def wrap(self, inner: Service) -> Service:
        return layer(self._call).wrap(inner)

    async def _call(self, request: Request, inner: Service) -> EventStream:
        route = current_route()
        stream = await inner.call(request)
        if route is not None and not route.streamed:
            return await stream.transform(_whole_parts).ready()
        return await stream.transform(_same_events).ready() if self._always else stream

    def __repr__(self) -> str:
        return "Buffer(always=True)" if self._always else "Buffer()"


async def _same_events(events: AsyncIterator[Event]) -> AsyncIterator[Event]:
    for event in [event async for event in events]:
        yield event


async def _whole_parts(events: AsyncIterator[Event]) -> AsyncIterator[Event]:
    """Nobody is watching the pieces, and passing each on would cost more than reading it did."""
    async for event in events:
        if isinstance(event, Completed):
            async with EventStream.of(event.completion) as replay:
                async for replayed in replay:
                    yield replayed
