"""A prompt as a chain of hashes, which two prompts share for as long as they are equal."""

from collections.abc import Iterator
from typing import NamedTuple
from zlib import crc32

import msgspec

from svir import Document, Image, Native, Part, Request, Text, TextFile, ToolCall, ToolResult

_BLOCK_CHARACTERS = 2048
_MAX_BLOCKS = 512  # This bounds the time and the memory that one request can take.
_SAMPLED_BYTES = 1024

_ENCODER = msgspec.json.Encoder(enc_hook=str)


class Blocks(NamedTuple):
    hashes: list[int]  # Each covers the prompt from its start to the end of one block.
    ends: list[int]  # The length of the prompt up to each of those points.


def blocks_of(request: Request) -> Blocks:
    """Hash the prompt in blocks. A block also ends where a part does, so new turns change none."""
    # A CRC is six times as fast as a cryptographic hash, and a collision costs only a cache miss.
    running = length = 0
    hashes: list[int] = []
    ends: list[int] = []
    for role, content in _contents(request):
        running = crc32(role.encode(), running)
        for start in range(0, len(content), _BLOCK_CHARACTERS):
            block = content[start : start + _BLOCK_CHARACTERS]
            data = block.encode("utf-8", "surrogatepass") if isinstance(block, str) else block
            running = crc32(data, running)
            length += len(block)
            hashes.append(running)
            ends.append(length)
            if len(hashes) == _MAX_BLOCKS:
                return Blocks(hashes, ends)
    return Blocks(hashes, ends)


def _contents(request: Request) -> Iterator[tuple[str, str | bytes]]:
    """Yield what the model reads, in order. Opaque data, which holds cache marks, is left out."""
    if request.tools:
        yield "tools", _to_json([(t.name, t.description, t.schema) for t in request.tools])
    if request.system:
        yield "system", request.system
    for message in request.messages:
        for part in message.parts:
            if content := _content_of(part):
                yield message.role, content
            if isinstance(part, ToolResult):
                yield from ((message.role, _content_of(each)) for each in part.attachments)


def _content_of(part: Part) -> str | bytes:
    """Return a part's content. Reasoning has none here, as callers drop it from earlier turns."""
    if isinstance(part, Text):
        return part.text
    if isinstance(part, ToolResult):
        return part.content
    if isinstance(part, ToolCall):
        return f"{part.id} {part.name} {part.arguments}"
    if isinstance(part, TextFile):
        return part.data or part.path or ""
    if isinstance(part, Image | Document):
        url = part.url if isinstance(part, Image) else None
        return _sample(part.data or part.path or url or "")
    if isinstance(part, Native) and "cachePoint" not in part.data:
        return _to_json({name: each for name, each in part.data.items() if name != "cache_control"})
    return ""


def _to_json(value: object) -> str | bytes:
    try:
        return _ENCODER.encode(value)  # It writes floats ten times as fast as `json` does.
    except (TypeError, ValueError):  # Such as half of a surrogate pair, which UTF-8 cannot hold.
        return ascii(value)


def _sample(content: str | bytes) -> str:
    """Reduce an image or a PDF to its length and an even sample, since it is cached whole."""
    return f"{len(content)} {content[:: len(content) // _SAMPLED_BYTES + 1]!r}"
