"""A reply as the Messages API writes it."""

from collections.abc import Iterator, Mapping
from typing import Any

import msgspec

from svir.core.model.completion import Completion, FinishReason, Usage
from svir.core.model.parts import PASSTHROUGH, ToolCall
from svir.core.model.stored import encode
from svir.core.model.values import EMPTY, Json
from svir.core.wire.apis.messages.decode_reply import FINISHES, USAGE
from svir.core.wire.encode.history import arguments_of
from svir.core.wire.serve.writer import Block, Failure, Writer, new_id

_STOP_REASONS = {
    FinishReason.STOP: "end_turn",
    FinishReason.TOOL_CALLS: "tool_use",
    FinishReason.LENGTH: "max_tokens",
    FinishReason.CONTENT_FILTER: "refusal",
    FinishReason.REFUSAL: "refusal",
    FinishReason.OTHER: "max_tokens",  # The SDK's nearest word for an answer that is incomplete.
}
_OTHER_STOP_REASONS = ("pause_turn", "schema_enforcement_failed", "compaction", "server_timeout")
_OWN_STOP_REASONS = FINISHES | dict.fromkeys(_OTHER_STOP_REASONS, FinishReason.OTHER)
_ERRORS = {
    401: "authentication_error",
    403: "permission_error",
    404: "not_found_error",
    408: "timeout_error",
    429: "rate_limit_error",
    503: "overloaded_error",
    504: "timeout_error",
    529: "overloaded_error",
}
_USAGE_EXTRAS = ("cache_creation", "server_tool_use", "iterations")
_TEXT_DELTA = (
    b'event: content_block_delta\ndata: {"type":"content_block_delta","index":%d,'
    b'"delta":{"type":"text_delta","text":%b}}\n\n'
)


class MessagesWriter(Writer):
    api, id_prefix = "messages", "msg_"
    keep_alive = b'event: ping\ndata: {"type":"ping"}\n\n'

    @staticmethod
    def error_body(failure: Failure) -> Json:
        usual = "api_error" if failure.status >= 500 else "invalid_request_error"
        error = {"type": _ERRORS.get(failure.status, usual), "message": failure.message}
        return {"type": "error", "error": error, "request_id": None}

    def _event(self, kind: str, **fields: object) -> None:
        self.emit({"type": kind, **fields}, kind)

    def _delta(self, block: Block, kind: str, **fields: object) -> None:
        self._event("content_block_delta", index=block.index, delta={"type": kind, **fields})

    def _begin(self) -> None:
        self._message: Json = {
            "id": self.id or new_id(self.id_prefix),
            "type": "message",
            "role": "assistant",
            "model": self.model,
            "content": [],
            "container": None,
            "stop_reason": None,
            "stop_sequence": None,
            "stop_details": None,
        }
        if self.streaming:
            usage = self._usage(self.first_usage)
            self._event("message_start", message=self._message | {"usage": usage})

    def _open(self, block: Block) -> None:
        if self.streaming:
            written = self._written(block)
            if written["type"] == "thinking":
                written["signature"] = ""
            elif "input" in written:
                written["input"] = {}
            self._event("content_block_start", index=block.index, content_block=written)
            if "input" in block.data:
                self._grow(block, encode(block.data["input"]).decode())

    def _grow(self, block: Block, piece: str) -> None:
        if not self.streaming:
            return
        if block.kind in ("text", "refusal"):
            self._out.append(_TEXT_DELTA % (block.index, encode(piece)))
        elif block.kind == "reasoning":
            self._delta(block, "thinking_delta", thinking=piece)
        else:
            self._delta(block, "input_json_delta", partial_json=piece)

    def _close(self, block: Block, *, is_whole: bool) -> None:
        if not self.streaming:
            return
        if block.kind == "reasoning" and (signature := self._written(block).get("signature")):
            self._delta(block, "signature_delta", signature=signature)
        for citation in self._citations(block):
            self._delta(block, "citations_delta", citation=citation)
        self._event(
            "content_block_stop", index=block.index, **({} if is_whole else {"incomplete": True})
        )

    def _progress(self, activity: str) -> None:
        use = {"type": "server_tool_use", "id": new_id("srvtoolu_"), "name": activity, "input": {}}
        self._add(block := Block("native", data=use))
        self._shut(block, is_whole=False)

    def _end(self, done: Completion) -> None:
        usage = self._usage(done.usage or self.first_usage)
        self._event("message_delta", delta=self._stop(done), usage=usage, **_context(done))
        self._event("message_stop")

    def _body(self, done: Completion) -> Json:
        content = [self._written(block) for block in self.blocks]
        ending = {"content": content, "usage": self._usage(done.usage)}
        return self._message | self._stop(done) | _context(done) | ending

    def fail(self, failure: Failure) -> None:
        self.emit(self.error_body(failure), "error")

    def _written(self, block: Block) -> Json:
        own = block.opaque.data if block.opaque and block.opaque.api == self.api else EMPTY
        if block.kind == "native":
            return dict(block.data)
        if block.kind == "call":
            call = ToolCall(id=block.call_id, name=block.name, arguments=block.text)
            use = {
                "type": "tool_use",
                "id": call.id,
                "name": call.name,
                "caller": {"type": "direct"},
            }
            return use | {"input": msgspec.Raw(arguments_of(call))} | dict(own.get(PASSTHROUGH, {}))
        if block.kind != "reasoning":
            return {
                "type": "text",
                "text": block.text,
                "citations": [*self._citations(block)] or None,
            }
        if "redacted" in own:
            return {"type": "redacted_thinking", "data": own["redacted"]}
        signature = own.get("signature") or block.envelope or ("fake" if self.verbatim else "")
        return {"type": "thinking", "thinking": block.text, "signature": signature}

    def _arguments(self, call: ToolCall) -> str:
        return arguments_of(call)

    def _citations(self, block: Block) -> Iterator[Mapping[str, Any]]:
        for each in block.citations:
            if each.opaque and each.opaque.api == self.api:
                yield each.opaque.data
            elif each.url:
                found = {"url": each.url, "title": each.title, "cited_text": each.quote or ""}
                yield {"type": "web_search_result_location", "encrypted_index": "", **found}

    def _stop(self, done: Completion) -> Json:
        raw = "pause_turn" if done.paused else done.raw_finish
        if self.verbatim and done.finish is FinishReason.OTHER:
            reason = raw if raw and raw not in FINISHES else "other"
        elif raw and _OWN_STOP_REASONS.get(raw) is done.finish:
            reason = raw
        else:
            reason = _STOP_REASONS[done.finish]
        fields = {
            name: done.extra.get(name) for name in ("stop_sequence", "stop_details", "container")
        }
        return {"stop_reason": reason, **fields}

    def _usage(self, usage: Usage | None) -> Json:
        if usage is None and self.verbatim:
            return {"output_tokens": 0}
        usage = usage or Usage(input=0, output=0)
        uncached = max(usage.input - (usage.cache_read or 0) - (usage.cache_write or 0), 0)
        nulls = ("cache_creation", "server_tool_use", "service_tier", "inference_geo")
        report = self.report(usage, USAGE, _USAGE_EXTRAS, input=uncached)
        return report if self.verbatim else dict.fromkeys(nulls) | report


def _context(done: Completion) -> Json:
    return {name: done.extra[name] for name in ("context_management",) if name in done.extra}
