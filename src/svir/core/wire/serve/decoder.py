"""What the request decoders of all the wire APIs share."""

import binascii
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, ClassVar

from svir.core.errors import ConfigError, Error, UnsupportedError
from svir.core.model.attachments import Document, Image
from svir.core.model.message import Message, Role
from svir.core.model.parts import (
    ANY_PROVIDER,
    PASSTHROUGH,
    Citation,
    Native,
    Opaque,
    Part,
    Reasoning,
    Text,
    ToolResult,
    data_of,
    is_signed,
    text_event,
)
from svir.core.model.request import Request
from svir.core.model.schema import Schema
from svir.core.model.tool import Tool
from svir.core.model.values import Json
from svir.core.wire.common.citations import citation_of
from svir.core.wire.common.fields import PDF, only_set
from svir.core.wire.common.layout import TextBlock, pack
from svir.core.wire.serve.node import Node

ONE_ANSWER = "a request has one answer, of text and tool calls"
NO_STATE = "nothing is kept on a server, so send the whole conversation"

_DATA_URL = re.compile(r"data:([\w.+-]+/[\w.+-]+);base64,")
_LIMITS = ("max_tokens", "max_completion_tokens", "max_output_tokens")


class Screen:
    """What a decoder asks before it keeps something that svir has no field for. This keeps all.

    Attributes:
        for_any_upstream: Tools that only one API can add or find must not stop the request from
            going to another.
    """

    for_any_upstream = False

    def fields(self, fields: Json) -> Json:
        return fields

    def tool(self, node: Node) -> None:
        """Raise to refuse a native tool."""

    def part(self, node: Node) -> None:
        """Raise to refuse a native part."""

    def link(self, url: str, node: Node) -> None:
        """Raise to refuse an attachment's URL."""

    def signature(self, extra_content: Json) -> Json:
        """What is kept of the field in which Google's signatures travel on Chat Completions."""
        return extra_content


class Decoder(ABC):
    api: ClassVar[str]

    def __init__(self, body: Node, screen: Screen) -> None:
        self.body, self.screen = body, screen
        self.messages: list[Message] = []
        self._system: list[TextBlock] = []
        self._has_plain_reasoning = False

    @abstractmethod
    def read(self) -> Json:
        """Add the turns, and return the fields of the request that this API has its own way for."""

    def request(self, **private: Any) -> Request:
        body = self.body
        body.take("stream", bool)
        body.take("stream_options", dict)
        model, limits = body.name("model"), [self._limit(name) for name in _LIMITS]
        sampling: Json = {name: self._not_negative(name) for name in ("temperature", "top_p")}
        fields = self.read()
        system, layout = pack(self._system)
        return Request(
            model,
            system=system or None,
            max_tokens=min(filter(None, limits), default=None),
            messages=self.messages,
            send_reasoning=self._has_plain_reasoning,
            opaque=self.opaque(body, layout=layout, verbatim=fields.pop("verbatim", None)),
            **sampling,
            **fields,
            **private,
        )

    def add(self, role: Role, parts: Sequence[Part], opaque: Opaque | None = None) -> None:
        if role == "assistant" and Reasoning in map(type, parts):
            self._has_plain_reasoning |= any(
                type(each) is Reasoning and each.text and not is_signed(each.opaque)
                for each in parts
            )
        self.messages.append(Message(role=role, parts=parts, opaque=opaque))

    def add_system(self, parts: Sequence[Part], turn: Json) -> None:
        """Leading ones go in `system`, where every layer looks. `turn` has the turn's fields."""
        turn = self.screen.fields(turn)
        if turn.get("role") == "system":
            del turn["role"]
        texts = [part for part in parts if isinstance(part, Text) and not part.citations]
        if self.messages or len(texts) < len(parts):
            self.add("system", parts, self.opaque(None, members=turn or None))
        else:
            self._system += [_block(part, turn=turn or None) for part in texts if part.text]

    def opaque(self, node: Node | None, **data: object) -> Opaque | None:
        """What is left of a node, and any `data` of svir's own."""
        if node is not None and node.data and (rest := node.rest()):
            data[PASSTHROUGH] = self.screen.fields(rest) or None
        if not any(data.values()):
            return None
        data = only_set(**data)
        try:
            return Opaque(api=self.api, provider=ANY_PROVIDER, data=data)
        except ConfigError:
            raise (node or self.body).invalid(None, "is nested more than 128 levels deep") from None

    def content(self, node: Node, name: str, read: Callable[[Node], Part]) -> list[Part]:
        """A field that is a string, or a list of parts."""
        value = node.data.get(name)
        if type(value) is str:
            return [text_event(node.data.pop(name), None)]
        if value is not None and type(value) is not list:
            raise node.invalid(name, "must be a string or a list")
        return [read(each) for each in node.children(name)]

    def result(self, node: Node, call_id: str, parts: list[Part], **fields: Any) -> ToolResult:
        if len(parts) == 1 and type(only := parts[0]) is Text and only.opaque is None:
            return ToolResult(
                call_id=call_id, content=only.text, opaque=self.opaque(node), **fields
            )
        content, layout = pack([_block(part) for part in parts if isinstance(part, Text)])
        return ToolResult(
            call_id=call_id,
            content=content,
            attachments=tuple(part for part in parts if not isinstance(part, Text)),
            opaque=self.opaque(node, layout=layout),
            **fields,
        )

    def citations(self, node: Node, name: str) -> tuple[Citation, ...]:
        return tuple(
            citation_of(Opaque(api=self.api, provider=ANY_PROVIDER, data=each.data))
            for each in node.children(name)
            if each.peek("encrypted_index") != ""  # A gateway made it from another API's citation.
        )

    def native(self, node: Node) -> Native:
        if not node.type:
            raise node.invalid("type", "is required")
        self.screen.part(node)
        return Native(self.api, node.data)

    def native_tool(self, node: Node) -> Tool:
        if not node.type:
            raise node.invalid("type", "is required")
        self.screen.tool(node)
        return Tool.native(self.api, node.data)

    def function(self, node: Node, schema_name: str) -> Json:
        """The fields of a `Tool`."""
        return only_set(
            name=node.name("name"),
            description=node.take("description", str),
            schema=node.take(schema_name, dict),
            strict=node.take("strict", bool),
        )

    def schema(self, node: Node) -> Schema:
        name, strict = node.take("name", str) or "answer", node.take("strict", bool) or False
        return Schema(node.take("schema", dict, True), name=name, strict=strict)

    def image(self, url: str, node: Node, name: str) -> Image:
        if inline := _DATA_URL.match(url):
            data = decoded_base64(url[inline.end() :], node, name)
            return Image(data=data, media_type=inline[1], opaque=self.opaque(node))
        return self.linked_image(url, node)

    def linked_image(self, url: str, node: Node) -> Image:
        self.screen.link(url, node)
        return Image(url=url, opaque=self.opaque(node))

    def pdf(self, url: str, title: str | None, node: Node, name: str) -> Document:
        data = decoded_base64(url.partition(",")[2], node, name)
        return Document(name=title or "", data=data, opaque=self.opaque(node))

    def refuse(self, *names: str, because: str) -> None:
        for name in names:
            if self.body.data.pop(name, None):
                raise unsupported(name, because)

    def _limit(self, name: str) -> int | None:
        if (value := self.body.take(name, int)) is not None and not 0 < value < 2**63:
            raise self.body.invalid(name, "must be at least 1, and below 2**63")
        return value

    def _not_negative(self, name: str) -> float | None:
        if (value := self.body.take(name, float)) is not None and value < 0:
            raise self.body.invalid(name, "must not be negative")
        return value


def _block(part: Text, **details: object) -> TextBlock:
    return part.text, only_set(members=data_of(part).get(PASSTHROUGH), **details)


def chosen(name: str, tools: Sequence[Tool]) -> Tool:
    return next((tool for tool in tools if tool.name == name), None) or Tool(name)


def is_web_url(value: object) -> bool:
    return isinstance(value, str) and value[:6].lower().startswith(("https:", "http:", "data:"))


def is_inline_pdf(value: object) -> bool:
    return isinstance(value, str) and value.startswith(f"data:{PDF};base64,")


def decoded_base64(text: str, node: Node, name: str) -> bytes:
    try:
        text = "".join(text.split()).rstrip("=")  # The `base64` command wraps its lines.
        return binascii.a2b_base64(text + "=" * (-len(text) % 4), strict_mode=True)
    except ValueError:
        raise node.invalid(name, "is not base64") from None


def unsupported(path: str, because: str) -> Error:
    return UnsupportedError(f"`{path}` is not supported: {because}.", sent=False)
