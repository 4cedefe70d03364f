"""A Chat Completions body as a request."""

from collections.abc import Iterator
from dataclasses import replace

from svir.core.model.parts import Part, Reasoning, ReasoningSource, Text, ToolCall
from svir.core.model.stored import encode
from svir.core.model.tool import Tool
from svir.core.model.values import Json
from svir.core.wire.common import custom_tools
from svir.core.wire.serve.decoder import (
    ONE_ANSWER,
    Decoder,
    chosen,
    is_inline_pdf,
    is_web_url,
    unsupported,
)
from svir.core.wire.serve.node import Node

_USE_TOOLS = "use `tools`, which replaced it"
_OF_REASONING = frozenset({"reasoning_content", "reasoning", "reasoning_details", "extra_content"})
_CHOICES = {"auto": "auto", "none": "none", "required": "required", "any": "required"}


class ChatDecoder(Decoder):
    api = "chat"

    def read(self) -> Json:
        body = self.body
        if body.take("n", int) not in (None, 1):
            raise unsupported("n", ONE_ANSWER)
        if set(body.strings("modalities")) - {"text"}:
            raise unsupported("modalities", ONE_ANSWER)
        self.refuse("audio", because=ONE_ANSWER)
        self.refuse("functions", "function_call", because=_USE_TOOLS)
        for message in body.children("messages", required=True):
            self._message(message)
        tools = [self._tool(each) for each in body.children("tools")]
        seeds = body.take("seed", int), body.take("random_seed", int)
        nested = body.child("reasoning") if isinstance(body.peek("reasoning"), dict) else None
        efforts = body.take("reasoning_effort", str), nested and nested.take("effort", str)
        return {
            "tools": tuple(tools),
            "tool_choice": self._tool_choice(tools),
            "response_format": self._response_format(),
            "stop": (*body.strings("stop"), *body.strings("stop_sequences")),
            "seed": seeds[1] if seeds[0] is None else seeds[0],
            "effort": efforts[0] or efforts[1],
        }

    def _message(self, node: Node) -> None:
        role = node.take("role", str, True)
        if role == "assistant":
            self.add("assistant", self._assistant(node), self.opaque(node))
        elif role == "function":
            raise unsupported(node.path("role"), "use the role `tool`, which replaced `function`")
        elif role not in ("user", "tool", "system", "developer"):
            raise node.invalid("role", "must be system, developer, user, assistant or tool")
        elif node.data.get("content") is None and role != "tool":
            raise node.invalid("content", "is required")
        elif role == "user":
            self.add("user", self.content(node, "content", self._part), self.opaque(node))
        elif role == "tool":
            call_id = node.take("tool_call_id", str, True)
            self.add(
                "tool", [self.result(node, call_id, self.content(node, "content", self._part))]
            )
        else:
            self.add_system(self.content(node, "content", self._part), node.rest() | {"role": role})

    def _part(self, node: Node) -> Part:
        kind = node.type
        if kind == "text":
            del node.data["type"]
            return Text(node.take("text", str, True), opaque=self.opaque(node))
        if kind == "image_url" and isinstance(node.peek("image_url"), str):
            node.data["image_url"] = {"url": node.data["image_url"]}
        if kind == "image_url" and not isinstance(node.peek("image_url", "url"), str):
            raise node.invalid("image_url.url", "must be a string")
        if kind == "image_url" and is_web_url(node.peek("image_url", "url")):
            del node.data["type"]
            (image := node.child("image_url")).discard("detail", "auto")
            return self.image(image.take("url", str, True), node, "image_url.url")
        if kind == "file" and is_inline_pdf(node.peek("file", "file_data")):
            del node.data["type"]
            file = node.child("file")
            url, name = file.take("file_data", str, True), file.take("filename", str)
            return self.pdf(url, name, node, "file.file_data")
        return self.native(node)

    def _assistant(self, node: Node) -> list[Part]:
        if node.data.pop("function_call", None):
            raise unsupported(node.path("function_call"), _USE_TOOLS)
        node.discard("prefix", False)
        node.data.pop("parsed", None)  # The openai SDK's own copy of the text.
        parts: list[Part] = [] if _OF_REASONING.isdisjoint(node.data) else [*self._reasoning(node)]
        said = self.content(node, "content", self._said)
        if "annotations" in node.data and said and isinstance(last := said[-1], Text):
            said[-1] = replace(last, citations=self.citations(node, "annotations"))
        node.discard("annotations", [])
        parts += [part for part in said if not isinstance(part, Text) or part.text]
        if refusal := node.take("refusal", str):
            parts.append(Text(refusal, opaque=self.opaque(None, refusal="member")))
        parts += map(self._call, node.children("tool_calls"))
        return parts

    def _reasoning(self, node: Node) -> Iterator[Reasoning]:
        for source in (ReasoningSource.REASONING_CONTENT, ReasoningSource.REASONING):
            if node.peek(source):  # An empty one is passed on, since DeepSeek asks for the field.
                yield Reasoning(node.take(source, str, True), source=source)
        details = []
        for each in node.children("reasoning_details"):
            self.screen.reasoning_detail(each)
            details.append(each.data)
        signed = self._signature(node)
        if details or signed:
            self._has_plain_reasoning |= bool(details)
            opaque = self.opaque(None, reasoning_details=details or None, extra_content=signed)
            yield Reasoning("", source=ReasoningSource.REASONING, opaque=opaque)

    def _signature(self, node: Node) -> Json | None:
        found = node.take("extra_content", dict)
        return (found and self.screen.signature(found)) or None

    def _said(self, node: Node) -> Part:
        if node.type == "refusal":
            return Text(node.take("refusal", str, True), opaque=self.opaque(None, refusal="part"))
        thinking = node.peek("thinking")
        if node.type != "thinking" or not isinstance(thinking, list):
            return self._part(node)
        if not all(isinstance(each, dict) and each.get("type") == "text" for each in thinking):
            return self.native(node)
        del node.data["type"]
        text = "".join(each.take("text", str, True) for each in node.children("thinking"))
        opaque = self.opaque(node, field="content", signature=node.take("signature", str))
        return Reasoning(text, source=ReasoningSource.REASONING, opaque=opaque)

    def _call(self, node: Node) -> ToolCall:
        node.data.pop("index", None)
        custom = node.take("type", str) == "custom"
        id, call = node.take("id", str, True), node.child("custom" if custom else "function")
        name = call.take("name", str, True)
        call.data.pop("parsed_arguments", None)
        if custom:
            arguments = custom_tools.as_arguments(call.take("input", str, True))
        elif isinstance(call.data.get("arguments"), dict):
            arguments = encode(call.take("arguments", dict)).decode()
        else:
            arguments = call.take("arguments", str) or ""
        signed = self._signature(node) if "extra_content" in node.data else None
        opaque = self.opaque(node, custom=custom or None, extra_content=signed)
        return ToolCall(id=id, name=name, arguments=arguments, opaque=opaque)

    def _tool(self, node: Node) -> Tool:
        if node.type == "custom":
            name = Node(dict(node.child("custom").data), node, "custom").name("name")
            self.screen.tool(node)
            fields = custom_tools.as_function(name, node.data["custom"])
            return Tool(**fields, opaque=self.opaque(None, custom=node.data))
        if node.type not in (None, "function"):
            return self.native_tool(node)
        node.take("type", str)
        fields = self.function(node.child("function"), "parameters")
        return Tool(**fields, opaque=self.opaque(node))

    def _tool_choice(self, tools: list[Tool]) -> object:
        if not isinstance(self.body.peek("tool_choice"), dict):
            if (word := self.body.take("tool_choice", str)) is not None and word not in _CHOICES:
                raise self.body.invalid("tool_choice", "must be auto, none, required or a tool")
            return word and _CHOICES[word]
        choice = self.body.child("tool_choice")
        if choice.type not in (None, "function", "custom"):
            return None
        return chosen(choice.child(choice.take("type", str) or "function").name("name"), tools)

    def _response_format(self) -> object:
        if "response_format" not in self.body.data:
            return None
        wanted = self.body.child("response_format")
        if wanted.type not in ("text", "json_object", "json_schema"):
            return None
        if (kind := wanted.take("type", str)) == "json_schema":
            return self.schema(wanted.child("json_schema"))
        return "json" if kind == "json_object" else None
