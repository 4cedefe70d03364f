"""Whether a request is too much work to encode on the event loop."""

from operator import attrgetter

from msgspec import json

from svir.core.model.attachments import Attachment
from svir.core.model.message import parts_of
from svir.core.model.parts import Native, Text, ToolCall, ToolResult
from svir.core.model.request import Request
from svir.core.model.schema import Schema

# Work is counted in items: turns, parts, tools and JSON objects. This many take some tens of
# milliseconds at worst, and are more than a coding agent's tools and some hundreds of its turns.
_MOST_ITEMS = 2000
_TEXT_IN_AN_ITEM = 2048
_ARGUMENTS_IN_AN_ITEM = 64  # Arguments that are not valid JSON are read by Python code.
_FIELDS_IN_AN_ITEM = 4
_PARTS, _OPAQUE = attrgetter("parts"), attrgetter("opaque")


def needs_a_thread(request: Request) -> bool:
    """Whether the request is large, or has attachments, which may have to be read from files."""
    messages = request.messages
    items = len(messages) + len(request.tools) + len(request.stop)
    if items > _MOST_ITEMS or (items := items + sum(map(len, map(_PARTS, messages)))) > _MOST_ITEMS:
        return True
    text, arguments = len(request.system or ""), 0
    opaque = [request.opaque, *map(_OPAQUE, request.tools), *map(_OPAQUE, messages)]
    objects: list[object] = [tool.schema for tool in request.tools]
    for part in parts_of(messages):
        if type(part) is Text:
            text += len(part.text)
            items += len(part.citations)
        elif type(part) is ToolCall:
            arguments += len(part.arguments)
        elif type(part) is ToolResult and not part.attachments:
            text += len(part.content)
        elif isinstance(part, Attachment | ToolResult):
            return True
        elif isinstance(part, Native):
            objects.append(part.data)
        opaque.append(getattr(part, "opaque", None))
    if isinstance(request.response_format, Schema):
        objects.append(request.response_format.schema)
    items += text // _TEXT_IN_AN_ITEM + arguments // _ARGUMENTS_IN_AN_ITEM
    # One at a time, since many tools may share one large object.
    for each in objects + [each.data for each in filter(None, opaque)]:
        if (items := items + _items_in(each)) > _MOST_ITEMS:
            return True
    return items > _MOST_ITEMS


def _items_in(value: object) -> int:
    try:
        written = json.encode(value)
    except UnicodeEncodeError:  # The encoder names this fault.
        return 0
    fields = written.count(b",") // _FIELDS_IN_AN_ITEM
    return written.count(b"{") + fields + len(written) // _TEXT_IN_AN_ITEM
