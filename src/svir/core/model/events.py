"""What a stream delivers. `Text`, `Reasoning` and `Native` are both events and parts."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Self, TypeAlias

from svir.core.model.completion import Completion, FinishReason
from svir.core.model.parts import (
    Citation,
    Native,
    Opaque,
    Reasoning,
    Text,
    ToolCall,
    data_of,
    text_event,
)
from svir.core.model.stored import Stored, known_fields, restore

REFUSAL = "refusal"


@dataclass(frozen=True, slots=True, kw_only=True)
class ToolCallDelta(Stored):
    """A piece of a tool call, for display only: run the calls of the `Completion`, never these.

    `index` counts the answer's calls from 0. `id` and `name` are on the piece that brought them.
    """

    index: int
    id: str | None = None
    name: str | None = None
    arguments: str = ""
    _item: str | None = field(default=None, compare=False, repr=False)  # As on `Text`.

    __setstate__ = restore


@dataclass(frozen=True, slots=True)
class Progress(Stored):
    """The model began work that it does not show: "reasoning", or a server's own tool by name."""

    activity: str
    _item: str | None = field(default=None, compare=False, repr=False, kw_only=True)

    __setstate__ = restore


@dataclass(frozen=True, slots=True)
class Signature(Stored):
    """The signed data of the part that came just before it, or of reasoning that showed no text.

    Only a relay needs it. The completion's parts have the same data.
    """

    opaque: Opaque


@dataclass(frozen=True, slots=True)
class Completed(Stored):
    """The last event of every answer that arrived whole."""

    completion: Completion

    @classmethod
    def _load(cls, data: object, trusted: bool) -> Self:
        return cls(Completion._load(known_fields(cls, data)["completion"], trusted))


Event: TypeAlias = (
    Text | Reasoning | ToolCallDelta | Progress | Native | Citation | Signature | Completed
)
"""Anything that a stream delivers. Later releases may add kinds: ignore those you don't know."""


def deltas_of(completion: Completion) -> Iterator[Event]:
    """The events that would have made it, with each part in one piece."""
    index, refused = 0, completion.finish is FinishReason.REFUSAL
    for part in completion.parts:
        if isinstance(part, Text) and part.text:
            yield text_event(part.text, REFUSAL if refused else _id_of(part))
            yield from part.citations
        elif isinstance(part, Reasoning) and part.text:
            yield Reasoning(part.text, source=part.source)
        elif isinstance(part, ToolCall):
            yield ToolCallDelta(
                index=index,
                id=part.id,
                name=part.name,
                arguments=part.arguments,
                _item=_id_of(part),
            )
            index += 1
        elif isinstance(part, Native):
            yield part
        if isinstance(part, Text | Reasoning | ToolCall) and part.opaque:
            yield Signature(part.opaque)


def _id_of(part: object) -> str:
    return found if isinstance(found := data_of(part).get("id"), str) else ""
