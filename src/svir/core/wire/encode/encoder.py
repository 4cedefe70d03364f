"""What the request encoders of all the wire APIs share."""

import json
import re
from abc import ABC, abstractmethod
from base64 import b64encode
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

from svir.core.errors import Error, UnsupportedError
from svir.core.model.attachments import Attachment, Image, TextFile
from svir.core.model.message import Message
from svir.core.model.parts import (
    ANY_PROVIDER,
    PASSTHROUGH,
    Native,
    Opaque,
    Part,
    Reasoning,
    Text,
    ToolCall,
    data_of,
    is_signed,
)
from svir.core.model.request import Request
from svir.core.model.schema import is_strict, rewrite
from svir.core.model.tool import Tool
from svir.core.model.values import EMPTY, Json
from svir.core.wire.common.fields import mapping, type_of
from svir.core.wire.common.layout import TextBlock, unpack
from svir.core.wire.encode.api import SIGNATURES, Outgoing, Target
from svir.core.wire.encode.history import valid_name, with_results_after_calls
from svir.core.wire.encode.passthrough import Passthrough

_DATA_URL = re.compile(r"data:([^;,]{1,200})(;[^,]{0,200})?;base64,", re.IGNORECASE)
_STATE_ON_THE_SERVER = ("previous_response_id", "conversation")


class Encoder(ABC):
    """One request on its way to one target. It keeps the names of what it has left out."""

    api: ClassVar[str]

    def __init__(self, request: Request, target: Target, avoid: frozenset[str]) -> None:
        self.request, self.target, self.avoid = request, target, avoid
        self.rules = target.rules
        self.passthrough = Passthrough(request, self.api)
        self.headers: dict[str, str] = {}
        self._dropped = dict.fromkeys(self.passthrough.dropped)
        self._tool_names = {tool.name for tool in request.tools}

    @abstractmethod
    def body(self) -> Json: ...

    def outgoing(self, path: str, chosen: Json | None = None) -> Outgoing:
        """`chosen` has the fields that depend on the client's options."""
        body = with_extra(self.body() | (chosen or {}), self.request.extra)
        return Outgoing(body, path, self.headers, tuple(self._dropped))

    def drop(self, *names: str) -> None:
        self._dropped |= dict.fromkeys(names)

    def keep(self, *names: str) -> None:
        """Another API's fields that had a counterpart here after all."""
        for name in names:
            self._dropped.pop(name, None)

    def messages(self) -> Sequence[Message]:
        if any(map(self.request.extra.get, _STATE_ON_THE_SERVER)):  # The calls may be there.
            return self.request.messages
        return with_results_after_calls(self.request.messages, self.api)

    def own(self, holder: Any) -> Mapping[str, Any]:
        """The opaque data of a message, part, citation or tool, if it may go to this target."""
        opaque: Opaque | None = holder.opaque
        if opaque is None:
            return EMPTY
        ours = opaque.api == self.api and opaque.provider in (ANY_PROVIDER, self.target.provider)
        if ours and not (SIGNATURES in self.avoid and is_signed(opaque)):
            return opaque.data
        self.drop(*mapping(opaque.data.get(PASSTHROUGH)), *["signed reasoning"] * is_signed(opaque))
        return EMPTY

    def with_passthrough_fields(self, holder: Any, written: Json) -> Json:
        """Add the holder's passthrough fields to the JSON that svir has written for it."""
        if holder.opaque is None:
            return written
        return merged(mapping(self.own(holder).get(PASSTHROUGH)), written)

    def system(self) -> str | None:
        """Return the system prompt, for an API that takes no passthrough fields on it."""
        self.pass_over(self.request, self.request.system or "")
        return self.request.system if (self.request.system or "").strip() else None

    def pass_over(self, holder: Any, text: str = "") -> None:
        """Record the holder's passthrough fields as dropped."""
        if holder.opaque is not None:
            self.blocks(text, holder)
            if holder is not self.request:
                self.own(holder)

    def blocks(self, text: str, holder: Any) -> list[TextBlock]:
        """A text as the blocks that it came in, with their details if those may go here."""
        blocks = unpack(text, data_of(holder).get("layout"))
        if holder.opaque is None or holder.opaque.api == self.api:
            return blocks
        self.drop(*(name for _, details in blocks for name in details.get(PASSTHROUGH, ())))
        return [(text, {})]

    def citations(self, part: Text) -> list[Mapping[str, Any]]:
        kept = [data for each in part.citations if (data := self.own(each))]
        self.drop(*["citations"] * (len(kept) < len(part.citations)))
        return kept

    def native(self, part: Native, message: Message) -> Mapping[str, Any] | None:
        if part.api == self.api and part.provider in (None, self.target.provider):
            return part.data
        if message.role != "assistant":
            raise self._foreign(
                f"The native part {type_of(part.data)!r}", part.provider or part.api
            )
        self.drop(type_of(part.data))
        return None

    def tools(self) -> list[Tool]:
        """Those that can go here. One that only helps its own API is left out elsewhere."""
        kept = []
        for tool in self.request.tools:
            if not tool.opaque or "native" not in tool.opaque.data or tool.opaque.api == self.api:
                kept.append(tool)
            elif tool.opaque.data.get("optional"):
                self.drop(tool.name)
            else:
                raise self._foreign(f"The native tool {tool.name!r}", tool.opaque.api)
        return kept

    def tool_choice(self) -> Tool | str | None:
        """Servers refuse even "auto" when there are no tools."""
        request = self.request
        pointless = request.tool_choice in ("auto", "none") and not self.has_tools()
        return None if pointless else request.tool_choice

    def has_tools(self) -> bool:
        return bool(self.request.tools or self.request.extra.get("tools"))

    def schema(self, tool: Tool) -> Mapping[str, Any]:
        if not self.rules.complete_schemas:
            return tool.schema
        return rewrite({"type": "object", **tool.schema}, _completed, tool.name)

    def strict(self, tool: Tool) -> bool:
        """Strict mode asks more of a schema on OpenAI's APIs than on Messages."""
        if (
            tool.strict
            and tool.opaque
            and tool.opaque.api != self.api
            and not is_strict(tool.schema)
        ):
            self.drop("strict")
            return False
        return tool.strict

    def name_of(self, call: ToolCall) -> str:
        """A model may have invented a name that the API refuses."""
        return call.name if call.name in self._tool_names else valid_name(call.name)

    def is_sendable(self, part: Reasoning) -> bool:
        """Whether its plain text may go. Signed text is never redacted, so it never goes bare."""
        signed_elsewhere = is_signed(part.opaque) and not self.own(part)
        return self.request.send_reasoning and bool(part.text.strip()) and not signed_elsewhere

    def refuse_settings(self, *names: str) -> None:
        for name in names:
            if getattr(self.request, name) not in (None, ()):
                raise UnsupportedError(
                    f"The {self.api.title()} API has no `{name}`. Leave it out; a Fallback can do "
                    "so in `adapt`.",
                    sent=False,
                )

    def _foreign(self, what: str, owner: str) -> Error:
        return UnsupportedError(
            f"{what} belongs to {owner}, and this is {self.target.provider}'s {self.api} API. "
            "Leave it out, or send the request there.",
            sent=False,
        )


def _completed(node: Json, where: str) -> Json:
    if node.get("type") == "object" and not node.get("additionalProperties"):
        node.setdefault("properties", {})
    elif node.get("type") == "array":
        node.setdefault("items", {})
    return node


def with_extra(body: Mapping[str, Any], extra: Mapping[str, Any]) -> Json:
    result = dict(body)
    for key, value in extra.items():
        if value is None:
            result.pop(key, None)
        elif isinstance(value, Mapping):
            result[key] = with_extra(mapping(result.get(key)), value)
        else:
            result[key] = value
    return result


def merged(fields: Mapping[str, Any], written: Json) -> Json:
    """Deeply. What svir has written wins, so that no field can get round a field."""
    result = dict(written)
    for key, value in fields.items():
        if key not in written:
            result[key] = value
        elif isinstance(value, dict) and isinstance(written[key], dict):
            result[key] = merged(value, written[key])
    return result


def base64_of(attachment: Attachment) -> str:
    return b64encode(attachment.data or b"").decode()


def data_url(attachment: Attachment, media_type: str | None) -> str:
    return f"data:{media_type};base64,{base64_of(attachment)}"


def image_url(image: Image) -> str:
    return image.url or data_url(image, image.media_type)


def inline_image(image: Image) -> tuple[str, str] | None:
    """Its media type and base64, unless it is only a link."""
    if image.url is None:
        return image.media_type or "", base64_of(image)
    inline = _DATA_URL.match(image.url)
    return (inline[1], image.url[inline.end() :]) if inline else None


def text_in(file: TextFile) -> str:
    return (file.data or b"").decode()


def fenced(file: TextFile) -> str:
    """Neither the name nor the text can pass for the end of the file."""
    text = text_in(file)
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    ending = "" if text.endswith("\n") else "\n"
    return f"File {json.dumps(file.name, ensure_ascii=False)}:\n{fence}\n{text}{ending}{fence}"


def attached_to(call_id: str) -> str:
    return f"The result of the tool call {call_id} has these attachments:"


def misplaced(part: Part, message: Message) -> Error:
    return UnsupportedError(
        f"A message from the {message.role} cannot hold {type(part).__name__}. Attachments belong "
        "to the user, reasoning and calls to the assistant, and results to the tool.",
        sent=False,
    )
