"""Each maker on Bedrock has its own way of asking for vectors."""

from collections.abc import Mapping

import msgspec

from svir.core.errors import UnsupportedError
from svir.core.model.completion import Completion
from svir.core.model.request import Request
from svir.core.model.values import Json
from svir.core.wire.common.fields import only_set
from svir.core.wire.encode.embedder import Embedder, answer, decoded
from svir.core.wire.encode.models.profile import Profile
from svir.core.wire.read.reader import Data


class _Vector(msgspec.Struct, gc=False, rename="camel"):
    embedding: list[float]
    input_text_token_count: int | None = None


class _ByType(msgspec.Struct, gc=False):
    vectors: list[list[float]] = msgspec.field(name="float")


class _CohereReply(msgspec.Struct, gc=False):
    embeddings: list[list[float]] | _ByType


class _NovaReply(msgspec.Struct, gc=False):
    embeddings: list[_Vector]


class _Titan(Embedder):
    most = 1

    def body(self, request: Request, texts: list[str], profile: Profile) -> Json:
        return only_set(inputText=texts[0], dimensions=request.dimensions)

    def read(self, data: Data, headers: Mapping[str, str]) -> Completion:
        reply = decoded(data, _Vector)
        return answer([reply.embedding], _tokens(headers) or reply.input_text_token_count)


class _Cohere(Embedder):
    most = 96

    def body(self, request: Request, texts: list[str], profile: Profile) -> Json:
        purpose = request.extra.get("input_type", "search_document")
        return only_set(
            texts=texts, input_type=purpose, truncate="NONE", output_dimension=request.dimensions
        )

    def read(self, data: Data, headers: Mapping[str, str]) -> Completion:
        found = decoded(data, _CohereReply).embeddings
        return answer(found.vectors if isinstance(found, _ByType) else found, _tokens(headers))


class _Nova(Embedder):
    most = 1

    def body(self, request: Request, texts: list[str], profile: Profile) -> Json:
        text = {"value": texts[0], "truncationMode": "NONE"}
        purpose = request.extra.get("embeddingPurpose", "GENERIC_INDEX")
        wanted = only_set(
            embeddingPurpose=purpose, embeddingDimension=request.dimensions, text=text
        )
        return {"taskType": "SINGLE_EMBEDDING", "singleEmbeddingParams": wanted}

    def read(self, data: Data, headers: Mapping[str, str]) -> Completion:
        return answer(
            [each.embedding for each in decoded(data, _NovaReply).embeddings], _tokens(headers)
        )


_EMBEDDERS: dict[str, type[Embedder]] = {"titan": _Titan, "cohere": _Cohere, "nova": _Nova}


def embedder_for(model: str, profile: Profile, path: str) -> Embedder:
    if profile.embedder not in _EMBEDDERS:
        raise UnsupportedError(
            f"On Bedrock, svir embeds with Titan, Nova and Cohere. "
            f"{model[:100]!r} is none of them.",
            sent=False,
        )
    embedder = _EMBEDDERS[profile.embedder]()
    embedder.path = path
    return embedder


def _tokens(headers: Mapping[str, str]) -> int | None:
    said = headers.get("x-amzn-bedrock-input-token-count", "")
    return int(said) if said.isascii() and said.isdigit() and len(said) < 16 else None
