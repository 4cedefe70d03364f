"""What a tool returned, as a result for the model."""

from collections.abc import Sequence
from pathlib import PurePath
from typing import Any

import msgspec

from svir.core.errors import InvalidDataError
from svir.core.model.attachments import Attachment
from svir.core.model.parts import Native, Part, Text, ToolCall, ToolResult


def returned(call: ToolCall, value: object) -> ToolResult:
    items = value if isinstance(value, list | tuple) else [value]
    if not any(isinstance(item, Attachment | Native) for item in items):
        items = [value]
    pieces = [i if isinstance(i, Attachment | Native) else _as_text(i, call.name) for i in items]
    return result_of(call, pieces)


def result_of(
    call: ToolCall, pieces: Sequence[str | Part], *, is_error: bool = False
) -> ToolResult:
    return ToolResult(
        call_id=call.id,
        content="\n".join(each for each in pieces if isinstance(each, str)),
        attachments=[each for each in pieces if isinstance(each, Part)],
        is_error=is_error,
    )


def _as_text(value: object, tool: str) -> str:
    def plain(item: Any) -> object:
        if isinstance(item, PurePath):
            return str(item)
        if hasattr(item, "model_dump"):
            return item.model_dump(mode="json", by_alias=True)
        raise InvalidDataError(
            f"{tool} returned a {type(item).__name__}, which has no JSON form. Return a str."
        )

    if isinstance(value, str | Text):
        return value if isinstance(value, str) else value.text
    if _holds_an_attachment(value):
        raise InvalidDataError(
            f"{tool} returned an attachment inside another value. Return it on its own, or in a "
            "list of strings and attachments."
        )
    return msgspec.json.encode(value, enc_hook=plain).decode()


def _holds_an_attachment(value: object, depth: int = 8) -> bool:
    inner = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    return isinstance(value, Attachment) or (
        depth > 0 and any(_holds_an_attachment(each, depth - 1) for each in inner)
    )
