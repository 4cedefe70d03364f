"""Gemini and Bedrock as the fake server speaks them. The gateway serves neither."""

import json
from collections.abc import Sequence
from typing import Any

from svir import Completion, FinishReason, ToolCall
from svir.core.model.stored import encode
from svir.core.model.values import Json
from svir.core.wire.apis.converse import decode_reply as converse
from svir.core.wire.apis.gemini import decode_reply as gemini
from svir.core.wire.common.fields import only_set
from svir.core.wire.encode.history import arguments_of
from svir.core.wire.read.framing.eventstream import framed
from svir.core.wire.serve.writer import Block, Failure, Writer

MODELS = {
    "models": [{"name": "models/fake"}],
    "publisherModels": [{"name": "publishers/google/models/fake"}],
    "modelSummaries": [{"modelId": "fake"}],
    "inferenceProfileSummaries": [],
}


class _Scripted(Writer):
    id_prefix = ""

    def fail(self, failure: Failure) -> None:
        self.emit(self.error_body(failure), "error")

    def _own(self, block: Block, key: str) -> Any:
        return block.opaque.data.get(key) if block.opaque and block.opaque.api == self.api else None


class GeminiWriter(_Scripted):
    api = "gemini"

    def _begin(self) -> None:
        self._parts: list[Any] = []

    def _chunk(self, **candidate: object) -> Json:
        return {
            "candidates": [candidate],
            "modelVersion": self.model,
            "responseId": self.id or "fake",
        }

    def _add_part(self, part: object) -> None:
        self._parts.append(part)
        self.emit(self._chunk(content={"role": "model", "parts": [part]}))

    def _open(self, block: Block) -> None:
        if block.kind == "native":
            self._add_part(block.data)

    def _grow(self, block: Block, piece: str) -> None:
        if block.kind != "call":
            self._add_part(only_set(text=piece, thought=block.kind == "reasoning" or None))

    def _close(self, block: Block, *, is_whole: bool) -> None:
        signed = only_set(thoughtSignature=self._own(block, "thought_signature"))
        if block.kind == "call" and is_whole:
            call = only_set(id=block.call_id, name=block.name, args=_input(block))
            self._add_part({"functionCall": call} | signed)
        elif signed and block.of is None:
            self._add_part(only_set(text="", thought=block.kind == "reasoning" or None) | signed)

    def _progress(self, activity: str) -> None:
        pass

    def _end(self, done: Completion) -> None:
        self.emit(self._last_chunk(done, []))

    def _body(self, done: Completion) -> Json:
        return self._last_chunk(done, self._parts)

    def _last_chunk(self, done: Completion, parts: list[Any]) -> Json:
        finish = FinishReason.STOP if done.finish is FinishReason.TOOL_CALLS else done.finish
        reason = next((raw for raw, each in gemini.FINISHES.items() if each is finish), "OTHER")
        chunk = self._chunk(content={"role": "model", "parts": parts}, finishReason=reason)
        if usage := done.usage:
            shown = usage.output - (usage.reasoning or 0)
            chunk["usageMetadata"] = self.report(usage, gemini.USAGE, (), output=shown)
        return chunk


class ConverseWriter(_Scripted):
    api = "converse"
    keep_alive = b""
    content_type = "application/vnd.amazon.eventstream"

    def emit(self, event: Json, name: str | None = None) -> None:
        headers = {":message-type": "event", ":event-type": str(name)}
        if name == "error":
            headers = {":message-type": "exception", ":exception-type": "modelStreamErrorException"}
        if self.streaming:
            self._out.append(framed(headers | {":content-type": "application/json"}, encode(event)))

    def _begin(self) -> None:
        self.emit({"role": "assistant"}, "messageStart")

    def _delta(self, block: Block, **delta: object) -> None:
        self.emit({"contentBlockIndex": block.index, "delta": delta}, "contentBlockDelta")

    def _open(self, block: Block) -> None:
        use = {"toolUse": {"toolUseId": block.call_id, "name": block.name}}
        if block.kind in ("call", "native"):
            self.emit(
                {"contentBlockIndex": block.index, "start": block.data or use}, "contentBlockStart"
            )

    def _grow(self, block: Block, piece: str) -> None:
        if block.kind == "call":
            self._delta(block, toolUse={"input": piece})
        elif block.kind == "reasoning":
            self._delta(block, reasoningContent={"text": piece})
        else:
            self._delta(block, text=piece)

    def _close(self, block: Block, *, is_whole: bool) -> None:
        signed = only_set(
            signature=self._own(block, "signature"), redactedContent=self._own(block, "redacted")
        )
        if signed:
            self._delta(block, reasoningContent=signed)
        self.emit({"contentBlockIndex": block.index}, "contentBlockStop")

    def _progress(self, activity: str) -> None:
        pass

    def _end(self, done: Completion) -> None:
        body = self._body(done)
        self.emit({"stopReason": body["stopReason"]}, "messageStop")
        self.emit(only_set(usage=body.get("usage"), metrics={"latencyMs": 0}), "metadata")

    def _body(self, done: Completion) -> Json:
        reason = next(
            (raw for raw, each in converse.FINISHES.items() if each is done.finish), "other"
        )
        message = {"role": "assistant", "content": [_whole(block) for block in self.blocks]}
        body = {"output": {"message": message}, "stopReason": reason}
        if usage := done.usage:
            uncached = usage.input - (usage.cache_read or 0) - (usage.cache_write or 0)
            return body | {"usage": self.report(usage, converse.USAGE, (), input=uncached)}
        return body


def _whole(block: Block) -> object:
    if block.kind == "call":
        return {"toolUse": {"toolUseId": block.call_id, "name": block.name, "input": _input(block)}}
    if block.kind == "reasoning":
        return {"reasoningContent": {"reasoningText": {"text": block.text}}}
    return block.data or {"text": block.text}


def _input(call: Block) -> object:
    return json.loads(arguments_of(ToolCall(id="", name="", arguments=call.text)))


def texts_in(body: Json) -> tuple[list[str], int | None]:
    """Those of a request for vectors in any of Google's or Bedrock's forms, and their length."""
    each = (
        body.get("requests") or body.get("instances") or [body.get("singleEmbeddingParams", body)]
    )
    contents = [
        e.get("content") or e.get("inputText") or e.get("text", {}).get("value") for e in each
    ]
    texts = body.get("texts") or [
        c if isinstance(c, str) else c["parts"][0]["text"] for c in contents
    ]
    settings = body.get("parameters") or body.get("embedContentConfig") or each[0]
    names = "outputDimensionality", "dimensions", "output_dimension", "embeddingDimension"
    return texts, next(filter(None, map(settings.get, names)), None)


def reply_with(vectors: Sequence[Sequence[float]], tokens: int, body: Json) -> Json:
    values = [{"values": each} for each in vectors]
    if "instances" in body:
        counts = [{"statistics": {"token_count": 0 if n else tokens}} for n in range(len(values))]
        return {"predictions": [{"embeddings": v | c} for v, c in zip(values, counts, strict=True)]}
    if "requests" in body or "content" in body:
        found = {"embeddings": values} if "requests" in body else {"embedding": values[0]}
        return found | {"usageMetadata": {"promptTokenCount": tokens}}
    if "inputText" in body:
        return {"embedding": vectors[0], "inputTextTokenCount": tokens}
    return {"embeddings": vectors if "texts" in body else [{"embedding": each} for each in vectors]}
