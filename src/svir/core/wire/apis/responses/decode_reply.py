"""Reading the Responses API. Unknown events are ignored."""

from typing import Any

import msgspec

from svir.core.model.completion import Completion, FinishReason
from svir.core.model.values import Json
from svir.core.wire.apis.responses.items import CALL, MESSAGE, TEXTS, Items
from svir.core.wire.errors.bodies import error_in_stream
from svir.core.wire.read.builder import CompletionBuilder
from svir.core.wire.read.reader import Data, Reader, not_this_api
from svir.core.wire.read.usage import read_usage

_EVENTS_OF_TEXTS = {
    "response.output_text": "output_text",
    "response.refusal": "refusal",
    "response.reasoning_summary_text": "summary_text",
    "response.reasoning_text": "reasoning_text",
    "response.reasoning": "reasoning_text",
}
_DELTAS = {f"{event}.delta": kind for event, kind in _EVENTS_OF_TEXTS.items()}
_WHOLE_TEXTS = {f"{event}.done": kind for event, kind in _EVENTS_OF_TEXTS.items()}
_ENDS = ("response.completed", "response.incomplete", "response.failed")
_INCOMPLETE = {
    "max_output_tokens": FinishReason.LENGTH,
    "max_tokens": FinishReason.LENGTH,
    "content_filter": FinishReason.CONTENT_FILTER,
}
USAGE = {
    "input": ("input_tokens",),
    "output": ("output_tokens",),
    "total": ("total_tokens",),
    "reasoning": ("output_tokens_details", "reasoning_tokens"),
    "cache_read": ("input_tokens_details", "cached_tokens"),
    "cache_write": ("input_tokens_details", "cache_write_tokens"),
}
# What svir has a field for, and then the request's own text and tools, which a response repeats.
_KNOWN = frozenset({
    "id", "model", "object", "status", "output", "output_text", "usage", "error",
    "incomplete_details", "instructions", "input", "prompt", "text", "tools", "tool_choice",
})  # fmt: skip


class _Response(msgspec.Struct, gc=False):
    id: str | None = None
    model: str | None = None
    status: str | None = None
    output: list[dict[str, Any]] | None = None
    incomplete_details: dict[str, Any] | None = None
    usage: Any = None
    error: Any = None


class _Event(msgspec.Struct, gc=False):
    """Loosely typed, since an unknown event may use any of these names for anything."""

    type: str = ""
    delta: Any = None
    output_index: Any = None
    content_index: Any = None
    item_id: Any = None
    item: Any = None
    text: Any = None
    refusal: Any = None
    arguments: Any = None
    error: Any = None


class _Lifecycle(msgspec.Struct, gc=False):
    response: _Response | None = None


_EVENT = msgspec.json.Decoder(_Event)
_LIFECYCLE = msgspec.json.Decoder(_Lifecycle)
_RESPONSE = msgspec.json.Decoder(_Response)


class ResponsesReader(Reader):
    def __init__(self, builder: CompletionBuilder) -> None:
        super().__init__(builder)
        self._items = Items(builder)
        self._end: tuple[FinishReason, str] | None = None

    def _read_event(self, data: Data) -> None:
        event = self._decode(data, _EVENT)
        items, index = self._items, event.output_index
        if kind := _DELTAS.get(event.type):
            if isinstance(event.delta, str) and event.delta:
                item = items.find(TEXTS[kind], index, event.item_id)
                if event.content_index and item.kind == MESSAGE:
                    items.reach_part(item, event.content_index)
                item.streamed.add(kind)
                items.text(item, kind, event.delta)
        elif kind := _WHOLE_TEXTS.get(event.type):
            item, text = items.find(TEXTS[kind], index, event.item_id), event.text or event.refusal
            if isinstance(text, str) and kind not in item.streamed:
                items.text(item, kind, text)
        elif event.type == "response.function_call_arguments.delta":
            if isinstance(event.delta, str):
                items.arguments(items.find(CALL, index, event.item_id), event.delta)
        elif event.type == "response.custom_tool_call_input.delta":
            if isinstance(event.delta, str):
                items.custom_input(items.find(CALL, index, event.item_id), event.delta)
        elif event.type == "response.function_call_arguments.done":
            items.whole_arguments(items.find(CALL, index, event.item_id), event.arguments)
        elif event.type == "response.output_item.added" and isinstance(event.item, dict):
            items.added(index, event.item)
        elif event.type == "response.output_item.done" and isinstance(event.item, dict):
            items.done(index, event.item)
        elif event.type == "response.created" or event.type in _ENDS:
            response = self._decode(data, _LIFECYCLE).response or _Response()
            self._read_response(response, event.type.removeprefix("response."))
            if self.done:
                self._keep_extra(self._fields(data).get("response") or {})
        elif event.type in ("error", "response.error") or (event.error and not event.type):
            raise error_in_stream(data)

    def _read_document(self, data: Data) -> None:
        response = self._decode(data, _RESPONSE)
        if response.output is None and not response.error:
            raise not_this_api("JSON, but not a response", data)
        self._read_response(response, response.status or "completed")
        self._keep_extra(self._fields(data))

    def _keep_extra(self, response: Json) -> None:
        extra = {name: value for name, value in response.items() if name not in _KNOWN}
        self.builder.extra = extra | {"logprobs": self._items.logprobs or None}

    def _read_response(self, response: _Response, status: str) -> None:
        builder = self.builder
        builder.id, builder.model = response.id or builder.id, response.model or builder.model
        builder.usage = read_usage(response.usage, USAGE, builder) or builder.usage
        if response.error or "failed" in (status, response.status):
            raise error_in_stream({"error": response.error or "The response's status is 'failed'."})
        if status not in ("completed", "incomplete"):
            return
        self._items.fill_in(response.output or [])
        self.done = True
        if status == "completed" and response.status in (None, "completed", "in_progress"):
            self._end = FinishReason.STOP, status
        else:
            reason = str((response.incomplete_details or {}).get("reason") or response.status)
            self._end = _INCOMPLETE.get(reason, FinishReason.OTHER), reason

    def _conclude(self) -> Completion | None:
        if self._end is None:
            return None
        finish, raw = self._end
        if self._items.refused and finish is not FinishReason.CONTENT_FILTER:
            finish = FinishReason.REFUSAL
        return self.builder.finish(finish, raw)
