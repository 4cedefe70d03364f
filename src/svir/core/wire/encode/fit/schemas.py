"""Rewriting a JSON Schema into a form that a model takes. Each function is linear in its size."""

import json
from collections.abc import Iterator, Mapping
from typing import Any

from svir.core.model.schema import IRREGULAR_PATTERN, complete_array, rewrite
from svir.core.model.stored import encode
from svir.core.model.values import Json
from svir.core.wire.common.fields import listed, mapping
from svir.core.wire.encode.models.profile import Profile

WRAPPER_FIELD = "value"

_UNIONS = ("anyOf", "oneOf")
_NOT_AT_THE_ROOT = frozenset({*_UNIONS, "allOf", "$ref", "not", "enum"})
_DEFINITIONS = ("$defs", "definitions")


def tidied(schema: Mapping[str, Any], profile: Profile) -> Mapping[str, Any]:
    """Return the schema with what the model demands of each node, or itself if that is nothing."""
    if not (profile.needs_complete_schemas or profile.needs_plain_patterns):
        return schema
    has_changed = False

    def tidy(node: Json, where: str) -> Json:
        nonlocal has_changed
        kind = node.get("type")
        if profile.needs_complete_schemas and kind != "string":
            size, items = len(node), node.get("items")
            if kind == "object" and not node.get("additionalProperties"):
                node.setdefault("properties", {})
            complete_array(node, where)
            has_changed |= len(node) != size or node.get("items") is not items
        if node.get("required", ()) is None:
            del node["required"]
            has_changed = True
        pattern = node.get("pattern") if profile.needs_plain_patterns else None
        if isinstance(pattern, str) and IRREGULAR_PATTERN.search(pattern):
            _describe(node, f"It must match {node.pop('pattern')}")
            has_changed = True
        return node

    result = rewrite(schema, tidy, "")
    return result if has_changed else schema


def has_object_root(schema: Mapping[str, Any]) -> bool:
    return schema.get("type", "object") == "object" and _NOT_AT_THE_ROOT.isdisjoint(schema)


def with_merged_root(schema: Mapping[str, Any]) -> Mapping[str, Any]:
    """Return a tool's schema as one object, with the properties of every branch at its root.

    The rules that one object cannot state go into its description, where the model reads them.
    """
    if _NOT_AT_THE_ROOT.isdisjoint(schema):
        return schema
    variants: dict[str, dict[bytes, Any]] = {}
    required: dict[str, None] = {}
    for branch, always_applies in _branches(schema):
        for name, node in mapping(branch.get("properties")).items():
            variants.setdefault(name, {})[encode(node)] = node
        if always_applies:
            names = listed(branch.get("required"))
            required |= dict.fromkeys(name for name in names if isinstance(name, str))
    root = {key: value for key, value in schema.items() if key not in _NOT_AT_THE_ROOT}
    root["type"] = "object"
    root["properties"] = {
        name: {"anyOf": list(nodes.values())} if len(nodes) > 1 else next(iter(nodes.values()))
        for name, nodes in variants.items()
    }
    if required:
        root["required"] = list(required)
    if rules := {key: schema[key] for key in (*_UNIONS, "not", "enum") if key in schema}:
        _describe(root, f"The arguments must also match {json.dumps(rules, ensure_ascii=False)}")
    return root


def _branches(schema: Mapping[str, Any]) -> Iterator[tuple[Mapping[str, Any], bool]]:
    """Yield the root and each schema that it combines, with whether that one always applies."""
    branches, followed = [(schema, True)], set[str]()
    for branch, always_applies in branches:  # The list grows as it is read.
        yield branch, always_applies
        reference = branch.get("$ref")
        if isinstance(reference, str) and reference not in followed:
            followed.add(reference)
            section, _, name = reference.removeprefix("#/").partition("/")
            branches.append((mapping(mapping(schema.get(section)).get(name)), always_applies))
        for key in ("allOf", *_UNIONS):
            applies = always_applies and key == "allOf"
            branches += [(mapping(each), applies) for each in listed(branch.get(key))]


def wrapped(schema: Mapping[str, Any]) -> Json:
    """Return an object whose one field holds what the schema describes."""

    def move_reference(node: Json, where: str) -> Json:
        reference = node.get("$ref")
        is_local = isinstance(reference, str) and reference.startswith("#")
        if is_local and not node["$ref"].startswith(("#/$defs/", "#/definitions/")):
            node["$ref"] = f"#/properties/{WRAPPER_FIELD}{node['$ref'][1:]}"
        return node

    inner = rewrite(schema, move_reference, "")
    definitions = {key: inner.pop(key) for key in _DEFINITIONS if key in inner}
    inner.pop("$schema", None)
    return {
        "type": "object",
        "properties": {WRAPPER_FIELD: inner},
        "required": [WRAPPER_FIELD],
        "additionalProperties": False,
        **definitions,
    }


def _describe(node: Json, rule: str) -> None:
    node["description"] = f"{node.get('description', '')}\n\n{rule}".lstrip()
