"""The links between a client's layers, which keep the call's record up to date."""

from collections.abc import Iterable
from contextvars import ContextVar

from svir.core.call.origin import current_origin
from svir.core.call.record import Record, current_record
from svir.core.model.request import Request
from svir.core.service import Layer, Service, not_a_stream
from svir.core.stream.event_stream import EventStream, channel_of


def build_chain(layers: Iterable[Layer], end: "ToClient | ToService") -> Service:
    chain: Service = _Link(end)
    for layer in reversed(list(layers)):
        chain = _Link(layer.wrap(chain))
    return chain


class _Link:
    def __init__(self, inner: Service) -> None:
        self._inner = inner

    async def call(self, request: Request) -> EventStream:
        stream = await self._inner.call(request)
        if not isinstance(stream, EventStream):
            raise not_a_stream("A layer or the service", stream)
        if record := _record_for(request):
            record.adopt(channel_of(stream))
        return stream


class ToClient:
    """The client counts the attempt, unless it takes the request for another call."""

    def __init__(self, client: Service) -> None:
        self._client = client

    async def call(self, request: Request) -> EventStream:
        if (record := _record_for(request)) and record is not Record.of(request):
            record.route.sent += 1
        return await self._client.call(request)


class ToService:
    def __init__(self, service: Service, endpoint: str | None, provider: str | None) -> None:
        self._service = service
        self._where = endpoint, provider

    async def call(self, request: Request) -> EventStream:
        if (record := _record_for(request)) is None:
            return await self._service.call(request)
        route = record.route
        route.sent += 1
        if record is not Record.of(request):
            return await self._service.call(request)
        route.attempts += 1
        route.endpoint, route.provider = self._where
        if origin := current_origin.get():
            origin.reached(route)
        token = _unconfirmed.set([record])
        try:
            return await self._service.call(request)
        finally:
            _unconfirmed.reset(token)


# A service such as Balance looks like the end of the chain, until it calls another client.
_unconfirmed: ContextVar[list[Record] | None] = ContextVar("svir.attempt", default=None)


def retract_attempt(record: Record) -> None:
    """The service that was taken for the end of the chain has passed the request on."""
    if (counted := _unconfirmed.get()) and record in counted:
        counted.clear()
        record.route.attempts -= 1
        record.route.sent -= 1


def _record_for(request: Request) -> Record | None:
    return (isinstance(request, Request) and Record.of(request)) or current_record.get()
