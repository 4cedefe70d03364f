"""What a caller's body may pass on. Teams share the company's key, so only the harmless does."""

import re
from collections.abc import Iterable, Iterator
from typing import Any
from urllib.parse import unquote

from svir.core.errors import ConfigError, Error
from svir.core.model.values import Json, tuple_of
from svir.core.wire.common.fields import mapping
from svir.core.wire.serve.decoder import Screen, is_web_url, unsupported
from svir.core.wire.serve.node import Node

_SAMPLING = """
    top_k top_a min_p typical_p frequency_penalty presence_penalty repetition_penalty
    repeat_penalty logit_bias logprobs top_logprobs verbosity text output_config response_format
    truncation include prefix
"""
_CACHING = """
    cache_control prompt_cache_key prompt_cache_retention prompt_cache_options
    prompt_cache_breakpoint
"""
_THINKING = "thinking reasoning reasoning_content reasoning_format include_reasoning clear_thinking"
_METADATA = "metadata user safety_identifier name role status detail citations context annotations"
_TOOLS = """
    tool_choice parallel_tool_calls max_tool_calls defer_loading eager_input_streaming
    input_examples toolset_name web_search_options
"""
_FIELDS = frozenset(f"{_SAMPLING} {_CACHING} {_THINKING} {_METADATA} {_TOOLS}".split())

# Plain web search, and the tools that the caller runs itself.
_NATIVE_TOOLS = frozenset({
    "web_search", "web_search_preview", "function", "custom", "namespace", "bash", "text_editor",
    "memory", "computer", "computer_use_preview", "local_shell", "apply_patch", "tool_search",
    "tool_search_tool_regex", "tool_search_tool_bm25",
})  # fmt: skip
_OF_A_TOOL = re.compile(
    r"(.+?)_(call|call_output|output|tool_result|tool_use|list_tools|approval_\w+)"
)
_FETCHED = ("image_url", "file_url")  # Unlike the other URLs of a tool, such as those it found.
_LONGEST_TYPE = 100
_ABOUT_TOOLS = ("tool_reference", "tool_addition", "tool_removal", "additional_tools")
_LINKS = {
    "document": ("source", "url"),
    "image": ("source", "url"),
    "image_url": ("image_url", "url"),
    "file": ("file", "file_data"),
    "input_file": ("file_url",),
    "input_image": ("image_url",),
    "document_url": ("document_url",),
}
_STORED = re.compile(r"file_ids?|vector_store_ids?")
_GOOGLES_FILES = "generativelanguage.googleapis"  # Such a URL names a file stored under the key.
_DATE = re.compile(r"_\d{4}_?\d\d_?\d\d$")


class Policy:
    def __init__(self, allow: Iterable[str]) -> None:
        if isinstance(allow, str):
            raise ConfigError('allow is a list of names, as in allow=["service_tier"].')
        self.allowed = frozenset(each.strip() for each in tuple_of(str, allow, "allow"))
        self.fields = _FIELDS | self.allowed
        self.tools = _NATIVE_TOOLS | {_DATE.sub("", each) for each in self.allowed}


class Screening(Screen):
    """One body under a policy."""

    for_any_upstream = True

    def __init__(self, policy: Policy) -> None:
        self.dropped: list[str] = []
        self._policy = policy

    def fields(self, fields: Json) -> Json:
        allowed = self._policy.fields
        if fields.keys() <= allowed:
            return fields
        if fields.get("mcp_servers") and "mcp_servers" not in allowed:
            raise _refused("mcp_servers", "mcp_servers")
        kept = {name: value for name, value in fields.items() if name in allowed}
        if isinstance(image := fields.get("image_url"), dict) and image.keys() == {"detail"}:
            kept["image_url"] = image
        self.dropped += [name for name in fields if name not in kept and name != "id"]
        return kept

    def tool(self, node: Node) -> None:
        kind = node.type or ""
        is_local_shell = kind == "shell" and (
            not node.peek("environment") or node.peek("environment", "type") == "local"
        )
        if _DATE.sub("", kind) not in self._policy.tools and not is_local_shell:
            raise _refused(node.path(), kind)
        self._inner_tools(node)

    def part(self, node: Node) -> None:
        kind, allowed = (node.type or "")[:_LONGEST_TYPE], self._policy.allowed
        link = node.peek(*_LINKS[kind]) if kind in _LINKS else None
        of_a_tool = _OF_A_TOOL.fullmatch(kind)
        known = kind in allowed or kind in _ABOUT_TOOLS
        for name, value in _fields_within(node.data):
            is_link = name.endswith(_FETCHED if of_a_tool else "url") or value is link
            if isinstance(value, str) and is_link:
                self.link(value, node)
            elif name == "definition" and kind in _ABOUT_TOOLS and mapping(value).get("type"):
                self.tool(Node(value, node, name))
            elif value and _STORED.fullmatch(name):
                known = not allowed.isdisjoint((name, kind)) or _uses(node, of_a_tool, allowed)
                if not known:
                    raise _refused(node.path(), name)
        by_link = isinstance(link, str) and link[:4].lower() == "http"
        if not (known or by_link or _uses(node, of_a_tool, self._policy.tools | {"shell"})):
            raise _refused(node.path(), kind)
        self._inner_tools(node)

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
        if url[:4].lower() == "http" and _GOOGLES_FILES in "".join(unquote(url).lower().split()):
            raise _refused(node.path(), "a stored file's URL")

    def _inner_tools(self, node: Node) -> None:
        tools = node.peek("tools")
        if isinstance(tools, list) and node.type != "mcp_list_tools":
            for index, tool in enumerate(tools):
                self.tool(Node(tool, node, "tools", index))


def _uses(node: Node, of_a_tool: re.Match[str] | None, names: Iterable[str]) -> bool:
    """Whether it is a use or a result of one of these tools, which comes back in the history."""
    used = str(node.peek("name")) if node.type == "server_tool_use" else of_a_tool and of_a_tool[1]
    tools = {_DATE.sub("", name).removesuffix("_servers") for name in names}
    return bool(used) and (used in tools or any(f"_{used}".endswith(f"_{t}") for t in tools))


def _fields_within(value: Any, name: str = "") -> Iterator[tuple[str, Any]]:
    yield name, value
    if isinstance(value, dict) and name not in ("parameters", "input", "arguments"):
        for key, item in value.items():
            yield from _fields_within(item, key)
    elif isinstance(value, list):
        for item in value:
            yield from _fields_within(item, name)


def _refused(path: str, name: str) -> Error:
    return unsupported(path, f"this gateway does not allow {name[:60]!r}")
