"""The tools of an MCP session. The session is used by its shape, so `mcp` is never imported."""

import inspect
import sys
from base64 import b64decode
from collections.abc import AsyncIterator
from typing import Any

from svir.core.errors import ConfigError, InvalidDataError
from svir.core.model.attachments import Document, Image
from svir.core.model.loose_json import as_schema_says
from svir.core.model.parts import Part, ToolCall, ToolResult
from svir.core.model.stored import encode
from svir.core.model.tool import Tool
from svir.core.model.values import Json
from svir.core.notes import note
from svir.core.tools.results import result_of
from svir.core.wire.encode.history import valid_name

_IMAGES = ("image/png", "image/jpeg", "image/gif", "image/webp")
# JSON-RPC's codes for an unknown method and bad parameters, which are the model's mistakes.
_MISTAKES = (-32601, -32602)


class McpTool:
    def __init__(self, session: Any, listed: Json) -> None:
        self._session, self._name = session, listed["name"]
        description = listed.get("description") or listed.get("title") or ""
        self.tool = Tool(
            valid_name(self._name), description=description, schema=listed["inputSchema"]
        )

    async def run(self, call: ToolCall) -> ToolResult:
        try:
            arguments = as_schema_says(call.parse(dict), self.tool.schema)
            result = _wire_form(await self._session.call_tool(self._name, arguments))
        except Exception as error:
            code = getattr(getattr(error, "error", None), "code", None)
            if not isinstance(error, InvalidDataError) and code not in _MISTAKES:
                raise
            return ToolResult(call_id=call.id, content=str(error), is_error=True)
        pieces = [_piece(block) for block in result.get("content", ())]
        if "structuredContent" in result and not any(isinstance(each, str) for each in pieces):
            pieces.insert(0, encode(result["structuredContent"]).decode())
        return result_of(call, pieces, is_error=bool(result.get("isError")))


async def listed_tools(session: Any) -> AsyncIterator[McpTool]:
    if not hasattr(session, "list_tools"):
        raise ConfigError(
            f"from_mcp takes an MCP ClientSession or Client, not {type(session).__name__}."
        )
    page, cursors = _wire_form(await session.list_tools()), set()
    while True:
        for listed in page["tools"]:
            yield McpTool(session, listed)
        if not (cursor := page.get("nextCursor")) or cursor in cursors:
            return
        cursors.add(cursor)
        page = _wire_form(await _list_page(session, cursor))


async def _list_page(session: Any, cursor: str) -> Any:
    """An `mcp.Client` takes the cursor itself, and a `ClientSession` takes it inside `params`."""
    if "cursor" in inspect.signature(session.list_tools).parameters:
        return await session.list_tools(cursor=cursor)
    params = sys.modules["mcp"].types.PaginatedRequestParams(cursor=cursor)
    return await session.list_tools(params=params)


def _wire_form(value: Any) -> Json:
    """The protocol's names are the same in every version of the package, unlike its attributes."""
    return dict(value.model_dump(mode="json", by_alias=True, exclude_none=True))


def _piece(block: Json) -> str | Part:
    content = block.get("resource", block)
    media_type, data = content.get("mimeType"), content.get("data") or content.get("blob")
    if "text" in content:
        return str(content["text"])
    if not data:  # A link, which the model may ask another tool to read.
        return encode(content).decode()
    if media_type in _IMAGES:
        return Image.from_bytes(b64decode(data), media_type)
    if media_type == "application/pdf":
        return Document.from_bytes(b64decode(data), content.get("uri", "").rpartition("/")[2])
    note("dropped", what=media_type)
    return f"[The tool also returned {media_type or 'binary'} content, which cannot be shown.]"
