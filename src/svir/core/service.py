"""The contract that everything in svir keeps. Read this file first.

A service takes a request and returns a stream. The transport is a service, a layer wrapped around
a service is a service, and so is a whole client.

A call has two phases, and the line between them is the first event.

Before the line, `call` has not returned. Nobody has seen any of the answer, so a failure is raised
by `call`, and a layer is free to try again, to race a second attempt or to go elsewhere. A 200
that then stalls, breaks or carries an error is still on this side of the line: headers and
keep-alives are not events.

After the line the answer has started. A failure is raised by the stream, with `started` set, and
nothing may repeat the request, because the caller may already have shown what it got.

A stream ends exactly once, however it ends: read to its last event, failed, closed, cancelled or
simply dropped. So a layer that acquires something (a slot, a span, a reservation) releases it in
two places and no others: when `call` raises, and in the stream's `on_end`. `call_with_end` is both.

    @svir.layer
    async def one_at_a_time(request: Request, inner: Service) -> EventStream:
        await lock.acquire()
        return await call_with_end(inner, request, lambda outcome: lock.release())

A stream has one owner: whoever it was last returned to. When the caller drops it, it closes,
whatever references the layers have kept. One that a layer never returned closes with the call.
"""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Protocol, runtime_checkable

from svir.core.errors import ConfigError
from svir.core.model.request import Request
from svir.core.stream.event_stream import EventStream, hand_over


@runtime_checkable
class Service(Protocol):
    """Anything that answers a request with a stream."""

    async def call(self, request: Request) -> EventStream:
        """Return once the first event is in hand, or raise whatever went wrong before it."""


@runtime_checkable
class Layer(Protocol):
    """Anything that wraps a service in another.

    State belongs on the layer, not on what `wrap` returns, so that one layer given to two clients
    is one limit.
    """

    def wrap(self, inner: Service) -> Service:
        """A service that does this layer's work and calls `inner` for the rest."""


LayerFunction = Callable[[Request, Service], Awaitable[EventStream]]


def layer(function: LayerFunction) -> Layer:
    """Make a `Layer` of an async function that takes the request and the inner service."""
    return _FunctionLayer(function)


@dataclass(frozen=True)
class _FunctionLayer:
    function: LayerFunction

    def wrap(self, inner: Service) -> Service:
        return _FunctionService(self.function, inner)

    def __repr__(self) -> str:
        return getattr(self.function, "__name__", type(self.function).__name__)


@dataclass(frozen=True)
class _FunctionService:
    function: LayerFunction
    inner: Service

    async def call(self, request: Request) -> EventStream:
        stream = await self.function(request, self.inner)
        if not isinstance(stream, EventStream):
            raise not_a_stream(repr(_FunctionLayer(self.function)), stream)
        return hand_over(stream)


def name_of(part: object) -> str:
    """The name of a layer's or a service's class, or of the function that it was made from."""
    return repr(part) if isinstance(part, _FunctionLayer) else type(part).__name__


def not_a_stream(origin: str, returned: object) -> ConfigError:
    return ConfigError(
        f"{origin} returned {type(returned).__name__}, not an EventStream. A layer usually ends "
        "with `return await inner.call(request)`."
    )
