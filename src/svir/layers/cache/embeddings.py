"""A request for embeddings, divided into the texts that are stored and those that must be sent."""

from collections.abc import Sequence
from typing import Self

from svir import Completion, Message, ProtocolError, Request, Text, Usage
from svir.layers.cache.entries import Vector, read_vector, write_vector
from svir.layers.cache.keys import NoKeyError, key_of, key_of_text
from svir.layers.cache.visit import StoreVisit, for_each
from svir.layers.kit import note


class Batch:
    """The texts of one request. Each is a user's turn, and has a key of its own."""

    def __init__(self, request: Request, others: list[Message], request_key: str) -> None:
        self._request, self._others = request, others
        turns = [message for message in request.messages if message.role == "user"]
        self._keys = [key_of_text(request_key, _text_of(turn)) for turn in turns]
        self._turns = dict(zip(self._keys, turns, strict=True))  # A repeated text is sent once.
        self._vectors: dict[str, Vector] = {}
        self._missing: list[str] = []

    @classmethod
    async def of(cls, request: Request, scope: object) -> Self:
        others = [message for message in request.messages if message.role != "user"]
        if len(others) == len(request.messages):
            raise NoKeyError("not_text")
        return cls(request, others, await key_of(request.replace(messages=others), scope))

    async def look_up(self, visit: StoreVisit) -> Request | None:
        """Read what the store has, and return a request for the other texts, if there are any."""

        async def read(key: str) -> None:
            if (vector := await visit.get(key, read_vector)) is not None:
                self._vectors[key] = vector

        await for_each(self._turns, read)
        self._missing = [key for key in self._turns if key not in self._vectors]
        if not self._missing:
            note("cache", result="hit")
            return None
        if self._vectors:
            note("cache", result="partial", hits=len(self._vectors), misses=len(self._missing))
        missing = [self._turns[key] for key in self._missing]
        return self._request.replace(messages=[*self._others, *missing])

    def stored_answer(self) -> Completion:
        return Completion(
            parts=(),
            finish="stop",
            usage=Usage(input=0, output=0),
            model=self._vectors[self._keys[0]].model,
            vectors=self._in_order(),
        )

    def with_answer(self, done: Completion) -> Completion:
        """The server's answer for the missing texts, with the stored vectors in their places."""
        if len(done.vectors) != len(self._missing) or not all(done.vectors):
            found = sum(map(bool, done.vectors))
            raise ProtocolError(f"The reply has {found} vectors for {len(self._missing)} texts.")
        for key, numbers in zip(self._missing, done.vectors, strict=True):
            self._vectors[key] = Vector(done.model, numbers)
        return done.replace(vectors=self._in_order())

    async def store(self, visit: StoreVisit) -> None:
        await for_each(self._missing, lambda key: visit.put(key, self._vectors[key], write_vector))

    def _in_order(self) -> list[Sequence[float]]:
        return [self._vectors[key].numbers for key in self._keys]


def _text_of(turn: Message) -> str:
    texts = [part.text for part in turn.parts if isinstance(part, Text)]
    if len(texts) < len(turn.parts):
        raise NoKeyError("not_text")
    return "".join(texts)
