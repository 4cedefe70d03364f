"""A request as a Messages body."""

from collections.abc import Mapping
from typing import Any

import msgspec

from svir.core.model.attachments import Document, Image, TextFile
from svir.core.model.layout import TextBlock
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
from svir.core.wire.apis.messages.caching import (
    THINKING_BLOCKS,
    add_marks,
    mark_the_last,
    remove_surplus_marks,
)
from svir.core.wire.common.fields import PDF, mapping, only_set
from svir.core.wire.encode.encoder import (
    Encoder,
    base64_of,
    fenced,
    inline_image,
    merged,
    misplaced,
    text_in,
)
from svir.core.wire.encode.fit.settings import BETA_HEADER, CACHE_MARK
from svir.core.wire.encode.history import GO_ON, OPENING, CallIds, arguments_of

_SKIP_STALE_THINKING = {"block_binding": {"prefix_mismatch_behavior": "drop_block"}}
_BETA_FOR_STALE_THINKING = "thinking-binding-controls-2026-08-01"
_CHOICES = {"auto": "auto", "none": "none", "required": "any"}


class MessagesEncoder(Encoder):
    api = "messages"

    def body(self) -> Json:
        request, fit, wanted = self.request, self.fit, self.request.response_format
        schema = (
            {"type": "json_schema", "schema": wanted.schema} if isinstance(wanted, Schema) else None
        )
        output = only_set(effort=fit.effort, format=schema)
        body = only_set(
            model=request.model,
            system=self._system(),
            messages=self._turns(),
            stream=self.fit.streams,
            tools=[self._tool(tool) for tool in self.tools()] or None,
            tool_choice=self._tool_choice(),
            output_config=output or None,
            temperature=request.temperature,
            top_p=request.top_p,
            top_k=fit.top_k,
            thinking=fit.thinking,
            stop_sequences=request.stop or None,
        )
        if body.get("tool_choice", {}).get("type") in (None, "none"):
            self.fit.fields.pop("tool_choice", None)
        body = merged(self.fit.fields, body)
        if remove_surplus_marks(body):
            fit.adjust("cache marks")
        if request.cache and self.profile.cache_sections:
            add_marks(body, request.cache if self.profile.takes_cache_lifetime else True)
        elif request.cache:
            self.drop("cache")
        if self.profile.skips_stale_thinking:
            body["thinking"] = {"type": "adaptive", **mapping(fit.thinking), **_SKIP_STALE_THINKING}
            self.headers[BETA_HEADER] = ",".join([*fit.betas, _BETA_FOR_STALE_THINKING])
            self.drop("stale thinking")
        return body

    def _system(self) -> object:
        if not (system := self.request.system) or system.isspace():
            return None
        blocks = self.blocks(system, self.request)
        return _texts(blocks) if any(details for _, details in blocks) else system

    def _turns(self) -> list[Json]:
        self._ids = CallIds(self.profile.call_id, unique=True)
        turns: list[Json] = []
        role = "user"
        for message in self.messages():
            role = "user" if message.role == "tool" else message.role
            blocks = [block for part in message.parts if (block := self._block(part, message))]
            if not turns or turns[-1]["role"] != role:
                if not blocks:
                    continue
                turns.append({"role": role, "content": []})
            turns[-1]["content"] += blocks
            if message.opaque and message.opaque.api == self.api:
                for name, value in self.with_passthrough_fields(message, {}).items():
                    turns[-1].setdefault(name, value)
            elif message.opaque:
                self.pass_over(message)
                if self.profile.cache_sections and (mark := self.mark_of(message)):
                    mark_the_last(blocks and turns[-1]["content"], mark)
        if self.profile.last_stale_turn is not None:
            self.drop("signed reasoning")
            for turn in turns[: self.profile.last_stale_turn + 1]:
                rest = [b for b in turn["content"] if b.get("type") not in THINKING_BLOCKS]
                turn["content"] = rest or turn["content"]
        return self._with_a_valid_ending(turns, user_spoke_last=role == "user")

    def _with_a_valid_ending(self, turns: list[Json], *, user_spoke_last: bool) -> list[Json]:
        if turns and turns[-1]["role"] != "assistant":
            return turns
        if user_spoke_last or not turns:  # The user's turn was blank, which the API refuses.
            text = GO_ON if turns else OPENING
            self.fit.adjust("empty turn")
            return [*turns, {"role": "user", "content": [{"type": "text", "text": text}]}]
        *before, last = turns[-1]["content"]  # A prefill may not end in whitespace.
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
        block: Json = {"type": "tool_result", "tool_use_id": self._ids.of_result(result.call_id)}
        if result.attachments or "layout" in data_of(result):
            texts = self.blocks(result.content, result)
            if result.opaque and result.opaque.api != self.api:  # Its mark goes on the whole block.
                texts = [(result.content, {})]
                if self.profile.cache_sections and (mark := self.mark_of(result)):
                    block[CACHE_MARK] = mark
            attached = [self._attachment(each, message) for each in result.attachments]
            content = [*_texts(texts), *attached]
        return block | (
            {"content": content, "is_error": True} if result.is_error else {"content": content}
        )

    def _thinking(self, part: Reasoning) -> Json | None:
        own = self.own(part)
        if "redacted" in own:
            return self.with_passthrough_fields(
                part, {"type": "redacted_thinking", "data": own["redacted"]}
            )
        welcome = self.profile.takes_unsigned_reasoning and part.source is ReasoningSource.THINKING
        if "signature" not in own and not (welcome and self.is_sendable(part)):
            return None
        block = {"type": "thinking", "thinking": part.text, "signature": own.get("signature", "")}
        return self.with_passthrough_fields(part, block)

    def _tool(self, tool: Tool) -> Mapping[str, Any]:
        own = self.own(tool)
        if "native" in own:
            return mapping(own["native"])
        written = only_set(
            name=tool.name,
            description=tool.description or None,
            input_schema={"type": "object", **tool.schema},
            strict=tool.strict or None,
        )
        return self.with_passthrough_fields(tool, written)

    def _tool_choice(self) -> Json | None:
        choice, serial = self.tool_choice(), self.fit.one_call_at_a_time
        if not choice and self.has_tools() and (serial or "tool_choice" in self.fit.fields):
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
