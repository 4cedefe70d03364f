"""The wire APIs by name: those that svir can serve, and those that it can only call."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TypeVar

from svir.core.errors import ConfigError
from svir.core.wire.apis.chat import Chat
from svir.core.wire.apis.chat.decode_request import ChatDecoder
from svir.core.wire.apis.chat.encode_reply import ChatWriter
from svir.core.wire.apis.converse import Converse
from svir.core.wire.apis.gemini import Gemini
from svir.core.wire.apis.gemini.decode_request import GeminiDecoder
from svir.core.wire.apis.gemini.encode_reply import GeminiWriter
from svir.core.wire.apis.messages import Messages
from svir.core.wire.apis.messages.decode_request import MessagesDecoder
from svir.core.wire.apis.messages.encode_reply import MessagesWriter
from svir.core.wire.apis.responses import Responses
from svir.core.wire.apis.responses.decode_request import ResponsesDecoder
from svir.core.wire.apis.responses.encode_reply import ResponsesWriter
from svir.core.wire.encode.api import Api
from svir.core.wire.serve.decoder import Decoder
from svir.core.wire.serve.writer import Writer

T = TypeVar("T")


@dataclass(frozen=True, slots=True)
class ServedApi:
    """One wire API in both directions: its encoder, its request decoder and its reply writer."""

    api: Api
    decoder: type[Decoder]
    writer: type[Writer]


SERVED = {
    "chat": ServedApi(Chat(include_usage=False), ChatDecoder, ChatWriter),
    "messages": ServedApi(Messages(), MessagesDecoder, MessagesWriter),
    "responses": ServedApi(Responses(), ResponsesDecoder, ResponsesWriter),
    "gemini": ServedApi(Gemini(), GeminiDecoder, GeminiWriter),
}
_CALLED: dict[str, Api] = {name: each.api for name, each in SERVED.items()} | {
    "converse": Converse()
}


def served_api(name: str) -> ServedApi:
    return _one_of(SERVED, name)


def called_api(name: str) -> Api:
    return _one_of(_CALLED, name)


def _one_of(apis: Mapping[str, T], name: str) -> T:
    if not isinstance(name, str) or name not in apis:
        *others, last = map(repr, apis)
        raise ConfigError(f"api is {', '.join(others)} or {last}, not {name!r:.40}.")
    return apis[name]
