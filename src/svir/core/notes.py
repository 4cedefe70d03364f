"""How a decision is reported to Tracing and Logging, without knowing whether they are there."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar

Listener = Callable[[str, Mapping[str, object]], object]

_listeners: ContextVar[tuple[Listener, ...]] = ContextVar("svir.listeners", default=())


def note(event: str, /, **fields: object) -> None:
    """Report a decision: an event on the call's span, and an info line in its log.

    Call it from a layer or from a callback that the layer set. Without Tracing, Logging or
    `on_note` around that layer it does nothing. Fields that are None are left out.
    """
    listeners = _listeners.get()
    for depth, listener in enumerate(listeners):
        token = _listeners.set(listeners[:depth])  # A listener must not hear its own notes.
        try:
            listener(event, {name: value for name, value in fields.items() if value is not None})
        finally:
            _listeners.reset(token)


@contextmanager
def unheard() -> Iterator[None]:
    token = _listeners.set(())
    try:
        yield
    finally:
        _listeners.reset(token)


def is_heard() -> bool:
    return bool(_listeners.get())


@contextmanager
def on_note(listener: Listener) -> Iterator[None]:
    """Within this block, `listener(event, fields)` hears every `note`.

    It also hears the callbacks, transforms and tasks that were set up within the block, however
    much later they run. So a block around `inner.call` covers the whole stream.
    """
    token = _listeners.set((*_listeners.get(), listener))
    try:
        yield
    finally:
        _listeners.reset(token)
