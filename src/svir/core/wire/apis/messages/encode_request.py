"""A request as a Messages body."""

import re
from collections.abc import Mapping
from typing import Any

import msgspec

from svir.core.errors import UnsupportedError
from svir.core.model.attachments import Document, Image, TextFile
from svir.core.model.message import Message
from svir.core.model.parts import (
    PASSTHROUGH,
    Native,
    Part,
    Reasoning,
    ReasoningSource,
    Text,
    ToolCall,
    ToolResult,
    data_of,
)
from svir.core.model.schema import Schema
from svir.core.model.tool import Tool
from svir.core.model.values import Json
from svir.core.wire.apis.messages.caching import THINKING_BLOCKS, add_marks
from svir.core.wire.common.fields import PDF, mapping, only_set
from svir.core.wire.common.layout import TextBlock
from svir.core.wire.encode.encoder import (
    Encoder,
    base64_of,
    fenced,
    inline_image,
    merged,
    misplaced,
    text_in,
)
from svir.core.wire.encode.enforceable import enforceable
from svir.core.wire.encode.history import CallIds, arguments_of
from svir.core.wire.encode.passthrough import LOWEST_EFFORTS

# What `Messages.refused` may name. The second is followed by a turn's index.
SYSTEM_TURNS, THINKING_THROUGH, STALE_THINKING = "system turns", "thinking to ", "stale thinking"

_VALID_ID = re.compile(r"[a-zA-Z0-9_-]+")
_CHOICES = {"auto": "auto", "none": "none", "required": "any"}


class MessagesEncoder(Encoder):
    api = "messages"

    def body(self) -> Json:
        self.refuse_settings("seed")
        request, effort = self.request, self.passthrough.effort
        output = only_set(effort=LOWEST_EFFORTS.get(effort or "", effort), format=self._format())
        body = only_set(
            model=request.model,
            system=self._system(),
            messages=self._turns(),
            stream=True,
            tools=[self._tool(tool) for tool in self.tools()] or None,
            tool_choice=self._tool_choice(),
            output_config=output or None,
            temperature=request.temperature,
            top_p=request.top_p,
            stop_sequences=request.stop or None,
        )
        if body.get("tool_choice", {}).get("type") in (None, "none"):
            self.passthrough.fields.pop("tool_choice", None)
        body = merged(self.passthrough.fields, body)
        if request.cache:
            add_marks(body, request.cache)
        if STALE_THINKING in self.avoid:
            binding = {"block_binding": {"prefix_mismatch_behavior": "drop_block"}}
            body["thinking"] = {"type": "adaptive", **mapping(body.get("thinking")), **binding}
            self.headers["anthropic-beta"] = "thinking-binding-controls-2026-08-01"
            self.drop("stale thinking")
        return body

    def _system(self) -> object:
        if not (system := self.request.system) or system.isspace():
            return None
        blocks = self.blocks(system, self.request)
        return _texts(blocks) if any(details for _, details in blocks) else system

    def _turns(self) -> list[Json]:
        self._ids = CallIds(_VALID_ID, unique=True)
        turns: list[Json] = []
        for message in self.messages():
            role = "user" if message.role == "tool" else message.role
            blocks = [block for part in message.parts if (block := self._block(part, message))]
            if role == "system" and SYSTEM_TURNS in self.avoid:
                role = "user"
            if turns and turns[-1]["role"] == role:
                turns[-1]["content"] += blocks
                if message.opaque:
                    turns[-1] = self.with_passthrough_fields(message, turns[-1])
            elif blocks:
                turns.append(
                    self.with_passthrough_fields(message, {"role": role, "content": blocks})
                )
        for name in self.avoid:
            if name.startswith(THINKING_THROUGH):
                self.drop("signed reasoning")
                for turn in turns[: int(name.removeprefix(THINKING_THROUGH)) + 1]:
                    rest = [b for b in turn["content"] if b.get("type") not in THINKING_BLOCKS]
                    turn["content"] = rest or turn["content"]
        if turns and turns[-1]["role"] == "assistant":  # A prefill may not end in whitespace.
            *before, last = turns[-1]["content"]
            if last.get("type") == "text" and isinstance(last.get("text"), str):
                turns[-1]["content"] = [*before, {**last, "text": last["text"].rstrip()}]
        return turns

    def _block(self, part: Part, message: Message) -> Mapping[str, Any] | None:
        role = message.role
        if isinstance(part, Text) and role != "tool":
            return self._text(part)
        if isinstance(part, ToolCall) and role == "assistant":
            id, input = self._ids.of_call(part.id), msgspec.Raw(arguments_of(part))
            call = {"type": "tool_use", "id": id, "name": self.name_of(part), "input": input}
            return self.with_passthrough_fields(part, call)
        if isinstance(part, ToolResult) and role == "tool":
            return self.with_passthrough_fields(part, self._result(part, message))
        if isinstance(part, Reasoning) and role == "assistant":
            return self._thinking(part)
        if role == "user" or isinstance(part, Native):
            return self._attachment(part, message)
        raise misplaced(part, message)

    def _text(self, part: Text) -> Json | None:
        if not part.text or part.text.isspace():
            return None
        block: Json = {"type": "text", "text": part.text}
        if part.citations and (citations := self.citations(part)):
            block["citations"] = citations
        return self.with_passthrough_fields(part, block)

    def _attachment(self, part: Part, message: Message) -> Mapping[str, Any] | None:
        match part:
            case Native():
                return self.native(part, message)
            case Image():
                return self.with_passthrough_fields(
                    part, {"type": "image", "source": _image_source(part)}
                )
            case Document():
                source = _source("base64", PDF, base64_of(part))
            case TextFile() if self.own(part).get("document"):
                source = _source("text", "text/plain", text_in(part))
            case TextFile():
                return {"type": "text", "text": fenced(part)}
            case _:
                raise misplaced(part, message)
        return self.with_passthrough_fields(
            part, only_set(type="document", source=source, title=part.name or None)
        )

    def _result(self, result: ToolResult, message: Message) -> Json:
        content: object = result.content or ("The tool failed." if result.is_error else "")
        if result.attachments or "layout" in data_of(result):
            attached = [self._attachment(each, message) for each in result.attachments]
            content = [*_texts(self.blocks(result.content, result)), *attached]
        block = {"type": "tool_result", "tool_use_id": self._ids.of_result(result.call_id)}
        return block | (
            {"content": content, "is_error": True} if result.is_error else {"content": content}
        )

    def _thinking(self, part: Reasoning) -> Json | None:
        own = self.own(part)
        if "redacted" in own:
            return self.with_passthrough_fields(
                part, {"type": "redacted_thinking", "data": own["redacted"]}
            )
        welcome = self.rules.unsigned_reasoning and part.source is ReasoningSource.THINKING
        if "signature" not in own and not (welcome and self.is_sendable(part)):
            return None
        block = {"type": "thinking", "thinking": part.text, "signature": own.get("signature", "")}
        return self.with_passthrough_fields(part, block)

    def _tool(self, tool: Tool) -> Mapping[str, Any]:
        own = self.own(tool)
        if "native" in own:
            return mapping(own["native"])
        enforced = tool.strict and not own.get("verbatim")
        schema = enforceable(tool.schema, tool.name) if enforced else tool.schema
        written = only_set(
            name=tool.name,
            description=tool.description or None,
            input_schema={"type": "object", **schema},
            strict=tool.strict or None,
        )
        return self.with_passthrough_fields(tool, written)

    def _tool_choice(self) -> Json | None:
        choice, serial = self.tool_choice(), self.passthrough.one_call_at_a_time
        if not choice and self.has_tools() and (serial or "tool_choice" in self.passthrough.fields):
            choice = "auto"
        if isinstance(choice, Tool):
            written: Json = {"type": "tool", "name": choice.name}
        elif choice:
            written = {"type": _CHOICES[choice]}
        else:
            return None
        return written | (
            {"disable_parallel_tool_use": True} if serial and choice != "none" else {}
        )

    def _format(self) -> Json | None:
        wanted, opaque = self.request.response_format, self.request.opaque
        if isinstance(wanted, Schema):
            verbatim = opaque and opaque.api == self.api and opaque.data.get("verbatim")
            schema = wanted.schema if verbatim else enforceable(wanted.schema, wanted.name)
            return {"type": "json_schema", "schema": schema}
        if wanted:
            raise UnsupportedError(
                "The Messages API has no plain 'json' mode. Give response_format a type or a "
                "Schema.",
                sent=False,
            )
        return None


def _texts(blocks: list[TextBlock]) -> list[Json]:
    return [
        merged(details.get(PASSTHROUGH, {}), {"type": "text", "text": text})
        for text, details in blocks
        if text.strip()
    ]


def _image_source(image: Image) -> Json:
    if inline := inline_image(image):
        return _source("base64", *inline)
    return {"type": "url", "url": image.url}


def _source(kind: str, media_type: str | None, data: str) -> Json:
    return {"type": kind, "media_type": media_type, "data": data}
