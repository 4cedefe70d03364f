"""Google's schema dialect, a subset of OpenAPI 3.0, as JSON Schema."""

from contextlib import suppress
from typing import Any

import msgspec

from svir.core.model.values import Json
from svir.core.wire.apis.gemini.spelling import with_camel_names
from svir.core.wire.common.fields import listed

# Google's JSON writes a 64-bit number as a string.
_NUMBERS = frozenset({
    "minItems", "maxItems", "minLength", "maxLength", "minProperties", "maxProperties", "minimum",
    "maximum",
})  # fmt: skip
_RENAMED = {"ref": "$ref", "defs": "$defs"}
_NAMED_SCHEMAS = ("properties", "$defs")
_SCHEMAS = ("items", "additionalProperties", "anyOf", "oneOf", "allOf", "prefixItems")
_NOT_STRINGS = ("integer", "number", "boolean")
_SCALAR = msgspec.json.Decoder(int | float | bool)


def as_json_schema(schema: Json) -> Json:
    """A schema that is JSON Schema already keeps its meaning, since callers mix the two."""
    converted: Json = {}
    for name, value in with_camel_names(schema).items():
        name = _RENAMED.get(name, name)
        converted[name] = _converted(name, value)
    if converted.get("type") == "type_unspecified":
        del converted["type"]
    if converted.get("format") == "enum":
        del converted["format"]
    if "example" in converted:
        converted.setdefault("examples", [converted.pop("example")])
    if converted.get("type") in _NOT_STRINGS and isinstance(converted.get("enum"), list):
        converted["enum"] = [_unquoted(each) for each in converted["enum"]]
    _order_properties(converted)
    return _or_null(converted) if converted.pop("nullable", None) is True else converted


def _converted(name: str, value: Any) -> Any:
    if name in _NAMED_SCHEMAS and isinstance(value, dict):
        return {key: _subschema(each) for key, each in value.items()}
    if name in _SCHEMAS:
        return list(map(_subschema, value)) if isinstance(value, list) else _subschema(value)
    if name == "type" and isinstance(value, list):
        return [each.lower() if isinstance(each, str) else each for each in value]
    if name == "type" and isinstance(value, str):
        return value.lower()
    if name == "$ref" and isinstance(value, str) and value.startswith("#/defs/"):
        return value.replace("defs", "$defs", 1)
    return _unquoted(value) if name in _NUMBERS else value


def _subschema(value: Any) -> Any:
    return as_json_schema(value) if isinstance(value, dict) else value


def _unquoted(value: Any) -> Any:
    if isinstance(value, str):
        with suppress(ValueError, msgspec.DecodeError):
            return _SCALAR.decode(value)
    return value


def _order_properties(schema: Json) -> None:
    """Other APIs generate properties in the order in which the schema lists them."""
    order, properties = listed(schema.pop("propertyOrdering", None)), schema.get("properties")
    if order and isinstance(properties, dict):
        first = (name for name in order if isinstance(name, str) and name in properties)
        schema["properties"] = dict.fromkeys(first) | properties


def _or_null(schema: Json) -> Json:
    if "$ref" in schema:
        return {"anyOf": [schema, {"type": "null"}]}
    if isinstance(schema.get("type"), str) and schema["type"] != "null":
        schema["type"] = [schema["type"], "null"]
    for name, null in (("enum", None), ("anyOf", {"type": "null"})):
        if isinstance(schema.get(name), list) and null not in schema[name]:
            schema[name] = [*schema[name], null]
    return schema
