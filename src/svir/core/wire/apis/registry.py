"""The APIs that svir can serve as well as call."""

from dataclasses import dataclass

from svir.core.errors import ConfigError
from svir.core.wire.apis.chat import Chat
from svir.core.wire.apis.chat.decode_request import ChatDecoder
from svir.core.wire.apis.chat.encode_reply import ChatWriter
from svir.core.wire.apis.messages import Messages
from svir.core.wire.apis.messages.decode_request import MessagesDecoder
from svir.core.wire.apis.messages.encode_reply import MessagesWriter
from svir.core.wire.apis.responses import Responses
from svir.core.wire.apis.responses.decode_request import ResponsesDecoder
from svir.core.wire.apis.responses.encode_reply import ResponsesWriter
from svir.core.wire.encode.api import Api
from svir.core.wire.serve.decoder import Decoder
from svir.core.wire.serve.writer import Writer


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
}


def served_api(name: str) -> ServedApi:
    if name not in tuple(SERVED):
        raise ConfigError(f"api is 'chat', 'messages' or 'responses', not {name!r:.40}.")
    return SERVED[name]
