"""Prompts and answers as telemetry shows them when asked to, in OpenTelemetry's message format."""

from collections.abc import Iterable
from typing import Any

from svir import Completion, Image, Native, Part, Reasoning, Request, Text, ToolCall, ToolResult

Json = dict[str, Any]


def input_messages(request: Request) -> list[Json]:
    return [{"role": each.role, "parts": _parts(each.parts)} for each in request.messages]


def output_messages(done: Completion) -> list[Json]:
    return [{"role": "assistant", "parts": _parts(done.parts), "finish_reason": done.finish.value}]


def _parts(parts: Iterable[Part]) -> list[Json]:
    return [_part(part) for part in parts if not isinstance(part, Reasoning) or part.text]


def _part(part: Part) -> Json:
    match part:
        case Text(text):
            return {"type": "text", "content": text}
        case Reasoning(text):
            return {"type": "reasoning", "content": text}
        case ToolCall(id=id, name=name, arguments=arguments):
            return {"type": "tool_call", "id": id, "name": name, "arguments": arguments}
        case ToolResult(call_id=id, content=content):
            return {"type": "tool_call_response", "id": id, "response": content}
        case Native(data=data):  # It may hold anything, a credential too.
            return {"type": "native", "name": str(data.get("type"))}
        case Image(media_type=media_type):  # Its bytes are large, and its URL may be signed.
            return {"type": "image", "mime_type": media_type}
    return {"type": "attachment", "name": getattr(part, "name", None)}
