"""A Gemini body as a request. The model, which a call has in its path, is in `body["model"]`."""

from collections.abc import Iterator
from itertools import groupby
from typing import Any

from svir.core.model.request import Request
from svir.core.model.schema import Schema, is_strict
from svir.core.model.tool import Tool
from svir.core.model.values import Json
from svir.core.wire.apis.gemini.decode_turns import Turns
from svir.core.wire.apis.gemini.dialect import as_json_schema
from svir.core.wire.apis.gemini.spelling import respell
from svir.core.wire.serve.decoder import NO_STATE, ONE_ANSWER, Decoder, chosen, unsupported
from svir.core.wire.serve.node import Node

# Old SDKs give results the role "function".
_ROLES = {"": "user", "user": "user", "function": "user", "tool": "user", "model": "model"}
_MODES = {
    "MODE_UNSPECIFIED": None,
    "AUTO": "auto",
    "VALIDATED": "auto",
    "ANY": "required",
    "NONE": "none",
}


class GeminiDecoder(Decoder):
    api = "gemini"

    def request(self, **private: Any) -> Request:
        """Put the model and the common settings where the other APIs have them, and decode."""
        body = self.body
        respell(body.data)
        self._config = config = body.child("generationConfig")
        limit = config.take("maxOutputTokens", int)
        if limit is not None and not 0 < limit < 2**63:
            raise config.invalid("maxOutputTokens", "must be at least 1, and below 2**63")
        body.data |= {
            "model": body.name("model").strip().removeprefix("models/"),
            "max_tokens": limit,
            "temperature": _not_negative(config, "temperature"),
            "top_p": _not_negative(config, "topP"),
        }
        return super().request(**private)

    def read(self) -> Json:
        config = self._config
        self.refuse("cachedContent", because=NO_STATE)
        if config.take("candidateCount", int) not in (None, 1):
            raise unsupported(config.path("candidateCount"), ONE_ANSWER)
        if {each.upper() for each in config.strings("responseModalities")} - {"TEXT"}:
            raise unsupported(config.path("responseModalities"), ONE_ANSWER)
        self._read_turns()
        schema = self._response_format()
        level = (config.child("thinkingConfig").take("thinkingLevel", str) or "").lower()
        return self._tools_and_choice() | {
            "response_format": schema,
            "stop": config.strings("stopSequences"),
            "seed": config.take("seed", int),
            "effort": None if level in ("", "thinking_level_unspecified") else level,
        }

    def _read_turns(self) -> None:
        body, turns = self.body, Turns(self)
        if (instruction := body.data.get("systemInstruction")) is not None:
            if isinstance(instruction, str):
                body.data["systemInstruction"] = {"parts": [{"text": instruction}]}
            turns.add_system(body.child("systemInstruction"))
        for role, contents in groupby(body.children("contents", required=True), _role_of):
            if role == "model":
                turns.add_model(list(contents))
            else:
                for content in contents:
                    turns.add_user(content)

    def _tools_and_choice(self) -> Json:
        config = self.body.child("toolConfig").child("functionCallingConfig")
        mode = (config.take("mode", str) or "MODE_UNSPECIFIED").upper()
        if mode not in _MODES:
            raise config.invalid("mode", "must be AUTO, ANY, NONE or VALIDATED")
        strict = mode == "VALIDATED"
        tools = [tool for each in self.body.children("tools") for tool in self._tools(each, strict)]
        allowed = set(config.strings("allowedFunctionNames"))
        if len(allowed) == 1 and mode == "ANY":
            return {"tools": tools, "tool_choice": chosen(allowed.pop(), tools)}
        if allowed and mode != "NONE":
            # No other API can name several tools, but showing only those has the same effect.
            if not allowed <= {tool.name for tool in tools}:
                raise config.invalid("allowedFunctionNames", "must name declared functions")
            tools = [tool for tool in tools if tool.name in allowed or _is_native(tool)]
        return {"tools": tools, "tool_choice": _MODES[mode]}

    def _tools(self, node: Node, strict: bool) -> Iterator[Tool]:
        """One object may declare functions and any number of Google's own tools."""
        for declared in node.children("functionDeclarations"):
            fields: Json = {
                "name": declared.name("name"),
                "description": declared.take("description", str) or "",
            }
            if (schema := _schema(declared, "parameters", "parametersJsonSchema")) is not None:
                fields["schema"] = schema
            # With opaque data, an API whose strict mode asks more of the schema may relax it.
            yield Tool(**fields, strict=strict, opaque=self.opaque(declared, verbatim=strict))
        for name, settings in node.rest().items():
            self.screen.tool(native := Node({name: settings}, node))
            if not native.data:
                raise node.invalid(name, "must be an object")
            yield Tool.native(self.api, native.data)

    def _response_format(self) -> Schema | str | None:
        config = self._config
        wants_json = _wants_json(config, "responseMimeType")
        schema = _schema(config, "responseSchema", "responseJsonSchema")
        for each in config.children("responseFormat"):  # The newer way to say the same.
            text = each.child("text")
            wants_json |= _wants_json(text, "mimeType")
            schema = text.take("schema", dict) or schema
            if each.data.keys() - {"text"}:
                raise unsupported(each.path(), ONE_ANSWER)
        if schema is None:
            return "json" if wants_json else None
        checked = Schema(schema, name="answer").schema  # This refuses one that is too deep.
        return Schema(checked, name="answer", strict=is_strict(checked))


def _role_of(content: Node) -> str:
    if (role := _ROLES.get((content.take("role", str) or "").lower())) is None:
        raise content.invalid("role", "must be user or model")
    return role


def _wants_json(node: Node, name: str) -> bool:
    media_type = (node.take(name, str) or "text/plain").strip().lower().replace("_", "/")
    if media_type not in ("text/plain", "application/json"):
        raise unsupported(node.path(name), "use application/json or text/plain")
    return media_type == "application/json"


def _schema(node: Node, in_dialect: str, as_standard: str) -> Json | None:
    dialect, standard = node.take(in_dialect, dict), node.take(as_standard, dict)
    if dialect and standard:
        raise node.invalid(in_dialect, f"cannot stand beside `{as_standard}`")
    return as_json_schema(dialect) if dialect else standard


def _not_negative(node: Node, name: str) -> float | None:
    if (value := node.take(name, float)) is not None and value < 0:
        raise node.invalid(name, "must not be negative")
    return value


def _is_native(tool: Tool) -> bool:
    return tool.opaque is not None and "native" in tool.opaque.data
