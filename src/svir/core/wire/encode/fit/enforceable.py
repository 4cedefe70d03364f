"""A JSON Schema in the subset that Anthropic's models enforce."""

import json
from collections.abc import Iterator, Mapping
from graphlib import CycleError, TopologicalSorter
from typing import Any

from svir.core.errors import UnsupportedError
from svir.core.model.schema import JSON_TYPES, rewrite
from svir.core.model.values import Json

_ENFORCED = frozenset({
    "$defs", "definitions", "$ref", "type", "title", "description", "enum", "const", "anyOf",
    "allOf", "properties", "required", "additionalProperties", "items",
})  # fmt: skip
_FORMATS = (
    "date-time", "time", "date", "duration", "email", "hostname", "uri", "ipv4", "ipv6", "uuid",
)  # fmt: skip


def enforceable(schema: Mapping[str, Any], name: str) -> Json:
    """Move keywords such as `minimum` to the description, where the model still reads them."""
    try:
        TopologicalSorter(dict(_references(schema))).prepare()
    except CycleError:
        raise UnsupportedError(
            f"The Messages API cannot enforce a schema that refers to itself, as {name} does. "
            "Give it a fixed depth.",
            sent=False,
        ) from None
    return rewrite(schema, _enforceable_node, name)


def _enforceable_node(node: Json, where: str) -> Json:
    if "oneOf" in node:
        node["anyOf"] = node.pop("oneOf")
    # A subschema must not move to the description, where each level would escape it once more.
    if isinstance(leading := node.pop("prefixItems", None), list):
        rest = [node["items"]] if isinstance(node.get("items"), Mapping) else []
        node["items"] = {"anyOf": [*leading, *rest]}
    # Anthropic refuses an `enum` beside a list of types.
    if isinstance(node.get("enum"), list) and isinstance(node.get("type"), list):
        del node["type"]
        node["anyOf"] = list(_by_type(node.pop("enum")))
    if node.get("type") == "object" and node.setdefault("additionalProperties", False):
        raise UnsupportedError(
            f"The Messages API cannot enforce free-form keys, as in {where}. Name the fields.",
            sent=False,
        )
    moved = {key: node.pop(key) for key, value in list(node.items()) if not _enforced(key, value)}
    moved.pop("$schema", None)
    if moved:
        rules = json.dumps(moved, ensure_ascii=False)
        node["description"] = f"{node.get('description', '')}\n\n{rules}".lstrip()
    return node


def _by_type(values: list[object]) -> Iterator[Json]:
    for kind in dict.fromkeys(map(type, values)):
        own = [each for each in values if type(each) is kind]
        typed: Json = {"type": JSON_TYPES[kind]} if kind in JSON_TYPES else {}
        yield typed if own == [None] else typed | {"enum": own}


def _enforced(keyword: str, value: object) -> bool:
    if keyword == "format":
        return value in _FORMATS
    return value in (0, 1) if keyword == "minItems" else keyword in _ENFORCED


def _references(schema: Mapping[str, Any]) -> Iterator[tuple[str, set[str]]]:
    """Yield each place that can be referred to, with the places that it refers to."""
    root = dict(schema)
    for section in ("$defs", "definitions"):
        if isinstance(definitions := root.pop(section, None), Mapping):
            for name, node in definitions.items():
                yield f"#/{section}/{name}", _targets(node)
    yield "#", _targets(root)


def _targets(schema: object) -> set[str]:
    found = set()

    def look(node: Json, where: str) -> Json:
        if isinstance(node.get("$ref"), str):
            found.add(node["$ref"])
        return node

    if isinstance(schema, Mapping):
        rewrite(schema, look, "")
    return found
