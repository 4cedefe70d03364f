"""One JSON object for each log line, on stdout, and each worker's metrics for Prometheus."""

import logging
import os
import sys
from contextlib import suppress

import structlog
from opentelemetry import metrics

from svir import ConfigError


def log_as_json() -> None:
    steps = [
        structlog.contextvars.merge_contextvars,
        structlog.processors.add_log_level,
        structlog.processors.TimeStamper(fmt="iso"),
        lambda logger, level, line: line | {"worker": os.getpid()},
        structlog.processors.format_exc_info,
    ]
    as_json = structlog.processors.JSONRenderer()
    structlog.configure(
        processors=[*steps, as_json],
        wrapper_class=structlog.make_filtering_bound_logger(logging.INFO),
        logger_factory=structlog.WriteLoggerFactory(sys.stdout),
        cache_logger_on_first_use=True,
    )
    # The gateway's tracebacks go through `logging`, and belong with the rest of a call's lines.
    handler = logging.StreamHandler(sys.stdout)
    formatter = structlog.stdlib.ProcessorFormatter(processor=as_json, foreign_pre_chain=steps)
    handler.setFormatter(formatter)
    logging.basicConfig(handlers=[handler])
    # uvicorn's access log is not JSON, and would show any key that a caller puts in the query.
    logging.getLogger("uvicorn.access").disabled = True


def serve_metrics(host: str, ports: list[str]) -> None:
    """Serve this worker's metrics on the first free port, since Prometheus must scrape each worker.

    This needs `opentelemetry-exporter-prometheus`.
    """
    from opentelemetry.exporter.prometheus import PrometheusMetricReader
    from opentelemetry.sdk.metrics import MeterProvider
    from prometheus_client import start_http_server

    metrics.set_meter_provider(MeterProvider([PrometheusMetricReader()]))
    for port in ports:
        with suppress(OSError):
            start_http_server(int(port), host)
            return
    raise ConfigError(f"None of METRICS_PORTS is free on {host}. List one for each worker.")
