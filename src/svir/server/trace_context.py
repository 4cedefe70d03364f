"""Making a caller's span the parent of the call's."""

from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext


def under_the_callers_span(headers: Mapping[bytes, bytes]) -> AbstractContextManager[None]:
    if b"traceparent" not in headers:
        return nullcontext()
    names = [name for name in (b"traceparent", b"tracestate") if name in headers]
    return _attached({name.decode(): headers[name].decode("latin-1") for name in names})


@contextmanager
def _attached(carrier: Mapping[str, str]) -> Iterator[None]:
    from opentelemetry import context, trace
    from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

    present = context.get_current()
    callers = TraceContextTextMapPropagator().extract(carrier, present)
    # Middleware around the gateway may have begun a span of the caller's trace already.
    ids = {trace.get_current_span(each).get_span_context().trace_id for each in (present, callers)}
    token = context.attach(present if len(ids) == 1 else callers)
    try:
        yield
    finally:
        context.detach(token)
