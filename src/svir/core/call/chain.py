"""The links between a client's layers. Each opens a scope, and the last records the attempt."""

from collections.abc import Awaitable, Iterable

from svir.core.call.attempt_record import AttemptRecord
from svir.core.call.scope import Call, Scope, current_scope
from svir.core.errors import Error
from svir.core.model.request import Request
from svir.core.service import Layer, Service, not_a_stream
from svir.core.snapshots import Snapshot, snapshot_of
from svir.core.stream.event_stream import EventStream, channel_of


class Link:
    """What a layer gets as `inner`: the next layer, in a scope of its own."""

    def __init__(self, inner: Service, described: object, rest: "Link | None") -> None:
        self._inner, self._described, self._rest = inner, described, rest

    async def call(self, request: Request) -> EventStream:
        token = current_scope.set(scope := Scope.open_for(request))
        call = scope.call
        try:
            stream = await self._enter(request, scope)
        except Error as error:
            error.sent = error.sent or any(each.may_have_left for each in scope.attempts)
            error.call_id = call.route.id if call else error.call_id
            raise
        finally:
            current_scope.reset(token)
            if call is not None:
                call.broadcasts.deliver()
        if not isinstance(stream, EventStream):
            raise not_a_stream("A layer or the service", stream)
        if call is not None:
            call.receive(channel_of(stream))
        return stream

    def _enter(self, request: Request, scope: Scope) -> Awaitable[EventStream]:
        return self._inner.call(request)

    def snapshot(self) -> Snapshot:
        """The present state of everything from here inward, as `Client.snapshot` gives it."""
        return snapshot_of(self._described) + (self._rest.snapshot() if self._rest else [])


class LinkToClient(Link):
    """The last link of a client that is built on another, which records the attempt."""

    def __init__(self, client: Service) -> None:
        super().__init__(client, client, None)

    def _enter(self, request: Request, scope: Scope) -> Awaitable[EventStream]:
        scope.is_past_the_layers = True
        return self._inner.call(request)


class LinkToService(Link):
    """The last link before a service, where a request becomes an attempt."""

    def __init__(self, service: Service, endpoint: str | None, provider: str | None) -> None:
        super().__init__(service, service, None)
        self._where = endpoint, provider

    async def _enter(self, request: Request, scope: Scope) -> EventStream:
        if (call := scope.call) is None:
            return await self._inner.call(request)
        call_id = call.route.id if Call.of(request) is call else None
        attempt = AttemptRecord(request, call_id, call.model, *self._where)
        scope.is_past_the_layers, scope.service_attempt = True, attempt
        scope.add(attempt)
        call.broadcasts.deliver()
        try:
            stream = await self._inner.call(request)
            if not isinstance(stream, EventStream):
                raise not_a_stream("A layer or the service", stream)
        except BaseException as error:
            attempt.failed(error)
            scope.attempt_changed(has_ended=True)
            raise
        attempt.started(stream)
        if not attempt.has_ended:

            def ended(_: object) -> None:
                attempt.end()
                scope.attempt_changed(has_ended=True)

            stream.on_end(ended)
        return stream

    def snapshot(self) -> Snapshot:
        snapshot = super().snapshot()
        if endpoint := self._where[0]:
            snapshot[0]["endpoint"] = endpoint
        return snapshot


def build_chain(layers: Iterable[Layer], end: Link) -> Link:
    chain = end
    for layer in reversed(list(layers)):
        chain = Link(layer.wrap(chain), layer, chain)
    return chain
