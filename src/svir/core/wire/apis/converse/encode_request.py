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
from svir.core.wire.apis.converse.caching import MARK, add_points, points_for
from svir.core.wire.apis.converse.families import family_of
from svir.core.wire.common.fields import mapping, only_set
from svir.core.wire.encode.encoder import (
    Encoder,
    attached_to,
    base64_of,
    fenced,
    inline_image,
    misplaced,
)
from svir.core.wire.encode.enforceable import enforceable
from svir.core.wire.encode.history import (
    ACKNOWLEDGEMENT,
    OPENING,
    CallIds,
    arguments_of,
    valid_name,
)
from svir.core.wire.encode.passthrough import LOWEST_EFFORTS, Passthrough

_IMAGE_FORMATS = {f"image/{name}": name for name in ("png", "jpeg", "gif", "webp")}
_GONE = "No longer available. Do not call it."
_NOT_IN_A_NAME = re.compile(r"[^a-zA-Z0-9()\[\]-]+")


class ConverseEncoder(Encoder):
    api = "converse"

    def body(self) -> Json:
        self.refuse_settings("seed")
        request = self.request
        if (request.temperature or 0) > 1:
            _refuse("`temperature` above 1")
        self.drop(*["parallel_tool_calls"] * self.passthrough.one_call_at_a_time)
        self._family = family_of(request.model)
        self._ids, self._names = CallIds(self._family.call_id, unique=True), set[str]()
        turns, system = self._turns(), self.system()
        # A caller of Messages keeps its own thinking and cache marks on Claude.
        anthropics = Passthrough(request, "messages").fields if self._family.is_claude else {}
        thinking = anthropics.get("thinking")
        effort = request.effort if thinking else self.passthrough.effort
        inference = only_set(
            maxTokens=request.max_tokens,
            temperature=request.temperature,
            topP=request.top_p,
            stopSequences=request.stop or None,
        )
        output = only_set(
            effort=LOWEST_EFFORTS.get(effort or "", effort), textFormat=self._format()
        )
        body = only_set(
            messages=turns,
            system=[{"text": system}, *self._points(request, "system")] if system else None,
            inferenceConfig=inference or None,
            toolConfig=self._tool_config(turns, thinking),
            outputConfig=output or None,
            additionalModelRequestFields=thinking and {"thinking": thinking},
        )
        if lifetime := request.cache or (MARK in anthropics):
            add_points(body, lifetime, self._family.cached)
            self.drop(*["cache"] * (not self._family.cached))
        self.keep(*["thinking"] * bool(thinking), *[MARK] * bool(self._family.cached))
        return body

    def _points(self, holder: Any, section: str) -> list[Json]:
        return points_for(holder) if holder.opaque and section in self._family.cached else []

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
        for content in (turn["content"] for turn in turns):
            if _has(content, "document") and not _has(content, "text"):
                content.insert(0, {"text": "See the attached document."})
        prefill = turns[-1]["content"] if turns and turns[-1]["role"] == "assistant" else []
        if last := next((block for block in reversed(prefill) if "text" in block), None):
            last["text"] = str(last["text"]).rstrip()
        return turns or [{"role": "user", "content": [{"text": OPENING}]}]

    def _must_stand_apart(self, before: Json, blocks: list[Json]) -> bool:
        after_results = before["role"] == "user" and "toolResult" in before["content"][0]
        fit = _has(blocks, "toolResult") or (
            self._family.beside_results and not _has(blocks, "document")
        )
        return after_results and not fit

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
        if blocks and not self._family.attachments_in_results:
            attached += [{"text": attached_to(id)}, *blocks]
            blocks = []
        if result.content.strip():
            blocks.insert(0, {"text": result.content})
        if result.is_error and not (blocks and self._family.status):
            blocks.insert(0, {"text": "The tool failed."})
        return only_set(
            toolUseId=id,
            content=blocks or [{"text": "The tool returned no text."}],
            status="error" if result.is_error and self._family.status else None,
        )

    def _reasoning(self, part: Reasoning) -> Json | None:
        own = self.own(part)
        if not self._family.reasoning:
            self.drop(*["signed reasoning"] * bool(own))
        elif "redacted" in own:
            return {"redactedContent": own["redacted"]}
        elif "signature" in own or (
            self._family.plain_reasoning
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
            return {"document": {"format": "pdf", "name": self._name_of(part), "source": source}}
        media_type, data = inline_image(part) or _refuse("image by its URL")
        kind = _IMAGE_FORMATS.get(media_type) or _refuse(f"image of the type {media_type[:40]}")
        return {"image": {"format": kind, "source": {"bytes": data}}}

    def _name_of(self, document: Document) -> str:
        """A name has few characters to choose from, and no two may be alike."""
        name = _NOT_IN_A_NAME.sub(" ", document.name)[:180].strip() or "document"
        while name in self._names:
            name = f"{name} ({len(self._names) + 1})"
        self._names.add(name)
        return name

    def _tool_config(self, turns: list[Json], thinking: object) -> Json | None:
        tools = [each for t in self.tools() for each in (self._tool(t), *self._points(t, "tools"))]
        choice = self.tool_choice()
        if choice == "none":
            _refuse("`tool_choice` of 'none'")
        own = mapping(self.request.extra.get("additionalModelRequestFields"))
        forces = choice not in (None, "auto")
        if forces and mapping(own.get("thinking", thinking)).get("type", "disabled") != "disabled":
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
        schema = self._enforceable(tool.schema, tool.name) if tool.strict else tool.schema
        spec = only_set(
            name=tool.name,
            description=tool.description if tool.description.strip() else None,
            inputSchema={"json": {"type": "object", **schema}},
            strict=tool.strict or None,
        )
        return {"toolSpec": spec}

    def _format(self) -> Json | None:
        wanted = self.request.response_format
        if wanted is None:
            return None
        if not isinstance(wanted, Schema):
            _refuse("plain 'json' mode, so give `response_format` a type")
        schema = encode(self._enforceable(wanted.schema, wanted.name)).decode()
        return {
            "type": "json_schema",
            "structure": {"jsonSchema": {"name": wanted.name, "schema": schema}},
        }

    def _enforceable(self, schema: Mapping[str, Any], name: str) -> Mapping[str, Any]:
        return enforceable(schema, name) if self._family.is_claude else schema


def _has(blocks: list[Json], kind: str) -> bool:
    return any(kind in block for block in blocks)


def _refuse(what: str) -> NoReturn:
    raise UnsupportedError(f"The Converse API has no {what}.", sent=False)
