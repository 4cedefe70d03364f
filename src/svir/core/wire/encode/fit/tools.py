"""Fitting tools: their schemas, strict mode and `tool_choice`."""

from dataclasses import replace

from svir.core.errors import UnsupportedError
from svir.core.model.parts import data_of
from svir.core.model.schema import is_strict
from svir.core.model.tool import Tool
from svir.core.model.values import FrozenDict
from svir.core.wire.common.fields import listed, mapping
from svir.core.wire.encode.fit.enforceable import enforceable
from svir.core.wire.encode.fit.fitting import Fitting
from svir.core.wire.encode.fit.schemas import tidied, with_merged_root


def fit_tools(fit: Fitting) -> None:
    if not fit.request.tools:
        return
    allows_only_some = mapping(fit.spare.get("tool_choice")).get("type") == "allowed_tools"
    if allows_only_some and fit.target.reads_reply:  # `to_wire` keeps every tool.
        _offer_only_the_allowed_tools(fit)
    profile = fit.profile
    tools: list[Tool] = []
    seen: set[str] = set()
    strict_tools = 0
    for tool in fit.request.tools:
        if goes_as_written(tool, fit.api):
            tools.append(tool)
            continue
        if tool.name in seen and not profile.takes_repeated_tools:
            fit.adjust("repeated tools")
            continue
        seen.add(tool.name)
        most = profile.most_strict_tools
        fitted = _with_fitted_schema(fit, tool, may_be_strict=most is None or strict_tools < most)
        strict_tools += fitted.strict
        tools.append(fitted)
    fit.change(tools=tuple(tools))


def _offer_only_the_allowed_tools(fit: Fitting) -> None:
    """Emulate OpenAI's `allowed_tools` for another API. Chat nests what Responses does not."""
    choice = fit.spare["tool_choice"]
    choice = mapping(choice.get("allowed_tools")) or choice
    entries = [mapping(each) for each in listed(choice.get("tools"))]
    names = {
        str((mapping(each.get(str(each.get("type")))) or each).get("name")) for each in entries
    }
    allowed = tuple(tool for tool in fit.request.tools if tool.name in names)
    if allowed and fit.request.tool_choice is None:  # Or else a layer has made another choice.
        del fit.spare["tool_choice"]
        mode = "required" if choice.get("mode") == "required" else "auto"
        fit.adjust("tool_choice", tools=allowed, tool_choice=mode)


def goes_as_written(tool: Tool, api: str) -> bool:
    if tool.opaque is None:
        return False
    data = tool.opaque.data
    return "native" in data or (tool.opaque.api == api and "custom" in data)


def _with_fitted_schema(fit: Fitting, tool: Tool, *, may_be_strict: bool) -> Tool:
    profile, schema = fit.profile, tool.schema
    if profile.needs_object_root:
        schema = with_merged_root(schema)
    if profile.needs_complete_schemas and "type" not in schema:
        schema = {"type": "object", **schema}
    schema = tidied(schema, profile)
    if schema is not tool.schema:
        fit.adjust("tool schemas")
    strict = tool.strict and may_be_strict
    was_written_for_it = fit.api == "messages" and data_of(tool).get("verbatim")
    if strict and (fit.api == "messages" or profile.is_claude) and not was_written_for_it:
        try:
            schema = enforceable(schema, tool.name)
        except UnsupportedError:
            strict = False
    elif strict and fit.api in ("chat", "responses"):
        # Strict mode asks more of a schema on OpenAI's APIs than on the others.
        is_foreign = tool.opaque is not None and tool.opaque.api != fit.api
        strict = not (is_foreign or schema is not tool.schema) or is_strict(schema)
    if strict != tool.strict:
        fit.adjust("strict")
    is_unchanged = schema is tool.schema and strict == tool.strict
    return tool if is_unchanged else replace(tool, schema=FrozenDict(schema), strict=strict)


def fit_tool_choice(fit: Fitting) -> None:
    request, profile, choice = fit.request, fit.profile, fit.request.tool_choice
    if fit.is_from_another_api:
        _keep_a_ban_on_parallel_calls(fit)
    if choice is None:
        return
    if choice == "none" and request.tools and not profile.takes_tool_choice_none:
        fit.adjust("tool_choice", tools=(), tool_choice=None)
    is_refused = profile.forced_tools == "never" or (
        profile.forced_tools == "without_thinking" and fit.thinks
    )
    if not (fit.forces_a_call and is_refused and request.tools):
        return
    if not isinstance(choice, Tool):
        fit.instruct("tool_choice", "You must answer by calling one of the tools.")
    elif any(tool.name == choice.name for tool in request.tools):
        fit.instruct("tool_choice", f"You must answer by calling the tool {choice.name}.")
    else:
        raise UnsupportedError(
            f"`tool_choice` names {choice.name[:80]!r}, which is not one of the tools.", sent=False
        )
    fit.change(tool_choice="auto")


def _keep_a_ban_on_parallel_calls(fit: Fitting) -> None:
    if fit.spare.get("parallel_tool_calls") is False:
        del fit.spare["parallel_tool_calls"]
    elif fit.spare.get("tool_choice") == {"disable_parallel_tool_use": True}:
        del fit.spare["tool_choice"]
    else:
        return
    if fit.profile.lacks("parallel_tool_calls"):
        fit.adjust("parallel_tool_calls")
    else:
        fit.one_call_at_a_time = True
