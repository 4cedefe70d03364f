"""How a response's bytes are cut into events."""

from collections.abc import Iterable
from typing import Protocol

Frame = tuple[bytes, bytes | bytearray]
"""An event's name, which may be empty, and its data. An error's name is "error"."""


class Framing(Protocol):
    """`recognised` is whether anything so far was in this format."""

    recognised: bool

    def __init__(self, event_bytes: int) -> None: ...

    @property
    def is_between_events(self) -> bool: ...

    def feed(self, chunk: bytes) -> Iterable[Frame]: ...

    def end(self) -> Iterable[Frame]:
        """The events that the body's proper end completes."""
