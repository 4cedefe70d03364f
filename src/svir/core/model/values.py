"""Immutable JSON values, and the checks that constructors make on their arguments."""

import math
from collections.abc import Awaitable, Iterable, Mapping
from typing import Any, NoReturn, TypeVar

from svir.core.errors import ConfigError

T = TypeVar("T")

Json = dict[str, Any]

_MAX_DEPTH = 128
_set = object.__setattr__


def _refuse(*_: object, **__: object) -> NoReturn:
    raise TypeError("svir's values are immutable. Change a copy, and pass it to replace().")


# These subclass dict and list so that they compare with, and encode as, plain JSON.
class FrozenDict(dict[str, Any]):
    __slots__ = ("_hash",)
    _hash: int

    __setitem__ = __delitem__ = __ior__ = _refuse
    clear = pop = popitem = setdefault = update = _refuse

    def __hash__(self) -> int:  # type: ignore[override]
        if not hasattr(self, "_hash"):  # Many tools may share one, so it is hashed only once.
            self._hash = hash(frozenset(self.items()))
        return self._hash

    def __reduce__(self) -> tuple[Any, ...]:
        return FrozenDict, (dict(self),)


class FrozenList(list[Any]):
    __slots__ = ()

    __setitem__ = __delitem__ = __iadd__ = __imul__ = _refuse
    append = clear = extend = insert = pop = remove = reverse = sort = _refuse

    def __hash__(self) -> int:  # type: ignore[override]
        return hash(tuple(self))

    def __reduce__(self) -> tuple[Any, ...]:
        return FrozenList, (list(self),)


EMPTY = FrozenDict()

_NO_ITEMS = FrozenList()
_SEQUENCES, _MAPPINGS = (list, tuple), (dict, Mapping)
_IMMUTABLE = (str, int, type(None), FrozenDict, FrozenList)


def frozen_object(value: object, name: str) -> FrozenDict:
    """Return an immutable copy of a JSON object. What is frozen already is shared, not copied."""
    if isinstance(value, FrozenDict):
        return value
    if not isinstance(value, _MAPPINGS):
        raise ConfigError(f"{name} must be a mapping, not {type(value).__name__}.")
    frozen: FrozenDict = _freeze(value, name, _MAX_DEPTH)
    return frozen


def _freeze(value: object, name: str, depth: int) -> Any:
    if isinstance(value, _IMMUTABLE):
        return value
    if isinstance(value, float) and math.isfinite(value):
        return value
    if depth == 0:
        raise ConfigError(f"{name} is nested more than {_MAX_DEPTH} levels deep.")
    if isinstance(value, _SEQUENCES):
        return (
            FrozenList([_freeze(item, name, depth - 1) for item in value]) if value else _NO_ITEMS
        )
    if isinstance(value, _MAPPINGS):
        items = value.items()
        copy = {str(k): v if type(v) is str else _freeze(v, name, depth - 1) for k, v in items}
        return FrozenDict(copy) if copy else EMPTY
    found = value if isinstance(value, float) else f"a {type(value).__name__}"
    raise ConfigError(f"{name} holds {found}, which JSON does not support.")


def tuple_of(kind: type[T], items: object, name: str) -> tuple[T, ...]:
    if not isinstance(items, _SEQUENCES) and (
        isinstance(items, str | Mapping) or not isinstance(items, Iterable)
    ):
        hint = ". Add `await`." if isinstance(items, Awaitable) else "."
        found = type(items).__name__
        raise ConfigError(f"{name} must be a list of {kind.__name__}, not {found}{hint}")
    kept = tuple(items)
    for item in kept:
        if not isinstance(item, kind):
            raise ConfigError(f"{name} takes {kind.__name__} items, not {type(item).__name__}.")
    return kept


def expect(kind: type, value: object, name: str, *, optional: bool = False) -> None:
    if type(value) is kind or (optional and value is None):
        return
    if not isinstance(value, kind) or (isinstance(value, bool) and kind is not bool):
        raise ConfigError(f"{name} must be {kind.__name__}, not {type(value).__name__}.")


def expect_positive(value: int, name: str) -> None:
    expect(int, value, name)
    if value < 1:
        raise ConfigError(f"{name} must be at least 1, not {value}.")


def assign(value: object, **fields: object) -> None:
    """Set fields of a frozen value that is still being made."""
    for name, field in fields.items():
        _set(value, name, field)
