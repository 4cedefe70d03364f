"""Cutting the middle out of long texts, until a request fits."""

from bisect import bisect_left
from collections.abc import Callable
from dataclasses import replace

from svir import Message, Part, Request, Text, TextFile, ToolCall, ToolResult

Shorten = Callable[[Part, int], Part]
"""Returns a part whose texts keep at most so many of their characters."""


def shortened(request: Request, limit: int, shorten: Shorten) -> Request | None:
    """The request with its longest texts cut just enough to fit, or None if no cut is enough."""

    def keeping(characters: int) -> Request:
        messages = [_with_parts(each, shorten, characters) for each in request.messages]
        return request.replace(messages=messages)

    def is_over(characters: int) -> bool:
        return keeping(characters).estimate_tokens() > limit

    if is_over(0):
        return None
    # No estimate takes more than a few characters for a token, so a longer text cannot fit.
    return keeping(bisect_left(range(8 * limit), True, lo=1, key=is_over) - 1)


def shorten_result(part: Part, characters: int) -> Part:
    """Shorten a tool result and the text files that it holds. Leave any other part alone."""
    if not isinstance(part, ToolResult):
        return part
    attachments = [shorten_any(each, characters) for each in part.attachments]
    content = without_middle(part.content, characters)
    return replace(part, content=content, attachments=tuple(attachments))


def shorten_any(part: Part, characters: int) -> Part:
    """Shorten any part that is plain text. Reasoning may be signed, so it is left alone."""
    if isinstance(part, Text) and len(part.text) > characters:
        return Text(without_middle(part.text, characters))
    if isinstance(part, ToolCall):
        return replace(part, arguments=without_middle(part.arguments, characters))
    if isinstance(part, TextFile) and part.data and len(part.data) > characters:
        text = without_middle(part.data.decode(part.encoding, "replace"), characters)
        return replace(part, data=text.encode(), encoding="utf-8-sig")
    return shorten_result(part, characters)


def without_middle(text: str, characters: int) -> str:
    """The first and last of a text's characters, with a marker for the rest."""
    marker = f"\n[... {len(text) - characters} characters were cut here ...]\n"
    if len(text) <= characters + len(marker):
        return text
    return text[: characters - characters // 2] + marker + text[len(text) - characters // 2 :]


def _with_parts(message: Message, shorten: Shorten, characters: int) -> Message:
    return replace(message, parts=[shorten(part, characters) for part in message.parts])
