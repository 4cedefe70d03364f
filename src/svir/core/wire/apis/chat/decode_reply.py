"""Reading Chat Completions. Tolerate what is harmless; never guess at the answer."""

from dataclasses import replace
from typing import Any

from svir.core.errors import ProtocolError, UnsupportedError
from svir.core.model.completion import Completion, FinishReason
from svir.core.model.parts import Native, ReasoningSource
from svir.core.model.values import Json
from svir.core.wire.apis.chat.chunks import CHUNK, Call, Choice, Chunk, Delta, Function
from svir.core.wire.apis.chat.details import ReasoningDetails
from svir.core.wire.apis.chat.extras import Extras
from svir.core.wire.common import custom_tools
from svir.core.wire.errors.bodies import error_in_stream
from svir.core.wire.read.builder import CallDraft, CompletionBuilder, Draft, nameless_call
from svir.core.wire.read.reader import Data, Reader, as_arguments, not_this_api
from svir.core.wire.read.usage import count, read_usage

FINISHES = {
    raw: reason
    for reason, names in {
        FinishReason.STOP: "stop eos eos_token end end_turn stop_sequence stop_word complete",
        FinishReason.TOOL_CALLS: "tool_calls tool_call tool_use function_call",
        FinishReason.LENGTH: "length max_tokens model_length model_context_window_exceeded",
        FinishReason.CONTENT_FILTER: "content_filter content_filtered safety sensitive",
        FinishReason.REFUSAL: "refusal",
    }.items()
    for raw in names.split()
}
USAGE = {
    "input": ("prompt_tokens",),
    "output": ("completion_tokens",),
    "total": ("total_tokens",),
    "reasoning": ("completion_tokens_details", "reasoning_tokens"),
    "cache_read": ("prompt_tokens_details", "cached_tokens"),
    "cache_write": ("prompt_tokens_details", "cache_write_tokens"),
}
_LONGEST_NAME_IN_PIECES = 10_000


class ChatReader(Reader):
    def __init__(self, builder: CompletionBuilder) -> None:
        super().__init__(builder)
        self._finish: FinishReason | None = None
        self._raw_finish: str | None = None
        self._refused = False
        self._skipped_content = False
        self._skipped_call = False
        self._usage_came_last = False
        self._calls: dict[int, CallDraft] = {}
        self._last_call: CallDraft | None = None
        self._details = ReasoningDetails()
        self._has_plain_reasoning = False
        self._thought: Draft | None = None
        self._keeper: Draft | None = None
        self._extras = Extras()
        self._annotations: list[Any] = []
        self._has_had_a_choice = False

    def _read_event(self, data: Data) -> None:
        builder, chunk = self.builder, self._decode(data, CHUNK)
        if not builder.id and isinstance(chunk.id, str):
            builder.id = chunk.id
        if not builder.model and isinstance(chunk.model, str):
            builder.model = chunk.model
        if chunk.usage:
            self._read_usage(chunk.usage)
        choices = chunk.choices
        # Reading every chunk whole would slow each token. Servers put the rest in these.
        if not (self._has_had_a_choice and choices) or choices[0].finish_reason:
            self._has_had_a_choice |= bool(choices)
            self._extras.add_chunk(self._fields(data))
        if choices:
            if len(choices) > 1 or choices[0].index:
                raise UnsupportedError(
                    "The response has a second choice, and svir reads one. Take `n` out of `extra`."
                )
            self._read_choice(choices[0], chunk)
        if chunk.error or chunk.object == "error" or chunk.type == "error":
            raise error_in_stream(data)

    def _read_document(self, data: Data) -> None:
        self._read_event(data)
        if not self._has_had_a_choice:
            raise not_this_api("JSON, but not a chat completion", data)
        # As in a stream, usage at the proper end stands in for a finish reason.
        self.done, self._usage_came_last = True, self.builder.usage is not None

    def _read_choice(self, choice: Choice, chunk: Chunk) -> None:
        if choice.usage:
            self._read_usage(choice.usage)
        if choice.logprobs:
            self._extras.add("logprobs", choice.logprobs)
        if choice.delta is not None:
            self._read_delta(choice.delta)
        elif choice.text:
            self._skipped_content = True
        # Beside a delta, a message repeats the answer so far, unless the deltas were all empty.
        if choice.message is not None and (
            choice.delta is None or (choice.finish_reason and self.builder.is_empty)
        ):
            for position, call in enumerate(choice.message.tool_calls or ()):
                call.index = position
            self._read_delta(choice.message)
        if choice.error:
            raise error_in_stream({"error": choice.error})
        if choice.finish_reason:
            if choice.finish_reason.lower() == "error":
                raise error_in_stream({"error": chunk.error or "The finish reason is 'error'."})
            self._read_finish(choice.finish_reason)
        if choice.content_filter_results and any(
            isinstance(verdict, dict) and verdict.get("filtered") is True
            for verdict in choice.content_filter_results.values()
        ):
            self._finish = FinishReason.CONTENT_FILTER

    def _read_finish(self, raw: str) -> None:
        reason = FINISHES.get(raw.lower().partition(":")[0], FinishReason.OTHER)
        # Some gateways close every stream with a `stop` of their own, whatever the model said.
        if self._finish is None or (
            reason is not FinishReason.STOP and self._finish is not FinishReason.CONTENT_FILTER
        ):
            self._finish, self._raw_finish = reason, raw

    def _read_delta(self, delta: Delta) -> None:
        if delta.reasoning_content or delta.reasoning or delta.reasoning_details:
            self._read_reasoning(delta)
        if content := delta.content:
            self._usage_came_last = False
            if isinstance(content, str):
                self.builder.text(content)
            else:
                self._read_parts(content)
        if delta.refusal:
            self._read_parts([{"type": "refusal", "refusal": delta.refusal}])
        if delta.tool_calls:
            for call in delta.tool_calls:
                self._read_call(call)
        elif delta.function_call:
            self._read_call(Call(function=delta.function_call))
        if delta.executed_tools:
            self.builder.progress(str(delta.executed_tools[-1].get("type") or "tool"))
            self._extras.add("executed_tools", delta.executed_tools)
        if delta.annotations and isinstance(delta.annotations, list):
            self._annotations += delta.annotations
        if delta.audio or delta.images:
            self._skipped_content = True
            self._extras.add("audio", delta.audio)
            self._extras.add("images", delta.images)
        if delta.extra_content:
            self._keep(extra_content=delta.extra_content)

    def _read_reasoning(self, delta: Delta) -> None:
        self._usage_came_last = False
        plain = delta.reasoning if isinstance(delta.reasoning, str) else None
        if delta.reasoning_content:
            self.builder.reasoning(delta.reasoning_content, ReasoningSource.REASONING_CONTENT)
        if plain and plain != delta.reasoning_content:
            self.builder.reasoning(plain, ReasoningSource.REASONING)
        self._has_plain_reasoning |= bool(plain or delta.reasoning_content)
        for piece in delta.reasoning_details or ():
            text = self._details.add(piece)
            if text and not self._has_plain_reasoning:
                self._think(text, "reasoning_details")
            elif self._keeper is None and not self._has_plain_reasoning:
                self.builder.progress("reasoning")
            self._keep()

    def _read_parts(self, parts: list[Any]) -> None:
        self._usage_came_last = False
        for part in parts:
            match part:
                case str(text) | {"type": "text" | "output_text", "text": str(text)}:
                    self.builder.text(text)
                case {"type": "refusal", "refusal": str(text)}:
                    self._refused = True
                    self.builder.refusal(text)
                case {"type": "thinking", "thinking": str(text)}:
                    self._think(text, "content")
                case {"type": "thinking", "thinking": list(inner)}:
                    for each in inner:
                        if isinstance(each, dict) and isinstance(each.get("text"), str):
                            self._think(each["text"], "content")
                    if part.get("signature") and self._thought:
                        self._thought.opaque = {"field": "content", "signature": part["signature"]}
                        self.builder.sign(self._thought)
                case {"text": str(text)} if "type" not in part:
                    self.builder.text(text)
                case {"type": str(kind)} if kind not in ("text", "thinking", "refusal"):
                    self._skipped_content |= kind in ("image_url", "audio")
                    if len(part) > 1:
                        self.builder.native(self.builder.reserve(), part)

    def _think(self, text: str, field: str) -> None:
        """Reasoning from outside the plain fields, which notes where it has to go back."""
        if self._thought is None or not self.builder.is_last(self._thought):
            self._thought = self.builder.open(ReasoningSource.REASONING)
            self._thought.opaque = {"field": field}
        self.builder.reasoning(text, ReasoningSource.REASONING, self._thought)

    def _keep(self, **data: object) -> None:
        """Keep data of the whole turn on a reasoning part, one with no text if need be."""
        if self._keeper is None:
            self._keeper = self.builder.reasoning_part()
        self._keeper.opaque = (self._keeper.opaque or {}) | data

    def _read_call(self, piece: Call) -> None:
        function, custom = piece.function or Function(), piece.custom
        if custom := isinstance(custom, dict) and any(custom.values()) and not function.name:
            name, text = piece.custom.get("name"), as_arguments(piece.custom.get("input"))
            function = Function(name and str(name), custom_tools.escaped(text))
        arguments = as_arguments(function.arguments)
        if not (piece.id or function.name or arguments or piece.extra_content):
            self._skipped_call = True
            return
        self._usage_came_last = False
        call = self._last_call = self._continued(piece, function) or self.builder.open_call()
        if piece.index is not None:
            self._calls[piece.index] = call
        if call.name and function.name and function.name != call.name and not call.pieces:
            if len(call.name) > _LONGEST_NAME_IN_PIECES:
                raise ProtocolError("The server keeps adding to the name of a tool call.")
            call.name += function.name
        if custom and not call.opaque:
            call.opaque, arguments = {"custom": True}, custom_tools.OPENING + arguments
        self.builder.call(call, arguments, id=piece.id, name=function.name)
        if piece.extra_content:
            call.opaque = {"extra_content": piece.extra_content}
            self.builder.sign(call)

    def _continued(self, piece: Call, function: Function) -> CallDraft | None:
        """The call that a piece belongs to. An index is a key, not a position."""
        call = self._last_call if piece.index is None else self._calls.get(piece.index)
        if call is None or not piece.id or not call.id or piece.id == call.id:
            return call
        known = next((each for each in self.builder.calls if each.id == piece.id), None)
        return known or (None if function.name else call)

    def _read_usage(self, report: Json) -> None:
        if usage := read_usage(report, USAGE, self.builder):
            self._usage_came_last = True
            if (
                usage.cache_read is None
                and (hits := count(report, "prompt_cache_hit_tokens")) is not None
            ):
                usage = replace(usage, cache_read=hits)
            self.builder.usage = usage

    def _conclude(self) -> Completion | None:
        finish = self._finish
        if finish is None:
            if not (self.done and self._usage_came_last):
                return None
            finish = FinishReason.STOP
        if self._refused and finish is not FinishReason.CONTENT_FILTER:
            finish = FinishReason.REFUSAL
        if details := self._details.merged():
            self._keep(reasoning_details=details)
        for call in self.builder.calls:
            if call.opaque and "custom" in call.opaque:
                self.builder.call(call, custom_tools.CLOSING)
        if self._annotations:
            self.builder.cite(self._annotations)
        if self._keeper and self.builder.is_signed(self._keeper):
            self.builder.sign(self._keeper)
        self.builder.extra = self._extras.gathered()
        if finish is FinishReason.TOOL_CALLS and self._skipped_call and not self.builder.calls:
            raise nameless_call()
        done = self.builder.finish(finish, self._raw_finish)
        if self._skipped_content and all(isinstance(part, Native) for part in done.parts):
            raise UnsupportedError(
                "The whole answer is audio, an image or a legacy completion, and svir reads only "
                "chat text and tool calls. Check the model and the URL."
            )
        return done
