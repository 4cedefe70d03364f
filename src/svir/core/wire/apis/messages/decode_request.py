"""A Messages body as a request."""

from svir.core.model.attachments import Document, Image, TextFile
from svir.core.model.parts import Part, Reasoning, ReasoningSource, Text, ToolCall, ToolResult
from svir.core.model.schema import Schema, is_strict
from svir.core.model.stored import encode
from svir.core.model.tool import Tool
from svir.core.model.values import Json
from svir.core.wire.common.fields import PDF
from svir.core.wire.serve.decoder import Decoder, chosen, decoded_base64, is_web_url
from svir.core.wire.serve.node import Node

_CHOICES = {"auto": "auto", "none": "none", "any": "required"}
_PLAIN_TEXT = ("document", "text", "text/plain")


class MessagesDecoder(Decoder):
    api = "messages"

    def read(self) -> Json:
        body = self.body
        if system := self.content(body, "system", self._input):
            self.add_system(system, {})
        for message in body.children("messages", required=True):
            self._message(message)
        tools = [self._tool(each) for each in body.children("tools")]
        output = body.child("output_config")
        schema = self._format(output.child("format")) or self._format(body.child("output_format"))
        return {
            "tools": tools,
            "tool_choice": self._tool_choice(tools),
            "response_format": schema,
            "verbatim": schema and True,
            "stop": body.strings("stop_sequences"),
            "effort": output.take("effort", str),
        }

    def _message(self, node: Node) -> None:
        role = node.take("role", str, True)
        if node.peek("content") is None:
            raise node.invalid("content", "is required")
        if role == "assistant":
            self.add("assistant", self.content(node, "content", self._output), self.opaque(node))
        elif role == "system":
            self.add_system(self.content(node, "content", self._input), node.rest())
        elif role == "user":
            parts = self.content(node, "content", self._input_or_result)
            said = [part for part in parts if type(part) is not ToolResult]
            if len(said) < len(parts):
                results = [part for part in parts if type(part) is ToolResult]
                self.add("tool", results, None if said else self.opaque(node))
            if said or not parts:
                self.add("user", said, self.opaque(node))
        else:
            raise node.invalid("role", "must be user, assistant or system")

    def _input_or_result(self, node: Node) -> Part:
        if node.type != "tool_result":
            return self._input(node)
        del node.data["type"]
        call_id, failed = node.take("tool_use_id", str, True), node.take("is_error", bool) or False
        parts = self.content(node, "content", self._input)
        return self.result(node, call_id, parts, is_error=failed)

    def _input(self, node: Node) -> Part:
        kind = node.type
        if kind == "text":
            return self._text(node)
        if kind in ("tool_use", "tool_result", "thinking", "redacted_thinking"):
            raise node.invalid("type", f"cannot be {kind} here")
        if kind not in ("image", "document"):
            return self.native(node)
        source = node.child("source")
        form = kind, source.type, source.peek("media_type") if kind == "document" else None
        if not source.type:
            raise source.invalid("type", "is required")
        if form == ("image", "url", None) and is_web_url(source.peek("url")):
            del node.data["type"], source.data["type"]
            return self.linked_image(source.take("url", str, True), node)
        if form not in (("image", "base64", None), ("document", "base64", PDF), _PLAIN_TEXT):
            return self.native(node)
        del node.data["type"], source.data["type"]
        media_type, data = source.take("media_type", str, True), source.take("data", str, True)
        if kind == "image":
            if "/" not in media_type:
                raise source.invalid("media_type", "must be a media type, such as image/png")
            self.screen.link(f"data:{media_type}", node)
            content = decoded_base64(data, source, "data")
            return Image(data=content, media_type=media_type, opaque=self.opaque(node))
        name = node.take("title", str) or ""
        if form == _PLAIN_TEXT:
            return TextFile(name=name, data=data.encode(), opaque=self.opaque(node, document=True))
        content = decoded_base64(data, source, "data")
        return Document(name=name, data=content, opaque=self.opaque(node))

    def _text(self, node: Node) -> Text:
        del node.data["type"]
        text = node.take("text", str, True)
        if not node.data:
            return Text(text)
        citations = self.citations(node, "citations")
        node.data.pop("parsed_output", None)  # The anthropic SDK's own copy of the text.
        return Text(text, citations=citations, opaque=self.opaque(node))

    def _output(self, node: Node) -> Part:
        kind = node.type
        if kind not in ("tool_use", "thinking", "redacted_thinking"):
            return self._text(node) if kind == "text" else self.native(node)
        del node.data["type"]
        if kind == "tool_use":
            id, name = node.take("id", str, True), node.take("name", str, True)
            arguments = encode(node.take("input", dict, True)).decode()
            node.discard("caller", {"type": "direct"})
            return ToolCall(id=id, name=name, arguments=arguments, opaque=self.opaque(node))
        if kind == "thinking":
            text = node.take("thinking", str, True)
            opaque = self.opaque(node, signature=node.take("signature", str) or None)
        else:
            text, opaque = "", self.opaque(node, redacted=node.take("data", str, True))
        return Reasoning(text, source=ReasoningSource.THINKING, opaque=opaque)

    def _tool(self, node: Node) -> Tool:
        if node.type not in (None, "custom"):
            return self.native_tool(node)
        node.take("type", str)
        fields = self.function(node, "input_schema")
        return Tool(**fields, opaque=self.opaque(node, verbatim=fields.get("strict") or None))

    def _tool_choice(self, tools: list[Tool]) -> object:
        choice = self.body.child("tool_choice")
        choice.discard("disable_parallel_tool_use", False)
        if not choice.data:
            return None
        if (kind := choice.take("type", str, True)) == "tool":
            return chosen(choice.name("name"), tools)
        if kind not in _CHOICES:
            raise choice.invalid("type", "must be auto, any, tool or none")
        return _CHOICES[kind]

    def _format(self, node: Node) -> Schema | None:
        if node.type != "json_schema":
            return None
        del node.data["type"]
        schema = Schema(node.take("schema", dict, True), name="answer").schema
        return Schema(schema, name="answer", strict=is_strict(schema))
