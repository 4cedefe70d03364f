"""Reading Gemini. A finish reason is not the end: more content, or an error, may follow it."""

from functools import partial
from typing import Any

import msgspec

from svir.core.errors import ContentFilterError, UnsupportedError
from svir.core.model.completion import Completion, FinishReason, Usage
from svir.core.model.parts import ReasoningSource
from svir.core.model.values import Json
from svir.core.wire.common.fields import listed, mapping, only_set
from svir.core.wire.errors.bodies import error_in_stream
from svir.core.wire.read.builder import CompletionBuilder, Draft
from svir.core.wire.read.reader import Data, Reader, as_arguments, not_this_api
from svir.core.wire.read.usage import count, split_report

_FILTERED = """
    SAFETY RECITATION BLOCKLIST PROHIBITED_CONTENT SPII MODEL_ARMOR ESCALATION IMAGE_SAFETY
    IMAGE_PROHIBITED_CONTENT IMAGE_RECITATION
"""
FINISHES = {
    "STOP": FinishReason.STOP,
    "MAX_TOKENS": FinishReason.LENGTH,
    **dict.fromkeys(_FILTERED.split(), FinishReason.CONTENT_FILTER),
}
USAGE = {
    "input": ("promptTokenCount",),
    "output": ("candidatesTokenCount",),
    "total": ("totalTokenCount",),
    "reasoning": ("thoughtsTokenCount",),
    "cache_read": ("cachedContentTokenCount",),
}
_KNOWN = (
    "candidates",
    "usageMetadata",
    "responseId",
    "modelVersion",
    "content",
    "finishReason",
    "index",
)


class _Content(msgspec.Struct, gc=False):
    parts: list[Json] | None = None


class _Candidate(msgspec.Struct, gc=False, rename="camel"):
    index: int | None = None
    content: _Content | None = None
    finish_reason: str | None = None
    grounding_metadata: Any = None
    citation_metadata: Any = None
    url_context_metadata: Any = None
    logprobs_result: Any = None


class _Chunk(msgspec.Struct, gc=False, rename="camel"):
    candidates: list[_Candidate] | None = None
    usage_metadata: Json | None = None
    prompt_feedback: Json | None = None
    response_id: str | None = None
    model_version: str | None = None
    error: Any = None


_CHUNK = msgspec.json.Decoder(_Chunk)
_DOCUMENT = msgspec.json.Decoder(Json | list[Json])


class GeminiReader(Reader):
    def __init__(self, builder: CompletionBuilder) -> None:
        super().__init__(builder)
        self._raw_finish: str | None = None
        self._unannounced: Draft | None = None
        self._logprobs: Json = {}

    def _read_event(self, data: Data) -> None:
        chunk = self._decode(data, _CHUNK)
        if chunk.error:
            raise error_in_stream(data)
        if self._read_chunk(chunk):
            self._keep_extra(self._fields(data))

    def _read_document(self, data: Data) -> None:
        """One reply, or the list of chunks that comes when a proxy drops `alt=sse`."""
        document = self._decode(data, _DOCUMENT)
        for fields in document if isinstance(document, list) else [document]:
            if (chunk := self._convert(fields, _Chunk)).error:
                raise error_in_stream(fields)
            if self._read_chunk(chunk):
                self._keep_extra(fields)
        if self._raw_finish is None and self.builder.is_empty:
            raise not_this_api("JSON, but not Gemini's", data)

    def _read_chunk(self, chunk: _Chunk) -> bool:
        """Returns whether it is one that may have fields for `extra`."""
        builder, report = self.builder, chunk.usage_metadata
        builder.id = builder.id or chunk.response_id
        builder.model = builder.model or chunk.model_version
        # Every chunk has a report and only the last counts, so it is read at the end.
        if report and "promptTokenCount" in report:
            builder.report_usage(partial(self._usage, report))
        if not chunk.candidates:
            _raise_if_blocked(chunk.prompt_feedback or {})
            return True
        candidate = chunk.candidates[0]
        if len(chunk.candidates) > 1 or candidate.index:
            raise UnsupportedError("The response has a second candidate, and svir reads one.")
        for part in (candidate.content and candidate.content.parts) or ():
            self._read_part(part)
        cited = candidate.grounding_metadata or candidate.citation_metadata
        if cited:
            builder.cite(_sources(candidate))
        if self._unannounced:
            self._announce()
        if candidate.finish_reason or candidate.content:
            self._raw_finish = candidate.finish_reason
        return bool(
            cited
            or candidate.finish_reason
            or candidate.url_context_metadata
            or candidate.logprobs_result
        )

    def _read_part(self, part: Json) -> None:
        builder, text = self.builder, part.get("text")
        if self._unannounced:
            self._announce()
        if len(part) == 1 and type(text) is str:
            return builder.text(text)
        signed = only_set(thought_signature=part.get("thoughtSignature") or None)
        if isinstance(call := part.get("functionCall"), dict):
            return self._read_call(call, signed)
        if not isinstance(text, str) and part.keys() - {"thought", "thoughtSignature", "text"}:
            builder.progress(next(name for name in part if not name.startswith("thought")))
            return builder.native(builder.reserve(), part)
        source = ReasoningSource.THINKING if part.get("thought") else None
        if signed:  # A signed part is never merged with another.
            self._unannounced = builder.open(source)
            self._unannounced.opaque = signed
        text = text if isinstance(text, str) else ""
        return builder.reasoning(text, source) if source else builder.text(text)

    def _announce(self) -> None:
        """Emit a part's signature. That waits for the citations, which a relay writes first."""
        assert self._unannounced is not None
        self.builder.sign(self._unannounced)
        self.builder.reserve()
        self._unannounced = None

    def _read_call(self, call: Json, signed: Json) -> None:
        if call.get("partialArgs") or call.get("willContinue"):
            raise UnsupportedError(
                "The call's arguments came in pieces. Do not ask for `partialArgs`."
            )
        id, name = (
            each if isinstance(each := call.get(key), str) else None for key in ("id", "name")
        )
        draft = self.builder.open_call()
        draft.opaque = signed | only_set(call_id=id or None)
        arguments = as_arguments(call.get("args") or {})
        self.builder.call(
            draft, arguments, id=id or self.builder.made_up_id(draft, arguments), name=name
        )
        if signed:
            self.builder.sign(draft)

    def _keep_extra(self, chunk: Json) -> None:
        for fields in ((chunk.get("candidates") or [{}])[0], chunk):
            self.builder.extra |= {k: v for k, v in fields.items() if v and k not in _KNOWN}
            for name, each in mapping(fields.get("logprobsResult")).items():
                before = self._logprobs.setdefault(name, each)
                if before is not each and isinstance(before, list):  # Each chunk has its own.
                    before += listed(each)
                self.builder.extra["logprobsResult"] = self._logprobs

    def _usage(self, report: Json) -> Usage:
        counts, rest = split_report(report, USAGE)
        counts["input"] = (counts["input"] or 0) + (count(report, "toolUsePromptTokenCount") or 0)
        counts["output"] = (counts["output"] or 0) + (counts["reasoning"] or 0)
        return Usage(**counts, extra=self.builder.keepable(rest))

    def _conclude(self) -> Completion | None:
        if self._raw_finish is None:
            return None
        # CONTINUATION ends one request's share of a long answer. Its token is kept in `extra`.
        otherwise = (
            FinishReason.LENGTH if self._raw_finish == "CONTINUATION" else FinishReason.OTHER
        )
        return self.builder.finish(FINISHES.get(self._raw_finish, otherwise), self._raw_finish)


def _raise_if_blocked(feedback: Json) -> None:
    if reason := feedback.get("blockReason"):
        said = f"{reason!s:.60} {feedback.get('blockReasonMessage', '')}"
        raise ContentFilterError(
            "The provider's filter blocked the prompt. Change it.",
            code=ascii(reason).strip("'")[:60],
            server_message=said.encode(errors="replace").decode(),
        )


def _sources(candidate: _Candidate) -> list[Any]:
    """Each chunk of grounding has one field, such as `web`, with the source in it."""
    chunks = mapping(candidate.grounding_metadata).get("groundingChunks")
    recited = mapping(candidate.citation_metadata)
    recited_from = recited.get("citationSources") or recited.get("citations")
    grounded = [source for each in listed(chunks) for source in mapping(each).values()]
    return grounded + listed(recited_from)
