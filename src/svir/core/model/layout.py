"""Packs several blocks of text into one of svir's fields, such as `system`, and unpacks them.

A block may carry details, such as a cache mark. The layout records those and each block's length,
but no text, so a layer that rewrites the field cannot be undone by it.
"""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any
from zlib import crc32

import msgspec

from svir.core.model.values import Json

TextBlock = tuple[str, Json]

_SEPARATOR = "\n\n"


class _Layout(msgspec.Struct):
    checksum: int
    blocks: list[tuple[int, dict[str, dict[str, Any]]]]


def pack(blocks: Sequence[TextBlock]) -> tuple[str, Json | None]:
    """Return the joined text and its layout, which is None if no block has details."""
    text = _SEPARATOR.join([text for text, _ in blocks])
    if not any(details for _, details in blocks):
        return text, None
    lengths = [[len(text), details] for text, details in blocks]
    return text, {"checksum": _checksum(text), "blocks": lengths}


def unpack(text: str, stored: object) -> list[TextBlock]:
    """Return the blocks of a text. One that has changed is one block with the details of all."""
    if stored is not None:
        with suppress(msgspec.ValidationError):
            return _split(text, msgspec.convert(stored, _Layout))
    return [(text, {})]


def with_text(blocks: Sequence[TextBlock], text: str) -> list[TextBlock]:
    """Divide a rewritten text as its original was divided, so that cache marks keep their places.

    The borders are found by counting lines. If lines were added or removed, the result is one
    block with the details of all.
    """
    lines, start = text.split("\n"), 0
    moved: list[TextBlock] = []
    for original, details in blocks:
        end = start + original.count("\n") + 1
        moved.append(("\n".join(lines[start:end]), details))
        start = end + 1
    if _SEPARATOR.join([each for each, _ in moved]) == text:
        return moved
    return [(text, {key: value for _, details in blocks for key, value in details.items()})]


def _split(text: str, layout: _Layout) -> list[TextBlock]:
    size = sum(length + len(_SEPARATOR) for length, _ in layout.blocks) - len(_SEPARATOR)
    if (size, layout.checksum) != (len(text), _checksum(text)):
        return [(text, {key: value for _, each in layout.blocks for key, value in each.items()})]
    blocks: list[TextBlock] = []
    start = 0
    for length, details in layout.blocks:
        blocks.append((text[start : start + length], details))
        start += length + len(_SEPARATOR)
    return blocks


def _checksum(text: str) -> int:
    return crc32(text.encode(errors="replace"))
