"""What the encoders of all the wire APIs share."""

import re
import string
from base64 import b64encode
from collections import defaultdict, deque
from collections.abc import Mapping
from hashlib import sha256
from typing import Any

from svir.core.errors import Error, UnsupportedError
from svir.core.model.attachments import Attachment, Image
from svir.core.model.message import Message
from svir.core.model.parts import Part, Reasoning, Text, ToolCall
from svir.core.model.request import Request
from svir.core.model.values import Json

PDF = "application/pdf"

_ID_CHARACTERS = string.ascii_letters + string.digits


def with_extra(body: Mapping[str, Any], extra: Mapping[str, Any]) -> Json:
    merged = dict(body)
    for key, value in extra.items():
        if value is None:
            merged.pop(key, None)
        elif isinstance(value, Mapping):
            present = merged.get(key)
            merged[key] = with_extra(present if isinstance(present, Mapping) else {}, value)
        else:
            merged[key] = value
    return merged


def only_set(**fields: object) -> Json:
    return {name: value for name, value in fields.items() if value is not None}


def own_data(part: Text | Reasoning | ToolCall, api: str, provider: str) -> Mapping[str, Any]:
    """A part's opaque data if it came from this API and this provider, and otherwise nothing."""
    opaque = part.opaque
    return opaque.data if opaque and (opaque.api, opaque.provider) == (api, provider) else {}


def base64_of(attachment: Attachment) -> str:
    return b64encode(attachment.data or b"").decode()


def data_url(attachment: Attachment, media_type: str | None) -> str:
    return f"data:{media_type};base64,{base64_of(attachment)}"


def image_url(image: Image) -> str:
    return image.url or data_url(image, image.media_type)


def arguments_of(call: ToolCall) -> str:
    """Servers parse the arguments in the history, and a blank is not JSON."""
    return call.arguments if call.arguments.strip() else "{}"


def misplaced(part: Part, message: Message) -> Error:
    return UnsupportedError(
        f"A message from the {message.role} cannot hold {type(part).__name__}. Attachments belong "
        "to the user, reasoning and calls to the assistant, and results to the tool.",
        sent=False,
    )


def refuse_settings(request: Request, api: str, *names: str) -> None:
    for name in names:
        if getattr(request, name) not in (None, ()):
            raise UnsupportedError(
                f"The {api} API has no `{name}`. Leave it out; a Fallback can do so in `adapt`.",
                sent=False,
            )


def mentions_field(error: Error, field: str) -> bool:
    return re.search(rf"(?<![\w-]){field}(?![\w-])", error.server_message or "") is not None


class CallIds:
    """Maps the call ids that a server would refuse, alike on each call and on its result.

    A history always gives the same ids, so that the provider's prompt cache still matches.
    """

    def __init__(self, valid: re.Pattern[str], *, unique: bool = False) -> None:
        self._valid = valid
        self._unique = unique
        self._uses: defaultdict[str, int] = defaultdict(int)
        self._unanswered: dict[str, deque[str]] = {}
        self._answering = False

    def of_call(self, id: str) -> str:
        if self._answering:
            self._answering = False
            self._unanswered.clear()
        mapped = self._mapped(id, self._uses[id] if self._unique else 0)
        self._uses[id] += 1
        self._unanswered.setdefault(id, deque()).append(mapped)
        return mapped

    def of_result(self, id: str) -> str:
        self._answering = True
        waiting = self._unanswered.get(id)
        return waiting.popleft() if waiting else self._mapped(id, 0)

    def _mapped(self, id: str, repeat: int) -> str:
        if not repeat and self._valid.fullmatch(id):
            return id
        digest = sha256(f"{repeat} {id!a}".encode()).digest()
        return "".join(_ID_CHARACTERS[byte % len(_ID_CHARACTERS)] for byte in digest[:9])
