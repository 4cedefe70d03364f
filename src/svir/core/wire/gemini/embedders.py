"""Google's three ways of asking for vectors."""

from collections.abc import Mapping
from typing import Any

import msgspec

from svir.core.model.completion import Completion
from svir.core.model.request import Request
from svir.core.model.values import Json
from svir.core.wire.embedding import Embedder, answer, decoded
from svir.core.wire.encoding import only_set
from svir.core.wire.reader import Data
from svir.core.wire.usage import count


class _Vector(msgspec.Struct, gc=False):
    values: list[float]
    statistics: Any = None


class _Batch(msgspec.Struct, gc=False, rename="camel"):
    embeddings: list[_Vector]
    usage_metadata: Any = None


class _Single(msgspec.Struct, gc=False, rename="camel"):
    embedding: _Vector
    usage_metadata: Any = None


class _Prediction(msgspec.Struct, gc=False):
    embeddings: _Vector


class _Predictions(msgspec.Struct, gc=False):
    predictions: list[_Prediction]


class BatchEmbedder(Embedder):
    most = 100

    def __init__(self, path: str, model: str) -> None:
        self.path, self._model = f"{path}:batchEmbedContents", f"models/{model}"

    def body(self, request: Request, texts: list[str], avoid: frozenset[str]) -> Json:
        shared = only_set(model=self._model, outputDimensionality=request.dimensions)
        return {"requests": [shared | {"content": {"parts": [{"text": text}]}} for text in texts]}

    def read(self, data: Data, headers: Mapping[str, str]) -> Completion:
        reply = decoded(data, _Batch)
        return answer([each.values for each in reply.embeddings], _tokens(reply.usage_metadata))


class ContentEmbedder(Embedder):
    most = 1

    def __init__(self, path: str) -> None:
        self.path = f"{path}:embedContent"

    def body(self, request: Request, texts: list[str], avoid: frozenset[str]) -> Json:
        config = only_set(outputDimensionality=request.dimensions)
        return only_set(content={"parts": [{"text": texts[0]}]}, embedContentConfig=config or None)

    def read(self, data: Data, headers: Mapping[str, str]) -> Completion:
        reply = decoded(data, _Single)
        return answer([reply.embedding.values], _tokens(reply.usage_metadata))


class PredictEmbedder(Embedder):
    most_bytes = 50_000  # It takes 20,000 tokens at a time.

    def __init__(self, path: str, most: int) -> None:
        self.path, self.most = f"{path}:predict", most

    def body(self, request: Request, texts: list[str], avoid: frozenset[str]) -> Json:
        parameters = only_set(autoTruncate=False, outputDimensionality=request.dimensions)
        return {"instances": [{"content": text} for text in texts], "parameters": parameters}

    def read(self, data: Data, headers: Mapping[str, str]) -> Completion:
        vectors = [each.embeddings for each in decoded(data, _Predictions).predictions]
        tokens = sum(count(each.statistics, "token_count") or 0 for each in vectors)
        return answer([each.values for each in vectors], tokens or None)


def _tokens(report: object) -> int | None:
    return count(report, "promptTokenCount") or count(report, "totalTokenCount")
