"""What the request decoders of all the wire APIs share."""

import binascii
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, ClassVar

from svir.core.errors import ConfigError, Error, UnsupportedError
from svir.core.model.attachments import Document, Image
from svir.core.model.layout import TextBlock, pack
from svir.core.model.message import Message, Role, decoded_message
from svir.core.model.parts import (
    ANY_PROVIDER,
    PASSTHROUGH,
    Citation,
    Native,
    Opaque,
    Part,
    Reasoning,
    Text,
    ToolCall,
    ToolResult,
    data_of,
    is_signed,
    text_event,
)
from svir.core.model.request import Request
from svir.core.model.schema import Schema
from svir.core.model.stored import encode
from svir.core.model.tool import Tool
from svir.core.model.values import Json
from svir.core.wire.common.citations import citation_of
from svir.core.wire.common.fields import PDF, only_set
from svir.core.wire.serve.node import Node
from svir.core.wire.serve.tally import MAX_ITEMS

ONE_ANSWER = "a request has one answer, of text and tool calls"
NO_STATE = "nothing is kept on a server, so send the whole conversation"

_DATA_URL = re.compile(r"data:([\w.+-]+/[\w.+-]+);base64,")
_MOST_BYTES_TO_REPEAT = 200
_NOT_IN_BASE64 = b" \t\n\r\v\f"  # The `base64` command wraps its lines.
_SAMPLING = ("temperature", "top_p")
_LIMITS = ("max_tokens", "max_completion_tokens", "max_output_tokens")


class Screen:
    """What a decoder asks before it keeps something that svir has no field for.

    This base class keeps everything. A method that is given a node may remove fields from it, or
    raise to refuse the request.

    Attributes:
        api: The API of the body, which its decoder sets.
        for_any_upstream: Tools that only one API can add or find must not stop the request from
            going to another.
        most_tools: A body with more is refused.
    """

    api = ""
    for_any_upstream = False
    most_tools = MAX_ITEMS

    def fields(self, fields: Json) -> Json:
        """Return those that are kept of the passthrough fields of any object."""
        return fields

    def tool(self, node: Node) -> None:
        """Screen a tool that is kept as it was written."""

    def part(self, node: Node) -> None:
        """Screen a native part."""

    def citation(self, node: Node) -> None:
        """Screen a citation."""

    def reasoning(self, node: Node, fields: Json) -> None:
        """Screen the fields of a Responses reasoning item."""

    def reasoning_detail(self, node: Node) -> None:
        """Screen an entry of a Chat Completions turn's `reasoning_details`."""

    def link(self, url: str, node: Node) -> None:
        """Screen an attachment's URL."""

    def signature(self, extra_content: Json) -> Json:
        """Return what is kept of the field that holds Google's signatures on Chat Completions."""
        return extra_content


class Decoder(ABC):
    api: ClassVar[str]

    def __init__(self, body: Node, screen: Screen) -> None:
        self.body, self.screen = body, screen
        screen.api = self.api
        self.messages: list[Message] = []
        self._system: list[TextBlock] = []
        self._has_plain_reasoning = False
        self._conversation_has_begun = False

    @abstractmethod
    def read(self) -> Json:
        """Add the turns, and return the fields of the request that this API has its own way for."""

    def request(self, **private: Any) -> Request:
        body = self.body
        body.take("stream", bool)
        body.take("stream_options", dict)
        model = body.name("model")
        limits = [self._limit(name) for name in _LIMITS if name in body.data]
        sampling: Json = {name: self._not_negative(name) for name in _SAMPLING if name in body.data}
        fields = self.read()
        if len(fields.get("tools", ())) > self.screen.most_tools:
            raise body.invalid(None, f"has more than {self.screen.most_tools:,} tools")
        system, layout = pack(self._system) if self._system else ("", None)
        # An effort and a schema are fitted differently for a gateway's caller than for a client.
        is_fitted = bool(fields.get("effort") or fields.get("response_format"))
        from_caller = (self.screen.for_any_upstream and is_fitted) or None
        verbatim = fields.pop("verbatim", None)
        return Request(
            model,
            system=system or None,
            max_tokens=min(filter(None, limits), default=None),
            messages=self.messages,
            send_reasoning=self._has_plain_reasoning,
            opaque=self.opaque(body, layout=layout, verbatim=verbatim, from_caller=from_caller),
            **sampling,
            **fields,
            **private,
        )

    def add(self, role: Role, parts: Sequence[Part], opaque: Opaque | None = None) -> None:
        if role == "assistant":
            for part in parts:
                if type(part) is ToolCall:  # Encoders parse its arguments.
                    self.body.tally.add_json(part.arguments)
                elif type(part) is Reasoning and part.text and not is_signed(part.opaque):
                    self._has_plain_reasoning = True
        self._conversation_has_begun |= role != "system" or bool(parts)
        self.messages.append(decoded_message(role, parts, opaque))

    def add_system(self, parts: Sequence[Part], turn: Json) -> None:
        """Add a system turn, with its fields in `turn`. A leading one goes in `Request.system`."""
        turn = self.screen.fields(turn)
        if turn.get("role") == "system":
            del turn["role"]
        texts = [part for part in parts if isinstance(part, Text) and not part.citations]
        if self._conversation_has_begun or len(texts) < len(parts):
            self.add("system", parts, self.opaque(None, members=turn or None))
        else:
            blocks = [part for part in texts if part.text]
            later = turn if len(blocks) < 2 or is_small(turn) else only_set(role=turn.get("role"))
            self._system += [_block(part, turn=turn or None) for part in blocks[:1]]
            self._system += [_block(part, turn=later or None) for part in blocks[1:]]

    def opaque(self, node: Node | None, **data: object) -> Opaque | None:
        """Return opaque data with the node's passthrough fields, and any `data` of svir's own."""
        if node is not None and node.data and (rest := node.rest()):
            data[PASSTHROUGH] = self.screen.fields(rest) or None
        if not (data and any(data.values())):
            return None
        data = only_set(**data)
        try:
            return Opaque(api=self.api, provider=ANY_PROVIDER, data=data)
        except ConfigError:
            raise (node or self.body).invalid(None, "is nested more than 128 levels deep") from None

    def content(self, node: Node, name: str, read: Callable[[Node], Part]) -> list[Part]:
        """Read a field that is either a string or a list of parts."""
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
        citations = []
        for each in node.children(name):
            # One with an empty index was made by a gateway, from another API's citation.
            if each.peek("encrypted_index") != "":
                self.screen.citation(each)
                opaque = Opaque(api=self.api, provider=ANY_PROVIDER, data=each.data)
                citations.append(citation_of(opaque))
        return tuple(citations)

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
        """Read the fields of a `Tool`."""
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
            self.screen.link(inline[0], node)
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


def is_small(fields: Json) -> bool:
    """Whether a turn's fields may be repeated on each of its parts. Larger ones go on the first."""
    return len(encode(fields)) <= _MOST_BYTES_TO_REPEAT


def chosen(name: str, tools: Sequence[Tool]) -> Tool:
    return next((tool for tool in tools if tool.name == name), None) or Tool(name)


def is_web_url(value: object) -> bool:
    return isinstance(value, str) and value[:6].lower().startswith(("https:", "http:", "data:"))


def is_inline_pdf(value: object) -> bool:
    return isinstance(value, str) and value.startswith(f"data:{PDF};base64,")


def decoded_base64(text: str, node: Node, name: str) -> bytes:
    try:
        data = text.encode("ascii").translate(None, _NOT_IN_BASE64).rstrip(b"=")
        return binascii.a2b_base64(data + b"=" * (-len(data) % 4), strict_mode=True)
    except ValueError:
        raise node.invalid(name, "is not base64") from None


def unsupported(path: str, because: str) -> Error:
    return UnsupportedError(f"`{path}` is not supported: {because}.", sent=False)
