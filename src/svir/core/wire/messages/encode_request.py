"""A request as a Messages body."""

import re

import msgspec

from svir.core.errors import InvalidDataError, UnsupportedError
from svir.core.model.attachments import Document, Image
from svir.core.model.message import Message
from svir.core.model.parts import Part, Reasoning, ReasoningSource, Text, ToolCall, ToolResult
from svir.core.model.request import Request
from svir.core.model.schema import Schema
from svir.core.model.tool import Tool
from svir.core.model.values import Json
from svir.core.wire.api import Target
from svir.core.wire.encoding import (
    PDF,
    CallIds,
    base64_of,
    misplaced,
    only_set,
    own_data,
    refuse_settings,
)
from svir.core.wire.messages.enforceable import enforceable

NAME = "messages"

_VALID_ID = re.compile(r"[a-zA-Z0-9_-]+")
_DATA_URL = re.compile(r"data:([^;,]+)[^,]*;base64,", re.IGNORECASE)
_CHOICES = {"auto": "auto", "none": "none", "required": "any"}


def encode(request: Request, target: Target, *, with_thinking: bool) -> Json:
    refuse_settings(request, "Messages", "seed")
    output = only_set(effort=request.effort, format=_format(request.response_format))
    return only_set(
        model=request.model,
        system=request.system if request.system and request.system.strip() else None,
        messages=_History(request, target, with_thinking).turns(),
        stream=True,
        tools=[_tool(tool) for tool in request.tools] or None,
        tool_choice=_tool_choice(request.tool_choice),
        output_config=output or None,
        temperature=request.temperature,
        top_p=request.top_p,
        stop_sequences=request.stop or None,
    )


def has_signed_thinking(request: Request, target: Target) -> bool:
    return any(
        isinstance(part, Reasoning) and own_data(part, NAME, target.provider)
        for message in request.messages
        for part in message.parts
    )


class _History:
    def __init__(self, request: Request, target: Target, with_thinking: bool) -> None:
        self._request = request
        self._target = target
        self._with_thinking = with_thinking
        self._ids = CallIds(_VALID_ID, unique=True)

    def turns(self) -> list[Json]:
        turns: list[Json] = []
        for message in self._request.messages:
            role = "assistant" if message.role == "assistant" else "user"
            blocks = [block for part in message.parts if (block := self._block(part, message))]
            if turns and turns[-1]["role"] == role:
                turns[-1]["content"] += blocks
            elif blocks:
                turns.append({"role": role, "content": blocks})
        for turn in turns:  # Results must come first in their message.
            turn["content"].sort(key=lambda block: block["type"] != "tool_result")
        return turns

    def _block(self, part: Part, message: Message) -> Json | None:
        match message.role, part:
            case "user" | "assistant", Text(text):
                return {"type": "text", "text": text} if text.strip() else None
            case "user", Image() as image:
                return {"type": "image", "source": _image_source(image)}
            case "user", Document() as document:
                source = _base64_source(PDF, base64_of(document))
                return only_set(type="document", source=source, title=document.name or None)
            case "assistant", Reasoning() as reasoning:
                return self._thinking(reasoning) if self._with_thinking else None
            case "assistant", ToolCall() as call:
                id = self._ids.of_call(call.id)
                return {"type": "tool_use", "id": id, "name": call.name, "input": _input(call)}
            case "tool", ToolResult() as result:
                return only_set(
                    type="tool_result",
                    tool_use_id=self._ids.of_result(result.call_id),
                    content=result.content or ("The tool failed." if result.is_error else ""),
                    is_error=result.is_error or None,
                )
        raise misplaced(part, message)

    def _thinking(self, part: Reasoning) -> Json | None:
        own = own_data(part, NAME, self._target.provider)
        if "redacted" in own:
            return {"type": "redacted_thinking", "data": own["redacted"]}
        unsigned_is_welcome = (
            self._request.send_reasoning
            and part.source is ReasoningSource.THINKING
            and part.text
            and self._target.host != "anthropic"
        )
        if "signature" not in own and not unsigned_is_welcome:
            return None
        return {"type": "thinking", "thinking": part.text, "signature": own.get("signature", "")}


def _input(call: ToolCall) -> object:
    """`input` must be an object, whatever a model wrote over another API."""
    try:
        parsed = call.parse(dict)
    except InvalidDataError:
        return {"invalid_json": call.arguments}
    return msgspec.Raw(call.arguments) if parsed else {}


def _image_source(image: Image) -> Json:
    if image.url is None:
        return _base64_source(image.media_type, base64_of(image))
    if inline := _DATA_URL.match(image.url):
        return _base64_source(inline[1], image.url[inline.end() :])
    return {"type": "url", "url": image.url}


def _base64_source(media_type: str | None, data: str) -> Json:
    return {"type": "base64", "media_type": media_type, "data": data}


def _tool(tool: Tool) -> Json:
    schema = enforceable(tool.schema, tool.name) if tool.strict else tool.schema
    return only_set(
        name=tool.name,
        description=tool.description or None,
        input_schema={"type": "object", **schema},
        strict=tool.strict or None,
    )


def _tool_choice(choice: Tool | str | None) -> Json | None:
    if isinstance(choice, Tool):
        return {"type": "tool", "name": choice.name}
    return {"type": _CHOICES[choice]} if choice else None


def _format(wanted: object) -> Json | None:
    if isinstance(wanted, Schema):
        return {"type": "json_schema", "schema": enforceable(wanted.schema, wanted.name)}
    if wanted:
        raise UnsupportedError(
            "The Messages API has no plain 'json' mode. Give response_format a type or a Schema.",
            sent=False,
        )
    return None
