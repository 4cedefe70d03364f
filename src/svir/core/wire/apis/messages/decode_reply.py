"""Reading the Messages API. Some servers keep several blocks open at once."""

import json
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import msgspec

from svir.core.errors import ProtocolError
from svir.core.model.completion import Completion, FinishReason, Usage
from svir.core.model.parts import PASSTHROUGH, ReasoningSource
from svir.core.model.values import FrozenDict, Json
from svir.core.wire.common.surrogates import repair_surrogates
from svir.core.wire.errors.bodies import error_in_stream
from svir.core.wire.read.builder import CallDraft, CompletionBuilder, Draft
from svir.core.wire.read.reader import Data, Reader, as_arguments, not_this_api
from svir.core.wire.read.usage import split_report

FINISHES = {
    "end_turn": FinishReason.STOP,
    "stop_sequence": FinishReason.STOP,
    "tool_use": FinishReason.TOOL_CALLS,
    "max_tokens": FinishReason.LENGTH,
    "model_context_window_exceeded": FinishReason.LENGTH,
    "refusal": FinishReason.REFUSAL,
}
USAGE = {
    "input": ("input_tokens",),
    "output": ("output_tokens",),
    "cache_read": ("cache_read_input_tokens",),
    "cache_write": ("cache_creation_input_tokens",),
    "reasoning": ("output_tokens_details", "thinking_tokens"),
}
_OF_A_CALL = ("type", "id", "name", "input")
_DIRECT = {"type": "direct"}
_KNOWN = ("type", "id", "role", "model", "content", "stop_reason", "usage", "delta", "error")


class _Delta(msgspec.Struct, gc=False):
    text: str | None = None
    thinking: str | None = None
    signature: str | None = None
    partial_json: str | None = None


class _Block(_Delta, gc=False):
    type: str = ""
    id: str | None = None
    name: str | None = None


class _Message(msgspec.Struct, gc=False):
    type: str = ""
    id: str | None = None
    model: str | None = None
    content: list[Json] | None = None
    stop_reason: str | None = None
    usage: Any = None
    error: Any = None


class _Event(msgspec.Struct, gc=False):
    type: str = ""
    index: int | None = None
    delta: _Delta | str | None = None
    content_block: Json | None = None
    message: _Message | str | None = None
    incomplete: Any = None
    error: Any = None


@dataclass(slots=True)
class _Open:
    """A block between its start and its stop."""

    draft: Draft
    block: Json
    is_native: bool = False
    json: list[str] = field(default_factory=list)
    citations: list[Any] = field(default_factory=list)
    signature: list[str] = field(default_factory=list)

    def join_signature(self) -> None:
        if self.signature:
            self.draft.opaque = {"signature": "".join(self.signature)}


_EVENT = msgspec.json.Decoder(_Event)
_MESSAGE = msgspec.json.Decoder(_Message)


class MessagesReader(Reader):
    def __init__(self, builder: CompletionBuilder) -> None:
        super().__init__(builder)
        self._open: dict[int | None, _Open] = {}
        self._stopped: dict[int | None, _Open] = {}
        self._signed: list[_Open] = []
        self._counts: dict[str, int] = {}
        self._report: Json = {}
        self._stop_reason: str | None = None
        self._whole = False

    def _read_event(self, data: Data) -> None:
        event = self._decode(data, _EVENT)
        if event.type == "content_block_delta" and isinstance(event.delta, _Delta):
            if event.delta.text:
                self.builder.text(event.delta.text)
            else:
                self._grow(event.index, event.delta, data)
        elif event.type == "content_block_start" and event.content_block:
            self._start(event.index, event.content_block)
        elif event.type == "content_block_stop":
            self._stop(event.index, is_whole=not event.incomplete)
        elif event.type == "message_start" and isinstance(event.message, _Message):
            self._read_message(event.message, self._fields(data)["message"])
        elif event.type == "message_delta":
            self._read_end(self._fields(data))
        elif event.type == "message_stop":
            self.done = self._whole = True
        elif event.type == "error" or event.error:
            raise error_in_stream(data)

    def _read_document(self, data: Data) -> None:
        message = self._decode(data, _MESSAGE)
        if message.type == "error" or message.error:
            raise error_in_stream(data)
        if message.content is None:
            raise not_this_api("JSON, but not a message", data)
        self._read_message(message, self._fields(data))
        self._whole = message.stop_reason is not None or bool(self._counts.get("output"))

    def _read_message(self, message: _Message, fields: Json) -> None:
        if self._open or self._stopped:
            raise ProtocolError("A second message began inside the first. Check any gateway.")
        self.builder.id, self.builder.model = message.id, message.model
        self._stop_reason = message.stop_reason
        self._keep_extra(fields)
        self._read_usage(message.usage)
        for index, block in enumerate(message.content or ()):
            self._start(index, block)
            self._stop(index)

    def _read_end(self, event: Json) -> None:
        self._keep_extra(event)
        self._read_usage(event.get("usage"))
        if isinstance(delta := event.get("delta"), dict):
            self._keep_extra(delta)
            if delta.get("stop_reason"):
                self._stop_reason = str(delta["stop_reason"])

    def _keep_extra(self, fields: Json) -> None:
        self.builder.extra |= {k: v for k, v in fields.items() if v and k not in _KNOWN}

    def _start(self, index: int | None, data: Json) -> None:
        builder, block = self.builder, self._convert(data, _Block)
        self._stop(index)
        if block.type == "text":
            self._open[index] = opened = _Open(builder.open(), data)
            opened.citations += data["citations"] if isinstance(data.get("citations"), list) else []
            builder.text(block.text or "")
        elif block.type in ("thinking", "redacted_thinking"):
            self._open[index] = opened = _Open(builder.open(ReasoningSource.THINKING), data)
            if data.get("data"):
                opened.draft.opaque = {"redacted": data["data"]}
            if not block.thinking:
                builder.progress("reasoning")
            self._think(index, block)
        elif block.type == "tool_use":
            self._open[index] = _Open(call := builder.open_call(), data)
            if fields := {
                k: v for k, v in data.items() if v and k not in _OF_A_CALL and v != _DIRECT
            }:
                call.opaque = {PASSTHROUGH: fields}
            builder.call(call, "", id=block.id, name=block.name)
        else:
            self._open[index] = _Open(builder.reserve(), data, is_native=True)
            if not block.type.endswith("_result"):
                builder.progress(block.name or block.type)

    def _grow(self, index: int | None, delta: _Delta, data: Data) -> None:
        opened = self._open.get(index) or self._stopped.get(index)
        if delta.thinking or delta.signature:
            self._think(index, delta)
        elif opened is None:
            if delta.partial_json:
                raise ProtocolError("The server sent arguments for a tool call that never began.")
        elif delta.partial_json and isinstance(opened.draft, CallDraft):
            self.builder.call(opened.draft, delta.partial_json)
        elif delta.partial_json is not None:
            opened.json.append(delta.partial_json)
        elif (fields := self._fields(data)["delta"]).get("citation"):
            opened.citations.append(fields["citation"])
        elif opened.is_native:  # A compaction's delta has the block's fields whole.
            opened.block |= {name: value for name, value in fields.items() if name != "type"}

    def _think(self, index: int | None, piece: _Delta) -> None:
        opened = self._open.get(index) or self._stopped.get(index)
        if opened is None or opened.draft.source is None:
            self._open[index] = opened = _Open(self.builder.open(ReasoningSource.THINKING), {})
        draft = opened.draft
        self.builder.reasoning(piece.thinking or "", ReasoningSource.THINKING, draft)
        if piece.signature:
            if not opened.signature:
                self._signed.append(opened)
            opened.signature.append(piece.signature)

    def _stop(self, index: int | None, *, is_whole: bool = True) -> None:
        if (opened := self._open.pop(index, None)) is None:
            return
        self._stopped[index], draft = opened, opened.draft
        if isinstance(draft, CallDraft) and not draft.pieces:
            self.builder.call(draft, as_arguments(opened.block.get("input")))
        opened.join_signature()
        if opened.citations:
            self.builder.cite(opened.citations, draft)
        if opened.is_native and is_whole:
            with suppress(ValueError, RecursionError):  # The answer was cut inside its input.
                if text := "".join(opened.json):
                    opened.block["input"] = json.loads(repair_surrogates(text))
                self.builder.native(draft, opened.block)
        self.builder.sign(draft)

    def _read_usage(self, report: object) -> None:
        if not isinstance(report, dict):
            return
        counts: Json = self._counts
        reported, rest = split_report(report, USAGE)
        for name, value in reported.items():
            # The counts are cumulative, so a later zero only means that it was left out. But after
            # a compaction they are those of the last iteration alone.
            if value is not None:
                counts[name] = value if report.get("iterations") else value or counts.get(name, 0)
        self._report |= self.builder.keepable(rest)
        if "input" in counts and "output" in counts:
            self.builder.report_usage(partial(_usage, counts, self._report))

    def _conclude(self) -> Completion | None:
        if not self._whole:
            return None
        for index in list(self._open):
            self._stop(index)
        for block in self._signed:  # A signature may come after its block's stop.
            block.join_signature()
        finish = FINISHES.get(self._stop_reason or "", FinishReason.OTHER)
        return self.builder.finish(
            finish, self._stop_reason, paused=self._stop_reason == "pause_turn"
        )


def _usage(counts: Json, report: Json) -> Usage:
    whole_input = counts["input"] + counts.get("cache_read", 0) + counts.get("cache_write", 0)
    return Usage(**counts | {"input": whole_input}, extra=FrozenDict(report))
