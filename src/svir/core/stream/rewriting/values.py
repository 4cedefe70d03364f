"""Replacing matches in what arrives whole: arguments, citations, native parts and other JSON."""

import json
import re
from dataclasses import replace
from typing import Any

from svir.core.model.json_text import distinct_key
from svir.core.model.parts import Citation, Native, Opaque
from svir.core.stream.rewriting.escapes import escaped, unescaped
from svir.core.stream.rewriting.matches import Edit, Matcher, edited

# A string, which a cut answer may leave unclosed, or a number.
_TOKEN = re.compile(r'"(?P<string>(?:[^"\\]++|\\.)*+)"?|-?[0-9][0-9.eE+-]*', re.DOTALL)
_COLON = re.compile(r"\s*:")
_JSON_START = re.compile(r'\s*["{\[]')

# In a provider's own JSON, these fields hold what a model or a tool wrote, so all in them is text.
_FREE_FORM = frozenset({"input", "arguments", "args", "json", "response"})
# These hold tags, ids, signatures and positions, which a pattern can match only by accident.
_STRUCTURAL = re.compile(
    r"type|role|status|format|phase|field|redacted|encrypted_\w+|start|end|created"
    r"|(\w+_)?(id|signature|index|number|at|tokens)|\w+(Id|Signature|Index)"
)
_BINARY = frozenset({"data", "bytes", "result"})
_SHORTEST_BINARY = 200
_TAG_OR_BASE64 = re.compile(r"[A-Za-z0-9+/=_.-]*")
_FIELD_NAME = re.compile(r"[A-Za-z_]*")


class ValueRewriter:
    """Rewrites the whole values of one answer.

    Most values come twice, in an event and in the completion. Results are remembered, so that the
    two always agree and the detector sees each once.
    """

    def __init__(self, matcher: Matcher) -> None:
        self._matcher = matcher
        self._strings: dict[str, str] = {"": ""}

    async def arguments(self, arguments: str) -> str:
        """Rewrite the decoded keys, strings and numbers, and leave all else byte for byte."""
        if _is_json(arguments):
            return await self._tokens(arguments, numbers=True)
        # The call was cut short, or is fenced or in single quotes, as `ToolCall.parse` accepts.
        rewritten = await self._tokens(arguments, numbers=False)
        rewritten = await self._plain(rewritten, again=True)
        if (decoded := unescaped(rewritten)) == rewritten:
            return rewritten
        cleaned = await self._plain(decoded, again=True)
        return rewritten if cleaned == decoded else cleaned

    async def citation(self, citation: Citation) -> Citation:
        return replace(
            citation,
            url=citation.url and await self._string(citation.url),
            title=citation.title and await self._string(citation.title),
            quote=citation.quote and await self._string(citation.quote),
            opaque=citation.opaque and await self.opaque(citation.opaque),
        )

    async def native(self, native: Native) -> Native:
        return replace(native, data=await self.json(native.data))

    async def opaque(self, opaque: Opaque) -> Opaque:
        return replace(opaque, data=await self.json(opaque.data))

    async def json(self, value: Any, *, free_form: bool = False) -> Any:
        """Rewrite a provider's JSON. A number that matches becomes a string."""
        if isinstance(value, str):
            return await self._string(value)
        if isinstance(value, list):
            return [await self.json(item, free_form=free_form) for item in value]
        if isinstance(value, dict):
            fields, keys = {}, dict[str, str]()
            for name in value:
                new_name, item = await self._field(value, name, free_form)
                fields[distinct_key(new_name, name, keys)] = item
            return fields
        if type(value) is int or (type(value) is float and free_form):
            rewritten = await self._string(digits := repr(value))
            return value if rewritten == digits else rewritten
        return value

    async def _field(self, fields: dict[str, Any], name: str, free_form: bool) -> tuple[str, Any]:
        value = fields[name]
        if free_form or not _is_structural(name, value, fields.get("type")):
            value = await self.json(value, free_form=free_form or name in _FREE_FORM)
        if free_form or not _FIELD_NAME.fullmatch(name):
            name = await self._string(name)
        return name, value

    async def _string(self, text: str) -> str:
        """Rewrite one string. If it is JSON itself, its escapes could hide a match."""
        if text not in self._strings:
            is_json = _JSON_START.match(text) and _is_json(text)
            inner = await self._tokens(text, numbers=True) if is_json else text
            self._strings[text] = await self._plain(inner, again=inner != text)
        return self._strings[text]

    async def _tokens(self, source: str, *, numbers: bool) -> str:
        edits, keys = [], dict[str, str]()
        for token in _TOKEN.finditer(source):
            if token["string"] is not None:
                before = unescaped(token["string"])
                if (after := await self._string(before)) != before:
                    if _COLON.match(source, token.end()):
                        after = distinct_key(after, before, keys)
                    edits.append(Edit(*token.span("string"), escaped(after)))
            elif numbers and (after := await self._string(token[0])) != token[0]:
                edits.append(Edit(*token.span(), f'"{escaped(after)}"'))
        return edited(source, edits)

    async def _plain(self, text: str, *, again: bool) -> str:
        """`again` says that the text may hold replacements, which must not be replaced in turn."""
        matcher, edits = self._matcher, []
        written = list(matcher.replacements) if again else []
        for start, end, label in await matcher.find(text) if text else ():
            if not any(_covers(each, text, start, end) for each in written):
                edits.append(Edit(start, end, matcher.replacement(text[start:end], label)))
        return edited(text, edits)


def _covers(replacement: str, text: str, start: int, end: int) -> bool:
    """Return whether a range of the text lies inside an occurrence of a replacement."""
    return replacement in text[max(end - len(replacement), 0) : start + len(replacement)]


def _is_json(text: str) -> bool:
    try:
        json.loads(text, strict=False)
    except (ValueError, RecursionError):
        return False
    return True


def _is_structural(name: str, value: object, kind: object) -> bool:
    if isinstance(value, int):
        return bool(_STRUCTURAL.fullmatch(name))
    if not isinstance(value, str) or not _TAG_OR_BASE64.fullmatch(value):
        return False
    if name in _BINARY:
        return kind == "reasoning.encrypted" or (kind != "text" and len(value) >= _SHORTEST_BINARY)
    return bool(_STRUCTURAL.fullmatch(name))
