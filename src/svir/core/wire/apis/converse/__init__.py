"""Amazon Bedrock's ConverseStream."""

import re
from collections.abc import Mapping
from typing import ClassVar

from svir.core.wire.apis.converse.decode_reply import ConverseReader
from svir.core.wire.apis.converse.embedders import embedder_for
from svir.core.wire.apis.converse.encode_request import ConverseEncoder
from svir.core.wire.encode.api import Api, Outgoing, Target, path_segment
from svir.core.wire.encode.embedder import Embedder
from svir.core.wire.encode.fit.fitting import Fitting
from svir.core.wire.read.listings import Listing

_PASTED = re.compile(r"/model(/[^/]+/(converse|invoke)[\w-]*)?$")


class Converse(Api):
    name = ConverseEncoder.api
    path = "/model"
    reader = ConverseReader

    maker = "aws.bedrock"
    key_variables = ("AWS_BEARER_TOKEN_BEDROCK",)
    header_variables: ClassVar[Mapping[str, str]] = {}

    def write(self, fitting: Fitting) -> Outgoing:
        method = "converse-stream" if fitting.streams else "converse"
        path = f"/model/{path_segment(fitting.request.model)}/{method}"
        return ConverseEncoder(fitting).outgoing(path)

    def embedder(self, model: str, target: Target) -> Embedder:
        path = f"/model/{path_segment(model)}/invoke"
        return embedder_for(model, self.profile(target, model), path)

    def base_path(self, path: str, target: Target) -> str:
        return _PASTED.sub("", path)

    def headers(self, target: Target) -> dict[str, str]:
        return {"accept": "application/vnd.amazon.eventstream, application/json"}

    def listings(self, base: str, target: Target) -> list[Listing]:
        control = base.replace("://bedrock-runtime", "://bedrock")
        pages = ("nextToken", "nextToken")
        return [
            Listing(f"{control}/foundation-models", "modelSummaries", "modelId", pages),
            Listing(
                f"{control}/inference-profiles",
                "inferenceProfileSummaries",
                "inferenceProfileId",
                pages,
            ),
        ]
