"""Another server, for a call that the first could not begin to answer."""

from collections.abc import Callable, Sequence

from svir import (
    ConfigError,
    Error,
    ErrorKind,
    EventStream,
    RateLimitedError,
    RejectedError,
    Request,
    Service,
    layer,
)
from svir.layers._helpers.causes import cause_of, is_refusal
from svir.layers._helpers.settings import as_client, check_functions
from svir.layers.kit import note, server_failed

_TRACE_HEADERS = ("traceparent", "tracestate")


class Fallback:
    """Call `service` after a retryable error, no credit, an open circuit or a vendor's limit.

    Of the request's headers only the trace's go there, so one vendor never sees another's key.
    A spare whose API does not support the request is skipped. If all fail, the last error is
    raised, with the one before as its `__context__`. Embeddings never fall back, since two models'
    vectors don't mix.

    Args:
        service: Usually a client with inner layers of its own, a Timeout above all. Or a list of
            them, which are tried in order.
        model: The model's name there.
        adapt: `adapt(request)` rewrites the request for it, after `model` is applied.
        when: `when(error)` replaces the test above. A started request is never repeated.
    """

    def __init__(
        self,
        service: Service | Sequence[Service],
        *,
        model: str | None = None,
        adapt: Callable[[Request], Request] | None = None,
        when: Callable[[Error], bool] | None = None,
    ) -> None:
        check_functions(adapt=adapt, when=when)
        services = service if isinstance(service, Sequence) else [service]
        if not services:
            raise ConfigError("Fallback needs a service, or a list of at least one.")
        self._services = [as_client(each, "Fallback") for each in services]
        self._model = None if model is None else Request(model).model
        self._adapt = adapt
        self._when = when or _another_server_may_do

    def wrap(self, inner: Service) -> Service:
        return layer(self._call).wrap(inner)

    async def _call(self, request: Request, inner: Service) -> EventStream:
        try:
            return await inner.call(request)
        except Error as error:
            if error.started or request.operation == "embeddings" or not self._when(error):
                raise
            failure = error
        for service in self._services:
            try:
                adapted = self._adapted(request)
                note("fallback", **cause_of(failure), to_model=adapted.model)
                return await service.call(adapted)
            except Error as error:
                if error.kind is ErrorKind.UNSUPPORTED and not error.sent:
                    note("fallback_skipped", error_kind=error.kind.value, cause=str(error))
                    continue
                if error is not failure:
                    error.__context__, failure = failure, error
                if error.started or not (_should_try_next_fallback(error) or self._when(error)):
                    break
        raise failure

    def snapshot(self) -> dict[str, object]:
        """The "spares", each as the list that `Client.snapshot` gives."""
        return {"spares": [each.snapshot() for each in self._services]}

    def _adapted(self, request: Request) -> Request:
        trace = {name: request.headers[name] for name in _TRACE_HEADERS if name in request.headers}
        request = request.replace(model=self._model or request.model, headers=trace)
        adapted = self._adapt(request) if self._adapt else request
        if not isinstance(adapted, Request):
            raise ConfigError(f"adapt must return the new Request, not {type(adapted).__name__}.")
        return adapted


def _should_try_next_fallback(error: Error) -> bool:
    """Whether the error is particular to one spare, such as its bad key or its small context."""
    if isinstance(error, RejectedError):
        return error.reason == "no_route"
    return is_refusal(error) or server_failed(error) or error.kind is ErrorKind.CONTEXT_OVERFLOW


def _another_server_may_do(error: Error) -> bool:
    if isinstance(error, RejectedError):  # A tenant's limit must not have a way round it.
        return error.reason == "circuit_open" or isinstance(error.__cause__, RateLimitedError)
    return error.retryable or error.kind is ErrorKind.QUOTA_EXHAUSTED
