"""What is stored under a key. Every later release must still read it.

In version 1, an answer is `{"version": 1, "answer": …}`, with the completion's stored form.
A vector is `{"version": 1, "model": …, "vector": …}`, with little-endian doubles in base64.
"""

import struct
from collections.abc import Sequence
from typing import Literal, NamedTuple

import msgspec

from svir import Completion, InvalidDataError

# Fields of the request that a server repeats in its reply. The store is not to see those.
_ECHOES = frozenset({"metadata", "prompt_cache_key", "safety_identifier", "user"})

UNREADABLE = (ValueError, TypeError, RecursionError, struct.error, InvalidDataError)
"""What reading a damaged entry, or one of another version, may raise."""


class Vector(NamedTuple):
    model: str | None
    numbers: Sequence[float]


class _StoredAnswer(msgspec.Struct):
    version: Literal[1]
    answer: msgspec.Raw


class _StoredVector(msgspec.Struct):
    version: Literal[1]
    model: str | None
    vector: bytes


def write_answer(done: Completion) -> bytes:
    if _ECHOES & done.extra.keys():
        done = done.replace(extra={k: v for k, v in done.extra.items() if k not in _ECHOES})
    return msgspec.json.encode(_StoredAnswer(1, msgspec.Raw(done.to_json())))


def read_answer(entry: bytes) -> Completion:
    return Completion.from_json(bytes(msgspec.json.decode(entry, type=_StoredAnswer).answer))


def write_vector(vector: Vector) -> bytes:
    packed = struct.pack(f"<{len(vector.numbers)}d", *vector.numbers)
    return msgspec.json.encode(_StoredVector(1, vector.model, packed))


def read_vector(entry: bytes) -> Vector:
    stored = msgspec.json.decode(entry, type=_StoredVector)
    count = max(len(stored.vector) // 8, 1)  # So that an empty vector is unreadable too.
    return Vector(stored.model, struct.unpack(f"<{count}d", stored.vector))
