"""Mapping the names of tools and of their arguments that a model refuses.

A name is mapped alike in every turn, so the prompt cache still matches. The reader maps it back.
"""

import re
from collections.abc import Mapping
from dataclasses import replace
from hashlib import sha256

import msgspec

from svir.core.model.message import Message
from svir.core.model.parts import Part, ToolCall
from svir.core.model.stored import encode
from svir.core.model.tool import Tool
from svir.core.model.values import FrozenDict
from svir.core.wire.common.fields import listed, mapping
from svir.core.wire.encode.fit.fitting import Fitting
from svir.core.wire.encode.fit.tools import goes_as_written
from svir.core.wire.encode.history import arguments_of
from svir.core.wire.encode.models.profile import ANYTHING

_NOT_PORTABLE = re.compile(r"[^a-zA-Z0-9_]")
_KEPT_AT_EACH_END = 26
_ARGUMENTS = msgspec.json.Decoder(dict[str, msgspec.Raw])


def fit_names(fit: Fitting) -> None:
    request, profile = fit.request, fit.profile
    if not (request.tools and fit.target.reads_reply):
        return
    tool_names: dict[str, str] = {}
    argument_names: dict[str, dict[str, str]] = {}  # By the tool's own name.
    for tool in request.tools:
        if goes_as_written(tool, fit.api):
            continue
        if not profile.tool_name.fullmatch(tool.name):
            tool_names[tool.name] = _portable(tool.name)
        if profile.argument_name is not ANYTHING:
            for name in mapping(tool.schema.get("properties")):
                if not profile.argument_name.fullmatch(name):
                    argument_names.setdefault(tool.name, {})[name] = _portable(name)
    if tool_names or argument_names:
        _rename(fit, tool_names, argument_names)


def _portable(name: str) -> str:
    """Return a name that every vendor takes, with a hash that keeps it apart from others."""
    digest = sha256(name.encode(errors="replace")).hexdigest()[:8]
    if len(name) > 2 * _KEPT_AT_EACH_END:  # An MCP tool's own name is at the end.
        name = f"{name[:_KEPT_AT_EACH_END]}_{name[-_KEPT_AT_EACH_END:]}"
    name = _NOT_PORTABLE.sub("_", name)
    return f"{'' if name[:1].isalpha() else 't'}{name}_{digest}"


def _rename(
    fit: Fitting, tool_names: Mapping[str, str], argument_names: Mapping[str, Mapping[str, str]]
) -> None:
    def renamed_tool(tool: Tool) -> Tool:
        if names := argument_names.get(tool.name):
            tool = replace(tool, schema=_with_renamed_properties(tool.schema, names))
        return replace(tool, name=tool_names[tool.name]) if tool.name in tool_names else tool

    def renamed_part(part: Part) -> Part:
        if not isinstance(part, ToolCall):
            return part
        if names := argument_names.get(part.name):
            given = _ARGUMENTS.decode(arguments_of(part))
            arguments = encode({names.get(name, name): value for name, value in given.items()})
            part = replace(part, arguments=arguments.decode())
        return replace(part, name=tool_names[part.name]) if part.name in tool_names else part

    def renamed_turn(turn: Message) -> Message:
        has_calls = turn.role == "assistant"
        return replace(turn, parts=[*map(renamed_part, turn.parts)]) if has_calls else turn

    request, choice = fit.request, fit.request.tool_choice
    fit.change(
        tools=tuple(map(renamed_tool, request.tools)),
        messages=tuple(map(renamed_turn, request.messages)),
        tool_choice=renamed_tool(choice) if isinstance(choice, Tool) else choice,
    )
    fit.renamed_tools = tool_names
    fit.emulation.tool_names = {new: old for old, new in tool_names.items()}
    fit.emulation.argument_names = {
        new: old for names in argument_names.values() for old, new in names.items()
    }
    for what, renamed in (("tool names", tool_names), ("argument names", argument_names)):
        if renamed:
            fit.adjust(what)


def _with_renamed_properties(schema: Mapping[str, object], names: Mapping[str, str]) -> FrozenDict:
    properties = mapping(schema.get("properties"))
    changed: dict[str, object] = {
        "properties": {names.get(name, name): node for name, node in properties.items()}
    }
    if required := listed(schema.get("required")):
        changed["required"] = [names.get(str(name), name) for name in required]
    return FrozenDict({**schema, **changed})
