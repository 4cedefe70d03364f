"""Untrusted JSON, taken apart field by field, so that a fault is named by its path."""

from collections.abc import Iterable
from itertools import count, repeat
from typing import Any, Literal, TypeVar, overload

from svir.core.errors import Error, InvalidDataError
from svir.core.model.values import Json
from svir.core.wire.serve.tally import MAX_ITEMS, Tally

__all__ = ["MAX_ITEMS", "Node"]

T = TypeVar("T")

_NAMES = {
    str: "a string",
    int: "a whole number",
    float: "a number",
    bool: "true or false",
    dict: "an object",
    list: "a list",
}


class Node:
    """A JSON object and its path. What has not been taken from it is its `rest`."""

    __slots__ = ("_entered", "_keys", "data", "tally")

    def __init__(self, data: Any, parent: "Node | None" = None, *key: str | int) -> None:
        self.data: Json = data
        self._keys: tuple[str | int, ...] = parent._keys + key if parent else key
        self._entered: tuple[Node, ...] = ()
        self.tally: Tally = parent.tally if parent else Tally()
        if type(data) is not dict:
            raise self.invalid(None, "must be an object")

    @overload
    def take(self, name: str, kind: type[T], required: Literal[True]) -> T: ...
    @overload
    def take(self, name: str, kind: type[T]) -> T | None: ...
    def take(self, name: str, kind: type[Any], required: bool = False) -> Any:
        value = self.data.pop(name, None)
        if (value is None and not required) or type(value) is kind:
            return value
        if kind is float and type(value) is int and abs(value) < 2**63:
            return float(value)
        if kind is int and type(value) is float and value.is_integer():
            return int(value)
        raise self.invalid(name, "is required" if value is None else f"must be {_NAMES[kind]}")

    def name(self, field: str) -> str:
        if not (value := self.take(field, str, True)).strip():
            raise self.invalid(field, "must not be empty")
        return value

    def discard(self, name: str, usual: object) -> None:
        """Remove a field if it has its default value."""
        if name in self.data and self.data[name] == usual:
            del self.data[name]

    def child(self, name: str) -> "Node":
        """Return an object within this one, or an empty one. Its rest is part of this one's."""
        value = self.data.get(name)
        child = Node({} if value is None else value, self, name)
        self._entered += (child,)
        return child

    def children(self, name: str, required: bool = False) -> Iterable["Node"]:
        """Take a list of objects. Each node is made when it is reached, so few live at once."""
        if name not in self.data and not required:
            return ()
        items = self.take(name, list, True) if required else self.take(name, list) or []
        self.tally.items += len(items)
        if self.tally.items > MAX_ITEMS:
            raise self.invalid(name, f"makes more than {MAX_ITEMS:,} messages, parts and tools")
        return map(Node, items, repeat(self), repeat(name), count())

    def strings(self, name: str) -> list[str]:
        if (value := self.data.pop(name, None)) is None:
            return []
        items = [value] if type(value) is str else value
        if type(items) is not list or not {str}.issuperset(map(type, items)):
            raise self.invalid(name, "must be a string or a list of strings")
        return list(filter(None, items))

    def peek(self, *path: str) -> Any:
        value: Any = self.data
        for name in path:
            value = value.get(name) if type(value) is dict else None
        return value

    @property
    def type(self) -> str | None:
        value = self.data.get("type")
        if value is not None and not isinstance(value, str):
            raise self.invalid("type", "must be a string")
        return value

    def rest(self) -> Json:
        data = self.data
        for child in self._entered:
            if (name := str(child._keys[-1])) in data and (rest := child.rest()):
                data[name] = rest
            else:
                data.pop(name, None)
        return data and {name: value for name, value in data.items() if value is not None}

    def path(self, name: str | None = None) -> str:
        steps = (f"[{key}]" if isinstance(key, int) else f".{key}" for key in self._keys)
        own = "".join(steps)
        return (f"{own}.{name}" if name else own).removeprefix(".")

    def invalid(self, name: str | None, fault: str) -> Error:
        path = self.path(name)
        return InvalidDataError(f"`{path}` {fault}." if path else f"The body {fault}.", sent=False)
