"""The APIs that svir can serve as well as call: each one's route, request decoder and writer."""

from collections.abc import Iterable
from dataclasses import dataclass

from svir.core.model.listing import Model
from svir.core.model.values import Json
from svir.core.wire.chat.decode_request import ChatDecoder
from svir.core.wire.chat.encode_reply import ChatWriter
from svir.core.wire.decoding import Decoder
from svir.core.wire.messages.decode_request import MessagesDecoder
from svir.core.wire.messages.encode_reply import MessagesWriter
from svir.core.wire.responses.decode_request import ResponsesDecoder
from svir.core.wire.responses.encode_reply import ResponsesWriter
from svir.core.wire.writer import Writer


@dataclass(frozen=True, slots=True)
class Served:
    decoder: type[Decoder]
    writer: type[Writer]


ROUTES = {
    "/chat/completions": Served(ChatDecoder, ChatWriter),
    "/messages": Served(MessagesDecoder, MessagesWriter),
    "/responses": Served(ResponsesDecoder, ResponsesWriter),
}


def list_of_models(models: Iterable[Model]) -> Json:
    """It has the members of both OpenAI's list and Anthropic's."""
    openai = {"object": "model", "created": 0, "owned_by": "svir"}
    anthropic = {"type": "model", "created_at": "1970-01-01T00:00:00Z"}
    data = [
        {"id": m.id, "display_name": m.id, "max_input_tokens": m.context_length}
        | openai
        | anthropic
        for m in models
    ]
    first, last = (data[0]["id"], data[-1]["id"]) if data else (None, None)
    return {"object": "list", "data": data, "has_more": False, "first_id": first, "last_id": last}
