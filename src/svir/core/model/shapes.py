"""A user's type as a JSON Schema, and JSON as that type.

msgspec does the work wherever it can. It refuses pydantic models and unions of several
dataclasses, so a type that holds one is taken apart here until one of the two knows each piece.
"""

import dataclasses
import functools
import sys
import types
from collections.abc import Mapping, Sequence
from pathlib import PurePath
from typing import (
    Annotated,
    Any,
    NotRequired,
    Required,
    TypeVar,
    Union,
    cast,
    get_args,
    get_origin,
    get_type_hints,
)

import msgspec

from svir.core.errors import ConfigError, InvalidDataError
from svir.core.model.loose_json import as_schema_says
from svir.core.model.values import Json

T = TypeVar("T")

_DEFS = "#/$defs/"
_REASON_CHARACTERS = 300

# By a JSON value's id and a type: the value, which keeps its id taken, the result, and any error.
_Seen = dict[tuple[int, Any], tuple[Any, Any, str | None]]


def json_schema(kind: Any) -> Json:
    defs: Json = {}
    try:
        schema = _describe(kind, defs)
    except (TypeError, NameError) as error:
        raise _unusable(kind, error) from error
    if "$ref" in schema:  # Servers want the object itself at the root.
        reference = schema["$ref"]
        name = reference.removeprefix(_DEFS)
        recursive = f'"{reference}"'.encode() in msgspec.json.encode(defs)
        schema = defs[name] if recursive else defs.pop(name)
    return schema | {"$defs": defs} if defs else schema


def convert(value: Any, kind: type[T], what: str, *, loosely: bool = False) -> T:
    """Parsed JSON as a type. `loosely` also takes a value of the wrong type, such as "4" for 4."""
    try:
        try:
            return cast(T, _convert(value, kind, {}))
        except (ValueError, msgspec.ValidationError):
            if not loosely:
                raise
        return cast(T, _convert(as_schema_says(value, json_schema(kind)), kind, {}))
    except (ValueError, msgspec.MsgspecError, RecursionError) as error:
        name = getattr(kind, "__name__", kind)
        raise InvalidDataError(f"{what} cannot be read as {name}: {error}") from error
    except (TypeError, NameError) as error:
        raise _unusable(kind, error) from error


def _unusable(kind: object, error: Exception) -> ConfigError:
    return ConfigError(
        f"{getattr(kind, '__name__', type(kind).__name__)} has no JSON form: {error}. "
        "Use a dataclass, TypedDict, msgspec Struct or pydantic model of JSON types."
    )


def _describe(kind: Any, defs: Json) -> Json:
    if _is_pydantic(kind) or _msgspec_knows(kind):
        schema, own = _library_schema(kind, "")
        if any(defs.get(name, node) != node for name, node in own.items()):
            schema, own = _library_schema(kind, f"_{len(defs)}")
        defs.update(own)
        return schema
    origin, arguments = get_origin(kind), get_args(kind)
    if origin is Annotated:
        return _describe(arguments[0], defs)
    if origin in (Union, types.UnionType):
        return {"anyOf": [_describe(member, defs) for member in arguments]}
    if origin in (list, Sequence):
        return {"type": "array", "items": _describe(arguments[0], defs)}
    if origin in (dict, Mapping):
        return {"type": "object", "additionalProperties": _describe(arguments[1], defs)}
    hints, required = _fields(kind)
    if kind.__name__ not in defs:
        defs[kind.__name__] = node = {"title": kind.__name__, "type": "object"}
        properties = {name: _describe(hint, defs) for name, hint in hints.items()}
        node.update(properties=properties, required=required)
    return {"$ref": _DEFS + kind.__name__}


def _library_schema(kind: Any, suffix: str) -> tuple[Json, Json]:
    """A schema and its definitions, whose names end in `suffix` to keep them from others'."""
    if _is_pydantic(kind):
        schema = _adapter(kind).json_schema(ref_template=_DEFS + "{model}" + suffix)
        defs = schema.pop("$defs", {})
    else:
        template = _DEFS + "{name}" + suffix
        [schema], defs = msgspec.json.schema_components(
            [kind], ref_template=template, schema_hook=_path_schema
        )
    return schema, {name + suffix: node for name, node in defs.items()}


def _convert(value: Any, kind: Any, seen: _Seen) -> Any:
    """Each member of a union converts the same children again, which would double with depth."""
    if not isinstance(value, dict | list) or _is_pydantic(kind) or _msgspec_knows(kind):
        return _convert_once(value, kind, seen)
    key = id(value), kind
    if key not in seen:
        try:
            seen[key] = value, _convert_once(value, kind, seen), None
        except (ValueError, msgspec.ValidationError) as error:
            seen[key] = value, None, str(error)
    _, converted, reason = seen[key]
    if reason is not None:
        raise ValueError(reason)
    return converted


def _convert_once(value: Any, kind: Any, seen: _Seen) -> Any:
    if _is_pydantic(kind):
        return _adapter(kind).validate_json(msgspec.json.encode(value))
    if _msgspec_knows(kind):
        return msgspec.convert(value, kind, str_keys=True, dec_hook=_path)
    origin, arguments = get_origin(kind), get_args(kind)
    if origin is Annotated:
        return _convert(value, arguments[0], seen)
    if origin in (Union, types.UnionType):
        return _convert_union(value, arguments, seen)
    if origin in (list, Sequence):
        return [_convert(item, arguments[0], seen) for item in msgspec.convert(value, list)]
    members = msgspec.convert(value, dict)
    if origin in (dict, Mapping):
        return {key: _convert(item, arguments[1], seen) for key, item in members.items()}
    hints, required = _fields(kind)
    if missing := [name for name in required if name not in members]:
        raise ValueError(f"{kind.__name__} is missing the required field `{missing[0]}`")
    given = [name for name in hints if name in members]
    return kind(**{name: _convert(members[name], hints[name], seen) for name in given})


def _convert_union(value: Any, members: tuple[Any, ...], seen: _Seen) -> Any:
    def unknown_keys(member: Any) -> int:
        if not isinstance(value, dict) or not _is_record(member):
            return 0
        return len(value.keys() - _fields(member)[0])

    # A record ignores keys that it lacks, so the first that fits may not be the one that was meant.
    reasons = []
    for member in sorted(members, key=unknown_keys):
        try:
            return _convert(value, member, seen)
        except (ValueError, msgspec.ValidationError) as error:
            reasons.append(str(error)[-_REASON_CHARACTERS:])
    raise ValueError(f"no member of the union fits ({'; '.join(dict.fromkeys(reasons))})")


def _path_schema(kind: type) -> Json:
    if not (isinstance(kind, type) and issubclass(kind, PurePath)):
        raise NotImplementedError
    return {"type": "string"}


def _path(kind: type, value: object) -> object:
    return kind(value)


def _is_record(kind: Any) -> bool:
    return isinstance(kind, type) and (
        dataclasses.is_dataclass(kind) or hasattr(kind, "__required_keys__")
    )


@functools.lru_cache(maxsize=256)
def _fields(kind: Any) -> tuple[Json, list[str]]:
    """The types of a dataclass's or a TypedDict's fields, and the names of those it requires."""
    if not _is_record(kind):
        raise TypeError(f"{kind!r} is not a JSON type")
    hints = get_type_hints(kind, include_extras=True)
    if not dataclasses.is_dataclass(kind):
        bare = {name: _without_qualifier(hint) for name, hint in hints.items()}
        return bare, [name for name in hints if name in kind.__required_keys__]
    fields = [field for field in dataclasses.fields(kind) if field.init]
    required = [f.name for f in fields if f.default is f.default_factory is dataclasses.MISSING]
    return {field.name: hints[field.name] for field in fields}, required


def _without_qualifier(hint: Any) -> Any:
    qualified = get_origin(hint) in (Required, NotRequired)
    return get_args(hint)[0] if qualified else hint


def _is_pydantic(kind: object) -> bool:
    if get_origin(kind) is Annotated:  # msgspec would skip a `Field`, and its bounds with it.
        return any(type(note).__module__.startswith("pydantic.") for note in get_args(kind)[1:])
    return isinstance(kind, type) and (
        hasattr(kind, "__pydantic_validator__") or kind.__module__.startswith("pydantic.")
    )


def _holds_pydantic(kind: Any, within: tuple[Any, ...] = ()) -> bool:
    if _is_pydantic(kind):
        return True
    inner = _fields(kind)[0].values() if _is_record(kind) and kind not in within else get_args(kind)
    return any(_holds_pydantic(each, (*within, kind)) for each in inner)


@functools.lru_cache(maxsize=256)
def _adapter(kind: Any) -> Any:
    return sys.modules["pydantic"].TypeAdapter(kind)


@functools.lru_cache(maxsize=256)
def _msgspec_knows(kind: Any) -> bool:
    try:
        msgspec.json.Decoder(kind)
        msgspec.json.schema(kind, schema_hook=_path_schema)
    except TypeError:
        return False
    return "pydantic" not in sys.modules or not _holds_pydantic(kind)
