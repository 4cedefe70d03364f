"""How a decision is reported to Tracing and Logging, without knowing whether they are there."""

from collections.abc import Callable, Mapping
from contextvars import ContextVar, Token

Listener = Callable[[str, Mapping[str, object]], object]

_listeners: ContextVar[tuple[Listener, ...]] = ContextVar("svir.listeners", default=())


def note(event: str, /, **fields: object) -> None:
    """Report a decision: an event on the call's span, and an info line in its log.

    Call it from a layer or from a callback that the layer set. Without Tracing, Logging or
    `on_note` around that layer it does nothing. Fields that are None are left out.
    """
    listeners = _listeners.get()
    for depth, listener in enumerate(listeners):
        _tell(listener, event, fields, outside=listeners[:depth])


def _tell(
    listener: Listener, event: str, fields: Mapping[str, object], outside: tuple[Listener, ...] = ()
) -> None:
    """Give one listener a note. Any note that it makes itself goes only to those `outside` it."""
    token = _listeners.set(outside)
    try:
        listener(event, {name: value for name, value in fields.items() if value is not None})
    finally:
        _listeners.reset(token)


class Broadcasts:
    """Notes for all the listeners of one call, of which each hears every note once."""

    __slots__ = ("_heard", "_listeners", "_notes")

    def __init__(self) -> None:
        self._notes: list[tuple[str, Mapping[str, object]]] = []
        self._listeners: list[Listener] = []
        self._heard: list[int] = []  # How many notes each listener has heard.

    def subscribe(self, listener: Listener) -> None:
        """Add a listener, which hears the earlier notes at the next `deliver`."""
        self._listeners.append(listener)
        self._heard.append(0)

    def add(self, event: str, fields: Mapping[str, object]) -> None:
        for listener in _listeners.get():  # Those around the call have not subscribed.
            if listener not in self._listeners:
                self._listeners.append(listener)
                self._heard.append(len(self._notes))
        self._notes.append((event, fields))
        self.deliver()

    def deliver(self) -> None:
        if not self._notes:
            return
        for index, listener in enumerate(self._listeners):
            unheard, self._heard[index] = self._notes[self._heard[index] :], len(self._notes)
            for event, fields in unheard:
                _tell(listener, event, fields)


def add_listener(listener: Listener) -> Token[tuple[Listener, ...]]:
    return _listeners.set((*_listeners.get(), listener))


def remove_listener(token: Token[tuple[Listener, ...]]) -> None:
    _listeners.reset(token)
