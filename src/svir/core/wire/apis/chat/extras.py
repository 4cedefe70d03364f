"""The fields of a chat completion that svir has no field for."""

from itertools import filterfalse
from typing import Any

from svir.core.model.values import Json

_OF_THE_CHUNK = {"id", "model", "object", "choices", "usage", "error", "obfuscation", "p"}
_OF_THE_CHOICE = {"index", "delta", "message", "finish_reason", "logprobs", "usage", "text"}
_GROWING_TEXTS = ("data", "transcript")


class Extras:
    def __init__(self) -> None:
        self._fields: Json = {}
        self._pieces: dict[str, list[Any]] = {}

    def add_chunk(self, chunk: Json) -> None:
        choice = (chunk.get("choices") or [{}])[0]
        for fields, known in ((choice, _OF_THE_CHOICE), (chunk, _OF_THE_CHUNK)):
            for name in filterfalse(known.__contains__, fields):
                if fields[name] is not None:
                    self._fields[name] = fields[name]

    def add(self, name: str, piece: object) -> None:
        """A piece of a field that grows with the answer."""
        if piece:
            self._pieces.setdefault(name, []).append(piece)

    def gathered(self) -> Json:
        return self._fields | {name: _joined(name, each) for name, each in self._pieces.items()}


def _joined(name: str, pieces: list[Any], *, nested: bool = False) -> Any:
    if not pieces:
        return None
    if all(isinstance(each, list) for each in pieces):
        return [item for each in pieces for item in each]
    if name in _GROWING_TEXTS and all(isinstance(each, str) for each in pieces):
        return "".join(pieces)
    if nested or not all(isinstance(each, dict) for each in pieces):
        return pieces[-1]
    fields: dict[str, list[Any]] = {}
    for piece in pieces:
        for key, value in piece.items():
            fields.setdefault(key, []).extend([] if value is None else [value])
    return {key: _joined(key, values, nested=True) for key, values in fields.items()}
