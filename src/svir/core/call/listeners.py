"""Listening to a call's notes."""

from collections.abc import Iterator
from contextlib import contextmanager

from svir.core.call.scope import current_call
from svir.core.notes import Listener, add_listener, note, remove_listener


@contextmanager
def on_note(listener: Listener) -> Iterator[None]:
    """Within this block, `listener(event, fields)` hears every `note`.

    It also hears the callbacks, transforms and tasks that were set up within the block, however
    much later they run. So a block around `inner.call` covers the whole stream.
    """
    if (call := current_call()) is not None:
        call.broadcasts.subscribe(listener)
    token = add_listener(listener)
    try:
        yield
    finally:
        remove_listener(token)


def broadcast_note(event: str, /, **fields: object) -> None:
    """Report a decision to every listener of the call, for a layer that is outside them all.

    A `note` is heard only by the Tracing, Logging and `on_note` around it. This is also heard by
    those of the call's other layers, including any that the request has yet to reach.
    """
    if (call := current_call()) is not None:
        call.broadcasts.add(event, fields)
    else:
        note(event, **fields)
