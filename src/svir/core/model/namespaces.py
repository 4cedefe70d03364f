"""Keeps the stored form of a request linear when many tools share one large namespace.

Each tool's opaque data holds the definition of its namespace, which is one object in memory. The
stored form repeats it, as every release can read it, unless the copies would pass a megabyte. Then
a tool that is in the same namespace as the one before it has its other data under `_SHARING`. An
older svir refuses such a tool, since it lacks `data`.
"""

from collections.abc import Iterator
from typing import Any

from svir.core.model.values import frozen_object

_SHARING = "data_in_the_same_namespace"
_MOST_BYTES_OF_COPIES = 1024 * 1024


def without_repeats(items: list[Any]) -> list[Any]:
    """Leave the repeated namespaces out of a list in the stored form, if they are large."""
    repeats, size, size_of_copies, previous = [], 0, 0, None
    for item in items:
        namespace = _namespace_of(item)
        if namespace and (namespace is previous or namespace == previous):
            size = size or len(repr(namespace))
            size_of_copies += size
            repeats.append(item["opaque"])
        else:
            size = 0
        previous = namespace
    for opaque in repeats if size_of_copies > _MOST_BYTES_OF_COPIES else ():
        opaque[_SHARING] = {**opaque.pop("data"), "namespace": None}
    return items


def with_repeats(items: list[Any]) -> Iterator[Any]:
    """Give neighbouring tools of a namespace one frozen definition, however they were stored."""
    previous = None
    for item in items:
        opaque = item.get("opaque") if isinstance(item, dict) else None
        if previous and isinstance(opaque, dict) and isinstance(opaque.get(_SHARING), dict):
            opaque["data"] = {**opaque.pop(_SHARING), "namespace": previous}
        elif namespace := _namespace_of(item):
            previous = previous if namespace == previous else frozen_object(namespace, "namespace")
            item["opaque"]["data"]["namespace"] = previous
        yield item


def _namespace_of(item: Any) -> dict[str, Any] | None:
    for key in ("opaque", "data", "namespace"):
        if not isinstance(item, dict) or (item := item.get(key)) is None:
            return None
    return item if isinstance(item, dict) else None
