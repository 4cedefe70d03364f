"""Every name that Tracing uses: the OpenTelemetry GenAI conventions, version 0.1.0."""

import functools
import json
from collections.abc import Iterable, Mapping
from decimal import Decimal
from typing import Any
from urllib.parse import urlsplit

from opentelemetry.metrics import Histogram, Meter

from svir import Charge, Completion, Outcome, Request, Route, Usage
from svir.layers._helpers.causes import kind_of
from svir.layers.telemetry.content import input_messages, output_messages

Attributes = dict[str, Any]

# The conventions have no names for these.
COST, CALL_ID = "svir.cost_usd", "svir.call_id"

_MODEL, _ANSWERED_BY = "gen_ai.request.model", "gen_ai.response.model"
_MOST_MODELS = 500  # In metrics, and as many again that have answered.
_LONGEST_MODEL = 256
_MOST_STOPS = 16
_SECONDS = [0.01 * 2**power for power in range(14)]
_TOKENS = [4**power for power in range(14)]
_USAGE = {
    "input": "input_tokens",
    "output": "output_tokens",
    "cache_read": "cache_read.input_tokens",
    "cache_write": "cache_write.input_tokens",
    "reasoning": "reasoning.output_tokens",
}


def of_call(request: Request) -> Attributes:
    return {"gen_ai.operation.name": request.operation, _MODEL: _name(request.model)}


def span_name(request: Request) -> str:
    return f"{request.operation} {_name(request.model)}"


def _name(model: str) -> str:
    """A caller may choose a name of any length. One that is cut is too long for a metric."""
    return model if len(model) <= _LONGEST_MODEL else f"{model[:_LONGEST_MODEL]}…"


@functools.lru_cache(maxsize=256)
def of_server(provider: str | None, endpoint: str | None) -> Mapping[str, Any]:
    url = urlsplit(endpoint or "")
    return _set({
        "gen_ai.provider.name": provider,
        "server.address": url.hostname,
        "server.port": url.port or {"https": 443, "http": 80}.get(url.scheme),
    })  # fmt: skip


def of_settings(request: Request, route: Route | None) -> Attributes:
    call_id = route.id if route else None
    if request.operation == "embeddings":
        return _set({CALL_ID: call_id, "gen_ai.embeddings.dimension.count": request.dimensions})
    context = request.context
    conversation = context.get("conversation_id", context.get("gen_ai.conversation.id"))
    return _set({
        CALL_ID: call_id,
        "gen_ai.request.stream": True,
        "gen_ai.request.max_tokens": request.max_tokens,
        "gen_ai.request.temperature": request.temperature,
        "gen_ai.request.top_p": request.top_p,
        "gen_ai.request.stop_sequences": tuple(map(_name, request.stop[:_MOST_STOPS])) or None,
        "gen_ai.request.seed": request.seed,
        "gen_ai.request.reasoning.level": request.effort and _name(request.effort),
        "gen_ai.output.type": "json" if request.response_format else None,
        "gen_ai.conversation.id": None if conversation is None else str(conversation),
    })  # fmt: skip


def of_result(outcome: Outcome) -> Attributes:
    return _set({
        _ANSWERED_BY: outcome.completion and outcome.completion.model,
        "error.type": outcome.error and kind_of(outcome.error),
    })  # fmt: skip


def of_response(outcome: Outcome, first_chunk: float | None) -> Attributes:
    done = outcome.completion
    return _set({
        "gen_ai.response.id": done and done.id,
        "gen_ai.response.finish_reasons": [done.finish.value if done else "error"],
        "gen_ai.response.time_to_first_chunk": first_chunk,
        **{f"gen_ai.usage.{name}": count for name, count in _counts(outcome.usage).items()},
    })  # fmt: skip


def of_prompt(request: Request) -> Attributes:
    system = [{"type": "text", "content": request.system}] if request.system else None
    tools = [
        {"type": "native", "name": t.name}
        if t.opaque and "native" in t.opaque.data
        else {
            "type": "function",
            "name": t.name,
            "description": t.description,
            "parameters": t.schema,
        }
        for t in request.tools
    ]
    return _set({
        "gen_ai.input.messages": _json(input_messages(request)),
        "gen_ai.system_instructions": system and _json(system),
        "gen_ai.tool.definitions": _json(tools) if tools else None,
    })  # fmt: skip


def of_answer(done: Completion) -> Attributes:
    return {"gen_ai.output.messages": _json(output_messages(done))}


class Metrics:
    def __init__(self, meter: Meter, *, legacy: bool) -> None:
        def histogram(name: str, unit: str) -> Histogram:
            buckets = _SECONDS if unit == "s" else _TOKENS
            return meter.create_histogram(name, unit, explicit_bucket_boundaries_advisory=buckets)

        prefix = "gen_ai.client.operation." if legacy else "gen_ai.client.inference."
        self._duration = histogram(prefix + "duration", "s")
        self._first_chunk = histogram(prefix + "time_to_first_chunk", "s")
        self._per_chunk = histogram(prefix + "time_per_output_chunk", "s")
        self._tokens: dict[str, tuple[Histogram, Attributes]] = {}
        self._counters = {}
        self._models: set[str] = set()
        self._cost = meter.create_counter("svir.cost", "{USD}")
        self._notes = meter.create_counter("svir.notes", "{note}")
        if legacy:
            usage = histogram("gen_ai.client.token.usage", "{token}")
            for kind in ("input", "output"):
                self._tokens[_USAGE[kind]] = usage, {"gen_ai.token.type": kind}
        else:
            for name in (_USAGE["input"], _USAGE["output"]):
                self._tokens[name] = histogram(f"{prefix}operation.{name}", "{token}"), {}
            for name in _USAGE.values():
                self._counters[name] = meter.create_counter(f"{prefix}usage.{name}", "{token}")

    def count_note(self, event: str, attributes: Attributes) -> None:
        self._notes.add(1, self._bounded(attributes, answered=False) | {"svir.note": event})

    def _bounded(self, attributes: Attributes, *, answered: bool) -> Attributes:
        """Limit the model names in metrics, since a caller may name any and each is kept."""
        if (model := attributes[_MODEL]) in self._models:
            return attributes
        if len(self._models) < _MOST_MODELS * (1 + answered) and len(model) <= _LONGEST_MODEL:
            self._models.add(model)
            return attributes
        others = {
            name: "_OTHER" for name in (_MODEL, _ANSWERED_BY) if attributes.get(name) == model
        }
        return attributes | others

    def record(
        self,
        attributes: Attributes,
        charges: Iterable[tuple[Charge, Decimal | None]],
        *,
        duration: float,
        first_chunk: float | None,
        per_chunk: float | None,
    ) -> None:
        attributes = self._bounded(attributes, answered=first_chunk is not None)
        self._duration.record(duration, attributes)
        plain = {name: value for name, value in attributes.items() if name != "error.type"}
        if first_chunk is not None:
            self._first_chunk.record(first_chunk, plain)
        if per_chunk is not None:
            self._per_chunk.record(per_chunk, plain)
        for charge, cost in charges:
            self._record_charge(charge, cost, plain, attributes.get("error.type"))

    def _record_charge(
        self, charge: Charge, cost: Decimal | None, attributes: Attributes, error: str | None
    ) -> None:
        if charge.provider and charge.provider != attributes.get("gen_ai.provider.name"):
            # Another server answered the call, so its address and its model are not this one's.
            attributes = {k: v for k, v in attributes.items() if not k.startswith("server.")}
            attributes |= {
                "gen_ai.provider.name": charge.provider,
                _ANSWERED_BY: charge.model,
            }
        if cost is not None:
            self._cost.add(float(cost), attributes)
        for name, count in _counts(charge.usage).items():
            if name in self._tokens:
                histogram, own = self._tokens[name]
                histogram.record(max(count, 0), attributes | (own or _set({"error.type": error})))
            if count > 0 and name in self._counters:
                self._counters[name].add(count, attributes | {"gen_ai.token.modality": "unknown"})


def _counts(usage: Usage | None) -> Attributes:
    return _set({name: getattr(usage, field, None) for field, name in _USAGE.items()})


def _set(attributes: Attributes) -> Attributes:
    return {name: value for name, value in attributes.items() if value is not None}


def _json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False).encode(errors="replace").decode()
