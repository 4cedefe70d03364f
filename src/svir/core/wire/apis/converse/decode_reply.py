"""Reading ConverseStream. The usage comes after the stop, so the answer waits for it."""

import json
from base64 import b64decode, b64encode
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import msgspec

from svir.core.errors import ProtocolError
from svir.core.model.completion import Completion, FinishReason, Usage
from svir.core.model.parts import ReasoningSource
from svir.core.model.values import Json
from svir.core.wire.common.fields import listed, mapping
from svir.core.wire.common.surrogates import repair_surrogates
from svir.core.wire.errors.bodies import error_in_stream
from svir.core.wire.read.builder import CallDraft, CompletionBuilder, Draft
from svir.core.wire.read.framing import Frame, eventstream
from svir.core.wire.read.reader import Data, Reader, as_arguments, not_this_api
from svir.core.wire.read.usage import split_report

FINISHES = {
    "end_turn": FinishReason.STOP,
    "stop_sequence": FinishReason.STOP,
    "tool_use": FinishReason.TOOL_CALLS,
    "max_tokens": FinishReason.LENGTH,
    "model_context_window_exceeded": FinishReason.LENGTH,
    "content_filtered": FinishReason.CONTENT_FILTER,
    "guardrail_intervened": FinishReason.CONTENT_FILTER,
    "refusal": FinishReason.REFUSAL,
}
USAGE = {
    "input": ("inputTokens",),
    "output": ("outputTokens",),
    "total": ("totalTokens",),
    "cache_read": ("cacheReadInputTokens",),
    "cache_write": ("cacheWriteInputTokens",),
}
_KNOWN = ("p", "stopReason", "usage", "output")


class _Event(msgspec.Struct, gc=False):
    index: int = msgspec.field(default=0, name="contentBlockIndex")
    delta: Json | None = None
    start: Json | None = None


class _Reasoning(msgspec.Struct, gc=False, rename="camel"):
    text: str | None = None
    signature: str | None = None
    redacted_content: str | None = None


class _ToolUse(msgspec.Struct, gc=False, rename="camel"):
    tool_use_id: str | None = None
    name: str | None = None
    input: Any = None
    type: str | None = None


@dataclass(slots=True)
class _Open:
    """A block between its first event and its stop. A native one has a `kind`."""

    draft: Draft
    kind: str = ""
    start: Json = field(default_factory=dict)
    pieces: list[Any] = field(default_factory=list)
    signature: list[str] = field(default_factory=list)
    redacted: list[str] = field(default_factory=list)


_EVENT = msgspec.json.Decoder(_Event)


class ConverseReader(Reader):
    framing = eventstream.Framer

    def __init__(self, builder: CompletionBuilder) -> None:
        super().__init__(builder)
        self._open: dict[int, _Open] = {}
        self._stop_reason: str | None = None

    def _read_frames(self, frames: Iterable[Frame]) -> None:
        for name, data in frames:
            if name == b"contentBlockDelta":
                self._read_event(data)
            elif name == b"contentBlockStart":
                event = self._decode(data, _EVENT)
                self._start(event.index, event.start or {})
            elif name == b"contentBlockStop":
                self._stop(self._decode(data, _EVENT).index)
            elif name in (b"messageStop", b"metadata"):
                self._read_end(self._fields(data))
                if name == b"metadata" and self._stop_reason:
                    self.done = True
                    return
            elif name == b"error":
                error = self._fields(data)
                with suppress(ValueError, RecursionError):
                    error["message"] = json.loads(error["message"])
                raise error_in_stream(error)
            elif name.endswith(b"Exception"):
                raise error_in_stream(
                    {"code": name.decode(errors="replace"), "error": self._fields(data)}
                )

    def _read_event(self, data: Data) -> None:
        event = self._decode(data, _EVENT)
        delta = event.delta or {}
        if type(text := delta.get("text")) is str and event.index in self._open:
            self.builder.text(text)
        else:
            self._grow(event.index, delta)

    def _read_document(self, data: Data) -> None:
        """A reply of the Converse that is not streamed."""
        reply = self._fields(data)
        content = mapping(mapping(reply.get("output")).get("message")).get("content")
        if not isinstance(content, list):
            raise not_this_api("JSON, but not Converse's", data)
        for index, block in enumerate(map(mapping, content)):
            thought = mapping(block.get("reasoningContent"))
            if cited := mapping(block.get("citationsContent")):
                citations = ({"citation": each} for each in listed(cited.get("citations")))
                for delta in (*listed(cited.get("content")), *citations):
                    self._grow(index, dict(mapping(delta)))
            elif "text" in block or thought:
                thought = thought.get("reasoningText", thought)
                self._grow(index, {**block, "reasoningContent": thought})
            else:
                self._start(index, dict(block))
            self._stop(index)
        self._read_end(reply)

    def _start(self, index: int, start: Json) -> None:
        builder, kind = self.builder, next(iter(start), None)
        self._stop(index)
        use = self._convert(dict(mapping(start.get("toolUse"))), _ToolUse)
        if kind == "toolUse" and use.type != "server_tool_use":
            self._open[index] = _Open(call := builder.open_call())
            builder.call(call, as_arguments(use.input), id=use.tool_use_id, name=use.name)
        elif kind:
            self._open[index] = _Open(builder.reserve(), kind, dict(mapping(start[kind])))
            if kind != "toolResult":
                builder.progress(use.name or kind)

    def _grow(self, index: int, delta: Json) -> None:
        opened = self._open.get(index)
        if thought := mapping(delta.get("reasoningContent")):
            self._think(index, self._convert(dict(thought), _Reasoning))
        elif isinstance(text := delta.get("text"), str) or "citation" in delta:
            opened = opened or self._open.setdefault(index, _Open(self.builder.open()))
            opened.pieces += [delta["citation"]] if "citation" in delta else []
            self.builder.text(text if isinstance(text, str) else "")
        elif opened is None and "toolUse" in delta:
            raise ProtocolError("The server sent arguments for a tool call that never began.")
        elif opened and isinstance(opened.draft, CallDraft):
            self.builder.call(
                opened.draft, as_arguments(mapping(delta.get("toolUse")).get("input"))
            )
        elif opened and opened.kind in delta:
            opened.pieces.append(delta[opened.kind])

    def _think(self, index: int, piece: _Reasoning) -> None:
        if (opened := self._open.get(index)) is None or opened.draft.source is None:
            self._stop(index)
            self._open[index] = opened = _Open(self.builder.open(ReasoningSource.THINKING))
            if not piece.text:
                self.builder.progress("reasoning")
        self.builder.reasoning(piece.text or "", ReasoningSource.THINKING, opened.draft)
        if piece.signature:
            opened.signature.append(piece.signature)
            opened.redacted.clear()
        elif piece.redacted_content:
            opened.redacted.append(piece.redacted_content)
            opened.signature.clear()

    def _stop(self, index: int) -> None:
        if (opened := self._open.pop(index, None)) is None:
            return
        if opened.kind:
            with suppress(ValueError, RecursionError):  # The answer was cut inside its input.
                self.builder.native(opened.draft, {opened.kind: opened.start | _grown(opened)})
        elif opened.pieces:
            self.builder.cite(opened.pieces, opened.draft)
        if opened.signature:
            opened.draft.opaque = {"signature": "".join(opened.signature)}
        elif opened.redacted:
            opened.draft.opaque = {"redacted": _joined(opened.redacted)}
        self.builder.sign(opened.draft)

    def _read_end(self, event: Json) -> None:
        if event.get("stopReason"):
            self._stop_reason = str(event["stopReason"])
        self.builder.extra |= {name: value for name, value in event.items() if name not in _KNOWN}
        counts, rest = split_report(event.get("usage"), USAGE)
        if None not in (counts["input"], counts["output"]):
            counts["input"] += (counts["cache_read"] or 0) + (counts["cache_write"] or 0)
            self.builder.usage = Usage(**counts, extra=self.builder.keepable(rest))

    def _conclude(self) -> Completion | None:
        if self._stop_reason is None or not (self.done or self._framer.is_between_events):
            return None
        for index in list(self._open):
            self._stop(index)
        return self.builder.finish(
            FINISHES.get(self._stop_reason, FinishReason.OTHER), self._stop_reason
        )


def _grown(block: _Open) -> Json:
    """The fields of a native block that came in its deltas."""
    if not block.pieces:
        return {"input": block.start.get("input", {})} if block.kind == "toolUse" else {}
    if block.kind == "toolUse":
        text = "".join(as_arguments(mapping(each).get("input")) for each in block.pieces)
        return {"input": json.loads(repair_surrogates(text) or "{}")}
    if block.kind == "toolResult":
        return {"content": [item for each in block.pieces for item in listed(each)]}
    sources = (mapping(mapping(each).get("source")) for each in block.pieces)
    return {"source": {"bytes": _joined([str(each.get("bytes", "")) for each in sources])}}


def _joined(pieces: list[str]) -> str:
    """Join pieces of base64 as bytes, since each is padded."""
    if len(pieces) > 1:
        with suppress(ValueError):
            return b64encode(b"".join(map(b64decode, pieces))).decode()
    return "".join(pieces)
