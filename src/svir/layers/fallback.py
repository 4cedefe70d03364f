"""Another server, for a call that the first could not begin to answer."""

from collections.abc import Callable

from svir import ConfigError, Error, ErrorKind, EventStream, RejectedError, Request, Service, layer
from svir.layers._helpers.error_fields import cause_of
from svir.layers._helpers.settings import as_client, check_functions
from svir.layers.kit import note

_TRACE_HEADERS = ("traceparent", "tracestate")


class Fallback:
    """Call `service` after a retryable error, an exhausted quota or an open circuit.

    Of the request's headers only the trace's go there, so one vendor never sees another's key.
    If both fail, the second error is raised, with the first as its `__context__`.

    Args:
        service: Usually a client with inner layers of its own, a Timeout above all.
        model: The model's name there.
        adapt: `adapt(request)` rewrites the request for it, after `model` is applied.
        when: `when(error)` replaces the test above. A started request is never repeated.
    """

    def __init__(
        self,
        service: Service,
        *,
        model: str | None = None,
        adapt: Callable[[Request], Request] | None = None,
        when: Callable[[Error], bool] | None = None,
    ) -> None:
        check_functions(adapt=adapt, when=when)
        self._service = as_client(service, "Fallback")
        self._model = None if model is None else Request(model).model
        self._adapt = adapt
        self._when = when or _another_server_may_do

    def wrap(self, inner: Service) -> Service:
        return layer(self._call).wrap(inner)

    async def _call(self, request: Request, inner: Service) -> EventStream:
        try:
            return await inner.call(request)
        except Error as first:
            if first.started or not self._when(first):
                raise
            request = self._adapted(request)
            note("fallback", **cause_of(first), to_model=request.model)
            try:
                return await self._service.call(request)
            except Error as second:
                second.sent = second.sent or first.sent
                second.__context__ = second.__context__ if second is first else first
                raise

    def _adapted(self, request: Request) -> Request:
        trace = {name: request.headers[name] for name in _TRACE_HEADERS if name in request.headers}
        request = request.replace(model=self._model or request.model, headers=trace)
        adapted = self._adapt(request) if self._adapt else request
        if not isinstance(adapted, Request):
            raise ConfigError(f"adapt must return the new Request, not {type(adapted).__name__}.")
        return adapted


def _another_server_may_do(error: Error) -> bool:
    if isinstance(error, RejectedError):  # A tenant's limit must not have a way round it.
        return error.reason == "circuit_open"
    return error.retryable or error.kind is ErrorKind.QUOTA_EXHAUSTED
