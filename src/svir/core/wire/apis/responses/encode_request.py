"""A request as a Responses body."""

from collections.abc import Iterator, Mapping
from hashlib import sha256
from itertools import groupby, takewhile
from typing import Any

from svir.core.model.attachments import Document, Image, TextFile
from svir.core.model.layout import TextBlock
from svir.core.model.message import Message
from svir.core.model.parts import (
    PASSTHROUGH,
    Native,
    Part,
    Reasoning,
    ReasoningSource,
    Text,
    ToolCall,
    ToolResult,
    data_of,
)
from svir.core.model.request import Request
from svir.core.model.schema import Schema
from svir.core.model.tool import Tool
from svir.core.model.values import Json
from svir.core.wire.common import custom_tools
from svir.core.wire.common.fields import mapping, only_set, type_of
from svir.core.wire.encode.encoder import (
    Encoder,
    data_url,
    fenced,
    image_url,
    media_type_of,
    merged,
    misplaced,
)
from svir.core.wire.encode.history import OPENING, CallIds, arguments_of

ENCRYPTED_REASONING = "reasoning.encrypted_content"

_PLAIN_KINDS = {
    ReasoningSource.SUMMARY: "summary_text",
    ReasoningSource.REASONING_TEXT: "reasoning_text",
}


class ResponsesEncoder(Encoder):
    api = "responses"

    def body(self) -> Json:
        request, fields, effort = self.request, self.fit.fields, self.fit.effort
        system = self.blocks(request.system, request) if request.system else []
        as_turns = any(details for _, details in system)
        self._tools_by_item: dict[object, list[Tool]] = {}
        for tool in self.tools():
            self._tools_by_item.setdefault(self.own(tool).get("added"), []).append(tool)
        tools = list(self._tools())
        items = list(self._items())
        # Codex lists its tools before its instructions.
        start = sum(
            1 for _ in takewhile(lambda item: item.get("type") == "additional_tools", items)
        )
        items[start:start] = _system_turns(system if as_turns else [])
        if not items and not (self.has_state_on_the_server or "prompt" in request.extra):
            items.append({"role": "user", "content": OPENING})
        summary = "auto" if self.fit.shows_thinking else None
        include = fields.pop("include", None)
        include = include if isinstance(include, list) else []
        if not self.profile.lacks("include"):
            include = [*include, ENCRYPTED_REASONING]
        body = only_set(
            model=request.model,
            instructions=None if as_turns else request.system or None,
            input=items,
            stream=self.fit.streams,
            store=False,
            tools=tools or None,
            tool_choice=self._tool_choice(),
            parallel_tool_calls=False if tools and self.fit.one_call_at_a_time else None,
            text={"format": _format(request.response_format)} if request.response_format else None,
            max_output_tokens=request.max_tokens,
            temperature=request.temperature,
            top_p=request.top_p,
            reasoning=only_set(effort=effort, summary=summary) or None,
            include=include or None,
        )
        if "tool_choice" in body and "type" in mapping(fields.get("tool_choice")):
            del fields["tool_choice"]  # A layer has set another.
        return merged(fields, body)

    def _items(self) -> Iterator[Mapping[str, Any]]:
        self._ids, self._custom_ids = CallIds(self.profile.call_id, unique=True), set[str]()
        for message in self.messages():
            if message.role == "assistant":
                yield from self._assistant(message)
            elif message.role == "tool":
                yield from (self._result(part, message) for part in message.parts)
            elif "added" in self.own(message):
                if tools := list(self._tools(self.own(message)["added"])):
                    yield self.with_passthrough_fields(message, {"tools": tools})
            else:
                yield from self._input_items(message)

    def _input_items(self, message: Message) -> Iterator[Mapping[str, Any]]:
        """A native part may be an item of its own, or part of a message."""
        for is_item, run in groupby(message.parts, _is_item):
            content = [self._input(part, message) for part in run]
            if is_item:
                yield from content
            else:
                yield {"role": message.role} | self.with_passthrough_fields(
                    message, {"content": content}
                )

    def _input(self, part: Part, message: Message) -> Mapping[str, Any]:
        match part:
            case Text(text):
                return self.with_passthrough_fields(part, {"type": "input_text", "text": text})
            case TextFile():
                return self.with_passthrough_fields(
                    part, {"type": "input_text", "text": fenced(part)}
                )
            case Image():
                image = self.with_passthrough_fields(
                    part, {"type": "input_image", "image_url": image_url(part)}
                )
                return {"detail": "auto"} | image
            case Document(name=name):
                file = {
                    "type": "input_file",
                    "filename": name,
                    "file_data": data_url(part, media_type_of(part)),
                }
                return self.with_passthrough_fields(part, file)
            case Native():
                return self.native(part, message) or {}
        raise misplaced(part, message)

    def _result(self, part: Part, message: Message) -> Mapping[str, Any]:
        if isinstance(part, Native):
            return self._input(part, message)
        if not isinstance(part, ToolResult):
            raise misplaced(part, message)
        output: object = part.content
        if part.attachments or "layout" in data_of(part):
            attached = [self._input(each, message) for each in part.attachments]
            output = [*_texts(self.blocks(part.content, part)), *attached]
        call_id = self._ids.of_result(part.call_id)
        kind = "custom_tool_call_output" if call_id in self._custom_ids else "function_call_output"
        return self.with_passthrough_fields(
            part, {"type": kind, "call_id": call_id, "output": output}
        )

    def _assistant(self, message: Message) -> list[Mapping[str, Any]]:
        """Reasoning may not go without the item that followed it, nor that item's id without it."""
        items: list[Any] = []
        followed, reasoned = 0, False
        for part in message.parts:
            item: Mapping[str, Any] | None
            if isinstance(part, Native):
                item = self.native(part, message)
            elif isinstance(part, Reasoning):
                own = self.own(part)
                reasoned |= "item" in own
                if thought := own.get("item") or self._plain_reasoning(part):
                    items.append({**mapping(thought), "type": "reasoning"})
                item = own.get("followed_by")  # As version 1 of the stored form keeps it.
            elif isinstance(part, ToolCall):
                item = self._call(part, reasoned)
            elif isinstance(part, Text):
                item = self._said(part, reasoned, items[-1] if items else {})
            else:
                raise misplaced(part, message)
            if item:
                items.append(item)
                followed = len(items)
        return items[:followed]

    def _call(self, call: ToolCall, reasoned: bool) -> Json:
        own, call_id = self.own(call), self._ids.of_call(call.id)
        item = only_set(
            type="custom_tool_call" if own.get("custom") else "function_call",
            id=own.get("id") if reasoned else None,
            call_id=call_id,
            name=own.get("name") or self.name_of(call),
            namespace=own.get("namespace"),
        )
        if own.get("custom"):
            self._custom_ids.add(call_id)
            return self.with_passthrough_fields(
                call, item | {"input": custom_tools.as_input(call.arguments)}
            )
        return self.with_passthrough_fields(call, item | {"arguments": arguments_of(call)})

    def _said(self, part: Text, reasoned: bool, before: Json) -> Json | None:
        if not part.text:
            return None
        own, citations = self.own(part), self.citations(part)
        item = only_set(type="message", role="assistant", content=part.text, phase=own.get("phase"))
        item = merged(mapping(own.get("item_members")), item)
        id = own.get("id") if reasoned else None
        if not (id or citations or own.get("refusal") or PASSTHROUGH in own):
            return item
        said: Json = {"type": "output_text", "text": part.text, "annotations": citations}
        said = self.with_passthrough_fields(
            part, {"type": "refusal", "refusal": part.text} if own.get("refusal") else said
        )
        # A native item's content is a frozen list, and is never added to.
        if id and before.get("id") == id and type(before.get("content")) is list:
            before["content"].append(said)
            return None
        return {"status": "completed"} | item | {"id": id or _id("msg", part), "content": [said]}

    def _plain_reasoning(self, part: Reasoning) -> Json | None:
        # Without its encrypted content, OpenAI looks a reasoning item up by id, and none is stored.
        kind = _PLAIN_KINDS.get(part.source)
        if not (kind and self.profile.takes_unsigned_reasoning and self.is_sendable(part)):
            return None
        item: Json = {"type": "reasoning", "id": _id("rs", part), "summary": []}
        for text, details in self.blocks(part.text, part):
            entry = {"type": kind, **details.get("entry", {}), "text": text}
            field = "summary" if entry["type"] == "summary_text" else "content"
            item.setdefault(field, []).append(entry)
        return self.with_passthrough_fields(part, item)

    def _tools(self, added: object = None) -> Iterator[Mapping[str, Any]]:
        """Yield the request's own tools, or those that the input item with this number added."""
        tools = self._tools_by_item.pop(added, [])
        # A namespace's tools share one object, which `groupby` knows by identity at no cost.
        for namespace, run in groupby(tools, lambda tool: self.own(tool).get("namespace")):
            written = [self._tool(tool) for tool in run]
            yield from [{**mapping(namespace), "tools": written}] if namespace else written

    def _tool(self, tool: Tool) -> Mapping[str, Any]:
        own = self.own(tool)
        if as_written := mapping(own.get("native") or own.get("custom")):
            return as_written
        function = only_set(
            type="function",
            name=own.get("name") or tool.name,
            description=tool.description or None,
            parameters=tool.schema,
            # Left out, it means that the server makes the schema strict.
            strict=None if own.get("strict_unsaid") else tool.strict,
        )
        return self.with_passthrough_fields(tool, function)

    def _tool_choice(self) -> object:
        if not isinstance(choice := self.tool_choice(), Tool):
            return choice
        own = self.own(choice)
        definition = mapping(own.get("native") or own.get("custom"))
        kind = definition.get("type", "function")
        if kind in ("function", "custom"):
            return {"type": kind, "name": choice.name}
        return only_set(type=kind, server_label=definition.get("server_label"))


def echo(request: Request) -> Json:
    """The settings that a response repeats, with every field that its schema requires."""
    carried = mapping(data_of(request).get(PASSTHROUGH))
    choice, wanted = request.tool_choice, request.response_format
    tools = [
        data_of(tool).get("native")
        or data_of(tool).get("custom")
        or {"type": "function", "name": tool.name, "description": tool.description}
        | {"parameters": tool.schema, "strict": tool.strict}
        for tool in request.tools
    ]
    text: Json = {"format": _format(wanted) if wanted else {"type": "text"}}
    if isinstance(wanted, Schema):
        text["format"]["description"] = None
    usual: Json = {
        **dict.fromkeys(("presence_penalty", "frequency_penalty", "top_logprobs"), 0),
        **dict.fromkeys(("max_tool_calls", "safety_identifier", "prompt_cache_key")),
        "parallel_tool_calls": True,
        "truncation": "disabled",
        "metadata": {},
        "service_tier": "default",
    }
    return {name: carried.get(name, value) for name, value in usual.items()} | {
        "instructions": request.system,
        "tools": tools,
        "tool_choice": {"type": "function", "name": choice.name}
        if isinstance(choice, Tool)
        else choice or "auto",
        "text": text,
        "reasoning": {
            "effort": request.effort,
            "summary": mapping(carried.get("reasoning")).get("summary"),
        },
        "temperature": 1.0 if request.temperature is None else request.temperature,
        "top_p": 1.0 if request.top_p is None else request.top_p,
        "max_output_tokens": request.max_tokens,
        "previous_response_id": None,
        "store": False,
        "background": False,
    }


def _is_item(part: Part) -> bool:
    return isinstance(part, Native) and not type_of(part.data).startswith(("input_", "output_"))


def _texts(blocks: list[TextBlock]) -> list[Json]:
    return [
        merged(details.get(PASSTHROUGH, {}), {"type": "input_text", "text": text})
        for text, details in blocks
        if text
    ]


def _system_turns(blocks: list[TextBlock]) -> Iterator[Json]:
    for turn, run in groupby(blocks, lambda block: block[1].get("turn", {})):
        yield {"role": "system", **turn, "content": _texts(list(run))}


def _id(prefix: str, part: Text | Reasoning) -> str:
    return f"{prefix}_{sha256(part.text.encode(errors='replace')).hexdigest()[:24]}"


def _format(wanted: object) -> Json:
    if not isinstance(wanted, Schema):
        return {"type": "json_object"}
    return {
        "type": "json_schema",
        "name": wanted.name,
        "schema": wanted.schema,
        "strict": wanted.strict,
    }
