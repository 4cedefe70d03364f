"""What the request encoders of all the wire APIs share."""

import json
import re
from abc import ABC, abstractmethod
from base64 import b64encode
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

from svir.core.errors import Error, UnsupportedError
from svir.core.model.attachments import Attachment, Document, Image, TextFile
from svir.core.model.layout import TextBlock, unpack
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
from svir.core.model.tool import Tool
from svir.core.model.values import EMPTY, Json
from svir.core.wire.common.fields import PDF, mapping, type_of
from svir.core.wire.encode.fit.fitting import Fitting
from svir.core.wire.encode.fit.natives import MEDIA_TYPE
from svir.core.wire.encode.fit.settings import BETA_HEADER, CACHE_MARK
from svir.core.wire.encode.history import valid_name, with_results_after_calls
from svir.core.wire.encode.outgoing import Outgoing

_DATA_URL = re.compile(r"data:([^;,]{1,200})(;[^,]{0,200})?;base64,", re.IGNORECASE)
_STATE_ON_THE_SERVER = ("previous_response_id", "conversation")


class Encoder(ABC):
    """Writes one fitted request, and keeps the names of what it has left out."""

    api: ClassVar[str]

    def __init__(self, fit: Fitting) -> None:
        self.fit, self.request, self.target, self.profile = (
            fit,
            fit.request,
            fit.target,
            fit.profile,
        )
        self.headers: dict[str, str | None] = {}
        self.passed = {*fit.fields, *fit.generation_fields}
        self._dropped: dict[str, None] = {}
        self._tool_names = {tool.name for tool in fit.request.tools}
        for name in fit.spare:
            is_refused = not fit.is_from_another_api and self.profile.lacks(name)
            (fit.adjusted if is_refused else self._dropped)[name] = None
        if BETA_HEADER in fit.adjusted:
            self.headers[BETA_HEADER] = ",".join(fit.betas) or None

    @abstractmethod
    def body(self) -> Json: ...

    def outgoing(self, path: str, chosen: Json | None = None) -> Outgoing:
        """`chosen` has the fields that depend on the client's options."""
        body = with_extra(self.body() | (chosen or {}), self.request.extra)
        return Outgoing(body, path, self.headers, self.fit, self._dropped, self.passed)

    def drop(self, *names: str) -> None:
        self._dropped |= dict.fromkeys(names)

    @property
    def has_state_on_the_server(self) -> bool:
        return any(map(self.request.extra.get, _STATE_ON_THE_SERVER))

    def messages(self) -> Sequence[Message]:
        if self.has_state_on_the_server:  # The calls may be there.
            return self.request.messages
        return with_results_after_calls(self.request.messages, self.api)

    def own(self, holder: Any) -> Mapping[str, Any]:
        """Return the opaque data of a message, part, citation or tool, if it may go there."""
        opaque: Opaque | None = holder.opaque
        if opaque is None:
            return EMPTY
        ours = opaque.api == self.api and opaque.provider in (ANY_PROVIDER, self.target.provider)
        if ours and (self.profile.takes_signatures or not is_signed(opaque)):
            return opaque.data
        self._drop_fields(mapping(opaque.data.get(PASSTHROUGH)))
        if is_signed(opaque):
            self.drop("signed reasoning")
        return EMPTY

    def with_passthrough_fields(self, holder: Any, written: Json) -> Json:
        """Add the holder's passthrough fields to the JSON that svir has written for it."""
        if holder.opaque is None:
            return written
        own = self.own(holder)
        return merged(self._taken(own) if own else self._carried(data_of(holder)), written)

    def _taken(self, data: Mapping[str, Any]) -> Mapping[str, Any]:
        """Return the passthrough fields in this API's own data, less those that it refuses."""
        fields = mapping(data.get(PASSTHROUGH))
        self.passed.update(fields)
        if not self.profile.unknown_part_fields:
            return fields
        for name in filter(self.profile.lacks_on_parts, fields):
            self.fit.adjust(name)
        return {name: fields[name] for name in fields if not self.profile.lacks_on_parts(name)}

    def _carried(self, data: Mapping[str, Any]) -> Mapping[str, Any]:
        """Return the only passthrough field that crosses APIs: a cache mark."""
        mark = mapping(data.get(PASSTHROUGH)).get(CACHE_MARK)
        if not (mark and self.profile.cache_sections):
            return EMPTY
        self.passed.add(CACHE_MARK)
        return {CACHE_MARK: mark}

    def mark_of(self, holder: Any) -> Mapping[str, Any]:
        """Return the cache mark of a message, part or tool, or of any block of its text."""
        data = data_of(holder)
        details = [each for _, each in unpack("", data.get("layout"))]
        places = details if holder is self.request else [data, *details]
        marks = (mapping(each.get(PASSTHROUGH)).get(CACHE_MARK) for each in places)
        return mapping(next(filter(None, marks), None))

    def _drop_fields(self, fields: Mapping[str, Any]) -> None:
        carries_marks = bool(self.profile.cache_sections)
        self.drop(*(name for name in fields if name != CACHE_MARK or not carries_marks))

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
        """Return a text as the blocks that it came in, with the details that may go here."""
        blocks = unpack(text, data_of(holder).get("layout"))
        if holder.opaque is None:
            return blocks
        if holder.opaque.api == self.api:
            return [
                (text, {**each, PASSTHROUGH: self._taken(each)} if PASSTHROUGH in each else each)
                for text, each in blocks
            ]
        for _, details in blocks:
            self._drop_fields(mapping(details.get(PASSTHROUGH)))
        marked = [(text, self._carried(details)) for text, details in blocks]
        if not any(mark for _, mark in marked):
            return [(text, {})]
        return [(text, {PASSTHROUGH: mark} if mark else {}) for text, mark in marked]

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
        """Return the tools that can go here. One that only helps its own API is left out."""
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

    def name_of(self, call: ToolCall) -> str:
        """A model may have invented a name that the API refuses."""
        return call.name if call.name in self._tool_names else valid_name(call.name)

    def is_sendable(self, part: Reasoning) -> bool:
        """Whether its plain text may go. Signed text is never redacted, so it never goes bare."""
        signed_elsewhere = is_signed(part.opaque) and not self.own(part)
        return self.request.send_reasoning and bool(part.text.strip()) and not signed_elsewhere

    def _foreign(self, what: str, owner: str) -> Error:
        return UnsupportedError(
            f"{what} belongs to {owner}, and this is {self.target.provider}'s {self.api} API. "
            "Leave it out, or send the request there.",
            sent=False,
        )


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
    """Merge deeply. What svir has written wins, so no passthrough field can override a setting."""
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


def media_type_of(document: Document) -> str:
    return str(data_of(document).get(MEDIA_TYPE, PDF))


def image_url(image: Image) -> str:
    return image.url or data_url(image, image.media_type)


def inline_image(image: Image) -> tuple[str, str] | None:
    """Return an image's media type and base64, unless it is only a link."""
    if image.url is None:
        return image.media_type or "", base64_of(image)
    inline = _DATA_URL.match(image.url)
    return (inline[1], image.url[inline.end() :]) if inline else None


def text_in(file: TextFile) -> str:
    return (file.data or b"").decode()


def fenced(file: TextFile) -> str:
    """Return a file as a fenced block, which neither its name nor its text can end early."""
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
