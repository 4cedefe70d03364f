"""Google's three ways of asking for vectors."""

from collections.abc import Mapping
from typing import Any

import msgspec

from svir.core.model.completion import Completion
from svir.core.model.request import Request
from svir.core.model.values import Json
from svir.core.wire.common.fields import only_set
from svir.core.wire.encode.embedder import Embedder, answer, decoded
from svir.core.wire.encode.models.profile import Profile
from svir.core.wire.read.reader import Data
from svir.core.wire.read.usage import count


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

    def body(self, request: Request, texts: list[str], profile: Profile) -> Json:
        shared = {"model": self._model} | _config(request)
        return {"requests": [shared | {"content": {"parts": [{"text": text}]}} for text in texts]}

    def read(self, data: Data, headers: Mapping[str, str]) -> Completion:
        reply = decoded(data, _Batch)
        return answer([each.values for each in reply.embeddings], _tokens(reply.usage_metadata))


class ContentEmbedder(Embedder):
    most = 1

    def __init__(self, path: str) -> None:
        self.path = f"{path}:embedContent"

    def body(self, request: Request, texts: list[str], profile: Profile) -> Json:
        content = {"parts": [{"text": texts[0]}]}
        return only_set(content=content, embedContentConfig=_config(request) or None)

    def read(self, data: Data, headers: Mapping[str, str]) -> Completion:
        reply = decoded(data, _Single)
        return answer([reply.embedding.values], _tokens(reply.usage_metadata))


class PredictEmbedder(Embedder):
    most_bytes = 50_000  # It takes 20,000 tokens at a time.

    def __init__(self, path: str, most: int) -> None:
        self.path, self.most = f"{path}:predict", most

    def body(self, request: Request, texts: list[str], profile: Profile) -> Json:
        parameters = only_set(autoTruncate=False, outputDimensionality=request.dimensions)
        task = only_set(task_type=request.extra.get("taskType"))
        return {"instances": [{"content": text} | task for text in texts], "parameters": parameters}

    def read(self, data: Data, headers: Mapping[str, str]) -> Completion:
        vectors = [each.embeddings for each in decoded(data, _Predictions).predictions]
        tokens = sum(count(each.statistics, "token_count") or 0 for each in vectors)
        return answer([each.values for each in vectors], tokens or None)


def _config(request: Request) -> Json:
    return only_set(outputDimensionality=request.dimensions, taskType=request.extra.get("taskType"))


def _tokens(report: object) -> int | None:
    return count(report, "promptTokenCount") or count(report, "totalTokenCount")
