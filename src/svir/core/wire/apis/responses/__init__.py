"""OpenAI's Responses API, with nothing stored on the server."""

from svir.core.wire.apis.responses.decode_reply import ResponsesReader
from svir.core.wire.apis.responses.encode_request import ResponsesEncoder
from svir.core.wire.encode.api import Api, Outgoing
from svir.core.wire.encode.fit.fitting import Fitting


class Responses(Api):
    name = ResponsesEncoder.api
    path = "/responses"
    reader = ResponsesReader

    def write(self, fitting: Fitting) -> Outgoing:
        return ResponsesEncoder(fitting).outgoing(self.path)
