"""A request as a Chat Completions body."""

import re
from collections.abc import Iterator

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
    arguments_of,
    data_url,
    image_url,
    misplaced,
    only_set,
    own_data,
)

NAME = "chat"

_ANY_ID = re.compile(r".+", re.DOTALL)
_SHORT_ID = re.compile(r".{1,40}", re.DOTALL)
_MISTRAL_ID = re.compile(r"[A-Za-z0-9]{9}")
_REASONING_FIELDS = (ReasoningSource.REASONING_CONTENT, ReasoningSource.REASONING)


def encode(request: Request, target: Target) -> Json:
    return only_set(
        model=request.model,
        messages=list(_messages(request, target)),
        stream=True,
        tools=[_tool(tool) for tool in request.tools] or None,
        tool_choice=_tool_choice(request.tool_choice),
        response_format=_response_format(request.response_format),
        temperature=request.temperature,
        top_p=request.top_p,
        stop=request.stop or None,
        seed=request.seed,
        reasoning_effort=request.effort,
    )


def _messages(request: Request, target: Target) -> Iterator[Json]:
    ids = CallIds(_valid_id(target))
    if request.system:
        yield {"role": "system", "content": request.system}
    for message in request.messages:
        if message.role == "user":
            yield {"role": "user", "content": _user_content(message)}
        elif message.role == "assistant":
            yield _assistant(message, target.provider, ids, request.send_reasoning)
        else:
            for part in message.parts:
                if not isinstance(part, ToolResult):
                    raise misplaced(part, message)
                call_id = ids.of_result(part.call_id)
                yield {"role": "tool", "tool_call_id": call_id, "content": part.content}


def _valid_id(target: Target) -> re.Pattern[str]:
    if "mistral_ai" in (target.host, target.provider):
        return _MISTRAL_ID
    return _SHORT_ID if target.host == "openai" or target.is_azure else _ANY_ID


def _user_content(message: Message) -> str | list[Json]:
    match message.parts:
        case []:
            return ""
        case [Text(text)]:
            return text
    return [_user_part(part, message) for part in message.parts]


def _user_part(part: Part, message: Message) -> Json:
    match part:
        case Text(text):
            return {"type": "text", "text": text}
        case Image():
            return {"type": "image_url", "image_url": {"url": image_url(part)}}
        case Document(name=name):
            return {"type": "file", "file": {"filename": name, "file_data": data_url(part, PDF)}}
    raise misplaced(part, message)


def _assistant(message: Message, provider: str, ids: CallIds, send_reasoning: bool) -> Json:
    texts: list[str] = []
    calls: list[Json] = []
    thoughts: dict[str, list[str]] = {}
    details: list[Json] = []
    signed: Json = {}
    for part in message.parts:
        if not isinstance(part, Text | Reasoning | ToolCall):
            raise misplaced(part, message)
        own = own_data(part, NAME, provider)
        signature = only_set(extra_content=own.get("extra_content"))
        if isinstance(part, ToolCall):
            function = {"name": part.name, "arguments": arguments_of(part)}
            call = {"id": ids.of_call(part.id), "type": "function", "function": function}
            calls.append(call | signature)
            continue
        signed |= signature
        if isinstance(part, Text):
            texts.append(part.text)
            continue
        if isinstance(own.get("reasoning_details"), list):
            details += own["reasoning_details"]
        if send_reasoning and part.text and part.source in _REASONING_FIELDS:
            thoughts.setdefault(own.get("field") or part.source, []).append(part.text)

    text = "".join(texts)
    turn: Json = {"role": "assistant", "content": text or (None if calls else ""), **signed}
    for field in _REASONING_FIELDS:
        if field in thoughts:
            turn[field.value] = "".join(thoughts[field])
    if "content" in thoughts:
        thinking = [{"type": "text", "text": "".join(thoughts["content"])}]
        turn["content"] = [{"type": "thinking", "thinking": thinking}]
        turn["content"] += [{"type": "text", "text": text}] if text else []
    if details and (send_reasoning or any(map(_is_signed, details))):
        turn["reasoning_details"] = details
    if calls:
        turn["tool_calls"] = calls
    return turn


def _is_signed(detail: object) -> bool:
    return isinstance(detail, dict) and bool(
        detail.get("signature") or detail.get("data") or detail.get("type") == "reasoning.encrypted"
    )


def _tool(tool: Tool) -> Json:
    function = only_set(
        name=tool.name,
        description=tool.description or None,
        parameters=tool.schema,
        strict=tool.strict or None,
    )
    return {"type": "function", "function": function}


def _tool_choice(choice: object) -> object:
    if isinstance(choice, Tool):
        return {"type": "function", "function": {"name": choice.name}}
    return choice


def _response_format(wanted: object) -> Json | None:
    if isinstance(wanted, Schema):
        schema = {"name": wanted.name, "schema": wanted.schema, "strict": wanted.strict}
        return {"type": "json_schema", "json_schema": schema}
    return {"type": "json_object"} if wanted else None
