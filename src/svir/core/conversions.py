"""What `Request.from_wire`, `to_wire` and `rewrite_text` do."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import msgspec

from svir.core.errors import ConfigError, InvalidDataError, UnsupportedError
from svir.core.model.limits import Limits
from svir.core.model.request import Request
from svir.core.model.rewriting import Rewriter
from svir.core.model.stored import encode
from svir.core.model.values import Json
from svir.core.transport.files import text_of, with_attachments_loaded
from svir.core.wire.apis.chat import Chat
from svir.core.wire.apis.chat.decode_request import ChatDecoder
from svir.core.wire.apis.messages import Messages
from svir.core.wire.apis.messages.decode_request import MessagesDecoder
from svir.core.wire.apis.responses import Responses
from svir.core.wire.apis.responses.decode_request import ResponsesDecoder
from svir.core.wire.encode.api import Api, Target
from svir.core.wire.serve.decoder import Decoder, Screen
from svir.core.wire.serve.node import Node

MAX_BODY_BYTES = 64 * 1024 * 1024

_CODECS: dict[str, tuple[Api, type[Decoder]]] = {
    "chat": (Chat(include_usage=False), ChatDecoder),
    "messages": (Messages(), MessagesDecoder),
    "responses": (Responses(), ResponsesDecoder),
}


def from_wire(api: str, body: object) -> Request:
    return decode_request(_codec(api)[1](parse_body(body, MAX_BODY_BYTES), Screen()))


def parse_body(body: object, limit: int) -> Node:
    """A copy that the decoders may take apart."""
    try:
        if not isinstance(body, str | bytes | bytearray):
            body = msgspec.json.encode(body, enc_hook=_plain)
        data = body.encode() if isinstance(body, str) else body
        if len(data) > limit:
            raise InvalidDataError(f"The body is over {limit >> 20} MiB.", sent=False)
        return Node(msgspec.json.decode(data.removeprefix(b"\xef\xbb\xbf")))
    except RecursionError:
        raise InvalidDataError("The body is nested too deeply.", sent=False) from None
    except (ValueError, TypeError, msgspec.MsgspecError) as error:
        raise InvalidDataError(f"The body is not JSON: {error}", sent=False) from None


def decode_request(decoder: Decoder, **private: Any) -> Request:
    try:
        return decoder.request(**private)
    except (ConfigError, RecursionError) as error:
        cause = error if isinstance(error, ConfigError) else "It is nested too deeply."
        raise InvalidDataError(f"The body is not a request. {cause}", sent=False) from None


def to_wire(request: Request, api: str) -> Json:
    wire, _ = _codec(api)
    if request.operation != "chat":
        raise UnsupportedError("Only a chat request has a body on these APIs.", sent=False)
    loaded = with_attachments_loaded(request, Limits().attachment_bytes)
    outgoing = wire.encode(loaded, Target(provider=wire.maker, host=None), frozenset())
    outgoing.note_what_was_dropped()
    body: Json = msgspec.json.decode(encode(outgoing.body))
    body.pop("stream", None)  # That is for whoever sends it to say.
    return body


def rewrite_text(request: Request, function: Callable[[str], str]) -> Request:
    return Rewriter(function, partial(text_of, limit=Limits().attachment_bytes)).request(request)


def _codec(api: str) -> tuple[Api, type[Decoder]]:
    if api not in tuple(_CODECS):
        raise ConfigError(f"api is 'chat', 'messages' or 'responses', not {api!r:.40}.")
    return _CODECS[api]


def _plain(value: Any) -> object:
    """An application's list of messages often holds the SDK's own objects."""
    if hasattr(value, "model_dump"):
        return value.model_dump(mode="json", by_alias=True, exclude_unset=True, warnings=False)
    if isinstance(value, Mapping):
        return dict(value)
    raise TypeError(f"it holds a {type(value).__name__}")
