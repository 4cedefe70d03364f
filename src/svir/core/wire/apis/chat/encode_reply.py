"""A reply as Chat Completions writes it."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from svir.core.model.completion import Completion, FinishReason
from svir.core.model.parts import (
    Reasoning,
    ReasoningSource,
    Text,
    ToolCall,
    data_of,
    is_signed,
)
from svir.core.model.stored import encode
from svir.core.model.values import Json
from svir.core.wire.apis.chat.decode_reply import FINISHES, USAGE
from svir.core.wire.common import custom_tools
from svir.core.wire.common.fields import type_of
from svir.core.wire.serve.sealing import TEXT, seal
from svir.core.wire.serve.writer import Block, Failure, Writer, new_id

_EXTRAS = ("system_fingerprint", "citations", "search_results")
_USAGE_EXTRAS = ("prompt_tokens_details", "completion_tokens_details")
_MAY_BE_SIGNED = (Text, Reasoning, ToolCall)
_AFTER_A_PIECE = b'},"logprobs":null,"finish_reason":null}]}\n\n'


class ChatWriter(Writer):
    """Writes each block as deltas of one message.

    Signed data and citations come in one chunk at the end, since SDKs merge lists badly.
    """

    api, id_prefix = "chat", "chatcmpl-"

    def _begin(self) -> None:
        self._head = {
            "id": self.id or new_id(self.id_prefix),
            "object": "chat.completion.chunk" if self.streaming else "chat.completion",
            "created": self.created,
            "model": self.model,
        }
        self._call_indexes: dict[Block, int] = {}
        if self.streaming:
            self._before_a_piece = (
                b'data: %b,"choices":[{"index":0,"delta":{' % encode(self._head)[:-1]
            )
            self._delta({"role": "assistant"})

    def _delta(self, delta: Json) -> None:
        if self.streaming:
            self._out += (self._before_a_piece, encode(delta)[1:-1], _AFTER_A_PIECE)

    def _open(self, block: Block) -> None:
        if block.kind == "call":
            index = self._call_indexes[block] = len(self._call_indexes)
            if not self._is_custom(block):
                self._delta({"tool_calls": [{"index": index, **self._written(block)}]})
        elif block.kind == "native":
            self.dropped.append(type_of(block.data))

    def _grow(self, block: Block, piece: str) -> None:
        if not self.streaming:
            return
        if block.kind == "text":
            self._out += (self._before_a_piece, b'"content":', encode(piece), _AFTER_A_PIECE)
        elif block.kind != "call":
            self._delta({_field_of(block): piece})
        elif not self._is_custom(block):
            call = {"index": self._call_indexes[block], "function": {"arguments": piece}}
            self._delta({"tool_calls": [call]})

    def _close(self, block: Block, *, is_whole: bool) -> None:
        if block.kind == "call" and is_whole and self._is_custom(block):
            self._delta(
                {"tool_calls": [{"index": self._call_indexes[block], **self._written(block)}]}
            )

    def _progress(self, activity: str) -> None:
        self._delta({"executed_tools": [{"type": activity}]})

    def _end(self, done: Completion) -> None:
        calls = zip(self._call_indexes.values(), done.calls, strict=False)
        signed = [
            {"index": index, "function": {"arguments": ""}, **own}
            for index, call in calls
            if (own := _extra_content(call))
        ]
        if delta := self._rest(done) | ({"tool_calls": signed} if signed else {}):
            self._delta(delta)
        self.emit(self._head | _extras(done) | {"choices": [self._choice(done) | {"delta": {}}]})
        if self.wants_usage and done.usage:
            usage = self.report(done.usage, USAGE, _USAGE_EXTRAS)
            self.emit(self._head | {"choices": [], "usage": usage})
        self._out.append(b"data: [DONE]\n\n")

    def _body(self, done: Completion) -> Json:
        message: Json = {"role": "assistant", "content": None, "refusal": None, "annotations": []}
        pieces = defaultdict[str, list[str]](list)
        for block in self.blocks:
            if block.kind not in ("call", "native") and block.pieces:
                pieces[_field_of(block)] += block.pieces
        message |= {name: "".join(each) for name, each in pieces.items()}
        if calls := list(zip(self._call_indexes, done.calls, strict=False)):
            message["tool_calls"] = [self._written(b) | _extra_content(call) for b, call in calls]
        elif message["refusal"] is None:
            message["content"] = message["content"] or ""
        choice = self._choice(done) | {"message": message | self._rest(done)}
        usage = {"usage": self.report(done.usage, USAGE, _USAGE_EXTRAS)} if done.usage else {}
        return self._head | _extras(done) | {"choices": [choice]} | usage

    def fail(self, failure: Failure) -> None:
        self.emit(self.error_body(failure))

    def _is_custom(self, call: Block) -> bool:
        return "custom" in self._tool_data.get(call.name, ())

    def _written(self, call: Block) -> Json:
        if self._is_custom(call):
            custom = {"name": call.name, "input": custom_tools.as_input(call.text)}
            return {"id": call.call_id, "type": "custom", "custom": custom}
        function = {"name": call.name, "arguments": call.text}
        return {"id": call.call_id, "type": "function", "function": function}

    def _choice(self, done: Completion) -> Json:
        reason, raw, native = done.finish.value, done.raw_finish, None
        if done.finish is FinishReason.REFUSAL and any(b.kind == "refusal" for b in self.blocks):
            reason = "stop"
        elif done.finish is FinishReason.REFUSAL and not self.verbatim:
            reason = "content_filter"  # Its text has gone out as content, so only this can mark it.
        elif done.finish is FinishReason.OTHER and not self.verbatim:
            # Of the reasons that the SDK knows, only this says no more than "it is incomplete".
            reason, native = "length", raw or reason
        elif done.finish is FinishReason.OTHER and raw and raw.lower() not in FINISHES:
            reason = raw
        logprobs = done.extra.get("logprobs")
        logprobs = {"content": logprobs} if isinstance(logprobs, list) else logprobs
        logprobs = (
            {"content": None, "refusal": None, **logprobs} if isinstance(logprobs, dict) else None
        )
        choice = {"index": 0, "logprobs": logprobs, "finish_reason": reason}
        return choice if native is None else choice | {"native_finish_reason": native}

    def _rest(self, done: Completion) -> Json:
        rest: Json = {}
        if details := [{"index": index} | each for index, each in enumerate(self._details(done))]:
            rest["reasoning_details"] = details
        if annotations := [*_annotations(done)]:
            rest["annotations"] = annotations
        for part in done.parts:
            rest |= {} if isinstance(part, ToolCall) else _extra_content(part)
        return rest

    def _details(self, done: Completion) -> Iterator[Json]:
        ids = iter([block.call_id for block in self._call_indexes])
        for part in done.parts:
            of = next(ids, part.id) if isinstance(part, ToolCall) else TEXT
            if not isinstance(part, _MAY_BE_SIGNED) or part.opaque is None:
                continue
            if part.opaque.api == self.api and "signature" not in part.opaque.data:
                yield from part.opaque.data.get("reasoning_details", ())
            elif is_signed(part.opaque) and isinstance(part, Reasoning) and part.text:
                envelope = seal(part.opaque, part.source)
                yield {"type": "reasoning.text", "text": part.text, "signature": envelope}
            elif is_signed(part.opaque):
                reasoning = isinstance(part, Reasoning)
                envelope = seal(part.opaque, ReasoningSource.REASONING, None if reasoning else of)
                yield {"type": "reasoning.encrypted", "data": envelope}


def _field_of(block: Block) -> str:
    if block.kind != "reasoning":
        return "content" if block.kind == "text" else "refusal"
    return "reasoning" if block.source is ReasoningSource.REASONING else "reasoning_content"


def _extra_content(part: object) -> Json:
    content = data_of(part).get("extra_content")
    return {} if content is None else {"extra_content": content}


def _extras(done: Completion) -> Json:
    return {name: done.extra[name] for name in _EXTRAS if name in done.extra}


def _annotations(done: Completion) -> Iterator[Any]:
    start = 0
    for part in (each for each in done.parts if isinstance(each, Text)):
        span = {"start_index": start, "end_index": start + len(part.text)}
        for each in part.citations:
            if each.opaque and each.opaque.api == "chat":
                yield each.opaque.data
            elif each.url:
                data = data_of(each)
                own = {name: start + data[name] for name in span if type(data.get(name)) is int}
                cited = {"url": each.url, "title": each.title or "", **span, **own}
                yield {"type": "url_citation", "url_citation": cited}
        start += len(part.text)
