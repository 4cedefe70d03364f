from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from opentelemetry.sdk.trace import SpanProcessor, TracerProvider
from structlog import wrap_logger
from structlog.testing import LogCapture, ReturnLogger

from svir.layers import Logging, Tracing


class Telemetry(SpanProcessor):
    """Tracing and Logging layers, and all that they recorded."""

    def __init__(self, *, content=False, legacy_metrics=False, **both):
        self.spans, self.open_spans = [], 0
        self._reader, capture = InMemoryMetricReader(), LogCapture()
        self.lines = capture.entries
        self.provider = TracerProvider(shutdown_on_exit=False)
        self.provider.add_span_processor(self)
        tracing = Tracing(
            tracer_provider=self.provider,
            meter_provider=MeterProvider([self._reader], shutdown_on_exit=False),
            content=content,
            legacy_metrics=legacy_metrics,
            **both,
        )
        logger = wrap_logger(ReturnLogger(), processors=[capture]).bind()
        self.layers = [tracing, Logging(logger, content=content, **both)]

    def on_start(self, span, parent_context=None):
        self.open_spans += 1

    def on_end(self, span):
        self.open_spans -= 1
        self.spans.append(span)

    @property
    def notes(self):
        """The notes in the log, which must be the events on the spans too."""
        notes = [line for line in self.lines if not line["event"].startswith("call ")]
        events = [event.name for span in self.spans for event in span.events]
        assert sorted(events) == sorted(note["event"] for note in notes)
        return notes

    @property
    def metrics(self):
        [scope] = self._reader.get_metrics_data().resource_metrics[0].scope_metrics
        return {metric.name: metric.data.data_points for metric in scope.metrics}
