"""A finished answer."""

import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from typing import TYPE_CHECKING, Any, Self, TypeVar

import msgspec

from svir.core.errors import ConfigError, InvalidDataError
from svir.core.model.copies import unchecked_copy
from svir.core.model.loose_json import read_answer
from svir.core.model.parts import (
    Native,
    Part,
    Reasoning,
    ReasoningSource,
    Text,
    ToolCall,
    as_parts,
    data_of,
)
from svir.core.model.shapes import convert
from svir.core.model.stored import ALSO_STORED, Stored, known_fields, load_all, restore
from svir.core.model.values import EMPTY, FrozenList, assign, expect, frozen_object

T = TypeVar("T")

_SHORTEST_WINDOW = 0.05


class FinishReason(StrEnum):
    """Why the model stopped. Only `STOP` and `TOOL_CALLS` mean that the answer is all there."""

    STOP = "stop"
    TOOL_CALLS = "tool_calls"
    LENGTH = "length"
    CONTENT_FILTER = "content_filter"
    REFUSAL = "refusal"
    OTHER = "other"


_FINISHES = tuple(FinishReason)


@dataclass(frozen=True, slots=True, kw_only=True)
class Usage(Stored):
    """Token counts as the server reported them, never estimated.

    `input` includes cached tokens, and `output` includes reasoning. The other counts are None
    unless the server gave them. `extra` has the rest of its report, under the wire's names.
    """

    input: int
    output: int
    total: int | None = None
    reasoning: int | None = None
    cache_read: int | None = None
    cache_write: int | None = None
    extra: Mapping[str, Any] = field(default=EMPTY, compare=False, repr=False, metadata=ALSO_STORED)

    __setstate__ = restore

    def __post_init__(self) -> None:
        if self.extra is not EMPTY:
            assign(self, extra=frozen_object(self.extra, "Usage.extra"))


@dataclass(frozen=True, slots=True, kw_only=True)
class Charge:
    """One attempt that a vendor may bill.

    Attributes:
        provider: Who was called, if that is known.
        model: The one that answered, or else the one asked for.
        usage: What the server reported, or else an estimate from the request and what came.
        estimated: Whether any of it is an estimate.
        asked_for: The model in the attempt's request, and then the one that the caller named.
        assumed_output: The part of `usage.output` that was never received. It stands for hidden
            reasoning in the pauses of an answer that was cut short.
        endpoint: The URL that was called, without its query, if that is known.
        service_tier: The tier, such as `"priority"`, that the reply reported outside its usage.
            For an answer that was cut short before reporting one, the tier that was asked for.
        tool_usage: The use of the server's own tools that `usage` does not count, under the keys
            `web_searches`, `file_searches`, `image_input_tokens` and `image_output_tokens`.
    """

    provider: str | None
    model: str
    usage: Usage
    estimated: bool = False
    asked_for: tuple[str, ...] = field(default=(), compare=False, repr=False)
    assumed_output: int = field(default=0, compare=False, repr=False)
    endpoint: str | None = field(default=None, compare=False, repr=False)
    service_tier: str | None = field(default=None, compare=False, repr=False)
    tool_usage: Mapping[str, int] = field(default=EMPTY, compare=False, repr=False)

    __setstate__ = restore


@dataclass(frozen=True, slots=True, kw_only=True)
class Timing(Stored):
    """Seconds from the response's headers to the first and the last piece of text or reasoning."""

    first_token: float
    last_token: float

    def __post_init__(self) -> None:
        if not type(self.first_token) is type(self.last_token) is float:
            assign(self, first_token=float(self.first_token), last_token=float(self.last_token))


@dataclass(frozen=True, slots=True, kw_only=True)
class Completion(Stored):
    """A whole answer. Give it to `Request.assistant` to go on with the conversation.

    Attributes:
        parts: What the model produced, in order. It has calls only if `finish` is `tool_calls`.
        finish: Why the model stopped.
        usage: Token counts, if the server reported them.
        timing: When the tokens came, if any did.
        id: The server's id for the answer.
        model: The model that answered, as the server names it.
        raw_finish: The finish reason in the server's own word.
        paused: The server stopped its own tool loop. Send `request.assistant(done)` to resume it.
        vectors: The answer to a request for embeddings.
        extra: The reply's fields that svir does not interpret, under the wire's names.
        charges: What a vendor may bill for each attempt of the call. Not stored or compared.
    """

    parts: Sequence[Part]
    finish: FinishReason
    usage: Usage | None = None
    timing: Timing | None = None
    id: str | None = None
    model: str | None = None
    raw_finish: str | None = None
    paused: bool = False
    vectors: Sequence[Sequence[float]] = field(default=(), repr=False)
    extra: Mapping[str, Any] = field(default=EMPTY, compare=False, repr=False, metadata=ALSO_STORED)
    charges: tuple[Charge, ...] = field(default=(), compare=False, repr=False)

    __setstate__ = restore

    def __getstate__(self) -> list[object]:
        names = (each.name for each in dataclasses.fields(self))
        return [() if name == "charges" else getattr(self, name) for name in names]

    if TYPE_CHECKING:  # It takes more than it keeps: a str for a part, and for the finish.

        def __init__(
            self,
            *,
            parts: Sequence[Part | str],
            finish: FinishReason | str,
            usage: Usage | None = None,
            timing: Timing | None = None,
            id: str | None = None,
            model: str | None = None,
            raw_finish: str | None = None,
            paused: bool = False,
            vectors: Sequence[Sequence[float]] = (),
            extra: Mapping[str, Any] = EMPTY,
            charges: tuple[Charge, ...] = (),
        ) -> None: ...

    def __post_init__(self) -> None:
        if type(self.finish) is not FinishReason:
            if self.finish not in _FINISHES:
                raise ConfigError(f"finish must be one of {', '.join(FinishReason)}.")
            assign(self, finish=FinishReason(self.finish))
        expect(str, self.id, "id", optional=True)
        expect(str, self.model, "model", optional=True)
        expect(str, self.raw_finish, "raw_finish", optional=True)
        expect(bool, self.paused, "paused")
        if self.vectors != () and type(self.vectors) is not FrozenList:
            assign(self, vectors=_frozen_vectors(self.vectors))
        extra = frozen_object(self.extra, "Completion.extra")
        assign(self, parts=as_parts(self.parts), extra=extra)

    @property
    def text(self) -> str:
        """The answer's text exactly as it was sent, never trimmed."""
        return "".join(part.text for part in self.parts if isinstance(part, Text))

    @property
    def reasoning(self) -> tuple[Reasoning, ...]:
        """The visible reasoning: one entry for each source, in order of first appearance."""
        pieces: dict[ReasoningSource, list[str]] = {}
        for part in self.parts:
            if isinstance(part, Reasoning) and part.text:
                pieces.setdefault(part.source, []).append(part.text)
        return tuple(Reasoning("".join(texts), source=source) for source, texts in pieces.items())

    @property
    def calls(self) -> tuple[ToolCall, ...]:
        """The whole tool calls, in order."""
        return tuple([part for part in self.parts if isinstance(part, ToolCall)])

    def tokens_per_second(self) -> float | None:
        """The speed of the tokens that were streamed, from the first to the last.

        None without usage or timing, for one token, or when they all came within 50 ms.
        """
        if self.usage is None or self.timing is None:
            return None
        tokens = self.usage.output
        if all(entry.source is ReasoningSource.SUMMARY for entry in self.reasoning):
            tokens -= self.usage.reasoning or 0
        window = round(self.timing.last_token - self.timing.first_token, 6)
        return tokens / window if tokens > 1 and window >= _SHORTEST_WINDOW else None

    def parse(self, into: type[T], /) -> T:
        """The text as a dataclass, TypedDict, msgspec or pydantic type.

        A Markdown fence around it, and remarks that the model made on its way, are passed over.
        Raises `InvalidDataError` if it does not fit, or if the answer did not finish with `stop`.
        """
        if self.finish is not FinishReason.STOP:
            raise InvalidDataError(
                f"The answer finished with '{self.finish}', not 'stop', so its text is not "
                "the value that was asked for. Check `finish` before parsing."
            )
        return convert(read_answer(self._final_text() or self.text), into, "The answer")

    def _final_text(self) -> str:
        """What follows the last commentary, or the last use of a server's tool."""
        texts: list[str] = []
        for part in self.parts:
            if isinstance(part, Native) or data_of(part).get("phase") == "commentary":
                texts.clear()
            elif isinstance(part, Text):
                texts.append(part.text)
        return "".join(texts)

    def replace(self, **fields: Any) -> Self:
        """A copy with these fields changed."""
        return dataclasses.replace(self, **fields)

    @classmethod
    def _load(cls, data: object, trusted: bool) -> Self:
        fields = known_fields(cls, data)
        fields["parts"] = load_all(Part, fields["parts"], trusted)
        expect(str, fields["finish"], "finish")
        if fields["finish"] not in _FINISHES:
            fields["finish"] = FinishReason.OTHER
        if "usage" in fields:
            fields["usage"] = Usage._load(fields["usage"], trusted)
        if "vectors" in fields:
            fields["vectors"] = msgspec.convert(fields["vectors"], list[list[float]])
        if "timing" in fields:
            fields["timing"] = Timing._load(fields["timing"], trusted)
        return cls(**fields)


def with_charges(done: Completion, charges: tuple[Charge, ...]) -> Completion:
    """Return a copy with these charges. A service may give one completion to many calls."""
    return unchecked_copy(done, charges=charges) if charges or done.charges else done


def _frozen_vectors(vectors: Sequence[Sequence[float]]) -> object:
    try:
        return FrozenList(v if type(v) is FrozenList else FrozenList(v) for v in vectors) or ()
    except TypeError:
        raise ConfigError("vectors must be a list of lists of numbers.") from None
