"""A request as a Chat Completions body."""

from collections.abc import Iterator, Mapping
from itertools import groupby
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
    is_signed,
)
from svir.core.model.schema import Schema
from svir.core.model.tool import Tool
from svir.core.model.values import Json
from svir.core.wire.common import custom_tools
from svir.core.wire.common.fields import mapping, only_set
from svir.core.wire.encode.encoder import (
    Encoder,
    attached_to,
    data_url,
    fenced,
    image_url,
    media_type_of,
    merged,
    misplaced,
)
from svir.core.wire.encode.fit.settings import CACHE_MARK, cache_mark
from svir.core.wire.encode.history import (
    ACKNOWLEDGEMENT,
    OPENING,
    PLACEHOLDER_SIGNATURE,
    CallIds,
    arguments_of,
)

_REASONING_FIELDS = (ReasoningSource.REASONING_CONTENT, ReasoningSource.REASONING)


class ChatEncoder(Encoder):
    api = "chat"

    def body(self) -> Json:
        request, messages = self.request, list(self._turns())
        if not messages:
            messages.append({"role": "user", "content": OPENING})
        tools = [self._tool(tool) for tool in self.tools()]
        body = only_set(
            model=request.model,
            messages=list(_in_strict_order(messages))
            if self.profile.needs_strict_turns
            else messages,
            stream=self.fit.streams,
            tools=tools or None,
            tool_choice=self._tool_choice(),
            parallel_tool_calls=False if tools and self.fit.one_call_at_a_time else None,
            response_format=_response_format(request.response_format),
            temperature=request.temperature,
            top_p=request.top_p,
            stop=request.stop or None,
            reasoning_effort=self.fit.effort,
            **{self.profile.seed_field: request.seed},
        )
        fields = self.fit.fields
        if "reasoning" in fields and "reasoning_effort" in body:  # OpenRouter refuses both.
            body["reasoning"] = {"effort": body.pop("reasoning_effort")}
        for name in ("tool_choice", "response_format"):  # One that a layer has set replaces it.
            if name in body and "type" in mapping(fields.get(name)):
                del fields[name]
        if request.cache and self.profile.cache_sections and CACHE_MARK not in self.passed:
            body[CACHE_MARK] = cache_mark(request.cache)
        return merged(fields, merged(self.fit.switches, body))

    def _turns(self) -> Iterator[Json]:
        ids = CallIds(self.profile.call_id)
        if self.request.system:
            blocks = self.blocks(self.request.system, self.request)
            if self.profile.system_turns != "anywhere" and len(blocks) > 1:
                blocks = [(self.request.system, {})]
            for turn, run in groupby(blocks, lambda block: block[1].get("turn", {})):
                content = _content(_texts(list(run)))
                yield self._with_known_role({"role": "system", **turn, "content": content})
        attached: list[Json] = []
        for message in self.messages():
            if attached and message.role != "tool":  # Nothing may come between the results.
                yield {"role": "user", "content": attached}
                attached = []
            if message.role == "assistant":
                yield self._assistant(message, ids)
            elif message.role == "tool":
                for part in message.parts:
                    yield self._result(part, message, ids, attached)
            elif message.parts or message.role == "user":
                content = _content([self._part(part, message) for part in message.parts])
                turn = self.with_passthrough_fields(message, {"content": content})
                yield self._with_known_role({"role": message.role} | turn)
        if attached:
            yield {"role": "user", "content": attached}

    def _with_known_role(self, turn: Json) -> Json:
        if turn["role"] == "developer" and not self.profile.takes_developer_role:
            turn["role"] = "system"
            self.fit.adjust("developer role")
        return turn

    def _result(self, part: Part, message: Message, ids: CallIds, attached: list[Json]) -> Json:
        if not isinstance(part, ToolResult):
            if isinstance(part, Native):
                self.native(part, message)
            raise misplaced(part, message)
        call_id = ids.of_result(part.call_id)
        content = _content(_texts(self.blocks(part.content, part))) if part.opaque else part.content
        if part.attachments:
            attached.append({"type": "text", "text": attached_to(call_id)})
            attached += [self._part(each, message) for each in part.attachments]
            content = content or "The result is attached below."
        return self.with_passthrough_fields(
            part, {"role": "tool", "tool_call_id": call_id, "content": content}
        )

    def _part(self, part: Part, message: Message) -> Json:
        written: Json
        match part:
            case Text(text):
                written = {"type": "text", "text": text}
            case TextFile():
                written = {"type": "text", "text": fenced(part)}
            case Image():
                written = {"type": "image_url", "image_url": {"url": image_url(part)}}
            case Document(name=name) if self.profile.takes_document_urls:
                url = data_url(part, media_type_of(part))
                written = {"type": "document_url", "document_url": url, "document_name": name}
            case Document(name=name):
                written = {
                    "type": "file",
                    "file": {"filename": name, "file_data": data_url(part, media_type_of(part))},
                }
            case Native():
                return dict(self.native(part, message) or {})
            case _:
                raise misplaced(part, message)
        return self.with_passthrough_fields(part, written)

    def _assistant(self, message: Message, ids: CallIds) -> Json:
        turn: Json = {"role": "assistant", "content": None}
        content: list[Json] = []
        thoughts: dict[str, list[str]] = {}
        for part in message.parts:
            if isinstance(part, ToolCall):
                turn.setdefault("tool_calls", []).append(self._call(part, ids))
            elif isinstance(part, Text):
                self._text(part, turn, content)
            elif isinstance(part, Reasoning):
                self._reasoning(part, turn, content, thoughts)
            elif not isinstance(part, Native):
                raise misplaced(part, message)
            elif data := self.native(part, message):
                content.append(dict(data))
        turn["content"] = _content(_joined(content)) or (None if "tool_calls" in turn else "")
        for field, texts in thoughts.items():
            self.passed.add(field)
            if self.profile.lacks_on_parts(field):
                self.fit.adjust(field)
            else:
                turn[field] = "".join(texts)
        turn = self.with_passthrough_fields(message, turn)
        if self.profile.needs_signed_calls and "tool_calls" in turn:
            signed = {"google": {"thought_signature": PLACEHOLDER_SIGNATURE}}
            turn["tool_calls"][0].setdefault("extra_content", signed)
        needs_reasoning = self.profile.needs_reasoning_with_calls and "tool_calls" in turn
        if needs_reasoning and "reasoning_content" not in turn:
            turn["reasoning_content"] = " "  # Kimi takes an empty one for a missing one.
            self.fit.adjust("reasoning_content")
        return turn

    def _text(self, part: Text, turn: Json, content: list[Json]) -> None:
        own = self.own(part)
        if own.get("extra_content"):
            turn["extra_content"] = own["extra_content"]
        if part.citations and (citations := self.citations(part)):
            turn.setdefault("annotations", []).extend(citations)
        if own.get("refusal") == "member":
            turn["refusal"] = part.text
        elif own.get("refusal"):
            content.append({"type": "refusal", "refusal": part.text})
        elif part.text:
            content.append(self.with_passthrough_fields(part, {"type": "text", "text": part.text}))

    def _reasoning(
        self, part: Reasoning, turn: Json, content: list[Json], thoughts: dict[str, list[str]]
    ) -> None:
        own = self.own(part)
        details, field = own.get("reasoning_details"), own.get("field") or part.source.value
        if own.get("extra_content"):
            turn["extra_content"] = own["extra_content"]
        if isinstance(details, list) and (self.request.send_reasoning or is_signed(part.opaque)):
            turn.setdefault("reasoning_details", []).extend(details)
        wanted = part.source in _REASONING_FIELDS and self.is_sendable(part)
        if field == "content" and (wanted or own.get("signature")):
            thinking = [{"type": "text", "text": part.text}]
            chunk = only_set(type="thinking", thinking=thinking, signature=own.get("signature"))
            content.append(self.with_passthrough_fields(part, chunk))
        elif wanted and field in _REASONING_FIELDS:
            thoughts.setdefault(field, []).append(part.text)

    def _call(self, call: ToolCall, ids: CallIds) -> Json:
        own, written = self.own(call), Json(id=ids.of_call(call.id))
        if own.get("custom"):
            custom = {"name": call.name, "input": custom_tools.as_input(call.arguments)}
            written |= {"type": "custom", "custom": custom}
        else:
            function = {"name": self.name_of(call), "arguments": arguments_of(call)}
            written |= {"type": "function", "function": function}
        if own.get("extra_content"):
            written["extra_content"] = own["extra_content"]
        return self.with_passthrough_fields(call, written)

    def _tool(self, tool: Tool) -> Mapping[str, Any]:
        own = self.own(tool)
        if as_written := mapping(own.get("native") or own.get("custom")):
            return as_written
        function = only_set(
            name=tool.name,
            description=tool.description or None,
            parameters=tool.schema,
            strict=tool.strict or None,
        )
        return self.with_passthrough_fields(tool, {"type": "function", "function": function})

    def _tool_choice(self) -> object:
        if not isinstance(choice := self.tool_choice(), Tool):
            return choice
        own = self.own(choice)
        kind = mapping(own.get("native") or own.get("custom")).get("type", "function")
        if kind not in ("function", "custom"):
            return {"type": kind}
        name = mapping(mapping(own.get("native")).get(kind)).get("name", choice.name)
        return {"type": kind, kind: {"name": name}}


def _texts(blocks: list[TextBlock]) -> list[Json]:
    return [
        merged(each.get(PASSTHROUGH, {}), {"type": "text", "text": text}) for text, each in blocks
    ]


def _is_plain(part: Json) -> bool:
    return len(part) == 2 and part.get("type") == "text" and isinstance(part.get("text"), str)


def _joined(parts: list[Json]) -> list[Json]:
    """Join each run of plain texts into one."""
    if len(parts) < 2:
        return parts
    joined: list[Json] = []
    for is_plain, group in groupby(parts, _is_plain):
        run = list(group)
        joined += [{"type": "text", "text": "".join(p["text"] for p in run)}] if is_plain else run
    return joined


def _content(parts: list[Json]) -> object:
    return parts[0]["text"] if len(parts) == 1 and _is_plain(parts[0]) else parts or ""


def _in_strict_order(turns: list[Json]) -> Iterator[Json]:
    turns = [t for t in turns if t["role"] != "assistant" or t["content"] or "tool_calls" in t]
    for index, turn in enumerate(turns):
        if turn["role"] in ("user", "system") and index and turns[index - 1]["role"] == "tool":
            yield {"role": "assistant", "content": ACKNOWLEDGEMENT}
        is_prefill = turn is turns[-1] and turn["role"] == "assistant" and "tool_calls" not in turn
        yield turn | {"prefix": True} if is_prefill else turn


def _response_format(wanted: object) -> Json | None:
    if isinstance(wanted, Schema):
        schema = {"name": wanted.name, "schema": wanted.schema, "strict": wanted.strict}
        return {"type": "json_schema", "json_schema": schema}
    return {"type": "json_object"} if wanted else None
