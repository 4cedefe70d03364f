"""Applies the lists in `known.py` to one body, as its decoder meets each thing that it holds."""

import re
import unicodedata
from collections.abc import Iterable
from typing import Any
from urllib.parse import unquote

from svir.core.errors import ConfigError, Error
from svir.core.model.values import Json, tuple_of
from svir.core.wire.common.fields import mapping
from svir.core.wire.serve.decoder import Screen, is_web_url, unsupported
from svir.core.wire.serve.node import Node
from svir.server.policy import known
from svir.server.policy.known import Rule, Shape

_LONGEST_TYPE = 100
_LONGEST_LINK = 65_536
_DATE = re.compile(r"_\d{4}_?\d\d_?\d\d$")
_USE_OF_A_TOOL = re.compile(
    r"(.+?)_(call|call_output|output|tool_result|tool_use|list_tools|approval_\w+)"
)
_NOT_A_LETTER = re.compile(r"[^a-z]+")
# A URL on any of this service's hosts names a file that is stored under the company's key.
_GOOGLES_FILES = re.compile(r"generativelanguage[a-z]{0,40}google")
_SOUND = re.compile(r"\s*(audio|video)/", re.IGNORECASE)
_INLINE_DOCUMENT = re.compile(r"data:(text/|application/(json|msword|vnd\.(ms-excel|openxml)))")
_ALLOW_SOUND = ("input_audio", "audio_url", "video_url", "inlineData")
_FETCHED = ("image_url", "file_url")
_HAS_A_SCHEME = re.compile(r"\s*[\w+.-]{1,30}:")
_CALLERS_DATA = ("parameters", "input_schema", "input", "arguments", "args")
_MAY_BE_STORED = frozenset({*known.LINKS, "container_upload"})
_CITE_FILES = ("file_search", "code_interpreter", "code_execution")
_CITATION_OF_A_FILE = {**known.CITATION, **dict.fromkeys(known.STORED, Rule.VALUE)}
_LEFT_OUT: Any = object()


class Policy:
    """The names that a gateway's `allow` adds to what is known."""

    def __init__(self, allow: Iterable[str]) -> None:
        if isinstance(allow, str):
            raise ConfigError('allow is a list of names, as in allow=["service_tier"].')
        self.allowed = frozenset(each.strip() for each in tuple_of(str, allow, "allow"))
        self.tools = frozenset(_DATE.sub("", each) for each in self.allowed)

    def allows_use_of(self, tool: str) -> bool:
        """Whether this names an allowed tool, or one within it, such as `bash_code_execution`."""
        names = (each.removesuffix("_servers") for each in self.tools)
        return any(f"_{tool}".endswith(f"_{name}") for name in names)


class Screening(Screen):
    """Screens one body. What it leaves out is removed in place, and named in `dropped`."""

    for_any_upstream = True
    most_tools = 10_000  # Each is estimated on the event loop, and a Responses reply repeats it.

    def __init__(self, policy: Policy) -> None:
        self.dropped: list[str] = []
        self._policy = policy

    def fields(self, fields: Json) -> Json:
        kept = {}
        for name, value in fields.items():
            if name in self._policy.allowed:
                kept[name] = value
            elif name in known.REFUSED_FIELDS and value:
                raise _refused(name, name)
            elif name not in known.FIELDS:
                if name != "id":  # SDKs send back the ids that replies gave them.
                    self.dropped.append(name)
            elif (value := self._value(value, known.FIELDS[name], None, name)) is not _LEFT_OUT:
                kept[name] = value
        return kept

    def tool(self, node: Node) -> None:
        if self.api == "gemini":
            kind, shapes = next(iter(node.data), ""), known.GEMINI_TOOLS
        else:
            kind, shapes = (node.type or "function")[:_LONGEST_TYPE], known.TOOLS
        undated = _DATE.sub("", kind)
        is_hosted = undated == "shell" and node.peek("environment") and not _is_local(node)
        if undated in self._policy.tools:
            self._value(node.peek("tools"), Rule.TOOL, node, "tools")
        elif undated not in shapes or is_hosted:
            raise _refused(node.path(), kind)
        else:
            self._object(node.data, shapes[undated], node)

    def part(self, node: Node) -> None:
        if self.api == "gemini":
            self._gemini_part(node)
        else:
            self._typed_part(node)

    def citation(self, node: Node) -> None:
        cites_files = not self._policy.tools.isdisjoint(_CITE_FILES)
        self._object(node.data, _CITATION_OF_A_FILE if cites_files else known.CITATION, node)

    def reasoning(self, node: Node, fields: Json) -> None:
        self._object(fields, known.REASONING_ITEM, node)

    def reasoning_detail(self, node: Node) -> None:
        self._object(node.data, known.REASONING_DETAIL, node)

    def signature(self, extra_content: Json) -> Json:
        signature = mapping(extra_content.get("google")).get("thought_signature")
        kept = {"google": {"thought_signature": signature}} if isinstance(signature, str) else {}
        if kept == extra_content or "extra_content" in self._policy.allowed:
            return extra_content
        self.dropped.append("extra_content")
        return kept

    def link(self, url: str, node: Node) -> None:
        if not is_web_url(url):
            raise unsupported(node.path(), "an attachment's URL must be http, https or data")
        if url[:5].lower() == "data:":
            # Gemini goes by the media type, so what is sent as an image may be heard as audio.
            if _SOUND.match(url, 5) and self._policy.allowed.isdisjoint(_ALLOW_SOUND):
                raise _refused(node.path(), "audio or video")
            return
        if len(url) > _LONGEST_LINK:
            raise node.invalid(None, f"has a URL of more than {_LONGEST_LINK:,} characters")
        # A host may be written with escapes, wide letters, or characters that parsers ignore.
        plain = _in_plain_letters(unquote(unquote(url)))
        if _GOOGLES_FILES.search(_NOT_A_LETTER.sub("", plain)):
            raise _refused(node.path(), "a stored file's URL")

    def _typed_part(self, node: Node) -> None:
        kind, policy = (node.type or "")[:_LONGEST_TYPE], self._policy
        use = _USE_OF_A_TOOL.fullmatch(kind)
        if kind in policy.allowed or (use and policy.allows_use_of(use[1])):
            self._allowed_part(node, kind, of_a_tool=bool(use))
            return
        if kind == "server_tool_use":
            name = node.peek("name")
            if not isinstance(name, str) or not (name in known.TOOLS or policy.allows_use_of(name)):
                raise _refused(node.path(), kind)
        self._known_part(node, kind, known.PARTS[self.api].get(kind))

    def _gemini_part(self, node: Node) -> None:
        fields = (name for name, value in node.data.items() if value is not None)
        kinds = [name for name in fields if name not in known.BESIDE_GEMINI_PARTS]
        if len(kinds) != 1:
            raise node.invalid(None, "must hold exactly one kind of data")
        kind, allowed = kinds[0], self._policy.allowed
        if kind in allowed or known.GEMINI_PARTS_OF_TOOLS.get(kind) in allowed:
            self._allowed_part(node, kind, of_a_tool=False)
            return
        if kind not in known.GEMINI_PARTS or _SOUND.match(str(node.peek(kind, "mimeType"))):
            raise _refused(node.path(), kind)
        self._known_part(node, kind, {kind: known.GEMINI_PARTS[kind], **known.BESIDE_GEMINI_PARTS})

    def _known_part(self, node: Node, kind: str, shape: Shape | None) -> None:
        if shape is None:
            raise _refused(node.path(), kind)
        self._object(node.data, shape, node)
        if path := known.LINKS.get(kind):
            link = node.peek(*path)
            holder = mapping(node.peek(*path[:-1]))
            is_stored = any(holder.get(name) for name in known.STORED)  # So that name is allowed.
            is_inline = _INLINE_DOCUMENT.match(str(holder.get("file_data")))
            is_linked = isinstance(link, str) and link[:4].lower() == "http"
            if not (is_stored or is_inline or is_linked):
                raise _refused(node.path(), kind)

    def _allowed_part(self, node: Node, kind: str, *, of_a_tool: bool) -> None:
        """Pass a part whose fields are not known, unless it holds what its type does not excuse."""
        allowed = self._policy.allowed
        for name in known.PAYLOADS:
            if node.peek(name) is not None and name not in allowed:
                raise _refused(node.path(), name)
        may_be_stored = of_a_tool or kind in _MAY_BE_STORED
        # A tool's other URLs, such as those that it found, are not fetched.
        links = _FETCHED if of_a_tool else ("url", "Uri")
        waiting: list[tuple[str, Any]] = [("", node.data)]
        while waiting:
            name, value = waiting.pop()
            if name in known.STORED and value and not (may_be_stored or name in allowed):
                raise _refused(node.path(), name)
            if isinstance(value, str):
                if name.endswith(links) or (name == "file_data" and _HAS_A_SCHEME.match(value)):
                    self.link(value, node)
            elif name in ("tools", "definition") and kind != "mcp_list_tools":
                self._value(value, Rule.TOOL, node, name)
            elif isinstance(value, list):
                waiting += [(name, each) for each in value if each]
            elif isinstance(value, dict) and name not in _CALLERS_DATA:
                # Chat Completions has an image's link in an object of its own.
                waiting += [
                    (name if key == "url" and name in _FETCHED else key, each)
                    for key, each in value.items()
                ]

    def _object(self, fields: Json, shape: Shape, node: Node | None, path: str = "") -> None:
        """Remove the unknown fields of an object. `node` is the part or tool that it is in."""
        allowed = self._policy.allowed
        for name, value in list(fields.items()):
            inner = f"{path}.{name[:60]}" if path else name
            if name and name in shape:
                if self._value(value, shape[name], node, inner) is _LEFT_OUT:
                    del fields[name]
            elif name not in allowed and inner not in allowed:
                if node is not None and name in known.STORED and value:
                    raise _refused(node.path(), name)
                del fields[name]
                if value is not None:
                    self.dropped.append(inner)

    def _value(self, value: Any, rule: Rule | Shape, node: Node | None, path: str) -> Any:
        """Screen a known field's value, and return it, or `_LEFT_OUT` if nothing of it may pass."""
        if value is None or rule is Rule.DATA:
            return value
        if type(value) is list:
            kept = (self._item(each, rule, node, path) for each in value)
            had_items, value[:] = bool(value), [each for each in kept if each is not _LEFT_OUT]
            return _LEFT_OUT if had_items and not value else value
        return self._item(value, rule, node, path)

    def _item(self, value: Any, rule: Rule | Shape, node: Node | None, path: str) -> Any:
        is_object = type(value) is dict
        if not isinstance(rule, Rule):
            if not is_object:
                rule = rule.get(known.BARE, rule)
            else:
                was_empty = not value
                self._object(value, rule, node, path)
                stays = value or was_empty or path in known.SWITCHES
                return value if stays else _LEFT_OUT
        if rule is Rule.VALUE and not is_object and type(value) is not list:
            return value
        if rule is Rule.LINK and type(value) is str:
            self.link(value, node or Node({}, None, path))
            return value
        if rule is Rule.TOOL and is_object:
            self.tool(Node(value, node, path))
            return value
        if rule is Rule.NUMBERS and is_object and set(map(type, value.values())) <= {int, float}:
            return value
        self.dropped.append(path)
        return _LEFT_OUT


def _is_local(shell: Node) -> bool:
    return bool(shell.peek("environment", "type") == "local")


def _refused(path: str, name: str) -> Error:
    return unsupported(path, f"this gateway does not allow {name[:60]!r}")


def _in_plain_letters(text: str) -> str:
    """Normalize each character by itself. A long run of accents would take quadratic time."""
    plain = {ord(each): unicodedata.normalize("NFKC", each) for each in set(text)}
    return text.translate(plain).lower()
