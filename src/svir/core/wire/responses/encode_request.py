"""A request as a Responses body."""

import re
from collections.abc import Iterator, Mapping
from hashlib import sha256
from typing import Any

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
    refuse_settings,
)

NAME = "responses"

_VALID_ID = re.compile(r".{1,64}", re.DOTALL)


def encode(request: Request, target: Target) -> Json:
    refuse_settings(request, "Responses", "stop", "seed")
    return only_set(
        model=request.model,
        instructions=request.system or None,
        input=list(_items(request, target)),
        stream=True,
        store=False,
        tools=[_tool(tool) for tool in request.tools] or None,
        tool_choice=_tool_choice(request.tool_choice),
        text={"format": _format(request.response_format)} if request.response_format else None,
        max_output_tokens=request.max_tokens,
        temperature=request.temperature,
        top_p=request.top_p,
        reasoning={"effort": request.effort} if request.effort else None,
    )


def _items(request: Request, target: Target) -> Iterator[Json]:
    ids = CallIds(_VALID_ID, unique=True)
    # Without its encrypted content, OpenAI looks a reasoning item up by id, and none is stored.
    with_plain = request.send_reasoning and target.host != "openai" and not target.is_azure
    for message in request.messages:
        if message.role == "user":
            yield {"role": "user", "content": [_input(part, message) for part in message.parts]}
        elif message.role == "assistant":
            yield from _assistant(message, target.provider, ids, with_plain)
        else:
            for part in message.parts:
                if not isinstance(part, ToolResult):
                    raise misplaced(part, message)
                call_id = ids.of_result(part.call_id)
                yield {"type": "function_call_output", "call_id": call_id, "output": part.content}


def _input(part: Part, message: Message) -> Json:
    match part:
        case Text(text):
            return {"type": "input_text", "text": text}
        case Image():
            return {"type": "input_image", "image_url": image_url(part), "detail": "auto"}
        case Document(name=name):
            return {"type": "input_file", "filename": name, "file_data": data_url(part, PDF)}
    raise misplaced(part, message)


def _assistant(message: Message, provider: str, ids: CallIds, with_plain: bool) -> Iterator[Json]:
    """Reasoning may not go without the item that followed it, nor that item's id without it."""
    waiting: list[Json] = []
    reasoned = False
    for part in message.parts:
        if not isinstance(part, Text | Reasoning | ToolCall):
            raise misplaced(part, message)
        own = own_data(part, NAME, provider)
        if isinstance(part, Reasoning):
            if "item" in own:
                waiting.append(own["item"])
                reasoned = True
            elif with_plain and (plain := _plain_reasoning(part)):
                waiting.append(plain)
            followers = [own["followed_by"]] if "followed_by" in own else []
        else:
            followers = _output(part, own, own.get("id") if reasoned else None, ids)
        if followers:
            yield from waiting + followers
            waiting = []


def _output(
    part: Text | ToolCall, own: Mapping[str, Any], id: str | None, ids: CallIds
) -> list[Json]:
    if isinstance(part, ToolCall):
        item = only_set(
            type="function_call",
            id=id,
            call_id=ids.of_call(part.id),
            name=part.name,
            namespace=own.get("namespace"),
            arguments=arguments_of(part),
        )
        return [item]
    if not part.text:
        return []
    item = only_set(type="message", role="assistant", content=part.text, phase=own.get("phase"))
    if id is not None:
        content = [{"type": "output_text", "text": part.text, "annotations": []}]
        item |= {"id": id, "status": "completed", "content": content}
    return [item]


def _plain_reasoning(part: Reasoning) -> Json | None:
    id = "rs_" + sha256(part.text.encode(errors="replace")).hexdigest()[:24]
    item: Json = {"type": "reasoning", "id": id, "summary": []}
    if part.text and part.source is ReasoningSource.SUMMARY:
        return item | {"summary": [{"type": "summary_text", "text": part.text}]}
    if part.text and part.source is ReasoningSource.REASONING_TEXT:
        return item | {"content": [{"type": "reasoning_text", "text": part.text}]}
    return None


def _tool(tool: Tool) -> Json:
    return only_set(
        type="function",
        name=tool.name,
        description=tool.description or None,
        parameters=tool.schema,
        strict=tool.strict,  # Left out, it would mean true.
    )


def _tool_choice(choice: object) -> object:
    return {"type": "function", "name": choice.name} if isinstance(choice, Tool) else choice


def _format(wanted: object) -> Json:
    if not isinstance(wanted, Schema):
        return {"type": "json_object"}
    return {
        "type": "json_schema",
        "name": wanted.name,
        "schema": wanted.schema,
        "strict": wanted.strict,
    }
