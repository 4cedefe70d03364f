"""Embeddings on the wire: the seam, and OpenAI's form of it."""

import struct
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, TypeVar

import msgspec

from svir.core.errors import Error, ProtocolError, TruncatedStreamError
from svir.core.model.completion import Completion, Usage
from svir.core.model.embeddings import BATCH_BYTES
from svir.core.model.request import Request
from svir.core.model.values import FrozenList, Json
from svir.core.wire.encode.models.profile import Profile
from svir.core.wire.errors.bodies import error_in_stream
from svir.core.wire.read.reader import Data, not_this_api
from svir.core.wire.read.usage import count

T = TypeVar("T")

# The fields of `extra` that are about embeddings. The rest of it is for chat.
_OPTIONS = ("input_type", "task", "truncate")


class Embedder(ABC):
    """How one model of one server is asked for vectors. `most` texts fit in a request."""

    path: str
    most: int
    most_bytes = BATCH_BYTES

    @abstractmethod
    def body(self, request: Request, texts: list[str], profile: Profile) -> Json: ...

    @abstractmethod
    def read(self, data: Data, headers: Mapping[str, str]) -> Completion: ...


class _Entry(msgspec.Struct, gc=False):
    embedding: bytes | list[float]
    index: int | None = None


class _List(msgspec.Struct, gc=False):
    data: list[_Entry]
    model: str | None = None
    usage: Any = None


class OpenAIEmbedder(Embedder):
    path = "/embeddings"

    def __init__(self, most: int, dimensions_field: str) -> None:
        self.most, self._dimensions_field = most, dimensions_field

    def body(self, request: Request, texts: list[str], profile: Profile) -> Json:
        body: Json = {"model": request.model, "input": texts}
        body |= {self._dimensions_field: request.dimensions} if request.dimensions else {}
        options = {name: request.extra.get(name) for name in _OPTIONS}
        options["encoding_format"] = "base64"
        return body | {
            name: value for name, value in options.items() if value and not profile.lacks(name)
        }

    def read(self, data: Data, headers: Mapping[str, str]) -> Completion:
        reply = decoded(data, _List)
        entries = reply.data
        if any(each.index is not None for each in entries):  # Google leaves a zero out.
            entries = sorted(entries, key=lambda each: each.index or 0)
            if [each.index or 0 for each in entries] != list(range(len(entries))):
                raise ProtocolError("The reply's vectors are not numbered one for each text.")
        tokens = count(reply.usage, "prompt_tokens") or count(reply.usage, "total_tokens")
        cost = reply.usage.get("cost") if tokens else None
        return answer([_floats(each.embedding) for each in entries], tokens, reply.model, cost)


def answer(
    vectors: Sequence[Sequence[float]],
    tokens: int | None,
    model: str | None = None,
    cost: object = None,
) -> Completion:
    extra = {"cost": cost} if isinstance(cost, int | float) else {}
    usage = None if tokens is None else Usage(input=tokens, output=0, extra=extra)
    return Completion(parts=(), finish="stop", usage=usage, model=model, vectors=vectors)


def decoded(data: Data, kind: type[T]) -> T:
    try:
        return msgspec.json.decode(data.removeprefix(b"\xef\xbb\xbf"), type=kind)
    except (ValueError, msgspec.DecodeError, RecursionError) as error:
        raise _unreadable(data, error) from None


def _unreadable(data: Data, cause: Exception) -> Error:
    if "truncated" in str(cause):
        return TruncatedStreamError("The response ended before its vectors did. Send it again.")
    if b'"error"' in data[:200]:
        return error_in_stream(data)
    return not_this_api(f"not a list of vectors ({str(cause)[:200]})", data[:300])


def _floats(vector: bytes | list[float]) -> Sequence[float]:
    if isinstance(vector, list):
        return vector
    if len(vector) % 4:
        raise ProtocolError("A vector's bytes are not a whole number of floats.")
    return FrozenList(struct.unpack(f"<{len(vector) // 4}f", vector))
