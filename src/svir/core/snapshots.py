"""The present state of a stack, as data."""

from collections.abc import Mapping
from typing import Any

from svir.core.service import name_of

Snapshot = list[dict[str, Any]]


class LayerState(dict[str, Any]):
    """One mapping of a snapshot. `layer_id` tells one layer that two routes reach from two."""

    layer_id = 0


def snapshot_of(part: object) -> Snapshot:
    """Describe a layer or a service by its name, and by what its `snapshot` method returns.

    A service that is itself a stack returns a list, which stands in its place.
    """
    describe = getattr(part, "snapshot", None)
    try:
        own = describe() if callable(describe) else None
    except Exception as error:  # One layer's fault must not hide the state of all the others.
        own = {"error": type(error).__name__}
    if isinstance(own, list):
        return own
    state = LayerState({"layer": name_of(part), **(own if isinstance(own, Mapping) else {})})
    state.layer_id = id(part)
    return [state]
