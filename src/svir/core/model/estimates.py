"""Estimates of tokens, for when no server has counted them."""

from collections.abc import Mapping
from typing import Any

from svir.core.model.attachments import Attachment, Document, TextFile
from svir.core.model.events import Event, ToolCallDelta
from svir.core.model.parts import (
    PASSTHROUGH,
    Native,
    Opaque,
    Part,
    Reasoning,
    Text,
    ToolCall,
    ToolResult,
    data_of,
)
from svir.core.model.request import Request
from svir.core.model.schema import Schema
from svir.core.model.stored import encode
from svir.core.model.tool import Tool

CHARACTERS_PER_TOKEN = 4

_TOKENS_PER_IMAGE = 1600
_BYTES_PER_TOKEN_OF_A_PDF = 25
_TOKENS_PER_TURN = 4
_LONGEST_USUAL_ID = 64
_SMALLEST_INLINE_FILE = 1000
_PDF = "application/pdf"
# Passthrough fields and keys of opaque data that the model does not read. Any other may hold text.
_UNREAD = frozenset({
    "cache_control", "prompt_cache_key", "prompt_cache_retention", "prompt_cache_options",
    "prompt_cache_breakpoint", "metadata", "user", "safety_identifier", "service_tier", "include",
    "thinking", "logit_bias", "stream_options", "id", "call_id", "field", "refusal", "custom",
})  # fmt: skip


def input_tokens(request: Request) -> int:
    """Estimate all that the model reads. A file given by its path counts as one image."""
    size = _Size(request)
    tokens = size.characters // CHARACTERS_PER_TOKEN + size.file_tokens
    return max(tokens + _TOKENS_PER_TURN * len(request.messages), min(size.characters, 1))


def text_tokens(request: Request) -> int:
    """Estimate the same without images, PDFs, files given by path, and the tokens for each turn."""
    return _Size(request).characters // CHARACTERS_PER_TOKEN


class _Size:
    """The characters of a request, and the tokens of its images and PDFs."""

    __slots__ = ("characters", "file_tokens")

    def __init__(self, request: Request) -> None:
        self.file_tokens = 0
        characters = len(request.system or "") + _opaque_size(request.opaque)
        if request.extra:
            characters += _fields_size(request.extra)
        if isinstance(request.response_format, Schema):
            characters += len(encode(request.response_format.schema))
        previous = None
        for tool in request.tools:
            characters += _tool_size(tool)
            if tool.opaque and (namespace := tool.opaque.data.get("namespace")) is not previous:
                characters += len(encode(namespace)) if namespace and namespace != previous else 0
                previous = namespace
        for message in request.messages:
            if message.opaque is not None:
                characters += _opaque_size(message.opaque)
            for part in message.parts:
                if type(part) is Text and part.opaque is None and not part.citations:
                    characters += len(part.text)
                else:
                    characters += self._part(part)
        self.characters = characters

    def _part(self, part: Part) -> int:
        opaque = getattr(part, "opaque", None)
        size = 0 if opaque is None else _opaque_size(opaque)
        if isinstance(part, ToolCall):
            size += len(part.id) if len(part.id) > _LONGEST_USUAL_ID else 0
            return size + len(part.name) + len(part.arguments)
        if isinstance(part, ToolResult):
            size += sum(map(self._part, part.attachments)) if part.attachments else 0
            return size + len(part.content)
        if isinstance(part, Text):
            for each in part.citations:
                said = len(each.title or "") + len(each.quote or "")
                size += max(said, len(encode(data_of(each))))
            return size + len(part.text)
        if isinstance(part, Reasoning):  # Its signed data is another form of the same thoughts.
            return max(size, len(part.text))
        if isinstance(part, Native):
            size = len(encode(part.data))
            return size - self._inline_files(part.data) if size > _SMALLEST_INLINE_FILE else size
        if isinstance(part, TextFile) and part.data is not None:
            size += len(part.data)
        elif isinstance(part, Attachment):
            self._add_file(len(part.data or b"") if isinstance(part, Document) else 0)
        return size + len(getattr(part, "name", ""))

    def _inline_files(self, value: Any) -> int:
        """Count the images and PDFs in a native part as files, and return their base64's length."""
        if isinstance(value, list):
            return sum([self._inline_files(each) for each in value if each])
        if not isinstance(value, dict):
            return 0
        length = 0
        for name, item in value.items():
            if not isinstance(item, str):
                length += self._inline_files(item) if item else 0
            elif len(item) > _SMALLEST_INLINE_FILE:
                media_type = _media_type(name, item, value)
                if media_type.startswith(("image/", _PDF)):
                    self._add_file(len(item) * 3 // 4 if media_type.startswith(_PDF) else 0)
                    length += len(item)
        return length

    def _add_file(self, bytes_of_pdf: int) -> None:
        self.file_tokens += max(bytes_of_pdf // _BYTES_PER_TOKEN_OF_A_PDF, _TOKENS_PER_IMAGE)


def _media_type(name: str, text: str, owner: Mapping[str, Any]) -> str:
    """Return the media type of a field that holds a file in base64, or "" for any other field."""
    kind = owner.get("type")
    if name in ("url", "image_url", "document_url", "file_data") and text.startswith("data:"):
        return text[5:40]
    if name == "data" and kind in (None, "base64"):
        media_type = owner.get("media_type") or owner.get("mimeType")
        return media_type if isinstance(media_type, str) else ""
    return "image/" if (name, kind) == ("result", "image_generation_call") else ""


def _tool_size(tool: Tool) -> int:
    size = len(tool.name) + len(tool.description) + len(encode(tool.schema))
    if tool.opaque is None:
        return size
    data = tool.opaque.data
    if definition := data.get("native") or data.get("custom"):  # It repeats the tool's own fields.
        return max(size, len(encode(definition)))
    return size + _fields_size(data.get(PASSTHROUGH))


def _opaque_size(opaque: Opaque | None) -> int:
    size = 0
    for key, value in opaque.data.items() if opaque else ():
        if key in (PASSTHROUGH, "item_members"):
            size += _fields_size(value)
        elif key == "layout" and isinstance(value, dict):
            size += _layout_size(value.get("blocks"))
        elif key not in _UNREAD:
            size += _value_size(value)
    return size


def _layout_size(blocks: object) -> int:
    """Measure the passthrough fields of a text's blocks, such as the name of a system turn."""
    size = 0
    for block in blocks if isinstance(blocks, list) else ():
        match block:
            case [_, dict(details)]:
                size += sum(map(_fields_size, details.values()))
    return size


def _fields_size(fields: object) -> int:
    if not isinstance(fields, dict):
        return 0
    return sum([_value_size(value) for name, value in fields.items() if name not in _UNREAD])


def _value_size(value: object) -> int:
    if isinstance(value, str):
        return len(value)
    return len(encode(value)) if isinstance(value, dict | list) else 0


class Received:
    """The size of an answer so far. A piece is at least one token, however short."""

    def __init__(self) -> None:
        self._pieces = self._characters = 0

    def add(self, event: Event) -> None:
        text = event.arguments if isinstance(event, ToolCallDelta) else getattr(event, "text", "")
        self._pieces += bool(text)
        self._characters += len(text)

    @property
    def tokens(self) -> int:
        return max(self._pieces, self._characters // CHARACTERS_PER_TOKEN)
