"""The present state of a stack, as data."""

from collections.abc import Mapping
from typing import Any

Snapshot = list[dict[str, Any]]


def snapshot_of(part: object) -> Snapshot:
    """Describe a layer or a service by its name, and by what its `snapshot` method returns.

    A service that is itself a stack returns a list, which stands in its place.
    """
    describe = getattr(part, "snapshot", None)
    state = describe() if callable(describe) else None
    if isinstance(state, list):
        return state
    function = getattr(part, "function", None)  # That of `svir.layer`.
    name = getattr(function, "__name__", type(part).__name__)
    if not isinstance(state, Mapping):
        return [{"layer": name}]
    # The id tells one layer that two routes reach from two layers.
    return [{"layer": name, "id": f"{id(part):x}", **state}]
