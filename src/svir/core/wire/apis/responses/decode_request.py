"""A Responses body as a request."""

from collections.abc import Iterator
from dataclasses import replace

from svir.core.model.layout import pack
from svir.core.model.parts import Part, Reasoning, ReasoningSource, Text, ToolCall, data_of
from svir.core.model.tool import Tool
from svir.core.model.values import Json, frozen_object
from svir.core.wire.apis.responses.encode_request import ENCRYPTED_REASONING
from svir.core.wire.common import custom_tools
from svir.core.wire.encode.history import valid_name
from svir.core.wire.serve.decoder import (
    NO_STATE,
    Decoder,
    Screen,
    chosen,
    is_inline_pdf,
    is_small,
    is_web_url,
    unsupported,
)
from svir.core.wire.serve.node import Node

_OF_REASONING = ("id", "summary", "content", "encrypted_content", "format")
# These are repeated for each part of a message, and for each call of a namespace's tool.
_LONGEST_ID, _LONGEST_NAME = 1024, 256
_CALLS = ("function_call", "custom_tool_call")
_RESULTS = ("function_call_output", "custom_tool_call_output")


class ResponsesDecoder(Decoder):
    api = "responses"

    def __init__(self, body: Node, screen: Screen) -> None:
        super().__init__(body, screen)
        self._turn: list[Part] = []  # The model's items since the last of anyone else's.
        self._reasoned = False
        self._names: set[str] = set()
        self._qualified: dict[tuple[str | None, str], str] = {}

    def read(self) -> Json:
        body = self.body
        self.refuse(
            "previous_response_id", "conversation", "background", "prompt", because=NO_STATE
        )
        body.take("store", bool)
        include = [each for each in body.strings("include") if each != ENCRYPTED_REASONING]
        body.data["include"] = include or None
        tools = list(self._read_tools(body))
        if instructions := body.take("instructions", str):
            self.add_system([Text(instructions)], {})
        if isinstance(body.peek("input"), str):
            self.add("user", [Text(body.take("input", str, True))])
        else:
            for item in body.children("input", required=not instructions):
                self._item(item, tools)
        self._end_turn()
        return {
            "tools": tools,
            "tool_choice": self._tool_choice(tools),
            "response_format": self._format(body.child("text").child("format")),
            "effort": body.child("reasoning").take("effort", str),
        }

    def _item(self, node: Node, tools: list[Tool]) -> None:
        kind, role = node.type, node.peek("role")
        if kind == "item_reference" or (kind is role is None and "id" in node.data):
            raise unsupported(f"{node.path()} (item_reference)", NO_STATE)
        if kind in (None, "message", "reasoning", *_CALLS, *_RESULTS):
            node.data.pop("type", None)
            node.discard("status", "completed")
        if kind in (None, "message"):
            self._message(node)
        elif kind == "reasoning":
            self._turn.append(self._reasoning(node))
        elif kind in _CALLS:
            self._turn.append(self._call(node, custom=kind == "custom_tool_call"))
        elif kind in _RESULTS:
            self._end_turn()
            call_id = node.take("call_id", str, True)
            parts = self.content(node, "output", self._input)
            self.add("tool", [self.result(node, call_id, parts)])
        elif kind == "additional_tools" and self.screen.for_any_upstream:
            self._end_turn()
            tools += self._read_tools(node, added=len(self.messages))
            fields = {"type": kind, "role": "developer"}
            self.add("system", [], self.opaque(None, members=fields, added=len(self.messages)))
        elif role in ("system", "developer", "user"):
            self._end_turn()
            self.add("user" if role == "user" else "system", [self.native(node)])
        elif kind.endswith(("_output", "_response")) and node.peek("execution") != "server":
            self._end_turn()
            self.add("tool", [self.native(node)])
        else:
            self._turn.append(self.native(node))

    def _end_turn(self) -> None:
        if self._turn:
            self.add("assistant", self._turn)
        self._turn, self._reasoned = [], False

    def _id(self, node: Node) -> str | None:
        """Nothing is stored, so the server knows an item's id only from encrypted reasoning."""
        id = node.take("id", str)
        return id if self._reasoned else None

    def _message(self, node: Node) -> None:
        role, id = node.take("role", str, True), self._id(node)
        if role not in ("user", "assistant", "system", "developer"):
            raise node.invalid("role", "must be user, assistant, system or developer")
        if node.peek("content") is None:
            raise node.invalid("content", "is required")
        if role == "assistant":
            self._turn += self._said(node, id)
            return
        self._end_turn()
        parts = self.content(node, "content", self._input)
        if role == "user":
            self.add("user", parts, self.opaque(node))
        else:
            self.add_system(parts, node.rest() | {"role": role})

    def _said(self, node: Node, id: str | None) -> Iterator[Part]:
        """Read the model's message. Each of its texts carries what the message itself had."""
        parts, phase = self.content(node, "content", self._output), node.take("phase", str)
        if len(parts) > 1:
            _check_length(node, "id", id, _LONGEST_ID)
            _check_length(node, "phase", phase, _LONGEST_NAME)
        fields = self.screen.fields(node.rest()) or None
        later = fields if fields and len(parts) > 1 and is_small(fields) else None
        for part in parts:
            if isinstance(part, Text) and part.text and (id or phase or fields):
                opaque = self.opaque(None, **data_of(part), id=id, phase=phase, item_members=fields)
                part, fields = replace(part, opaque=opaque), later
            yield part

    def _input(self, node: Node) -> Part:
        kind = node.type
        if kind in ("input_text", "output_text", "text"):
            del node.data["type"]
            return Text(node.take("text", str, True), opaque=self.opaque(node))
        if kind == "input_image" and is_web_url(node.peek("image_url")):
            del node.data["type"]
            node.discard("detail", "auto")
            return self.image(node.take("image_url", str, True), node, "image_url")
        if kind == "input_file" and is_inline_pdf(node.peek("file_data")):
            del node.data["type"]
            url, name = node.take("file_data", str, True), node.take("filename", str)
            return self.pdf(url, name, node, "file_data")
        if kind and not kind.startswith("input_"):
            raise node.invalid("type", "must be input_text, input_image or another input")
        return self.native(node)

    def _output(self, node: Node) -> Part:
        kind = node.take("type", str, True)
        if kind == "refusal":
            return Text(node.take("refusal", str, True), opaque=self.opaque(node, refusal="part"))
        if kind not in ("output_text", "input_text", "text"):
            raise node.invalid("type", "must be output_text or refusal")
        text = node.take("text", str, True)
        node.data.pop("parsed", None)  # The openai SDK's own copy of the text.
        node.discard("logprobs", [])
        citations = self.citations(node, "annotations")
        return Text(text, citations=citations, opaque=self.opaque(node))

    def _reasoning(self, node: Node) -> Reasoning:
        item = node.rest()
        known = {name: item.pop(name) for name in _OF_REASONING if name in item}
        self.screen.reasoning(node, known)
        item = {"type": "reasoning", **known, **self.screen.fields(item)}
        summary, content = (
            [(each.take("text", str, True), {"entry": each.rest()}) for each in _copies(node, name)]
            for name in ("summary", "content")
        )
        source = ReasoningSource.REASONING_TEXT if content else ReasoningSource.SUMMARY
        text, layout = pack(summary + content)
        if node.take("encrypted_content", str):
            self._reasoned = True
            return Reasoning(text, source=source, opaque=self.opaque(None, item=item))
        node.take("id", str)
        return Reasoning(text, source=source, opaque=self.opaque(node, layout=layout))

    def _call(self, node: Node, custom: bool) -> ToolCall:
        call_id, name = node.take("call_id", str, True), node.take("name", str, True)
        node.data.pop("parsed_arguments", None)
        if custom:
            arguments = custom_tools.as_arguments(node.take("input", str, True))
        else:
            arguments = node.take("arguments", str) or ""
        namespace = node.take("namespace", str)
        qualified = self._qualified.get((namespace, name))
        own = {"custom": custom or None, "namespace": namespace, "name": qualified and name}
        opaque = self.opaque(node, id=self._id(node), **own)
        return ToolCall(id=call_id, name=qualified or name, arguments=arguments, opaque=opaque)

    def _read_tools(self, owner: Node, **own: object) -> Iterator[Tool]:
        """Read a list of tools. Those of a namespace join the rest, and share its definition."""
        for node in owner.children("tools"):
            inner = node.peek("tools")
            if node.type == "namespace" and inner and "namespace" not in own:
                yield from self._read_tools(node, **own, namespace=self._namespace(node))
                continue
            tool = self._tool(node, **own)
            if "namespace" in own and tool.name in self._names:
                space = owner.peek("name") or ""
                name = self._qualified[space, tool.name] = valid_name(f"{space}__{tool.name}"[-64:])
                tool = replace(
                    tool, name=name, opaque=self.opaque(None, **data_of(tool), name=tool.name)
                )
            self._names.add(tool.name)
            yield tool

    def _namespace(self, node: Node) -> Json:
        definition = Node({key: node.data[key] for key in node.data if key != "tools"}, node)
        self.screen.tool(definition)
        _check_length(node, "name", Node(dict(node.data), node).take("name", str), _LONGEST_NAME)
        frozen: Json = frozen_object({"namespace": definition.data}, node.path())["namespace"]
        return frozen

    def _tool(self, node: Node, **own: object) -> Tool:
        if node.type == "custom":
            self.screen.tool(node)
            fields = custom_tools.as_function(Node(dict(node.data), node).name("name"), node.data)
            return Tool(**fields, opaque=self.opaque(None, custom=node.data, **own))
        if node.type != "function":
            tool = self.native_tool(node)
            optional = (self.screen.for_any_upstream and node.type == "tool_search") or None
            return replace(
                tool, opaque=self.opaque(None, **data_of(tool), **own, optional=optional)
            )
        del node.data["type"]
        fields = self.function(node, "parameters")
        unsaid = "strict" not in fields or None
        return Tool(**fields, opaque=self.opaque(node, strict_unsaid=unsaid, **own))

    def _tool_choice(self, tools: list[Tool]) -> object:
        if not isinstance(self.body.peek("tool_choice"), dict):
            word = self.body.take("tool_choice", str)
            if word not in (None, "auto", "none", "required"):
                raise self.body.invalid("tool_choice", "must be auto, none, required or a tool")
            return word
        choice = self.body.child("tool_choice")
        if choice.type not in ("function", "custom"):
            return None
        del choice.data["type"]
        return chosen(choice.name("name"), tools)

    def _format(self, wanted: Node) -> object:
        if wanted.type not in ("text", "json_object", "json_schema"):
            return None
        if (kind := wanted.take("type", str)) == "json_schema":
            return self.schema(wanted)
        return "json" if kind == "json_object" else None


def _check_length(node: Node, name: str, value: str | None, most: int) -> None:
    if value and len(value) > most:
        raise node.invalid(name, f"is longer than {most:,} characters")


def _copies(node: Node, name: str) -> Iterator[Node]:
    """Yield copies of a list's objects, so that reading them leaves the item as it came."""
    for child in node.children(name):
        child.data = dict(child.data)
        yield child
