"""One span from the call to the end of its stream, and the metrics that go with it."""

import asyncio
from collections.abc import Mapping
from functools import partial
from typing import Any

from opentelemetry import context, metrics, trace
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from svir import (
    Error,
    Event,
    EventStream,
    Outcome,
    Progress,
    Reasoning,
    Request,
    Response,
    Service,
    Text,
    ToolCallDelta,
    current_route,
    layer,
)
from svir.layers._helpers.causes import kind_of
from svir.layers._helpers.settings import check_functions
from svir.layers.kit import call_with_end, on_note
from svir.layers.spending.prices import Prices, checked_prices
from svir.layers.telemetry import conventions
from svir.layers.telemetry.gauges import WatchedStack, create_gauges
from svir.layers.telemetry.labels import Labels, as_attributes, labels_of

# Not the global propagator: that would also send the application's baggage to the provider.
_PROPAGATOR = TraceContextTextMapPropagator()
_CHUNKS = (Text, Reasoning, ToolCallDelta)


class Tracing:
    """A CLIENT span and metrics for each call, by the OpenTelemetry GenAI conventions.

    It sends `traceparent`. The span is current in the layers inside, never in the reader's code.

    Args:
        tracer_provider: In place of the global one. So is `meter_provider`.
        content: Also record prompts, answers and the server's error messages.
        legacy_metrics: Use the metric names of the core conventions, v1.41.
        labels: `labels(request)` returns a few attributes for the span and the metrics.
        prices: With these, the span and a counter have the cost.
    """

    _meter_provider: metrics.MeterProvider | None = None  # Older pickles lack it.

    def __init__(
        self,
        *,
        tracer_provider: trace.TracerProvider | None = None,
        meter_provider: metrics.MeterProvider | None = None,
        content: bool = False,
        legacy_metrics: bool = False,
        labels: Labels | None = None,
        prices: Prices | None = None,
    ) -> None:
        check_functions(labels=labels)
        self._labels, self._prices = labels, checked_prices(prices)
        meter = metrics.get_meter("svir", meter_provider=meter_provider)
        self._tracer = trace.get_tracer("svir", tracer_provider=tracer_provider)
        self._metrics = conventions.Metrics(meter, legacy=legacy_metrics)
        self._meter_provider = meter_provider
        create_gauges(meter, meter_provider)
        self._content = content
        self._uses_globals = tracer_provider is None and meter_provider is None

    def wrap(self, inner: Service) -> Service:
        return layer(partial(self._call, WatchedStack(inner, self._meter_provider))).wrap(inner)

    async def _call(self, stack: WatchedStack, request: Request, inner: Service) -> EventStream:
        if self._uses_globals and not _has_sdk():
            return await inner.call(_with_trace_headers(request))
        call = _TracedCall(
            self._tracer,
            self._metrics,
            request,
            self._content,
            labels_of(request, self._labels),
            self._prices,
        )
        token = context.attach(trace.set_span_in_context(call.span))
        try:
            with on_note(call.noted):
                stream = await call_with_end(inner, _with_trace_headers(request), call.ended)
        finally:
            context.detach(token)
        call.started(stream.response, stack.open_streams.get())
        if request.operation == "chat":  # Vectors are not streamed, so they have no chunks to time.
            stream.on_event(call.saw)
        return stream


def _has_sdk() -> bool:
    """Whether the application has installed providers. The API's own stand-ins record nothing."""
    return not (
        type(trace.get_tracer_provider()).__module__ == "opentelemetry.trace"
        and type(metrics.get_meter_provider()).__module__ == "opentelemetry.metrics._internal"
    )


def _with_trace_headers(request: Request) -> Request:
    headers: dict[str, str] = {}
    if trace.get_current_span().get_span_context().is_valid:
        _PROPAGATOR.inject(headers)
    return request.with_headers(headers) if headers else request


class _TracedCall:
    def __init__(
        self,
        tracer: trace.Tracer,
        meters: conventions.Metrics,
        request: Request,
        content: bool,
        labels: conventions.Attributes,
        prices: Prices | None,
    ) -> None:
        self._prices = prices
        self._metrics = meters
        self._content = content
        self._route = current_route()
        self._id = self._route.id if self._route else object()
        self._open_streams: set[object] | None = set()
        self._response: Response | None = None
        self._call = labels | conventions.of_call(request)
        self._now = asyncio.get_running_loop().time
        self._began = self._now()
        self._first_event: float | None = None
        self._first_chunk = self._last_chunk = 0.0
        self._chunks = 0
        self.span = tracer.start_span(
            conventions.span_name(request),
            kind=trace.SpanKind.CLIENT,
            attributes={
                **self._call,
                **self._server(None),
                **conventions.of_settings(request, self._route),
            },
        )
        if content and self.span.is_recording():
            self.span.set_attributes(conventions.of_prompt(request))

    def noted(self, event: str, fields: Mapping[str, object]) -> None:
        self._metrics.count_note(event, self._call)
        if self.span.is_recording():
            self.span.add_event(event, as_attributes(fields))

    def started(self, response: Response | None, open_streams: set[object]) -> None:
        self._first_event, self._response = self._now(), response
        if self._open_streams is not None:  # Otherwise the stream has ended already.
            self._open_streams = open_streams
            open_streams.add(self._id)

    def saw(self, event: Event) -> None:
        if type(event) is Progress:
            self._first_event = None
        elif not self._chunks:  # The first event came when the call returned, not when it was read.
            self._first_chunk = self._last_chunk = self._first_event or self._now()
            self._chunks = 1
        elif type(event) in _CHUNKS:
            self._last_chunk = self._now()
            self._chunks += 1

    def ended(self, outcome: Outcome) -> None:
        if self._open_streams is not None:
            self._open_streams.discard(self._id)
        self._open_streams = None
        shared = {**self._call, **self._server(outcome.error), **conventions.of_result(outcome)}
        first_chunk = self._first_chunk - self._began if self._chunks else None
        gaps = self._chunks - 1
        try:
            costs = [self._prices.cost(each) if self._prices else None for each in outcome.charges]
            if self.span.is_recording():
                if self._prices:
                    self.span.set_attribute(conventions.COST, float(sum(filter(None, costs))))
                self.span.set_attributes(shared | conventions.of_response(outcome, first_chunk))
                self._describe(outcome)
            self._metrics.record(
                shared,
                zip(outcome.charges, costs, strict=True),
                duration=self._now() - self._began,
                first_chunk=first_chunk,
                per_chunk=(self._last_chunk - self._first_chunk) / gaps if gaps > 0 else None,
            )
        finally:
            self.span.end()

    def _describe(self, outcome: Outcome) -> None:
        if outcome.completion is not None and self._content:
            self.span.set_attributes(conventions.of_answer(outcome.completion))
        if (error := outcome.error) is not None:
            own = vars(error) if isinstance(error, Error) else {}
            detail = own.get("deadline") or own.get("reason") or own.get("status")
            brief = f"{kind_of(error)} ({detail})" if detail else kind_of(error)
            self.span.set_status(trace.StatusCode.ERROR, str(error) if self._content else brief)

    def _server(self, error: BaseException | None) -> Mapping[str, Any]:
        failed = error if isinstance(error, Error) and error.endpoint else None
        where = self._response or failed or self._route
        return conventions.of_server(where.provider, where.endpoint) if where else {}
