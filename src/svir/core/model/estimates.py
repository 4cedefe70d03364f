"""Tokens, where no server has counted them."""

from svir.core.model.attachments import Document, Image, TextFile
from svir.core.model.events import Event, ToolCallDelta
from svir.core.model.parts import Native, Part, ToolCall, ToolResult, data_of, with_attachments
from svir.core.model.request import Request
from svir.core.model.schema import Schema
from svir.core.model.stored import encode

CHARACTERS_PER_TOKEN = 4

_TOKENS_PER_IMAGE = 1600
_BYTES_PER_TOKEN_OF_A_PDF = 25
_TOKENS_PER_TURN = 4


def text_tokens(request: Request) -> int:
    parts = (part for message in request.messages for part in message.parts)
    return (len(request.system or "") + sum(map(_characters, parts))) // CHARACTERS_PER_TOKEN


def input_tokens(request: Request) -> int:
    """Tools, schemas, attachments and opaque data count too. A file's path counts as one image."""
    tokens = text_tokens(request) + _TOKENS_PER_TURN * len(request.messages)
    size = sum(len(t.name) + len(t.description) + len(encode(t.schema)) for t in request.tools)
    size += sum(map(_opaque_size, (request, *request.tools, *request.messages)))
    if isinstance(request.response_format, Schema):
        size += len(encode(request.response_format.schema))
    for message in request.messages:
        for part in with_attachments(message.parts):
            size += _opaque_size(part)
            if isinstance(part, Native):
                size += len(encode(part.data))
            elif isinstance(part, TextFile) and part.data is not None:
                size += len(part.data)
            elif isinstance(part, Document) and part.data is not None:
                tokens += max(len(part.data) // _BYTES_PER_TOKEN_OF_A_PDF, _TOKENS_PER_IMAGE)
            elif isinstance(part, Image | Document | TextFile):
                tokens += _TOKENS_PER_IMAGE
    return max(tokens + size // CHARACTERS_PER_TOKEN, 1)


def _opaque_size(holder: object) -> int:
    return len(encode(data)) if (data := data_of(holder)) else 0


def _characters(part: Part) -> int:
    if isinstance(part, ToolCall):
        return len(part.arguments)
    return len(part.content if isinstance(part, ToolResult) else getattr(part, "text", ""))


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
