"""What `Request.from_wire`, `to_wire`, `rewrite_text` and `estimate_tokens` do."""

from collections.abc import Callable
from functools import partial

import msgspec

from svir.core.errors import UnsupportedError
from svir.core.model import estimates
from svir.core.model.limits import Limits
from svir.core.model.request import Request
from svir.core.model.rewriting import Rewriter
from svir.core.model.stored import encode
from svir.core.model.values import Json
from svir.core.transport.files import text_of, with_attachments_loaded
from svir.core.wire.apis.registry import called_api, served_api
from svir.core.wire.encode.api import Target
from svir.core.wire.serve.body import decode_request, parse_body
from svir.core.wire.serve.decoder import Screen

MAX_BODY_BYTES = 64 * 1024 * 1024


def from_wire(api: str, body: object) -> Request:
    return decode_request(served_api(api).decoder(parse_body(body, MAX_BODY_BYTES), Screen()))


def to_wire(request: Request, api: str) -> Json:
    wire = called_api(api)
    if request.operation != "chat":
        raise UnsupportedError("Only a chat request has a body on these APIs.", sent=False)
    loaded = with_attachments_loaded(request, Limits().attachment_bytes)
    outgoing = wire.encode(loaded, Target(provider=wire.maker, host=None), frozenset())
    outgoing.note_what_was_dropped()
    body: Json = msgspec.json.decode(encode(outgoing.body))
    body.pop("stream", None)  # That is for whoever sends it to say.
    # Gemini has the model in its URL, and `from_wire` needs it to read the body back.
    return {"model": request.model} | body if api == "gemini" else body


def rewrite_text(request: Request, function: Callable[[str], str]) -> Request:
    return Rewriter(function, partial(text_of, limit=Limits().attachment_bytes)).request(request)


def estimate_tokens(request: Request, *, text_only: bool) -> int:
    return estimates.text_tokens(request) if text_only else estimates.input_tokens(request)
