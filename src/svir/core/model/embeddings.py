"""Vectors for texts."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field

from svir.core.errors import InvalidDataError, ProtocolError, UnsupportedError
from svir.core.model.completion import Completion, Usage
from svir.core.model.parts import Text
from svir.core.model.request import Request

# A batch may have 300,000 tokens, and a token is at least a byte.
BATCH_BYTES = 300_000


@dataclass(frozen=True, slots=True, kw_only=True)
class Embeddings:
    """The `vectors`, in the texts' order, and the `usage` if the server reported it."""

    vectors: Sequence[Sequence[float]] = field(repr=False)
    usage: Usage | None = None
    model: str | None = None


def texts_of(request: Request) -> list[str]:
    """Each user turn is one text. Whatever else a layer has added is meant for chat."""
    texts = []
    for message in (each for each in request.messages if each.role == "user"):
        if not all(type(part) is Text for part in message.parts):
            raise UnsupportedError("Only text can be embedded.", sent=False)
        texts.append("".join([part.text for part in message.parts if type(part) is Text]))
    return checked(texts)


def checked(texts: list[str]) -> list[str]:
    if "" in texts:
        raise InvalidDataError(f"The text at position {texts.index('')} is empty.", sent=False)
    return texts


def batches(texts: Iterable[str], most: int, most_bytes: int = BATCH_BYTES) -> Iterator[list[str]]:
    batch: list[str] = []
    room = most_bytes
    for text in texts:
        size = len(text) if text.isascii() else len(text.encode(errors="replace"))
        if batch and (len(batch) == most or size > room):
            yield batch
            batch, room = [], most_bytes
        batch.append(text)
        room -= size
    if batch:
        yield batch


def check_vectors(vectors: Sequence[Sequence[float]], texts: int, dimensions: int | None) -> None:
    lengths = set(map(len, vectors))
    if len(vectors) != texts or 0 in lengths:
        found = sum(map(bool, vectors))
        raise ProtocolError(f"The reply has {found} vectors for {texts} texts.")
    if len(lengths) > 1:
        raise ProtocolError(f"The vectors differ in length, from {min(lengths)} to {max(lengths)}.")
    if dimensions and lengths and lengths != {dimensions}:
        raise UnsupportedError(f"The server ignored `dimensions`: its vectors have {min(lengths)}.")


def check_numbers(vectors: Iterable[Sequence[float]]) -> None:
    if not math.isfinite(sum(map(sum, vectors))):
        raise ProtocolError("A vector holds something that is not a finite number.")


def joined(answers: Sequence[Completion]) -> Completion:
    """Join the answers to several batches into one."""
    if len(answers) == 1:
        return answers[0]
    usages = [each.usage for each in answers if each.usage]
    tokens = sum(each.input for each in usages)
    return Completion(
        parts=(),
        finish="stop",
        usage=Usage(input=tokens, output=0) if len(usages) == len(answers) else None,
        model=answers[0].model if answers else None,
        vectors=[vector for each in answers for vector in each.vectors],
    )
