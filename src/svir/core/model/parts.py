"""What a message is made of."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from enum import StrEnum
from typing import Any, ClassVar, Self, TypeVar

import msgspec

from svir.core.errors import ConfigError
from svir.core.model.loose_json import read_arguments
from svir.core.model.shapes import convert
from svir.core.model.stored import ALSO_STORED, Stored, as_object, dump_fields, load_all, restore
from svir.core.model.values import EMPTY, Json, assign, expect, frozen_object, tuple_of

T = TypeVar("T")

_KINDS: dict[str, type["Part"]] = {}
_BESIDE = ("opaque", "citations")


class ReasoningSource(StrEnum):
    """Where on the wire a piece of reasoning came, which is where it goes back."""

    REASONING_CONTENT = "reasoning_content"
    REASONING = "reasoning"
    THINK = "think"
    THINKING = "thinking"
    SUMMARY = "summary"
    REASONING_TEXT = "reasoning_text"


ANY_PROVIDER = "*"
PASSTHROUGH = "members"
"""The key in opaque data of the fields of a wire body that svir has no field for."""

PASSTHROUGH_KEYS = frozenset({PASSTHROUGH, "layout", "item_members"})

_SIGNED = ("signature", "redacted", "extra_content", "thought_signature")


@dataclass(frozen=True, slots=True, kw_only=True)
class Opaque(Stored):
    """A provider's own data on a part, such as a signature.

    It is stored with the part, and sent only to the wire `api` and the `provider` that made it.
    What `Request.from_wire` makes has the provider "*", and goes to any provider of that API.
    """

    api: str
    provider: str
    data: Mapping[str, Any]

    def __post_init__(self) -> None:
        assign(self, data=frozen_object(self.data, "Opaque.data"))


def load_passthrough(fields: Json, trusted: bool) -> Opaque | None:
    """The opaque data of a stored request, message or tool."""
    if "opaque" in fields and not trusted:
        raise ValueError("untrusted JSON may not hold a native tool, or passthrough fields")
    return Opaque._load(fields["opaque"], trusted) if "opaque" in fields else None


def is_signed(opaque: Opaque | None) -> bool:
    """Whether it holds a signature or encrypted reasoning, in any API's form."""
    if opaque is None:
        return False
    data = opaque.data
    item, details = data.get("item"), data.get("reasoning_details")
    return (
        any(map(data.get, _SIGNED))
        or (isinstance(item, dict) and bool(item.get("encrypted_content")))
        or (isinstance(details, list) and any(map(_is_signed_detail, details)))
    )


def _is_signed_detail(detail: object) -> bool:
    return isinstance(detail, dict) and bool(
        detail.get("signature") or detail.get("data") or detail.get("type") == "reasoning.encrypted"
    )


@dataclass(frozen=True, slots=True, kw_only=True)
class Citation(Stored):
    """A source that a text cites, or, as an event, one for the text that came just before it.

    `opaque` holds it as it came, which is how it goes back.
    """

    url: str | None = None
    title: str | None = None
    quote: str | None = None
    opaque: Opaque | None = field(default=None, compare=False, repr=False, metadata=ALSO_STORED)

    def __post_init__(self) -> None:
        for name in ("url", "title", "quote"):
            expect(str, getattr(self, name), f"Citation.{name}", optional=True)


class Part(Stored):
    """The base of everything that a message can hold. `from_json` returns the right subclass."""

    __slots__ = ()
    _kind: ClassVar[str]

    def __init_subclass__(cls) -> None:
        if "_kind" in vars(cls):
            _KINDS[cls._kind] = cls

    def _dump(self) -> Json:
        fields = dump_fields(self)
        beside = {name: fields.pop(name) for name in _BESIDE if name in fields}
        return {self._kind: self._dump_body(fields), **beside}

    @classmethod
    def _load(cls, data: object, trusted: bool) -> Self:
        given = as_object(data, "Part")
        kinds = [key for key in given if key in _KINDS]
        if len(kinds) != 1:
            found = [key[:40] for key in given if key not in _BESIDE][:5]
            raise ValueError(f"a part is of one known kind ({', '.join(_KINDS)}), not {found}")
        kind = _KINDS[kinds[0]]
        if not issubclass(kind, cls):
            raise ValueError(f"the part is a {kind.__name__}")
        fields = kind._load_body(given[kind._kind], trusted)
        fields |= {"opaque": given.get("opaque"), "citations": given.get("citations", ())}
        attachments = load_all(Part, fields.pop("attachments", []), trusted)
        part = msgspec.convert(fields, kind)
        if not trusted and (isinstance(part, Native) or PASSTHROUGH_KEYS & data_of(part).keys()):
            raise ValueError("untrusted JSON may not hold a native part, or passthrough fields")
        return replace(part, attachments=attachments) if isinstance(part, ToolResult) else part

    def _dump_body(self, fields: Json) -> object:
        return fields

    @classmethod
    def _load_body(cls, body: object, trusted: bool) -> Json:
        return as_object(body, cls.__name__)


@dataclass(frozen=True, slots=True)
class Text(Part):
    """Text in a message with the sources that it cites, or, as an event, the next piece of it."""

    _kind = "text"

    text: str
    _: KW_ONLY
    opaque: Opaque | None = None
    citations: tuple[Citation, ...] = ()
    # For a relay, on the event that begins a part: the server's id for it, "", or `REFUSAL`.
    _item: str | None = field(default=None, compare=False, repr=False)

    __setstate__ = restore

    def __post_init__(self) -> None:
        if self.citations != ():
            assign(self, citations=tuple_of(Citation, self.citations, "citations"))

    def _dump_body(self, fields: Json) -> object:
        return self.text

    @classmethod
    def _load_body(cls, body: object, trusted: bool) -> Json:
        return {"text": body}


_set_text, _set_opaque, _set_citations, _set_item = (
    vars(Text)[name].__set__ for name in ("text", "opaque", "citations", "_item")
)


def text_event(text: str, item: str | None) -> Text:
    """`Text(text)` in a third of the time, for the path of every token."""
    event = object.__new__(Text)
    _set_text(event, text)
    _set_opaque(event, None)
    _set_citations(event, ())
    _set_item(event, item)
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
        if not type(self.id) is type(self.name) is type(self.arguments) is str:
            for name in ("id", "name", "arguments"):
                expect(str, getattr(self, name), f"ToolCall.{name}")

    def parse(self, into: type[T], /) -> T:
        """The arguments as `into`, or `InvalidDataError`. Blank or null arguments are `{}`.

        They are read as models write them: fenced, encoded twice, or with a number in quotes.
        """
        return convert(read_arguments(self.arguments), into, "The arguments", loosely=True)


@dataclass(frozen=True, slots=True, kw_only=True)
class ToolResult(Part):
    """What a tool gave for the call with `call_id`. `is_error` tells the model that it failed.

    `attachments` are images, PDFs, text files and `Native` blocks.
    """

    _kind = "tool_result"

    call_id: str
    content: str
    is_error: bool = False
    attachments: Sequence[Part] = ()
    opaque: Opaque | None = None

    __setstate__ = restore

    def __post_init__(self) -> None:
        if not type(self.call_id) is type(self.content) is str:
            for name in ("call_id", "content"):
                expect(str, getattr(self, name), f"ToolResult.{name}")
        if self.attachments != ():
            assign(self, attachments=tuple_of(Part, self.attachments, "attachments"))
            if any(
                isinstance(a, Text | Reasoning | ToolCall | ToolResult) for a in self.attachments
            ):
                raise ConfigError("A result's attachments are Image, Document, TextFile or Native.")


@dataclass(frozen=True, slots=True)
class Native(Part):
    """A block that svir has no type for, such as a server tool's result. It is also an event.

    It goes back unchanged to its `api`, and only to its `provider` if it has one. Elsewhere, one
    from the model is left out with a note, and any other is `unsupported`.
    """

    _kind = "native"

    api: str
    data: Mapping[str, Any]
    _: KW_ONLY
    provider: str | None = None

    def __post_init__(self) -> None:
        expect_api(self.api)
        expect(str, self.provider, "Native.provider", optional=True)
        assign(self, data=frozen_object(self.data, "Native.data"))


def expect_api(api: object) -> None:
    if api not in ("chat", "messages", "responses", "gemini", "converse"):
        raise ConfigError(
            f"api is 'chat', 'messages', 'responses', 'gemini' or 'converse', not {api!r:.40}."
        )


def data_of(holder: object) -> Mapping[str, Any]:
    opaque: Opaque | None = getattr(holder, "opaque", None)
    return opaque.data if opaque else EMPTY


def with_attachments(parts: Iterable[Part]) -> Iterator[Part]:
    """Each part, and after a result its attachments."""
    for part in parts:
        yield part
        if type(part) is ToolResult:
            yield from part.attachments


_LISTS, _WORDS = (list, tuple), (Text, Reasoning)


def as_parts(parts: Iterable[Part | str]) -> tuple[Part, ...]:
    if not isinstance(parts, _LISTS) and (
        isinstance(parts, str | Mapping) or not isinstance(parts, Iterable)
    ):
        raise ConfigError(f"parts must be a list of Part, not {type(parts).__name__}.")
    kept = []
    for part in parts:
        if not isinstance(part, Part):
            if not isinstance(part, str):
                raise ConfigError(f"parts takes Part items, not {type(part).__name__}.")
            part = Text(part)
        # Not in their constructors, which are on the path of every token.
        if isinstance(part, _WORDS) and type(part.text) is not str:
            expect(str, part.text, f"{type(part).__name__}.text")
        kept.append(part)
    return tuple(kept)
