"""Telling callers apart by their contexts, which may hold any object."""

import dataclasses
import enum
from collections.abc import Mapping, Set
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from fractions import Fraction
from hashlib import sha256
from pathlib import PurePath
from typing import Any
from uuid import UUID

_NAMED_BY_TEXT = (UUID, date, time, timedelta, PurePath)


class NotComparable(Exception):
    """A context holds an object that is equal only to itself, so other workers cannot know it."""


def digest_of(context: Mapping[str, Any]) -> str:
    """Return a hash that equal contexts share, in every process, and that unequal ones do not."""
    try:
        return sha256(ascii(_canonical(context)).encode()).hexdigest()
    except RecursionError:
        raise NotComparable("a value that contains itself") from None


def _canonical(value: Any) -> object:
    if isinstance(value, enum.Enum) and not isinstance(value, str | int):
        return "enum", type(value).__qualname__, value.name
    if value is None or isinstance(value, bytes):
        return value
    if isinstance(value, str):
        return "".join(value)  # A subclass, such as a credential's, may hide its text in `repr`.
    if isinstance(value, int | float | Decimal | Fraction):
        return "number", _exact(value)
    if isinstance(value, Mapping):
        return "mapping", sorted(ascii((_canonical(k), _canonical(v))) for k, v in value.items())
    if isinstance(value, Set):
        return "set", sorted(ascii(_canonical(each)) for each in value)
    if isinstance(value, list | tuple):
        return "list" if isinstance(value, list) else "tuple", [*map(_canonical, value)]
    if isinstance(value, datetime) and value.utcoffset():
        value = value.astimezone(UTC)
    if isinstance(value, _NAMED_BY_TEXT):
        return type(value).__qualname__, str(value)
    return type(value).__qualname__, _canonical(_fields_of(value))


def _exact(number: float | Decimal | Fraction) -> str:
    """Write 1, 1.0 and Decimal("1.00") alike, as they are equal."""
    try:
        return str(Fraction(number))
    except (ValueError, OverflowError):
        return str(float(number))


def _fields_of(value: Any) -> Mapping[str, object]:
    kind: Any = type(value)
    if kind.__eq__ is not object.__eq__:
        if dataclasses.is_dataclass(value):
            return {f.name: getattr(value, f.name) for f in dataclasses.fields(value) if f.compare}
        if names := getattr(kind, "__struct_fields__", None):
            return {name: getattr(value, name) for name in names}
        # Slots count too. pydantic keeps a model's extra and private fields in them.
        state: Any = object.__getstate__(value)
        fields, slots = state if isinstance(state, tuple) else (state, None)
        if fields or slots:
            return {**(fields or {}), **(slots or {})}
    raise NotComparable(f"a {kind.__name__}")
