"""Reading the Messages API. Some servers keep several blocks open at once."""

from typing import Any

import msgspec

from svir.core.errors import ProtocolError
from svir.core.model.completion import Completion, FinishReason, Usage
from svir.core.model.parts import ReasoningSource
from svir.core.model.values import Json
from svir.core.wire.builder import CallDraft, CompletionBuilder, Draft
from svir.core.wire.failures import error_in_stream
from svir.core.wire.reader import Data, Reader, as_arguments, count, not_this_api

_FINISHES = {
    "end_turn": FinishReason.STOP,
    "stop_sequence": FinishReason.STOP,
    "tool_use": FinishReason.TOOL_CALLS,
    "max_tokens": FinishReason.LENGTH,
    "model_context_window_exceeded": FinishReason.LENGTH,
    "refusal": FinishReason.REFUSAL,
}
_COUNTS = (
    ("input_tokens",),
    ("output_tokens",),
    ("cache_read_input_tokens",),
    ("cache_creation_input_tokens",),
    ("output_tokens_details", "thinking_tokens"),
)


class _Block(msgspec.Struct, gc=False):
    """A content block, or a delta of one, or the delta of the whole message."""

    type: str = ""
    text: str | None = None
    thinking: str | None = None
    signature: str | None = None
    partial_json: str | None = None
    id: str | None = None
    name: str | None = None
    input: Any = None
    data: Any = None
    stop_reason: str | None = None


class _Message(msgspec.Struct, gc=False):
    type: str = ""
    id: str | None = None
    model: str | None = None
    content: list[_Block] | None = None
    stop_reason: str | None = None
    usage: Any = None
    error: Any = None


class _Event(msgspec.Struct, gc=False):
    type: str = ""
    index: int | None = None
    delta: _Block | str | None = None
    content_block: _Block | None = None
    message: _Message | str | None = None
    usage: Any = None
    error: Any = None


_EVENT = msgspec.json.Decoder(_Event)
_MESSAGE = msgspec.json.Decoder(_Message)


class MessagesReader(Reader):
    def __init__(self, builder: CompletionBuilder) -> None:
        super().__init__(builder)
        self._blocks: dict[int | None, Draft | None] = {}
        self._inputs: dict[Draft, object] = {}
        self._counts: dict[str, int] = {}
        self._stop_reason: str | None = None
        self._whole = False

    def _read_event(self, data: Data) -> None:
        event = self._decode(data, _EVENT)
        if event.type == "content_block_delta" and isinstance(event.delta, _Block):
            self._grow(event.index, event.delta)
        elif event.type == "content_block_start" and event.content_block:
            self._start(event.index, event.content_block)
        elif event.type == "content_block_stop":
            self._stop(self._blocks.get(event.index))
        elif event.type == "message_start" and isinstance(event.message, _Message):
            self._read_message(event.message)
        elif event.type == "message_delta":
            self._read_usage(event.usage)
            if isinstance(event.delta, _Block):
                self._stop_reason = event.delta.stop_reason or self._stop_reason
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
        self._read_message(message)
        self._whole = message.stop_reason is not None

    def _read_message(self, message: _Message) -> None:
        if self._blocks:
            raise ProtocolError("A second message began inside the first. Check any gateway.")
        self.builder.id, self.builder.model = message.id, message.model
        self._stop_reason = message.stop_reason
        self._read_usage(message.usage)
        for index, block in enumerate(message.content or ()):
            self._start(index, block)
            self._stop(self._blocks[index])

    def _start(self, index: int | None, block: _Block) -> None:
        builder = self.builder
        self._blocks[index] = None
        if block.type == "text":
            builder.text(block.text or "")
        elif block.type in ("thinking", "redacted_thinking"):
            self._blocks[index] = draft = builder.open(ReasoningSource.THINKING)
            if block.data:
                draft.opaque = {"redacted": block.data}
            if not block.thinking:
                builder.progress("reasoning")
            self._think(index, block)
        elif block.type == "tool_use":
            self._blocks[index] = call = builder.open_call()
            self._inputs[call] = block.input
            builder.call(call, "", id=block.id, name=block.name)
        elif not block.type.endswith("_result"):
            builder.progress(block.name or block.type)

    def _grow(self, index: int | None, delta: _Block) -> None:
        if delta.text:
            self.builder.text(delta.text)
        elif delta.thinking or delta.signature:
            self._think(index, delta)
        elif delta.partial_json:
            if index not in self._blocks:
                raise ProtocolError("The server sent arguments for a tool call that never began.")
            if isinstance(call := self._blocks[index], CallDraft):
                self.builder.call(call, delta.partial_json)

    def _think(self, index: int | None, piece: _Block) -> None:
        draft = self._blocks.get(index)
        if draft is None or draft.source is None:
            self._blocks[index] = draft = self.builder.open(ReasoningSource.THINKING)
        self.builder.reasoning(piece.thinking or "", ReasoningSource.THINKING, draft)
        if piece.signature:
            before: Json = draft.opaque or {}
            draft.opaque = {"signature": before.get("signature", "") + piece.signature}

    def _stop(self, draft: Draft | None) -> None:
        if isinstance(draft, CallDraft):
            given_at_the_start = self._inputs.pop(draft, None)
            if not draft.pieces:
                self.builder.call(draft, as_arguments(given_at_the_start))

    def _read_usage(self, report: object) -> None:
        counts = self._counts
        for path in _COUNTS:
            # The counts are cumulative, so a later zero only means that it was left out.
            if (value := count(report, *path)) is not None:
                counts[path[-1]] = value or counts.get(path[-1], 0)
        if "input_tokens" in counts and "output_tokens" in counts:
            read = counts.get("cache_read_input_tokens")
            written = counts.get("cache_creation_input_tokens")
            self.builder.usage = Usage(
                input=counts["input_tokens"] + (read or 0) + (written or 0),
                output=counts["output_tokens"],
                reasoning=counts.get("thinking_tokens"),
                cache_read=read,
                cache_write=written,
            )

    def _conclude(self) -> Completion | None:
        if not self._whole:
            return None
        for call in list(self._inputs):
            self._stop(call)
        finish = _FINISHES.get(self._stop_reason or "", FinishReason.OTHER)
        return self.builder.finish(finish, self._stop_reason)
