"""The APIs that svir can serve as well as call: each one's route, request decoder and writer."""

from dataclasses import dataclass

from svir.core.wire.apis.chat.decode_request import ChatDecoder
from svir.core.wire.apis.chat.encode_reply import ChatWriter
from svir.core.wire.apis.messages.decode_request import MessagesDecoder
from svir.core.wire.apis.messages.encode_reply import MessagesWriter
from svir.core.wire.apis.responses.decode_request import ResponsesDecoder
from svir.core.wire.apis.responses.encode_reply import ResponsesWriter
from svir.core.wire.serve.decoder import Decoder
from svir.core.wire.serve.writer import Writer


@dataclass(frozen=True, slots=True)
class Served:
    decoder: type[Decoder]
    writer: type[Writer]


ROUTES = {
    "/chat/completions": Served(ChatDecoder, ChatWriter),
    "/messages": Served(MessagesDecoder, MessagesWriter),
    "/responses": Served(ResponsesDecoder, ResponsesWriter),
}
