"""The clouds' replies that only the fake server writes: Converse, model lists and vectors."""

import json
from collections.abc import Sequence
from typing import Any

from svir import Completion, ToolCall
from svir.core.model.stored import encode
from svir.core.model.values import Json
from svir.core.wire.apis.converse import decode_reply as converse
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


class ConverseWriter(Writer):
    api, id_prefix = "converse", ""
    keep_alive = b""
    content_type = "application/vnd.amazon.eventstream"

    def emit(self, event: Json, name: str | None = None) -> None:
        headers = {":message-type": "event", ":event-type": str(name)}
        if name == "error":
            headers = {":message-type": "exception", ":exception-type": "modelStreamErrorException"}
        if self.streaming:
            self._out.append(framed(headers | {":content-type": "application/json"}, encode(event)))

    def fail(self, failure: Failure) -> None:
        self.emit(self.error_body(failure), "error")

    def _own(self, block: Block, key: str) -> Any:
        return block.opaque.data.get(key) if block.opaque and block.opaque.api == self.api else None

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
        message = {"role": "assistant", "content": [self._whole(block) for block in self.blocks]}
        body = {"output": {"message": message}, "stopReason": reason}
        if usage := done.usage:
            uncached = usage.input - (usage.cache_read or 0) - (usage.cache_write or 0)
            return body | {"usage": self.report(usage, converse.USAGE, (), input=uncached)}
        return body

    def _whole(self, block: Block) -> object:
        if block.kind == "call":
            use = {"toolUseId": block.call_id, "name": block.name, "input": _input(block)}
            return {"toolUse": use}
        if block.kind != "reasoning":
            return block.data or {"text": block.text}
        if redacted := self._own(block, "redacted"):
            return {"reasoningContent": {"redactedContent": redacted}}
        text = only_set(text=block.text, signature=self._own(block, "signature"))
        return {"reasoningContent": {"reasoningText": text}}


def _input(call: Block) -> object:
    return json.loads(arguments_of(ToolCall(id="", name="", arguments=call.text)))


def texts_in(body: Json) -> tuple[list[str], int | None]:
    """Return the texts and dimensions of an embeddings request, in Google's or Bedrock's forms."""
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
