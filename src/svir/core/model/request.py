"""A request, which is also the conversation."""

import dataclasses
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from types import MappingProxyType
from typing import Any, Literal, Self, TypedDict, Unpack, cast

from svir.core.errors import ConfigError, InvalidDataError
from svir.core.model.completion import Completion
from svir.core.model.copies import unchecked_copy
from svir.core.model.headers import Headers
from svir.core.model.message import Message
from svir.core.model.parts import Opaque, Part, ToolResult, load_passthrough
from svir.core.model.schema import Schema, schema_for
from svir.core.model.stored import (
    Stored,
    as_object,
    dump_fields,
    known_fields,
    load_all,
    refuse_wire_fields,
)
from svir.core.model.tool import Tool
from svir.core.model.values import (
    EMPTY,
    Json,
    expect,
    expect_positive,
    frozen_object,
    tuple_of,
)
from svir.core.model.versions import fits_version_1
from svir.core.runtime.settings import number
from svir.core.runtime.tracebacks import handles_credentials

_VERSION = 2
_NO_HEADERS = Headers()
_LIFETIME = re.compile(r"[1-9][0-9]{0,5}[smh]")

TRACE_HEADERS = ("traceparent", "tracestate")


class RequestFields(TypedDict, total=False):
    """The fields of a `Request`, so that a type checker can check those given to `replace`."""

    model: str
    system: str | None
    tools: Sequence[Tool]
    tool_choice: Literal["auto", "none", "required"] | Tool | None
    response_format: Schema | Literal["json"] | type | None
    max_tokens: int | None
    temperature: float | None
    top_p: float | None
    stop: Sequence[str]
    seed: int | None
    effort: str | None
    send_reasoning: bool
    cache: bool | str | None
    extra: Mapping[str, Any]
    messages: Sequence[Message]
    operation: Literal["chat", "embeddings"]
    dimensions: int | None
    opaque: Opaque | None
    headers: Mapping[str, str]
    context: Mapping[str, Any]


@dataclass(frozen=True, slots=True)
class Request(Stored):
    """All that a model is asked. It is immutable: each method returns a new request.

    Attributes:
        model: The model's name on the server.
        system: Instructions that stand before the conversation.
        tools: `Tool`s that the model may call, or a `Tools`.
        tool_choice: "auto", "none", "required", or the `Tool` that must be called.
        response_format: A `Schema`, "json", or a type, which becomes a `Schema` at once.
        max_tokens: The most tokens to generate, reasoning included.
        temperature: Passed on. So are `top_p`, `seed` and the `stop` sequences.
        effort: How hard to reason, in the provider's own word, such as "low".
        send_reasoning: Whether earlier turns' reasoning goes back. Signed reasoning always does.
        cache: True, or a lifetime such as "1h", to cache the prompt where an API must be told to.
        extra: Deep-merged into the JSON body last. A value of None removes a key.
        messages: The conversation so far.
        operation: "embeddings" for a batch of `client.embed`, where each user turn is a text, and
            chat settings are ignored.
        dimensions: The length of those vectors.
        opaque: A wire body's fields that svir does not interpret. Only `from_wire` sets it.
        headers: This call's HTTP headers. Never stored, pickled, compared or shown.
        context: Anything that layers should know, such as the tenant. As private as `headers`,
            and never sent.
    """

    model: str
    _: KW_ONLY
    system: str | None = None
    tools: Sequence[Tool] = ()
    tool_choice: Literal["auto", "none", "required"] | Tool | None = None
    response_format: Schema | Literal["json"] | type | None = None
    max_tokens: int | None = None
    temperature: float | None = None
    top_p: float | None = None
    stop: Sequence[str] = ()
    seed: int | None = None
    effort: str | None = None
    send_reasoning: bool = False
    cache: bool | str | None = None
    extra: Mapping[str, Any] = field(default=EMPTY)
    messages: Sequence[Message] = ()
    operation: Literal["chat", "embeddings"] = "chat"
    dimensions: int | None = None
    opaque: Opaque | None = field(default=None, repr=False)  # It may hold an MCP server's token.
    headers: Mapping[str, str] = field(default_factory=Headers, compare=False, repr=False)
    context: Mapping[str, Any] = field(default_factory=dict, compare=False, repr=False)
    # The call that this request belongs to, which a client sets and derived requests keep.
    _call: Callable[[], object] | None = field(default=None, compare=False, repr=False)

    def __post_init__(self) -> None:
        if not isinstance(self.model, str) or not self.model.strip():
            raise ConfigError("A request needs a model's name. `client.models()` lists them.")
        expect(str, self.system, "system", optional=True)
        expect(str, self.effort, "effort", optional=True)
        expect(int, self.seed, "seed", optional=True)
        expect(bool, self.send_reasoning, "send_reasoning")
        expect(Opaque, self.opaque, "opaque", optional=True)
        if self.max_tokens is not None:
            expect_positive(self.max_tokens, "max_tokens")
        if self.dimensions is not None:
            expect_positive(self.dimensions, "dimensions")
        if self.operation not in ("chat", "embeddings"):
            raise ConfigError("operation must be 'chat' or 'embeddings'.")
        choice = self.tool_choice
        if not isinstance(choice, Tool) and choice not in (None, "auto", "none", "required"):
            raise ConfigError("tool_choice must be 'auto', 'none', 'required' or a Tool.")
        if self.tools and isinstance(self.tools, list | tuple) and any(map(callable, self.tools)):
            raise ConfigError("For functions as tools, pass tools=svir.Tools(first, second).")
        # Each of these is left alone if it has its default, as most have.
        for name, default, check in _CHECKS:
            if (value := getattr(self, name)) is not default:
                object.__setattr__(self, name, check(value))

    def user(self, *parts: Part | str) -> Self:
        """Add the user's turn: text and attachments, in order."""
        return self.message(Message.user(*parts))

    def assistant(self, answer: Completion | str, /) -> Self:
        """Add the model's turn. Pass the `Completion`, which keeps call ids and signatures."""
        if isinstance(answer, Completion):
            return self.message(Message.from_completion(answer))
        return self.message(Message.assistant(answer))

    def tool_results(self, results: Iterable[ToolResult]) -> Self:
        """Add the results of the last turn's calls, as `Tools.run` returns them."""
        parts = tuple_of(ToolResult, results, "results")
        return self.message(Message(role="tool", parts=parts)) if parts else self

    def message(self, message: Message, /) -> Self:
        """Add any message."""
        expect(Message, message, "message")
        return self._with_checked(messages=(*self.messages, message))

    @handles_credentials
    def with_headers(self, headers: Mapping[str, str], /, *, secret: bool = False) -> Self:
        """Add HTTP headers, replacing any of the same name.

        `secret=True` makes them credentials: cut out of errors, and never sent over plain HTTP.
        """
        assert isinstance(self.headers, Headers)
        return self._with_checked(headers=self.headers.merged(headers, secret=secret))

    @handles_credentials
    def replace(self, **fields: Unpack[RequestFields]) -> Self:
        """A copy with these fields changed."""
        return dataclasses.replace(self, **fields)

    def detached(self) -> Self:
        """The same request and `context`, outside the call that this one belongs to.

        Given to a client, it is a new call, with its own attempts and charges. Only the trace
        headers are kept, so another server never sees this one's key.
        """
        trace = {name: self.headers[name] for name in TRACE_HEADERS if name in self.headers}
        return self._with_checked(_call=None, headers=Headers(trace))

    def estimate_tokens(self, *, text_only: bool = False) -> int:
        """Estimate the input: the system prompt, turns, tools, schemas, results and attachments.

        It reads no file, and an empty request is 0. `text_only` leaves out images, PDFs and the
        four tokens that frame each turn, which is how RateLimit counts.
        """
        from svir.core import conversions

        return conversions.estimate_tokens(self, text_only=text_only)

    def rewrite_text(self, function: Callable[[str], str], /) -> Self:
        """A copy with `function(text)` in place of all its text, as for redaction.

        That is all that the model or the vendor reads from a user: the system prompt, turns, tool
        results, attached text (a file is read now), names, titles, `user`, `metadata`, and the
        keys, strings and numbers in calls' arguments. The function may see some text twice. Signed
        reasoning and the definitions of tools are left alone.
        """
        from svir.core import conversions  # It imports this module, so it loads at first use.

        return cast(Self, conversions.rewrite_text(self, function))

    @classmethod
    def from_wire(cls, api: str, body: Mapping[str, Any] | str | bytes) -> "Request":
        """The request in a JSON body, for "chat", "messages", "responses" or "gemini".

        The body may be untrusted. What is malformed raises `InvalidDataError`, and what needs
        state on a server or is not one answer raises `UnsupportedError`.
        """
        from svir.core import conversions

        return conversions.from_wire(api, body)

    def to_wire(self, api: str) -> dict[str, Any]:
        """The JSON body for "chat", "messages", "responses", "gemini" or "converse".

        Attached files are read now. Gemini's has the model in `body["model"]`.
        """
        from svir.core import conversions

        return conversions.to_wire(self, api)

    def _with_checked(self, **fields: object) -> Self:
        return unchecked_copy(self, **fields)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self).from_json, (self.to_json(),)

    # Copying would otherwise go through __reduce__, and lose the headers and the context.
    def __copy__(self) -> Self:
        return self

    def __deepcopy__(self, memo: object) -> Self:
        return self

    def _dump(self) -> Json:
        return {"version": 1 if fits_version_1(self) else _VERSION, **dump_fields(self)}

    @classmethod
    def _load(cls, data: object, trusted: bool) -> Self:
        version = as_object(data, "Request").get("version", 1)
        expect_positive(version, "version")
        if version > _VERSION:
            raise InvalidDataError(
                f"The request was stored in format version {version}, and this svir reads up to "
                f"version {_VERSION}. Upgrade svir."
            )
        refuse_wire_fields(cls, data, "input", "instructions", "contents")
        fields = known_fields(cls, data)
        fields["opaque"] = load_passthrough(fields, trusted)
        if fields.get("extra") and not trusted:
            raise ValueError("untrusted JSON may not set 'extra'")
        fields["messages"] = load_all(Message, fields.get("messages", []), trusted)
        fields["tools"] = load_all(Tool, fields.get("tools", []), trusted)
        if isinstance(fields.get("tool_choice"), dict):
            fields["tool_choice"] = Tool._load(fields["tool_choice"], trusted)
        if fields.get("response_format", "json") != "json":
            fields["response_format"] = Schema._load(fields["response_format"], trusted)
        return cls(**fields)


Request.__init__ = handles_credentials(Request.__init__)  # type: ignore[method-assign]


def _cache(value: object) -> object:
    if value is None or isinstance(value, bool):
        return value or None
    if not isinstance(value, str) or not _LIFETIME.fullmatch(value.strip()):
        raise ConfigError(f"cache is True, or a lifetime such as '1h', not {value!r:.40}.")
    return value.strip()


def _sampling(value: float | None, name: str) -> float | None:
    if value is None:
        return None
    number(value, name, zero=True)
    return abs(float(value))  # 1 and 1.0, or 0.0 and -0.0, must be stored as the same text.


def _response_format(value: object) -> object:
    if value is None or value == "json" or isinstance(value, Schema):
        return value
    if isinstance(value, str | Mapping):
        raise ConfigError(
            "response_format takes 'json', a type, or a JSON Schema as svir.Schema(schema, name=…)."
        )
    return schema_for(value)


def _stop(value: object) -> tuple[str, ...]:
    return tuple_of(str, [value] if isinstance(value, str) and value else value or (), "stop")


def _headers(value: Mapping[str, str] | None) -> Headers:
    return _NO_HEADERS.merged(value) if value else _NO_HEADERS


def _context(value: Mapping[str, Any] | None) -> Mapping[str, Any]:
    if type(value) is not dict:
        expect(Mapping, value, "context", optional=True)
    return MappingProxyType(dict(value or {}))


_NO_DEFAULT = object()
# A field, its default, and what checks any other value and returns the form that is kept.
_CHECKS: tuple[tuple[str, object, Callable[[Any], object]], ...] = (
    ("model", _NO_DEFAULT, str.strip),
    ("context", _NO_DEFAULT, _context),
    ("tools", (), lambda tools: tuple_of(Tool, tools or (), "tools")),
    ("response_format", None, _response_format),
    ("temperature", None, lambda value: _sampling(value, "temperature")),
    ("top_p", None, lambda value: _sampling(value, "top_p")),
    ("stop", (), _stop),
    ("cache", None, _cache),
    ("extra", EMPTY, lambda extra: frozen_object(extra or EMPTY, "extra")),
    ("messages", (), lambda messages: tuple_of(Message, messages, "messages")),
    ("headers", _NO_DEFAULT, _headers),
)
