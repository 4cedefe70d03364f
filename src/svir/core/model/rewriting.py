"""Applies a function to all the text that the model or the vendor reads from a user.

Whatever does not change is returned as the same object, so a long history is not copied.
"""

import json
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from operator import is_
from typing import Any, TypeVar

from svir.core.errors import ConfigError
from svir.core.model import json_text, layout
from svir.core.model.attachments import Document, TextFile
from svir.core.model.message import Message
from svir.core.model.parts import (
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
)
from svir.core.model.request import Request

T = TypeVar("T", bound=Any)

# In a provider's own JSON, every string is text except under these names, which hold ids, links,
# signatures, encoded bytes and the definitions of tools.
_NOT_TEXT = re.compile(
    r"(\w*_)?(ids?|url|uri|signature)|\w+(Id|Uri|Signature)|encrypted_\w+|redacted|extra_content"
    r"|bytes|file_data|tools|definition|namespace|(tool|toolset|server|function)_name"
    r"|\w*_(label|at)|cache_control"
)
# Under these names, a single word is one of the API's keywords. Anything else is text.
_KEYWORD_FIELDS = re.compile(
    r"type|role|status|mode|ttl|phase|format|field|detail|execution|language|outcome|level"
    r"|\w*_(type|code|reason|size)|\w+(Type|Resolution)"
)
_KEYWORD = re.compile(r"[\w./+-]{1,100}")
# Fields of a request that configure the call. Their words are the API's, or a tool's name.
_SETTINGS = re.compile(
    r"thinking|reasoning(_\w+)?|text|verbosity|truncation|include|tool_choice|speed|mcp_servers"
    r"|(response|output)_format|output_config|service_tier|prompt_cache_(retention|options)"
    r"|models?|provider|context_management|inference_geo"
    r"|generationConfig|toolConfig|safetySettings"
)
# The fields of `extra` in which a client says who its user is, or what the answer will be.
_USERS_EXTRA = ("user", "safety_identifier", "prompt_cache_key", "metadata", "labels", "prediction")
_FREE_FORM = ("input", "arguments", "args", "metadata", "labels", "partMetadata")
_RESULTS = ("json", "response")
_OF_A_CALL = frozenset({"input", "arguments", "args", "response", "call_id", "toolUseId"})
_PLAIN_KEY = re.compile(r"[a-z_]+")
# The keys of opaque data that hold svir's own markers, or the name of a tool.
_MARKERS = ("refusal", "name", "layout")


class Rewriter:
    """Applies `function` to requests. `text_of` returns the text of an attached file."""

    def __init__(self, function: Callable[[str], str], text_of: Callable[[TextFile], str]) -> None:
        self._function = function
        self._text_of = text_of

    def request(self, request: Request) -> Request:
        messages = _each(self._message, request.messages)
        system = request.system and self._text(request.system)
        opaque, extra = request.opaque, request.extra
        if opaque and (fields := opaque.data.get(PASSTHROUGH)):
            opaque = _with_data(opaque, {PASSTHROUGH: self._object(fields, _SETTINGS)})
        opaque = self._laid_out(opaque, request.system or "", system or "")
        if users := {name: extra[name] for name in _USERS_EXTRA if name in extra}:
            rewritten = self._object(users)
            extra = extra if rewritten is users else {**extra, **rewritten}
        return _changed(request, system=system, messages=messages, opaque=opaque, extra=extra)

    def _message(self, message: Message) -> Message:
        return self._with(message, parts=_each(self._part, message.parts))

    def _part(self, part: Part) -> Part:
        match part:
            case Text():
                citations = part.citations and _each(self._citation, part.citations)
                return self._with(part, text=self._text(part.text), citations=citations)
            case ToolCall():
                # The one key in the arguments of a custom tool's call is svir's own.
                keys = not data_of(part).get("custom")
                return self._with(part, arguments=self._arguments(part.arguments, keys=keys))
            case ToolResult():
                content = json_text.in_result(part.content, self._text)
                opaque = self._laid_out(self._opaque(part.opaque), part.content, content)
                attached = part.attachments and _each(self._part, part.attachments)
                return _changed(part, content=content, attachments=attached, opaque=opaque)
            case Reasoning(opaque=Opaque() as signed) if is_signed(signed):
                fields = self._json(signed.data.get(PASSTHROUGH))
                return _changed(part, opaque=_with_data(signed, {PASSTHROUGH: fields}))
            case Reasoning():
                text = self._text(part.text)
                opaque = self._laid_out(self._opaque(part.opaque), part.text, text)
                return _changed(part, text=text, opaque=opaque)
            case TextFile():
                return self._file(part)
            case Document():
                return self._with(part, name=self._text(part.name))
            case Native():
                return _changed(part, data=self._object(part.data))
        return self._with(part) if data_of(part) else part

    def _file(self, file: TextFile) -> TextFile:
        before = self._text_of(file)
        after = self._text(before)
        if after is not before or file.path is not None:  # A file could change before it is sent.
            file = replace(
                file, path=None, data=after.encode(errors="replace"), encoding="utf-8-sig"
            )
        return self._with(file, name=self._text(file.name))

    def _citation(self, citation: Citation) -> Citation:
        title, quote = (each and self._text(each) for each in (citation.title, citation.quote))
        opaque = citation.opaque
        if opaque:  # It holds the citation as it came, with a copy of the title and the quote.
            opaque = _changed(opaque, data=self._object(opaque.data))
        return _changed(citation, title=title, quote=quote, opaque=opaque)

    def _with(self, value: T, **fields: object) -> T:
        """Return the value with these fields, and with its opaque data rewritten."""
        if value.opaque is not None:
            fields["opaque"] = self._opaque(value.opaque)
        return _changed(value, **fields)

    def _opaque(self, opaque: Opaque | None) -> Opaque | None:
        if opaque is None:
            return None
        data = opaque.data
        names = (name for name in data if name not in _MARKERS)
        return _with_data(opaque, {name: self._field(name, data[name], data) for name in names})

    def _laid_out(self, opaque: Opaque | None, before: str, after: str) -> Opaque | None:
        """Rewrite the passthrough fields of a text's blocks, and fit the blocks to its new form."""
        if opaque is None or "layout" not in opaque.data:
            return opaque
        original = layout.unpack(before, opaque.data["layout"])
        blocks = [(text, self._object(details)) for text, details in original]
        if after != before:
            blocks = layout.with_text(blocks, after)
        elif blocks == original:
            return opaque
        return _with_data(opaque, {"layout": layout.pack(blocks)[1]})

    def _json(self, value: Any) -> Any:
        """Rewrite the text in a provider's own JSON, whose keys and numbers are the API's."""
        if isinstance(value, str):
            return json_text.in_result(value, self._text)
        if not value:
            return value
        if isinstance(value, list):
            return _each(self._json, value)
        return self._object(value) if isinstance(value, dict) else value

    def _object(self, value: Mapping[str, Any], spared: re.Pattern[str] | None = None) -> Any:
        changes = {}
        for name, item in value.items():
            if item and not (spared and spared.fullmatch(name)):
                rewritten = self._field(name, item, value)
                if rewritten is not item:
                    changes[name] = rewritten
        return {**value, **changes} if changes else value

    def _field(self, name: str, item: Any, owner: Mapping[str, Any]) -> Any:
        if name == "arguments" and isinstance(item, str):
            return self._arguments(item)
        if name in _FREE_FORM or name in _RESULTS:
            return self._data(item, plain_keys=name in _FREE_FORM)
        if name == "name":
            is_text = not _names_a_tool(owner)
        elif name == "data":
            is_text = owner.get("type") == "text" or not isinstance(item, str)
        elif isinstance(item, str) and _KEYWORD_FIELDS.fullmatch(name):
            is_text = not _KEYWORD.fullmatch(item)
        else:
            is_text = name == "user_id" or not _NOT_TEXT.fullmatch(name)
        return self._json(item) if is_text else item

    def _data(self, value: Any, *, plain_keys: bool) -> Any:
        """Rewrite JSON that a user or a tool wrote: its strings, its numbers and its keys.

        Without `plain_keys`, a key that is a plain word in lower case is taken for a field's name.
        """
        if isinstance(value, str):
            return json_text.in_result(value, self._text)
        if isinstance(value, list):
            return _each(lambda item: self._data(item, plain_keys=plain_keys), value)
        if type(value) in (int, float):
            written = json.dumps(value)
            return value if (after := self._arguments(written)) is written else json.loads(after)
        if not isinstance(value, dict):
            return value
        rewritten, taken = {}, dict[str, str]()
        for key, item in value.items():
            # Anthropic's `metadata` takes no other key than `user_id`.
            stays = key == "user_id" or (not plain_keys and _PLAIN_KEY.fullmatch(key))
            name = json_text.distinct_key(key if stays else self._text(key), key, taken)
            rewritten[name] = self._data(item, plain_keys=plain_keys)
        same = list(rewritten) == list(value) and all(map(is_, rewritten.values(), value.values()))
        return value if same else rewritten

    def _arguments(self, arguments: str, *, keys: bool = True) -> str:
        rewritten = json_text.in_arguments(arguments, self._text, keys=keys)
        return arguments if rewritten == arguments else rewritten

    def _text(self, text: str) -> str:
        if not text:
            return text
        if not isinstance(rewritten := self._function(text), str):
            found = type(rewritten).__name__
            raise ConfigError(f"rewrite_text's function must return a str, not {found}.")
        return text if rewritten == text else rewritten


def _names_a_tool(owner: Mapping[str, Any]) -> bool:
    """Whether an object's `name` is a tool's, and not that of a person or a file."""
    kind = owner.get("type")
    about_a_tool = isinstance(kind, str) and ("tool" in kind or "call" in kind)
    return about_a_tool or not _OF_A_CALL.isdisjoint(owner)


def _each(rewrite: Callable[[T], T], items: Sequence[T]) -> Sequence[T]:
    rewritten = [rewrite(item) for item in items]
    return items if all(map(is_, rewritten, items)) else rewritten


def _changed(value: T, **fields: object) -> T:
    """Return a copy with these fields, or the value itself if it has these very objects."""
    for name, field in fields.items():
        if field is not getattr(value, name):
            return replace(value, **fields)
    return value


def _with_data(opaque: Opaque, fields: Mapping[str, Any]) -> Opaque:
    changes = {name: item for name, item in fields.items() if item is not opaque.data.get(name)}
    return replace(opaque, data={**opaque.data, **changes}) if changes else opaque
