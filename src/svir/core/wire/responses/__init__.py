"""OpenAI's Responses API, with nothing stored on the server."""

import re

from svir.core.errors import Error
from svir.core.model.request import Request
from svir.core.model.values import Json
from svir.core.wire.api import Api, Target
from svir.core.wire.responses.decode_reply import ResponsesReader
from svir.core.wire.responses.encode_request import NAME, encode

_ENCRYPTED_REASONING = "reasoning.encrypted_content"
# "include" is also an everyday verb, as in "the input must include the word json".
_NAMES_INCLUDE = re.compile(
    rf"(?<!must )(?<!not )(?<!to )(?<!should )(?<!please )\binclude\b|{_ENCRYPTED_REASONING}",
    re.IGNORECASE,
)


class Responses(Api):
    name = NAME
    path = "/responses"
    reader = ResponsesReader

    def encode(self, request: Request, target: Target, avoid: frozenset[str]) -> Json:
        body = encode(request, target)
        return body if "include" in avoid else body | {"include": [_ENCRYPTED_REASONING]}

    def refused(self, error: Error, request: Request, target: Target) -> frozenset[str]:
        named = _NAMES_INCLUDE.search(error.server_message or "")
        return frozenset(["include"] if named and "include" not in request.extra else [])
