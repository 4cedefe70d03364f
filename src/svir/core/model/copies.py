"""Copies of frozen values that skip the checks of their constructors."""

import dataclasses
import functools
from collections.abc import Callable
from itertools import repeat
from operator import attrgetter
from typing import Any, TypeVar

T = TypeVar("T")

_set = object.__setattr__


def unchecked_copy(value: T, **changes: object) -> T:
    """Return a copy of a dataclass with some fields changed to values that are known to be valid.

    Checking a long history again for each new turn would be quadratic.
    """
    kind: Any = type(value)
    copy: T = object.__new__(kind)
    if hasattr(value, "__dict__"):  # A user's subclass.
        vars(copy).update(vars(value))
    names, values_of = _fields(kind)
    # A loop in Python takes twice as long, and every call copies its request and its completion.
    list(map(_set, repeat(copy), names, values_of(value)))
    for name, field in changes.items():
        _set(copy, name, field)
    return copy


@functools.cache
def _fields(kind: Any) -> tuple[tuple[str, ...], Callable[[Any], tuple[object, ...]]]:
    names = tuple(each.name for each in dataclasses.fields(kind))
    return names, attrgetter(*names)
