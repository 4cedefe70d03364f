"""What `client.stream` returns."""

from collections.abc import Callable, Coroutine, Generator
from typing import TYPE_CHECKING, Any, NoReturn

from svir.core.stream.event_stream import EventStream


class PendingStream(Coroutine[Any, Any, EventStream]):
    """A call that is made when this is awaited, or entered with `async with`."""

    def __init__(self, call: Callable[[], Coroutine[Any, Any, EventStream]]) -> None:
        self._call = call
        self._running: Coroutine[Any, Any, EventStream] | None = None

    def _coroutine(self) -> Coroutine[Any, Any, EventStream]:
        self._running = self._running or self._call()
        return self._running

    def __await__(self) -> Generator[Any, None, EventStream]:
        return self._coroutine().__await__()

    def send(self, value: Any, /) -> Any:
        return self._coroutine().send(value)

    def throw(self, *error: Any) -> Any:
        return self._coroutine().throw(*error)

    def close(self) -> None:
        self._coroutine().close()

    async def __aenter__(self) -> EventStream:
        self._stream = await self
        return self._stream

    async def __aexit__(self, *exc_info: object) -> None:
        await self._stream.aclose()

    if not TYPE_CHECKING:  # So that a type checker still flags the mistake.

        def __aiter__(self) -> NoReturn:
            raise TypeError(
                "Make the call first: `async with client.stream(request) as stream`, or "
                "`async for event in await client.stream(request)`."
            )
