"""A request as a Converse body."""

import re
from collections.abc import Iterator, Mapping
from typing import Any, NoReturn

import msgspec

from svir.core.errors import UnsupportedError
from svir.core.model.attachments import Document, Image, TextFile
from svir.core.model.message import Message
from svir.core.model.parts import (
    Native,
    Part,
    Reasoning,
    ReasoningSource,
    Text,
    ToolCall,
    ToolResult,
)
from svir.core.model.schema import Schema
from svir.core.model.stored import encode
from svir.core.model.tool import Tool
from svir.core.model.values import Json
from svir.core.wire.apis.converse.caching import cache_point, settle_points
from svir.core.wire.common.fields import PDF, mapping, only_set
from svir.core.wire.encode.encoder import (
    Encoder,
    attached_to,
    base64_of,
    fenced,
    inline_image,
    media_type_of,
    merged,
    misplaced,
)
from svir.core.wire.encode.fit.settings import BETA_HEADER
from svir.core.wire.encode.history import (
    ACKNOWLEDGEMENT,
    GO_ON,
    OPENING,
    CallIds,
    arguments_of,
    valid_name,
)

_IMAGE_FORMATS = {f"image/{name}": name for name in ("png", "jpeg", "gif", "webp")}
_DOCUMENT_FORMATS = {
    PDF: "pdf",
    "application/msword": "doc",
    "application/vnd.ms-excel": "xls",
    "application/vnd.openxmlformats-officedocument.wordprocessingml.document": "docx",
    "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet": "xlsx",
}
_GONE = "No longer available. Do not call it."
_NOT_IN_A_NAME = re.compile(r"[^a-zA-Z0-9()\[\]-]+")


class ConverseEncoder(Encoder):
    api = "converse"
    _last_number = 0

    def body(self) -> Json:
        request, fit = self.request, self.fit
        if (request.temperature or 0) > 1:
            _refuse("`temperature` above 1")
        self.drop(*["parallel_tool_calls"] * fit.one_call_at_a_time)
        self._ids, self._names = CallIds(self.profile.call_id, unique=True), set[str]()
        turns, system = self._turns(), self.system()
        inference = only_set(
            maxTokens=request.max_tokens,
            temperature=request.temperature,
            topP=request.top_p,
            stopSequences=request.stop or None,
        )
        # Bedrock reads betas only in the body.
        self.headers[BETA_HEADER] = None
        own = only_set(thinking=fit.thinking, top_k=fit.top_k, anthropic_beta=fit.betas or None)
        body = only_set(
            messages=turns,
            system=[{"text": system}, *self._points(request, "system")] if system else None,
            inferenceConfig=inference or None,
            toolConfig=self._tool_config(turns),
            outputConfig=only_set(textFormat=self._format()) or None,
            additionalModelRequestFields=own or None,
        )
        settle_points(body, fit)
        if request.cache and not self.profile.cache_sections:
            self.drop("cache")
        return merged(self._effort(), merged(fit.switches, body))

    def _effort(self) -> Json:
        """Each maker has its own place for the effort."""
        value: Any = self.fit.effort
        for name in reversed(self.profile.effort_path):
            value = {name: value}
        return value if self.fit.effort else {}

    def _points(self, holder: Any, section: str) -> list[Json]:
        """Return a cache point if the holder has Anthropic's cache mark, and the model takes it."""
        if (
            holder.opaque
            and section in self.profile.cache_sections
            and (mark := self.mark_of(holder))
        ):
            return [cache_point(mark.get("ttl"), self.fit)]
        return []

    def _turns(self) -> list[Json]:
        turns: list[Json] = []
        for role, blocks in self._runs():
            if not blocks:
                continue
            if not turns and role == "assistant":
                turns.append({"role": "user", "content": [{"text": OPENING}]})
            elif turns and role == "user" and self._must_stand_apart(turns[-1], blocks):
                turns.append({"role": "assistant", "content": [{"text": ACKNOWLEDGEMENT}]})
            if turns and turns[-1]["role"] == role:
                turns[-1]["content"] += blocks
            else:
                turns.append({"role": role, "content": blocks})
        if turns and turns[-1]["role"] == "assistant" and self.request.messages[-1].role == "user":
            turns.append({"role": "user", "content": [{"text": GO_ON}]})  # The user's was blank.
            self.fit.adjust("empty turn")
        for content in (turn["content"] for turn in turns):
            if _has(content, "document") and not _has(content, "text"):
                content.insert(0, {"text": "See the attached document."})
        prefill = turns[-1]["content"] if turns and turns[-1]["role"] == "assistant" else []
        if last := next((block for block in reversed(prefill) if "text" in block), None):
            last["text"] = str(last["text"]).rstrip()
        return turns or [{"role": "user", "content": [{"text": OPENING}]}]

    def _must_stand_apart(self, before: Json, blocks: list[Json]) -> bool:
        after_results = before["role"] == "user" and "toolResult" in before["content"][0]
        may_join = _has(blocks, "toolResult") or (
            self.profile.takes_text_beside_results and not _has(blocks, "document")
        )
        return after_results and not may_join

    def _runs(self) -> Iterator[tuple[str, list[Json]]]:
        attached: list[Json] = []
        for message in self.messages():
            self.pass_over(message)
            if attached and message.role != "tool":
                yield "user", attached
                attached = []
            blocks = []
            for part in message.parts:
                if block := self._block(part, message, attached):
                    points = [] if isinstance(part, Native) else self._points(part, "messages")
                    blocks += [block, *points]
            if blocks and "cachePoint" not in blocks[-1]:
                blocks += self._points(message, "messages")
            yield "assistant" if message.role == "assistant" else "user", blocks
        yield "user", attached

    def _block(self, part: Part, message: Message, attached: list[Json]) -> Json | None:
        role = message.role
        if isinstance(part, Text) and role != "tool":
            self.pass_over(part)
            if citations := part.text.strip() and self.citations(part):
                return {
                    "citationsContent": {"content": [{"text": part.text}], "citations": citations}
                }
            return {"text": part.text} if part.text.strip() else None
        if isinstance(part, ToolCall) and role == "assistant":
            self.pass_over(part)
            id, input = self._ids.of_call(part.id), msgspec.Raw(arguments_of(part))
            return {"toolUse": {"toolUseId": id, "name": valid_name(part.name), "input": input}}
        if isinstance(part, ToolResult) and role == "tool":
            return {"toolResult": self._result(part, message, attached)}
        if isinstance(part, Reasoning) and role == "assistant":
            return (reasoning := self._reasoning(part)) and {"reasoningContent": reasoning}
        if role in ("user", "system") or isinstance(part, Native):
            return self._attachment(part, message)
        raise misplaced(part, message)

    def _result(self, result: ToolResult, message: Message, attached: list[Json]) -> Json:
        self.pass_over(result, result.content)
        id = self._ids.of_result(result.call_id)
        blocks = [self._attachment(each, message) for each in result.attachments]
        if blocks and not self.profile.takes_attachments_in_results:
            attached += [{"text": attached_to(id)}, *blocks]
            blocks = []
        if result.content.strip():
            blocks.insert(0, {"text": result.content})
        if result.is_error and not (blocks and self.profile.takes_result_status):
            blocks.insert(0, {"text": "The tool failed."})
        return only_set(
            toolUseId=id,
            content=blocks or [{"text": "The tool returned no text."}],
            status="error" if result.is_error and self.profile.takes_result_status else None,
        )

    def _reasoning(self, part: Reasoning) -> Json | None:
        own = self.own(part)
        if not self.profile.takes_reasoning:
            self.drop(*["signed reasoning"] * bool(own))
        elif "redacted" in own:
            return {"redactedContent": own["redacted"]}
        elif "signature" in own or (
            self.profile.takes_unsigned_reasoning
            and part.source is ReasoningSource.THINKING
            and self.is_sendable(part)
        ):
            return {"reasoningText": only_set(text=part.text, signature=own.get("signature"))}
        return None

    def _attachment(self, part: Part, message: Message) -> Json:
        if isinstance(part, Native):
            return dict(self.native(part, message) or {})
        if not isinstance(part, Image | Document | TextFile):
            raise misplaced(part, message)
        self.pass_over(part)
        if isinstance(part, TextFile):
            return {"text": fenced(part)}
        if isinstance(part, Document):
            source = {"bytes": base64_of(part)}
            media_type = media_type_of(part)
            kind = _DOCUMENT_FORMATS.get(media_type) or _refuse(
                f"file of the type {media_type[:80]}"
            )
            return {"document": {"format": kind, "name": self._name_of(part), "source": source}}
        media_type, data = inline_image(part) or _refuse("image by its URL")
        kind = _IMAGE_FORMATS.get(media_type) or _refuse(f"image of the type {media_type[:40]}")
        return {"image": {"format": kind, "source": {"bytes": data}}}

    def _name_of(self, document: Document) -> str:
        """Return a name of the few characters that Bedrock allows, and unlike any other's."""
        name = stem = _NOT_IN_A_NAME.sub(" ", document.name)[:180].strip() or "document"
        while name in self._names:
            self._last_number = max(self._last_number, len(self._names)) + 1
            name = f"{stem} ({self._last_number})"
        self._names.add(name)
        return name

    def _tool_config(self, turns: list[Json]) -> Json | None:
        tools = [each for t in self.tools() for each in (self._tool(t), *self._points(t, "tools"))]
        choice = self.tool_choice()
        own = mapping(self.request.extra.get("additionalModelRequestFields"))
        forces = choice not in (None, "auto", "none")
        if forces and mapping(own.get("thinking")).get("type", "disabled") != "disabled":
            _refuse("`tool_choice` that forces a call beside `thinking`")
        if forces and not tools:
            _refuse("`tool_choice` without tools")
        if not tools:  # A history with calls is refused without any tools.
            uses = (mapping(block.get("toolUse")) for turn in turns for block in turn["content"])
            gone = dict.fromkeys(str(use["name"]) for use in uses if "name" in use)
            tools = [self._tool(Tool(name or "_", description=_GONE)) for name in gone]
        forced = {"tool": {"name": choice.name}} if isinstance(choice, Tool) else {"any": {}}
        return only_set(tools=tools, toolChoice=forced if forces else None) if tools else None

    def _tool(self, tool: Tool) -> Mapping[str, Any]:
        if "native" in (own := self.own(tool)):
            return mapping(own["native"])
        if valid_name(tool.name) != tool.name:
            _refuse(f"tool named {tool.name[:80]!r}: a name is up to 64 letters, digits, _ and -")
        spec = only_set(
            name=tool.name,
            description=tool.description if tool.description.strip() else None,
            inputSchema={"json": {"type": "object", **tool.schema}},
            strict=tool.strict or None,
        )
        return {"toolSpec": spec}

    def _format(self) -> Json | None:
        wanted = self.request.response_format
        if not isinstance(wanted, Schema):
            return None
        schema = encode(wanted.schema).decode()
        return {
            "type": "json_schema",
            "structure": {"jsonSchema": {"name": wanted.name, "schema": schema}},
        }


def _has(blocks: list[Json], kind: str) -> bool:
    return any(kind in block for block in blocks)


def _refuse(what: str) -> NoReturn:
    raise UnsupportedError(f"The Converse API has no {what}.", sent=False)
