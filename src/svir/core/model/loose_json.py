"""JSON as models really write it. Only what has one possible meaning is read: never a cut value."""

import ast
import json
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

import msgspec

from svir.core.errors import InvalidDataError

_FENCE = re.compile(r"^[ \t]*```[a-zA-Z0-9]*[ \t]*|```[ \t\r]*$", re.MULTILINE)
_QUOTED = re.compile("\"[^\"]*\"|'[^']*'")
_MAX_LITERAL_CHARACTERS = 100_000
_JSON_NAMES = {"true": True, "false": False, "null": None}
_TYPES: dict[str, tuple[type, ...]] = {
    "string": (str,),
    "integer": (int,),
    "number": (int, float),
    "boolean": (bool,),
    "array": (list,),
    "object": (dict,),
    "null": (type(None),),
}


def read_answer(text: str) -> Any:
    return _read(text, "The answer")


def read_arguments(text: str) -> Any:
    value = _read(text, "The arguments") if text.strip() else None
    if isinstance(value, str):  # Encoded twice.
        with suppress(InvalidDataError):
            value = _read(value, "") if value.strip() else None
    return {} if value is None else value


def _read(text: str, what: str) -> Any:
    try:
        return msgspec.json.decode(text)
    except (ValueError, msgspec.DecodeError, RecursionError) as error:
        pieces = _FENCE.split(text := text.removeprefix("\ufeff"))
        for candidate in (text, pieces[1]) if len(pieces) == 3 else (text,):
            for read in (_with_raw_line_breaks, _python_literal):
                with suppress(ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
                    return msgspec.json.decode(json.dumps(read(candidate.strip()), allow_nan=False))
        raise InvalidDataError(f"{what} cannot be read as JSON: {error}") from error


def _with_raw_line_breaks(text: str) -> Any:
    # Some servers begin a call with empty arguments, and then append the real ones.
    return json.loads(text[2:] if text.startswith("{}{") else text, strict=False)


def _python_literal(text: str) -> Any:
    """Single quotes, `True` and trailing commas. Python reads a backslash differently."""
    if not text.startswith(("{", "[")) or "\\" in text or len(text) > _MAX_LITERAL_CHARACTERS:
        raise ValueError
    outside = _QUOTED.sub("'", text)
    if re.search(r"\d[a-df-z]|'\s*'", outside):  # Python would warn of it, or join two strings.
        raise ValueError
    return ast.literal_eval(_JsonNames().visit(ast.parse(text, mode="eval")))


class _JsonNames(ast.NodeTransformer):
    def visit_Name(self, node: ast.Name) -> ast.AST:
        return ast.Constant(_JSON_NAMES[node.id]) if node.id in _JSON_NAMES else node


def as_schema_says(value: Any, schema: Any, root: Mapping[str, Any] | None = None) -> Any:
    """The value with the types that a JSON Schema asks for, wherever only the type was wrong."""
    root = schema if root is None else root
    options = list(_options(schema, root, depth=8))
    candidates = (
        (candidate, option)
        for candidate in _readings(value)
        for option in options
        if _has_type(candidate, option)
    )
    value, schema = next(candidates, (value, {}))
    if isinstance(value, list) and "items" in schema:
        return [as_schema_says(item, schema["items"], root) for item in value]
    if not isinstance(value, dict):
        return value
    known, required = schema.get("properties") or {}, schema.get("required") or ()
    return {
        name: as_schema_says(item, known.get(name, schema.get("additionalProperties")), root)
        for name, item in value.items()
        # A model that must write every argument writes null for those that it has no use for.
        if item is not None or name in required or _takes_null(known.get(name), root)
    }


def _takes_null(schema: Any, root: Mapping[str, Any]) -> bool:
    return schema is None or any(_has_type(None, each) for each in _options(schema, root, depth=8))


def _options(schema: Any, root: Mapping[str, Any], depth: int) -> Iterator[Mapping[str, Any]]:
    if not isinstance(schema, Mapping) or not depth:
        return
    if isinstance(reference := schema.get("$ref"), str):
        yield from _options(root.get("$defs", {}).get(reference.split("/")[-1]), root, depth - 1)
    elif fields := schema.get("anyOf") or schema.get("oneOf"):
        for field in fields:
            yield from _options(field, root, depth - 1)
    else:
        yield schema


def _has_type(value: Any, schema: Mapping[str, Any]) -> bool:
    if "enum" in schema:
        return any(type(value) is type(each) and value == each for each in schema["enum"])
    names = schema.get("type", list(_TYPES))
    return any(type(value) in _TYPES.get(n, ()) for n in ([names] if type(names) is str else names))


def _readings(value: Any) -> Iterator[Any]:
    yield value
    if isinstance(value, str):
        with suppress(InvalidDataError):
            value = _read({"True": "true", "False": "false", "None": "null"}.get(value, value), "")
            yield value
    if isinstance(value, float) and value.is_integer():
        yield int(value)
