"""Whether a request is too much work to encode on the event loop."""

from msgspec import json

from svir.core.model.attachments import Attachment
from svir.core.model.parts import Native, Text, ToolCall, ToolResult, data_of
from svir.core.model.request import Request
from svir.core.model.schema import Schema

# Work is counted in bytes of JSON that Python code walks. This much takes some tens of
# milliseconds at worst, and is more than a coding agent's tools and an hour of its turns.
_MOST_ON_THE_LOOP = 256 * 1024
_FOR_EACH_ITEM = 64
_TEXT_IS_CHEAPER_BY = 16


def needs_a_thread(request: Request) -> bool:
    """Whether the request is large, or has attachments, which may have to be read from files."""
    items = len(request.messages) + len(request.tools) + len(request.stop)
    room = _MOST_ON_THE_LOOP - _FOR_EACH_ITEM * items
    if room < 0:
        return True
    texts = len(request.system or "")
    walked: list[object] = [tool.schema for tool in request.tools]
    if isinstance(request.response_format, Schema):
        walked.append(request.response_format.schema)
    walked += filter(None, map(data_of, (request, *request.tools, *request.messages)))
    for message in request.messages:
        if (room := room - _FOR_EACH_ITEM * len(message.parts)) < 0:
            return True
        for part in message.parts:
            if type(part) is Text:
                texts += len(part.text)
                room -= _FOR_EACH_ITEM * len(part.citations)
            elif isinstance(part, ToolResult):
                if part.attachments:
                    return True
                texts += len(part.content)
            elif isinstance(part, ToolCall):
                room -= len(part.arguments)
            elif isinstance(part, Native):
                walked.append(part.data)
            elif isinstance(part, Attachment):
                return True
            if opaque := getattr(part, "opaque", None):
                walked.append(opaque.data)
    room -= texts // _TEXT_IS_CHEAPER_BY
    try:
        # One at a time, since many tools may share one large object.
        return room < 0 or any((room := room - len(json.encode(each))) < 0 for each in walked)
    except UnicodeEncodeError:  # The encoder names this fault.
        return True
