"""What a message is made of."""

from collections.abc import Iterable, Mapping
from dataclasses import KW_ONLY, dataclass
from enum import StrEnum
from typing import Any, ClassVar, Self, TypeVar

import msgspec

from svir.core.errors import ConfigError
from svir.core.model.shapes import parse_json
from svir.core.model.stored import Stored, as_object, dump_fields
from svir.core.model.values import Json, assign, expect, frozen_object, tuple_of

T = TypeVar("T")

_KINDS: dict[str, type["Part"]] = {}


class ReasoningSource(StrEnum):
    """Where on the wire a piece of reasoning came, which is where it goes back."""

    REASONING_CONTENT = "reasoning_content"
    REASONING = "reasoning"
    THINK = "think"
    THINKING = "thinking"
    SUMMARY = "summary"
    REASONING_TEXT = "reasoning_text"


@dataclass(frozen=True, slots=True, kw_only=True)
class Opaque(Stored):
    """A provider's own data on a part, such as a signature.

    It is stored with the part, and sent only to the wire `api` and the `provider` that made it.
    """

    api: str
    provider: str
    data: Mapping[str, Any]

    def __post_init__(self) -> None:
        assign(self, data=frozen_object(self.data, "Opaque.data"))


class Part(Stored):
    """The base of everything that a message can hold. `from_json` returns the right subclass."""

    __slots__ = ()
    _kind: ClassVar[str]

    def __init_subclass__(cls) -> None:
        if "_kind" in vars(cls):
            _KINDS[cls._kind] = cls

    def _dump(self) -> Json:
        fields = dump_fields(self)
        beside = {"opaque": fields.pop("opaque")} if "opaque" in fields else {}
        return {self._kind: self._dump_body(fields), **beside}

    @classmethod
    def _load(cls, data: object, trusted: bool) -> Self:
        members = as_object(data, "Part")
        kinds = [key for key in members if key in _KINDS]
        if len(kinds) != 1:
            found = [key[:40] for key in members if key != "opaque"][:5]
            raise ValueError(f"a part is of one known kind ({', '.join(_KINDS)}), not {found}")
        kind = _KINDS[kinds[0]]
        if not issubclass(kind, cls):
            raise ValueError(f"the part is a {kind.__name__}")
        fields = kind._load_body(members[kind._kind], trusted)
        return msgspec.convert(fields | {"opaque": members.get("opaque")}, kind)

    def _dump_body(self, fields: Json) -> object:
        return fields

    @classmethod
    def _load_body(cls, body: object, trusted: bool) -> Json:
        return as_object(body, cls.__name__)


@dataclass(frozen=True, slots=True)
class Text(Part):
    """Text in a message, or, as an event, the next piece of the answer."""

    _kind = "text"

    text: str
    _: KW_ONLY
    opaque: Opaque | None = None

    def _dump_body(self, fields: Json) -> object:
        return self.text

    @classmethod
    def _load_body(cls, body: object, trusted: bool) -> Json:
        return {"text": body}


_set_text, _set_opaque = vars(Text)["text"].__set__, vars(Text)["opaque"].__set__


def text_event(text: str) -> Text:
    """`Text(text)` in a third of the time, for the path of every token."""
    event = object.__new__(Text)
    _set_text(event, text)
    _set_opaque(event, None)
    return event


@dataclass(frozen=True, slots=True)
class Reasoning(Part):
    """The model's reasoning, or, as an event, the next piece of it.

    As a part its text may be empty: hidden reasoning is kept only as `opaque` data.
    """

    _kind = "reasoning"

    text: str
    _: KW_ONLY
    source: ReasoningSource
    opaque: Opaque | None = None

    def __post_init__(self) -> None:
        if type(self.source) is not ReasoningSource:
            if self.source not in tuple(ReasoningSource):
                raise ConfigError(f"source must be one of {', '.join(ReasoningSource)}.")
            assign(self, source=ReasoningSource(self.source))

    def _dump_body(self, fields: Json) -> object:
        return {"source": self.source, "text": self.text}


@dataclass(frozen=True, slots=True, kw_only=True)
class ToolCall(Part):
    """The model's wish to call a tool. `arguments` is the JSON text just as it was sent."""

    _kind = "tool_call"

    id: str
    name: str
    arguments: str
    opaque: Opaque | None = None

    def __post_init__(self) -> None:
        for name in ("id", "name", "arguments"):
            expect(str, getattr(self, name), f"ToolCall.{name}")

    def parse(self, into: type[T], /) -> T:
        """The arguments as `into`, or `InvalidDataError`. Blank or null arguments are `{}`."""
        blank = self.arguments.strip() in ("", "null")
        return parse_json("{}" if blank else self.arguments, into, "The arguments")


@dataclass(frozen=True, slots=True, kw_only=True)
class ToolResult(Part):
    """What a tool gave for the call with `call_id`. `is_error` tells the model that it failed."""

    _kind = "tool_result"

    call_id: str
    content: str
    is_error: bool = False

    def __post_init__(self) -> None:
        expect(str, self.call_id, "ToolResult.call_id")
        expect(str, self.content, "ToolResult.content")


def as_parts(parts: Iterable[Part | str]) -> tuple[Part, ...]:
    if isinstance(parts, Iterable) and not isinstance(parts, str):
        parts = [Text(part) if isinstance(part, str) else part for part in parts]
    kept = tuple_of(Part, parts, "parts")
    for part in kept:  # Not in their constructors, which are on the path of every token.
        if isinstance(part, Text | Reasoning):
            expect(str, part.text, f"{type(part).__name__}.text")
    return kept
