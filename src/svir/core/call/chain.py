"""The links between a client's layers, which keep the call's record up to date."""

from collections.abc import Iterable
from contextvars import ContextVar

from svir.core.call.meters import Ledger, Meter, current_meter, open_ledgers
from svir.core.call.origin import current_origin
from svir.core.call.record import Record, current_record
from svir.core.model.request import Request
from svir.core.route import Route
from svir.core.runtime import clock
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
            record.adopt(channel := channel_of(stream))
            channel.charges = record.ledger.charges
        return stream


class ToClient:
    """The client counts the attempt, unless it takes the request for another call."""

    def __init__(self, client: Service) -> None:
        self._client = client

    async def call(self, request: Request) -> EventStream:
        if (record := _record_for(request)) is None or record is Record.of(request):
            return await self._client.call(request)
        _count_as_sent(record.route)
        token = current_meter.set(Meter(request, None, record.model))  # See `take_over`.
        try:
            return await self._client.call(request)
        finally:
            current_meter.reset(token)


class ToService:
    def __init__(self, service: Service, endpoint: str | None, provider: str | None) -> None:
        self._service = service
        self._where = endpoint, provider

    async def call(self, request: Request) -> EventStream:
        if (record := _record_for(request)) is None:
            return await self._service.call(request)
        route = record.route
        _count_as_sent(route)
        if record is not Record.of(request):
            return await self._metered(request, record)
        route.attempts += 1
        route.endpoint, route.provider = self._where
        if origin := current_origin.get():
            origin.reached(route)
        token = _unconfirmed.set([record])
        try:
            return await self._metered(request, record)
        finally:
            _unconfirmed.reset(token)

    async def _metered(self, request: Request, record: Record) -> EventStream:
        token = current_meter.set(meter := Meter(request, self._where[1], record.model))
        for ledger in {*open_ledgers.get(), record.ledger}:
            ledger.meters.append(meter)
        try:
            stream = await self._service.call(request)
        except Exception as error:
            meter.failed(error)
            raise
        finally:
            current_meter.reset(token)
        if isinstance(stream, EventStream):
            meter.started(stream)
        return stream


def _count_as_sent(route: Route) -> None:
    route.sent += 1
    route._sent_at += (clock.now(),)


# A service such as Balance looks like the end of the chain, until it calls another client.
_unconfirmed: ContextVar[list[Record] | None] = ContextVar("svir.attempt", default=None)


def retract_attempt(record: Record) -> None:
    """The service that was taken for the end of the chain has passed the request on."""
    if (counted := _unconfirmed.get()) and record in counted:
        counted.clear()
        record.route.attempts -= 1
        record.route.sent -= 1
        record.route._sent_at = record.route._sent_at[:-1]


def take_over(record: Record, *, is_new: bool) -> tuple[Ledger, ...]:
    """The ledgers for a call that is entering a client.

    If a service is passing it on, this client's attempts are billed in the place of that one. A
    layer's side call is another call, and is billed apart.
    """
    if meter := current_meter.get():
        meter.is_billable = False
    if not is_new:
        return open_ledgers.get()
    return (*open_ledgers.get(), record.ledger) if meter else (record.ledger,)


def _record_for(request: Request) -> Record | None:
    return (isinstance(request, Request) and Record.of(request)) or current_record.get()
