"""One line for each call, however it ends."""

import logging
from collections.abc import Mapping
from typing import Any

import structlog
from opentelemetry import trace

from svir import Error, EventStream, Outcome, Request, Response, Service, current_route, layer
from svir.layers._helpers import clock
from svir.layers._helpers.causes import kind_of
from svir.layers._helpers.settings import check_functions
from svir.layers.kit import call_with_end, on_note
from svir.layers.spending.prices import Prices, checked_prices, total
from svir.layers.telemetry.content import input_messages, output_messages
from svir.layers.telemetry.default_logger import default_logger
from svir.layers.telemetry.labels import Labels, labels_of

_LONGEST_FIELD = 256
_LONGEST_NOTE = 3000


class Logging:
    """A debug line when a call starts, an info line for each `note`, and one line when it ends.

    It never configures structlog. If nobody has, it writes to stderr, from info up.

    Args:
        logger: A structlog logger, in place of the one named "svir".
        content: Also log prompts, answers and the server's error messages. Headers never are.
        labels: `labels(request)` returns a few fields for every line, such as the team.
        prices: With these, the closing line has `cost_usd`.
    """

    def __init__(
        self,
        logger: Any = None,
        *,
        content: bool = False,
        labels: Labels | None = None,
        prices: Prices | None = None,
    ) -> None:
        check_functions(labels=labels)
        self._labels, self._prices = labels, checked_prices(prices)
        self._logger = (
            structlog.wrap_logger(logger) if isinstance(logger, logging.Logger) else logger
        )
        self._content = content

    def wrap(self, inner: Service) -> Service:
        return layer(self._call).wrap(inner)

    async def _call(self, request: Request, inner: Service) -> EventStream:
        log = _CallLog(
            self._logger or default_logger(), request, self._content, self._labels, self._prices
        )
        with on_note(log.noted):
            stream = await call_with_end(inner, request, log.ended)
        log.started(stream.response)
        return stream


class _CallLog:
    def __init__(
        self,
        logger: Any,
        request: Request,
        content: bool,
        labels: Labels | None,
        prices: Prices | None,
    ) -> None:
        self._logger, self._prices = logger, prices
        self._request = request if content else None
        self._began = clock.now()
        self._first_event: float | None = None
        self._response: Response | None = None
        self._route = current_route()
        self._bound = structlog.contextvars.get_contextvars() | labels_of(request, labels)
        self._bound["model"] = request.model[:_LONGEST_FIELD]
        if self._route is not None:
            self._bound["call_id"] = self._route.id
        if request.operation != "chat":
            self._bound["operation"] = request.operation
        if (span := trace.get_current_span().get_span_context()).is_valid:
            self._bound |= {"trace_id": f"{span.trace_id:032x}", "span_id": f"{span.span_id:016x}"}
        self._bound.pop("event", None)
        self._logger.debug("call started", **self._bound)

    def noted(self, event: str, fields: Mapping[str, object]) -> None:
        self._write("info", event, {name: _cut(value) for name, value in fields.items()})

    def started(self, response: Response | None) -> None:
        self._first_event, self._response = self._elapsed(), response

    def ended(self, outcome: Outcome) -> None:
        done, error, usage = outcome.completion, outcome.error, outcome.usage
        name = "completed" if done else "abandoned" if error is None else "failed"
        where = self._response or (error if isinstance(error, Error) and error.endpoint else None)
        fields = {
            "outcome": name,
            "finish": done and done.finish.value,
            "response_model": done and _cut(done.model),
            "error_kind": error and kind_of(error),
            "deadline": getattr(error, "deadline", None) if isinstance(error, Error) else None,
            "reason": getattr(error, "reason", None) if isinstance(error, Error) else None,
            "status": getattr(self._response or error, "status", None),
            "duration": self._elapsed(),
            "first_event": self._first_event,
            "input_tokens": usage and usage.input,
            "output_tokens": usage and usage.output,
            "cost_usd": self._prices and float(total(self._prices, outcome.charges)),
            "provider": getattr(where or self._route, "provider", None),
            "endpoint": getattr(where or self._route, "endpoint", None),
            "request_id": where and where.request_id,
        }
        if self._request is not None:
            fields |= {
                "system": self._request.system,
                "input": input_messages(self._request),
                "output": done and output_messages(done),
                "error": error and str(error),
            }
        self._write("info" if error is None else "warning", f"call {name}", fields)

    def _elapsed(self) -> float:
        return round(clock.now() - self._began, 3)

    def _write(self, level: str, event: str, fields: Mapping[str, object]) -> None:
        line = self._bound | {name: value for name, value in fields.items() if value is not None}
        line.pop("event", None)
        getattr(self._logger, level)(event, **line)


def _cut(value: object) -> object:
    """A caller or a server may choose a text of any length."""
    return value[:_LONGEST_NOTE] if isinstance(value, str) else value
