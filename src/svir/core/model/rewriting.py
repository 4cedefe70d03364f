"""A function applied to all the text of a request."""

import json
import re
from collections.abc import Callable
from dataclasses import replace
from typing import Any, TypeVar

from svir.core.errors import ConfigError
from svir.core.model.attachments import Document, TextFile
from svir.core.model.parts import (
    PASSTHROUGH,
    Citation,
    Native,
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

# In a provider's own JSON, every string counts as text but for those under these names.
_NOT_TEXT = re.compile(
    r"type|role|status|name|mode|ttl|phase|format|field|detail|execution|signature|data|bytes|tools"
    r"|extra_content|encrypted_\w+|file_data|\w*_(type|name|label|code|reason|at|signature)"
    r"|(\w*_)?(ids?|url|uri)|\w+(Id|Type|Uri|Signature)|namespace|layout|redacted|language|outcome"
)
_ARGUMENTS = ("input", "arguments", "args", "json", "response")


class Rewriter:
    """`text_of` returns the text of an attached file."""

    def __init__(self, function: Callable[[str], str], text_of: Callable[[TextFile], str]) -> None:
        self._function = function
        self._text_of = text_of

    def request(self, request: Request) -> Request:
        messages = [
            replace(each, parts=[*map(self._part, each.parts)]) for each in request.messages
        ]
        opaque, fields = request.opaque, data_of(request).get(PASSTHROUGH, {})
        if opaque and "prediction" in fields:  # It is a draft of the answer.
            fields = fields | {"prediction": self._json(fields["prediction"])}
            opaque = replace(opaque, data={**opaque.data, PASSTHROUGH: fields})
        system = request.system and self._text(request.system)
        return request.replace(system=system, messages=messages, opaque=opaque)

    def _part(self, part: Part) -> Part:
        match part:
            case Text(text, citations=citations):
                cited = tuple(map(self._citation, citations))
                return self._with(part, text=text and self._text(text), citations=cited)
            case Reasoning(text) if not is_signed(part.opaque):
                return self._with(part, text=text and self._text(text))
            case ToolCall(arguments=arguments):
                return replace(part, arguments=self._arguments(arguments))
            case ToolResult(content=content, attachments=attachments):
                attached = tuple(map(self._part, attachments))
                return replace(part, content=content and self._text(content), attachments=attached)
            case TextFile():
                data = self._text(self._text_of(part)).encode(errors="replace")
                return self._with(part, path=None, data=data, encoding="utf-8-sig")
            case Document():
                return self._with(part)
            case Native(data=data):
                return replace(part, data=self._json(data))
        return part

    def _citation(self, citation: Citation) -> Citation:
        title, quote = (each and self._text(each) for each in (citation.title, citation.quote))
        return self._with(citation, title=title, quote=quote)

    def _with(self, value: T, **fields: object) -> T:
        """Opaque data may hold a copy of the text."""
        if value.opaque:
            fields["opaque"] = replace(value.opaque, data=self._json(value.opaque.data))
        return replace(value, **fields)

    def _arguments(self, arguments: str) -> str:
        try:
            before = json.loads(arguments)
            after = self._json(before, all_strings=True)
        except (json.JSONDecodeError, RecursionError):
            return arguments and self._text(arguments)
        return arguments if after == before else json.dumps(after, ensure_ascii=False)

    def _json(self, value: Any, *, all_strings: bool = False) -> Any:
        if isinstance(value, str):
            return value and self._text(value)
        if isinstance(value, list):
            return [self._json(each, all_strings=all_strings) for each in value]
        if not isinstance(value, dict):
            return value
        rewritten = dict(value)
        for key, item in value.items():
            if key == "arguments" and isinstance(item, str) and not all_strings:
                rewritten[key] = self._arguments(item)
            elif all_strings or key in _ARGUMENTS:
                rewritten[key] = self._json(item, all_strings=True)
            elif not _NOT_TEXT.fullmatch(key) or (key, value.get("type")) == ("data", "text"):
                rewritten[key] = self._json(item)
        return rewritten

    def _text(self, text: str) -> str:
        if not isinstance(rewritten := self._function(text), str):
            found = type(rewritten).__name__
            raise ConfigError(f"rewrite_text's function must return a str, not {found}.")
        return rewritten
