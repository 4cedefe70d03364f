"""Copies of frozen values that skip the checks of their constructors."""

import dataclasses
import functools
from typing import Any, TypeVar

T = TypeVar("T")


def unchecked_copy(value: T, **changes: object) -> T:
    """Return a copy of a dataclass with some fields changed to values that are known to be valid.

    Checking a long history again for each new turn would be quadratic.
    """
    kind: Any = type(value)
    copy: T = object.__new__(kind)
    if hasattr(value, "__dict__"):  # A user's subclass.
        vars(copy).update(vars(value))
    for name in _field_names(kind):
        object.__setattr__(copy, name, changes[name] if name in changes else getattr(value, name))
    return copy


@functools.cache
def _field_names(kind: Any) -> tuple[str, ...]:
    return tuple(each.name for each in dataclasses.fields(kind))
