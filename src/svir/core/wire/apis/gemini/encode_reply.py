"""A reply as Gemini writes it."""

from collections.abc import Iterator, Mapping
from typing import Any

import msgspec

from svir.core.model.completion import Completion, FinishReason, Usage
from svir.core.model.parts import PASSTHROUGH, ToolCall, data_of
from svir.core.model.stored import encode
from svir.core.model.values import Json
from svir.core.wire.apis.gemini.decode_reply import FINISHES, USAGE
from svir.core.wire.apis.gemini.thoughts import Thought, is_packed, packed
from svir.core.wire.common.fields import mapping, only_set
from svir.core.wire.encode.history import arguments_of
from svir.core.wire.serve.sealing import seal
from svir.core.wire.serve.writer import Block, Failure, Writer, new_id

_FINISH_REASONS = {
    FinishReason.STOP: "STOP",
    FinishReason.TOOL_CALLS: "STOP",
    FinishReason.LENGTH: "MAX_TOKENS",
    FinishReason.CONTENT_FILTER: "SAFETY",
    FinishReason.REFUSAL: "SAFETY",
    FinishReason.OTHER: "OTHER",
}
_OTHER_FINISHES = """
    LANGUAGE MALFORMED_FUNCTION_CALL MALFORMED_RESPONSE UNEXPECTED_TOOL_CALL TOO_MANY_TOOL_CALLS
    MISSING_THOUGHT_SIGNATURE IMAGE_OTHER NO_IMAGE
"""
_OWN_FINISHES = FINISHES | dict.fromkeys(_OTHER_FINISHES.split(), FinishReason.OTHER)
_STATUSES = {
    401: "UNAUTHENTICATED",
    403: "PERMISSION_DENIED",
    404: "NOT_FOUND",
    408: "DEADLINE_EXCEEDED",
    429: "RESOURCE_EXHAUSTED",
    502: "UNAVAILABLE",
    503: "UNAVAILABLE",
    504: "DEADLINE_EXCEEDED",
}
_ERROR_INFO = "type.googleapis.com/google.rpc.ErrorInfo"
_CANDIDATE_EXTRAS = (
    "groundingMetadata",
    "citationMetadata",
    "urlContextMetadata",
    "safetyRatings",
    "finishMessage",
    "logprobsResult",
    "avgLogprobs",
)
_USAGE_EXTRAS = ("promptTokensDetails", "cacheTokensDetails", "candidatesTokensDetails")
_BEFORE_A_PART = b'data: {"candidates":[{"content":{"role":"model","parts":['


class GeminiWriter(Writer):
    """Text and thoughts go out as they come. From the first call on, all waits for the last chunk.

    Gemini has no way to show part of a call, and its SDKs run any call that they see, even from an
    answer that then breaks. Its callers also drop a chunk that has no part, or that has an empty
    text beside a call.
    """

    api, id_prefix = "gemini", ""
    keep_alive = b"\n"  # Google's SDKs fail on a comment.

    @staticmethod
    def error_body(failure: Failure) -> Json:
        usual = "INTERNAL" if failure.status >= 500 else "INVALID_ARGUMENT"
        status = _STATUSES.get(failure.status, usual)
        error: Json = {"code": failure.status, "message": failure.message, "status": status}
        if failure.code:
            error["details"] = [{"@type": _ERROR_INFO, "reason": failure.code.upper()}]
        return {"error": error}

    def fail(self, failure: Failure) -> None:
        """The JavaScript SDK takes an error in a `data:` event for an empty chunk.

        It raises on bare JSON, as Python's does, but only if no blank line follows it.
        """
        self._out += (encode(self.error_body(failure)), b"\n")

    def _begin(self) -> None:
        self._head = {"modelVersion": self.model, "responseId": self.id or new_id(self.id_prefix)}
        self._after_a_part = b']},"index":0}],%b\n\n' % encode(self._head)[1:]
        config = mapping(mapping(data_of(self.request).get(PASSTHROUGH)).get("generationConfig"))
        asked = mapping(config.get("thinkingConfig")).get("includeThoughts") is True
        self._shows_thoughts = asked or self.verbatim
        self._first_held: int | None = None if self.streaming else 0

    def _send(self, part: Mapping[str, Any] | None) -> None:
        if part and self._first_held is None:
            self._out += (_BEFORE_A_PART, encode(part), self._after_a_part)

    def _open(self, block: Block) -> None:
        if block.kind == "call" and self._first_held is None:
            self._first_held = block.index
        elif block.kind == "native":
            self._send(block.data)

    def _grow(self, block: Block, piece: str) -> None:
        self._send(self._text_part(block, piece))

    def _close(self, block: Block, *, is_whole: bool) -> None:
        self._send(self._signed(block, self._text_part(block, "")))

    def _correct(self, block: Block, call: ToolCall | None) -> None:
        """Nothing of a call has gone out, so the completion's version is simply the one to send."""

    def _progress(self, activity: str) -> None:
        pass

    def _end(self, done: Completion) -> None:
        self.emit(self._body(done))

    def _body(self, done: Completion) -> Json:
        calls = dict(zip(self._calls.values(), done.calls, strict=False))
        held = [] if self._first_held is None else self.blocks[self._first_held :]
        parts = [part for block in held if (part := self._whole_part(block, calls.get(block)))]
        if thoughts := list(self._thoughts(calls)):
            _carrier(parts)["thoughtSignature"] = packed(thoughts)
        raw = done.raw_finish or ""
        candidate = {
            "content": {"role": "model", "parts": parts or [{"text": ""}]},
            "finishReason": raw
            if _OWN_FINISHES.get(raw) is done.finish
            else _FINISH_REASONS[done.finish],
            "index": 0,
            **only_set(groundingMetadata=self._grounding()),
            **{name: done.extra[name] for name in _CANDIDATE_EXTRAS if name in done.extra},
        }
        usage = {"usageMetadata": self._usage(done.usage)} if done.usage else {}
        return {"candidates": [candidate]} | usage | self._head

    def _whole_part(self, block: Block, call: ToolCall | None) -> Json:
        if block.kind == "native":
            return dict(block.data)
        if block.kind != "call":
            part = self._text_part(block, block.text)
        elif call:
            arguments = _on_one_line(arguments_of(call))
            part = {"functionCall": {"id": block.call_id, "name": call.name, "args": arguments}}
        else:
            return {}
        return self._signed(block, part) or part

    def _text_part(self, block: Block, text: str) -> Json:
        """A part with this text, or nothing if the block has none that the caller may see."""
        if block.kind == "call" or not block.pieces:
            return {}
        if block.kind != "reasoning":
            return {"text": text}
        return {"text": text, "thought": True} if self._shows_thoughts else {}

    def _signed(self, block: Block, part: Json) -> Json:
        """The part with the block's signature, or nothing if Gemini did not sign the block."""
        if block.of is None and (signature := self._own_signature(block)):
            return (part or {"text": ""}) | {"thoughtSignature": signature}
        return {}

    def _own_signature(self, block: Block) -> str | None:
        is_own = block.opaque and block.opaque.api == self.api
        signature = data_of(block).get("thought_signature") if is_own else None
        # When the upstream is another gateway, its signature must not be taken for one of ours.
        is_plain = isinstance(signature, str) and (self.verbatim or not is_packed(signature))
        return signature if is_plain else None

    def _thoughts(self, calls: Mapping[Block, ToolCall]) -> Iterator[Thought]:
        blocks = [] if self.verbatim else self.blocks
        sealed = {
            block: envelope
            for block in blocks
            if block.kind == "reasoning"
            and not self._own_signature(block)
            and (envelope := block.envelope)
        }
        # On Chat Completions the signature may come long after the text that it signs.
        needs_every_text = any(not block.pieces and block.of is None for block in sealed)
        characters_before = calls_before = 0
        for block in blocks:
            if block.kind in ("text", "refusal"):
                characters_before += sum(map(len, block.pieces))
            elif block.kind == "call":
                calls_before += block in calls
            elif block in sealed or (needs_every_text and block.pieces):
                envelope = sealed.get(block) or seal(None, block.source)
                yield Thought(characters_before, calls_before, block.text, envelope)

    def _grounding(self) -> Json | None:
        """Citations with a URL, as sources and the stretches of text that they support."""
        sources: list[Json] = []
        supports: list[Json] = []
        start = 0
        if not any(block.citations for block in self.blocks):
            return None
        for block in (each for each in self.blocks if each.kind == "text"):
            text, first = block.text, len(sources)
            end = start + len(text.encode(errors="replace"))  # Google counts bytes.
            sources += [
                {"web": only_set(uri=each.url, title=each.title)}
                for each in block.citations
                if each.url
            ]
            if indexes := list(range(first, len(sources))):
                segment = {"startIndex": start, "endIndex": end, "text": text}
                supports.append({"segment": segment, "groundingChunkIndices": indexes})
            start = end
        return {"groundingChunks": sources, "groundingSupports": supports} if sources else None

    def _usage(self, usage: Usage) -> Json:
        """Gemini counts thoughts apart. Some servers report more reasoning than output in all."""
        thoughts = usage.reasoning and min(usage.reasoning, usage.output)
        shown = usage.output - (thoughts or 0)
        return self.report(usage, USAGE, _USAGE_EXTRAS, output=shown, reasoning=thoughts)


def _carrier(parts: list[Json]) -> Json:
    """The part whose signature a caller must send back: the first call, or else the last part."""
    if call := next((part for part in parts if "functionCall" in part), None):
        return call
    if not parts or parts[-1].keys() != {"text"}:
        parts.append({"text": ""})
    return parts[-1]


def _on_one_line(arguments: str) -> msgspec.Raw:
    """In valid JSON a line break is only white space, and in an event it would end the data."""
    return msgspec.Raw(arguments.replace("\n", " ").replace("\r", " "))
