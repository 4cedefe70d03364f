"""Gauges of what the stacks in this process are doing now, read from their snapshots."""

import threading
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from typing import Any

from opentelemetry import metrics

from svir import Service
from svir.layers._helpers import PerProcess

State = Mapping[str, Any]


class WatchedStack:
    """The layers inside one Tracing. It is watched for as long as it is referred to.

    Attributes:
        open_streams: The ids of the calls whose answers have begun and not ended.
    """

    def __init__(self, inner: Service, provider: metrics.MeterProvider | None) -> None:
        self.inner, self.provider = inner, provider
        self.open_streams: PerProcess[set[object]] = PerProcess(set)
        with _lock.get():
            _stacks.add(self)


_stacks: weakref.WeakSet[WatchedStack] = weakref.WeakSet()
_lock = PerProcess(threading.RLock)  # An exporter reads the gauges from a thread of its own.


def create_gauges(meter: metrics.Meter, provider: metrics.MeterProvider | None) -> None:
    """A provider keeps only the first callback for a name, so each covers all of its stacks."""
    for name, (unit, count) in _GAUGES.items():
        # To OpenTelemetry, a gauge that may be added up across workers is an up-down counter.
        meter.create_observable_up_down_counter(name, [partial(_observe, provider, count)], unit)


def _observe(
    provider: metrics.MeterProvider | None,
    count: Callable[[list[WatchedStack]], int],
    options: object,
) -> Iterable[metrics.Observation]:
    default = metrics.get_meter_provider()
    with _lock.get():
        stacks = [each for each in _stacks if (each.provider or default) is (provider or default)]
    return [metrics.Observation(count(stacks))]


def _open_streams(stacks: list[WatchedStack]) -> int:
    return len(set[object]().union(*(each.open_streams.get() for each in stacks)))


def _total(count: Callable[[State], object], stacks: list[WatchedStack]) -> int:
    """Add up a count over all layers, taking one that several routes or clients share once."""
    snapshots = [each.inner.snapshot() for each in stacks if hasattr(each.inner, "snapshot")]
    layers = {getattr(each, "layer_id", id(each)): each for each in _layers_in(snapshots)}
    return sum(each for each in map(count, layers.values()) if isinstance(each, int))


def _layers_in(value: object) -> Iterator[State]:
    if isinstance(value, Mapping):
        if isinstance(value.get("layer"), str):
            yield value
        value = list(value.values())
    for each in value if isinstance(value, list) else ():
        yield from _layers_in(each)


def _members_aside(state: State) -> int:
    members = state.get("members")
    listed = members if isinstance(members, list) else ()
    return sum(isinstance(each, Mapping) and each.get("aside") is True for each in listed)


_GAUGES: dict[str, tuple[str, Callable[[list[WatchedStack]], int]]] = {
    "svir.streams.open": ("{stream}", _open_streams),
    "svir.calls.waiting": ("{call}", partial(_total, lambda state: state.get("waiting"))),
    "svir.circuits.open": (
        "{circuit}",
        partial(_total, lambda state: state.get("state") in ("open", "half_open")),
    ),
    "svir.members.aside": ("{member}", partial(_total, _members_aside)),
}
