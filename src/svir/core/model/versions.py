"""Which version of the stored form a request needs. An older svir refuses a newer one by name."""

from typing import Any

from svir.core.model.parts import (
    ANY_PROVIDER,
    PASSTHROUGH_KEYS,
    Native,
    Part,
    Reasoning,
    Text,
    ToolCall,
)

_NEW_DATA = (*PASSTHROUGH_KEYS, "custom", "refusal")


def fits_version_1(request: Any) -> bool:
    tools = (*request.tools, request.tool_choice)
    return not (
        request.cache
        or request.dimensions
        or request.operation != "chat"
        or any(getattr(each, "opaque", None) for each in (request, *tools, *request.messages))
        or any(message.role == "system" for message in request.messages)
        or any(_is_new(part) for message in request.messages for part in message.parts)
    )


def _is_new(part: Part) -> bool:
    if (
        isinstance(part, Native)
        or getattr(part, "citations", None)
        or getattr(part, "attachments", None)
    ):
        return True
    if (opaque := getattr(part, "opaque", None)) is None:
        return False
    if not isinstance(part, Text | Reasoning | ToolCall):
        return True
    return opaque.provider == ANY_PROVIDER or any(key in opaque.data for key in _NEW_DATA)
