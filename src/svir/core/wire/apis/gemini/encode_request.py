"""A request as a Gemini body."""

import mimetypes
import re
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
from svir.core.wire.common.fields import PDF, mapping, only_set
from svir.core.wire.encode.encoder import (
    Encoder,
    attached_to,
    base64_of,
    fenced,
    inline_image,
    misplaced,
)
from svir.core.wire.encode.history import (
    GO_ON,
    OPENING,
    arguments_of,
    valid_name,
    with_results_after_calls,
)

# What Google documents for a call that Gemini did not make: "skip_thought_signature_validator".
_FOREIGN_SIGNATURE = "c2tpcF90aG91Z2h0X3NpZ25hdHVyZV92YWxpZGF0b3I="
_BEFORE_3 = re.compile(r"gemini-[12]\b")
_NO_MINIMAL_LEVEL = re.compile(r"gemini-3\.8-flash|gemini-3[\d.]*-pro")
_BUDGETS = {"none": 0, "minimal": 512, "low": 1024, "medium": 8192}
_BUDGETS |= dict.fromkeys(("high", "xhigh", "max"), 24_576)
_LEVELS = {"none": "MINIMAL", "max": "XHIGH"}
_MODES = {"auto": "AUTO", "none": "NONE", "required": "ANY"}


class GeminiEncoder(Encoder):
    api = "gemini"

    def body(self) -> Json:
        request, tools = self.request, self.tools()
        self._is_before_3 = bool(_BEFORE_3.search(request.model))
        functions = [tool for tool in tools if "native" not in self.own(tool)]
        natives = [own["native"] for own in map(self.own, tools) if "native" in own]
        if functions and request.response_format and self._is_before_3:
            raise UnsupportedError(
                "Before Gemini 3, a request cannot have both `tools` and a `response_format`.",
                sent=False,
            )
        self.drop(*["parallel_tool_calls"] * self.passthrough.one_call_at_a_time)
        declared = [{"functionDeclarations": [*map(_declared, functions)]}] if functions else []
        system = self.system()
        return only_set(
            contents=self._contents(),
            systemInstruction={"parts": [{"text": system}]} if system else None,
            tools=declared + natives or None,
            toolConfig=self._tool_config(functions),
            generationConfig=self._generation_config() or None,
        )

    def _contents(self) -> list[Json]:
        turns: list[Json] = []
        for role, parts in self._turns(self.messages()):
            if not parts:
                continue
            if not turns and role == "model":
                turns.append({"role": "user", "parts": [{"text": OPENING}]})
            # Vertex refuses anything beside the results of calls.
            goes_on = turns and turns[-1]["role"] == role
            if goes_on and "functionResponse" not in turns[-1]["parts"][0] | parts[0]:
                turns[-1]["parts"] += parts
            else:
                turns.append({"role": role, "parts": parts})
        if not turns or turns[-1]["role"] == "model":
            turns.append({"role": "user", "parts": [{"text": GO_ON}]})
        for turn in () if self._is_before_3 else turns:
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
            response = {"error" if result.is_error else "output": result.content}
            responses.append({"functionResponse": self._named(call) | {"response": response}})
            if result.attachments:
                attached.append({"text": attached_to(f"{call.id} ({call.name})")})
                attached += [self._attachment(each, message) for each in result.attachments]
        responses += [self._attachment(p, m) for p, m in results if not isinstance(p, ToolResult)]
        yield "user", responses
        yield "user", attached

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
        if isinstance(part, Text):
            self.citations(part)
            return {"text": part.text, **signed} if signed or part.text.strip() else None
        if not from_the_model:
            raise misplaced(part, message)
        if isinstance(part, ToolCall):
            call = self._named(part) | {"args": msgspec.Raw(arguments_of(part))}
            return {"functionCall": call, **signed}
        if signed or (part.source is ReasoningSource.THINKING and self.is_sendable(part)):
            return {"text": part.text, **({"thought": True} if part.text else {}), **signed}
        return None

    def _attachment(self, part: Part, message: Message) -> Json:
        if isinstance(part, Native):
            return dict(self.native(part, message) or {})
        if not isinstance(part, Image | Document | TextFile):
            raise misplaced(part, message)
        self.pass_over(part)
        if isinstance(part, TextFile):
            return {"text": fenced(part)}
        if inline := (PDF, base64_of(part)) if isinstance(part, Document) else inline_image(part):
            return {"inlineData": {"mimeType": inline[0], "data": inline[1]}}
        url = getattr(part, "url", "")
        media_type = mimetypes.guess_type(url.partition("?")[0])[0] or "image/jpeg"
        return {"fileData": {"mimeType": media_type, "fileUri": url}}

    def _tool_config(self, functions: list[Tool]) -> Json | None:
        choice = self.request.tool_choice
        if not functions:
            if choice not in (None, "auto") and (self.request.tools or choice != "none"):
                raise UnsupportedError(
                    "On Gemini, `tool_choice` needs functions to choose from.", sent=False
                )
            return None
        config: Mapping[str, Any]
        if isinstance(choice, Tool):
            config = {"mode": "ANY", "allowedFunctionNames": [choice.name]}
        elif choice in (None, "auto") and any(tool.strict for tool in functions):
            config = {"mode": "VALIDATED"}
        else:
            config = {"mode": _MODES[choice]} if choice else {}
        return {"functionCallingConfig": config} if config else None

    def _generation_config(self) -> Json:
        request, wanted = self.request, self.request.response_format
        return only_set(
            maxOutputTokens=request.max_tokens,
            temperature=request.temperature,
            topP=request.top_p,
            stopSequences=request.stop or None,
            seed=request.seed,
            responseMimeType="application/json" if wanted else None,
            responseJsonSchema=wanted.schema if isinstance(wanted, Schema) else None,
            thinkingConfig=self._thinking(),
        )

    def _thinking(self) -> Json | None:
        own = mapping(mapping(self.request.extra.get("generationConfig")).get("thinkingConfig"))
        effort = (self.passthrough.effort or "").lower()
        if not effort or "thinkingBudget" in own:  # It refuses a budget beside a level.
            return None
        shown = {"includeThoughts": effort != "none"}
        if self._is_before_3:
            if effort not in _BUDGETS:
                raise UnsupportedError(f"Gemini has no `effort` of {effort[:40]!r}.", sent=False)
            return shown | {"thinkingBudget": _BUDGETS[effort]}
        level = _LEVELS.get(effort, effort.upper())
        too_low = level == "MINIMAL" and _NO_MINIMAL_LEVEL.search(self.request.model)
        return shown | {"thinkingLevel": "LOW" if too_low else level}


def _declared(tool: Tool) -> Json:
    schema = {"type": "object", **tool.schema}
    return only_set(
        name=tool.name, description=tool.description or None, parametersJsonSchema=schema
    )
