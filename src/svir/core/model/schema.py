"""The JSON Schema that an answer must follow, and what strict mode asks of one."""

import re
from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, dataclass
from typing import Any

from svir.core.errors import ConfigError
from svir.core.model.shapes import json_schema
from svir.core.model.stored import Stored
from svir.core.model.values import Json, assign, expect, frozen_object

JSON_TYPES = {
    str: "string",
    bool: "boolean",
    int: "integer",
    float: "number",
    type(None): "null",
}
_NOT_IN_STRICT_MODE = ("default", "discriminator", "uniqueItems", "contentEncoding")
IRREGULAR_PATTERN = re.compile(r"\(\?(<?[=!]|P=)|\\[1-9]|\\[pP]\{")
"""Finds a lookaround, a backreference or a Unicode class, which OpenAI refuses in a `pattern`."""
_LONGEST_PATH = 200
_STRICT_FORMATS = frozenset(
    {"date-time", "time", "date", "duration", "email", "hostname", "ipv4", "ipv6", "uuid"}
)


@dataclass(frozen=True, slots=True)
class Schema(Stored):
    """A JSON Schema for `Request.response_format`, sent as you wrote it.

    With `strict` the server enforces it, and usually demands that every object lists all its
    properties in `required` and has `additionalProperties: false`.
    """

    schema: Mapping[str, Any]
    _: KW_ONLY
    name: str
    strict: bool = True

    def __post_init__(self) -> None:
        expect(str, self.name, "Schema.name")
        assign(self, schema=frozen_object(self.schema, "schema"))


def schema_for(kind: object) -> Schema:
    name = re.sub(r"[^A-Za-z0-9_-]", "_", getattr(kind, "__name__", "answer"))[:64]
    return Schema(strict_schema(json_schema(kind), name), name=name)


def strict_schema(schema: Json, name: str) -> Json:
    if schema.get("type") != "object":
        raise ConfigError(
            f"An answer's schema must be a JSON object, and {name} is not one. "
            "Make it a field of a dataclass, TypedDict, msgspec Struct or pydantic model."
        )
    return rewrite(schema, _strict_node, name)


def is_strict(schema: Mapping[str, Any]) -> bool:
    """Whether every object in it is closed and requires all its properties."""
    loose = []

    def look(node: Json, where: str) -> Json:
        names, required = node.get("properties", {}), node.get("required", [])
        if node.get("type") == "object" and isinstance(names, dict) and isinstance(required, list):
            loose.append(node.get("additionalProperties", True) or len(required) < len(names))
        return node

    rewrite(schema, look, "")
    return not any(loose)


def rewrite(schema: Mapping[str, Any], change: Callable[[Json, str], Json], where: str) -> Json:
    """Copy a schema, with `change(node, where)` applied to each subschema, innermost first.

    `where` is the subschema's path, for errors. Only its end is kept, so the work stays linear.
    """

    def child(node: object, name: str) -> object:
        return rewrite(node, change, name) if isinstance(node, dict) else node

    copy = dict(schema)
    for key, value in schema.items():
        if key in ("properties", "$defs", "definitions") and isinstance(value, Mapping):
            copy[key] = {
                name: child(node, f"{where}.{name}"[-_LONGEST_PATH:])
                for name, node in value.items()
            }
        elif key in ("anyOf", "oneOf", "allOf", "prefixItems") and isinstance(value, list):
            copy[key] = [child(node, where) for node in value]
        elif key in ("items", "additionalProperties"):
            copy[key] = child(value, where)
    return change(copy, where)


def complete_array(node: Json, where: str) -> Json:
    """Give an array's schema the `items` that OpenAI and Gemini demand. For use with `rewrite`."""
    kind, items = node.get("type"), node.get("items")
    is_array = kind == "array" or (isinstance(kind, list) and "array" in kind)
    if is_array and not isinstance(items, Mapping):
        if isinstance(items, list):  # A tuple, as drafts before 2020 wrote it.
            node["prefixItems"] = items
        elif items is False and isinstance(node.get("prefixItems"), list):
            node.setdefault("maxItems", len(node["prefixItems"]))
        node["items"] = {}
    return node


def _strict_node(node: Json, where: str) -> Json:
    for keyword in _NOT_IN_STRICT_MODE:
        node.pop(keyword, None)
    if node.get("format") not in _STRICT_FORMATS:
        node.pop("format", None)
    if isinstance(node.get("pattern"), str) and IRREGULAR_PATTERN.search(node["pattern"]):
        rule = f"It must match {node.pop('pattern')}"  # `parse` still checks it.
        node["description"] = f"{node.get('description', '')}\n\n{rule}".lstrip()
    if "oneOf" in node:
        node["anyOf"] = node.pop("oneOf")
    if "$ref" in node and len(node) > 1:  # A reference may have no siblings.
        node["anyOf"] = [{"$ref": node.pop("$ref")}]
    if "prefixItems" in node:
        node["items"] = {"anyOf": node.pop("prefixItems")}
    if "enum" in node and "type" not in node:
        types = list(dict.fromkeys(JSON_TYPES[type(value)] for value in node["enum"]))
        node["type"] = types[0] if len(types) == 1 else types
    if (
        node.keys().isdisjoint({"type", "anyOf", "allOf", "$ref"})
        or (node.get("type") == "object" and "properties" not in node)
        or (node.get("type") == "array" and "items" not in node)
    ):
        raise ConfigError(
            f"Strict mode cannot say {where}: it has no free-form dicts and no Any. Give it a "
            "type with named fields, or write the schema as svir.Schema(…, strict=False)."
        )
    if node.get("type") == "object":
        node |= {"required": list(node["properties"]), "additionalProperties": False}
    return node
