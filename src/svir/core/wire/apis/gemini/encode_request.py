"""A request as a Gemini body."""

import mimetypes
from base64 import b64encode
from collections import defaultdict, deque
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import msgspec

from svir.core.errors import UnsupportedError
from svir.core.model.attachments import Document, Image, TextFile
from svir.core.model.message import Message
from svir.core.model.parts import (
    Native,
    Part,
    Reasoning,
    ReasoningSource,
    Text,
    ToolCall,
    ToolResult,
)
from svir.core.model.schema import Schema
from svir.core.model.tool import Tool
from svir.core.model.values import Json
from svir.core.wire.common.fields import mapping, only_set
from svir.core.wire.encode.encoder import (
    Encoder,
    attached_to,
    base64_of,
    fenced,
    inline_image,
    media_type_of,
    merged,
    misplaced,
)
from svir.core.wire.encode.history import (
    GO_ON,
    OPENING,
    PLACEHOLDER_SIGNATURE,
    arguments_of,
    is_json_object,
    valid_name,
    with_results_after_calls,
)

_FOREIGN_SIGNATURE = b64encode(PLACEHOLDER_SIGNATURE.encode()).decode()
_MODES = {"auto": "AUTO", "none": "NONE", "required": "ANY"}


class GeminiEncoder(Encoder):
    api = "gemini"

    def body(self) -> Json:
        tools = self.tools()
        functions = [tool for tool in tools if "native" not in self.own(tool)]
        natives = [own["native"] for own in map(self.own, tools) if "native" in own]
        self.drop(*["parallel_tool_calls"] * self.fit.one_call_at_a_time)
        declared = [self.with_passthrough_fields(tool, _declared(tool)) for tool in functions]
        config = self._tool_config(functions)
        if functions and natives and self.profile.flags_server_tools:
            config["includeServerSideToolInvocations"] = True
        system = self.system()
        body = only_set(
            contents=self._contents(),
            systemInstruction={"parts": [{"text": system}]} if system else None,
            tools=[*([{"functionDeclarations": declared}] if declared else []), *natives] or None,
            toolConfig=config or None,
            generationConfig=merged(self.fit.generation_fields, self._generation_config()) or None,
        )
        return merged(self.fit.fields, body)

    def _contents(self) -> list[Json]:
        turns: list[Json] = []
        for role, parts in self._turns(self.messages()):
            if not parts:
                continue
            if not turns and role == "model":
                turns.append({"role": "user", "parts": [{"text": OPENING}]})
            # Vertex refuses anything beside the results of calls.
            goes_on = turns and turns[-1]["role"] == role
            if goes_on and not any(map(_is_result, (turns[-1]["parts"][0], parts[0]))):
                turns[-1]["parts"] += parts
            else:
                turns.append({"role": role, "parts": parts})
        if not turns or turns[-1]["role"] == "model":
            turns.append({"role": "user", "parts": [{"text": GO_ON}]})
        for turn in turns if self.profile.needs_signed_calls else ():
            if first := next((part for part in turn["parts"] if "functionCall" in part), None):
                first.setdefault("thoughtSignature", _FOREIGN_SIGNATURE)
        return turns

    def messages(self) -> Sequence[Message]:
        """The history cannot end with the model's turn, so even its last calls need results."""
        return with_results_after_calls([*self.request.messages, Message.user()], self.api)

    def _turns(self, messages: Sequence[Message]) -> Iterator[tuple[str, list[Json]]]:
        calls: list[ToolCall] = []
        results: list[tuple[Part, Message]] = []
        for message in messages:
            self.pass_over(message)
            if message.role == "tool":
                results += [(part, message) for part in message.parts]
                continue
            if results:
                yield from self._results(calls, results)
                calls, results = [], []
            calls += [part for part in message.parts if isinstance(part, ToolCall)]
            parts = [part for each in message.parts if (part := self._part(each, message))]
            yield "model" if message.role == "assistant" else "user", parts

    def _results(
        self, calls: list[ToolCall], results: list[tuple[Part, Message]]
    ) -> Iterator[tuple[str, list[Json]]]:
        """In the order of their calls, which is how Gemini pairs them where there are no ids."""
        waiting = defaultdict[str, deque[tuple[ToolResult, Message]]](deque)
        for part, message in results:
            if isinstance(part, ToolResult):
                waiting[part.call_id].append((part, message))
        responses, attached = [], []
        for call in calls:
            result, message = waiting[call.id].popleft()
            self.pass_over(result, result.content)
            written = {"functionResponse": self._named(call) | {"response": self._response(result)}}
            responses.append(self.with_passthrough_fields(result, written))
            if result.attachments:
                attached.append({"text": attached_to(f"{call.id} ({call.name})")})
                attached += [self._attachment(each, message) for each in result.attachments]
        responses += [self._attachment(p, m) for p, m in results if not isinstance(p, ToolResult)]
        yield "user", responses
        yield "user", attached

    def _response(self, result: ToolResult) -> object:
        # A layer may have rewritten the content since a Gemini caller sent it.
        if self.own(result).get("response_is_json") and is_json_object(result.content):
            return msgspec.Raw(result.content)
        return {"error" if result.is_error else "output": result.content}

    def _named(self, call: ToolCall) -> Json:
        """Vertex may refuse an id that it did not issue."""
        name = self.name_of(call)
        name = name if name in self._tool_names or name[0].isalpha() else valid_name(f"_{name}")
        return only_set(id=self.own(call).get("call_id"), name=name)

    def _part(self, part: Part, message: Message) -> Json | None:
        from_the_model = message.role == "assistant"
        if isinstance(part, Native):
            return dict(self.native(part, message) or {})
        if not isinstance(part, Text | Reasoning | ToolCall):
            if from_the_model:
                raise misplaced(part, message)
            return self._attachment(part, message)
        signed = only_set(thoughtSignature=self.own(part).get("thought_signature"))
        fields = self.with_passthrough_fields(part, signed)
        if isinstance(part, Text):
            self.citations(part)
            return {"text": part.text, **fields} if signed or part.text.strip() else None
        if not from_the_model:
            raise misplaced(part, message)
        if isinstance(part, ToolCall):
            call = self._named(part) | {"args": msgspec.Raw(arguments_of(part))}
            return merged(fields, {"functionCall": call})
        if signed or (part.source is ReasoningSource.THINKING and self.is_sendable(part)):
            return {"text": part.text, **({"thought": True} if part.text else {}), **fields}
        return None

    def _attachment(self, part: Part, message: Message) -> Json:
        if isinstance(part, Native):
            return dict(self.native(part, message) or {})
        if not isinstance(part, Image | Document | TextFile):
            raise misplaced(part, message)
        return self.with_passthrough_fields(part, _file(part))

    def _tool_config(self, functions: list[Tool]) -> Json:
        choice = self.request.tool_choice
        if not functions:
            if choice not in (None, "auto") and (self.request.tools or choice != "none"):
                raise UnsupportedError(
                    "On Gemini, `tool_choice` needs functions to choose from.", sent=False
                )
            return {}
        config: Mapping[str, Any]
        if isinstance(choice, Tool):
            config = {"mode": "ANY", "allowedFunctionNames": [choice.name]}
        elif choice in (None, "auto") and any(tool.strict for tool in functions):
            config = {"mode": "VALIDATED"}
        else:
            config = {"mode": _MODES[choice]} if choice else {}
        return {"functionCallingConfig": config} if config else {}

    def _generation_config(self) -> Json:
        request, wanted = self.request, self.request.response_format
        return only_set(
            maxOutputTokens=request.max_tokens,
            temperature=request.temperature,
            topP=request.top_p,
            topK=self.fit.top_k,
            stopSequences=request.stop or None,
            seed=request.seed,
            responseMimeType="application/json" if wanted else None,
            responseJsonSchema=wanted.schema if isinstance(wanted, Schema) else None,
            thinkingConfig=self._thinking(),
        )

    def _thinking(self) -> Json | None:
        own = mapping(mapping(self.request.extra.get("generationConfig")).get("thinkingConfig"))
        if "thinkingBudget" in own:  # Gemini refuses a budget beside a level.
            return None
        fit = self.fit
        config = only_set(
            includeThoughts=fit.shows_thinking,
            thinkingBudget=None if "thinkingLevel" in own else fit.thinking_budget,
            thinkingLevel=fit.effort and fit.effort.upper(),
        )
        return config or None


def _is_result(part: Json) -> bool:
    return "functionResponse" in part


def _file(part: Image | Document | TextFile) -> Json:
    if isinstance(part, TextFile):
        return {"text": fenced(part)}
    if isinstance(part, Document):
        return {"inlineData": {"mimeType": media_type_of(part), "data": base64_of(part)}}
    if inline := inline_image(part):
        return {"inlineData": {"mimeType": inline[0], "data": inline[1]}}
    url = part.url or ""
    media_type = part.media_type or mimetypes.guess_type(url.partition("?")[0])[0] or "image/jpeg"
    return {"fileData": {"mimeType": media_type, "fileUri": url}}


def _declared(tool: Tool) -> Json:
    schema = {"type": "object", **tool.schema}
    return only_set(
        name=tool.name, description=tool.description or None, parametersJsonSchema=schema
    )
