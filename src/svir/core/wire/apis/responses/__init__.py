"""OpenAI's Responses API, with nothing stored on the server."""

import re

from svir.core.errors import Error
from svir.core.model.request import Request
from svir.core.wire.apis.responses.decode_reply import ResponsesReader
from svir.core.wire.apis.responses.encode_request import ENCRYPTED_REASONING, ResponsesEncoder
from svir.core.wire.encode.api import Api, Outgoing, Target

# "include" is also an everyday verb, as in "the input must include the word json".
_NAMES_INCLUDE = re.compile(
    rf"(?<!must )(?<!not )(?<!to )(?<!should )(?<!please )\binclude\b|{ENCRYPTED_REASONING}",
    re.IGNORECASE,
)


class Responses(Api):
    name = ResponsesEncoder.api
    path = "/responses"
    reader = ResponsesReader

    def encode(self, request: Request, target: Target, avoid: frozenset[str]) -> Outgoing:
        return ResponsesEncoder(request, target, avoid).outgoing(self.path)

    def refused(
        self, error: Error, request: Request, target: Target, avoid: frozenset[str]
    ) -> frozenset[str]:
        if _NAMES_INCLUDE.search(error.server_message or "") and "include" not in request.extra:
            return frozenset(["include"])
        return super().refused(error, request, target, avoid)
