"""Holds an answer until it is complete, so that a break in its middle can be retried."""

from collections.abc import AsyncIterator

from svir import ConfigError, Event, EventStream, Request, Service, current_route, layer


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
        if self._always or (route is not None and not route.streamed):
            return await stream.transform(_all_at_the_end).ready()
        return stream

    def __repr__(self) -> str:
        return "Buffer(always=True)" if self._always else "Buffer()"


async def _all_at_the_end(events: AsyncIterator[Event]) -> AsyncIterator[Event]:
    for event in [event async for event in events]:
        yield event
