"""All that a source may do to its stream."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable
from typing import Protocol

from svir.core.model.completion import Completion, Usage
from svir.core.model.events import Event
from svir.core.outcome import Response


class Sink(Protocol):
    """A source's side of its stream.

    Attributes:
        connection: Set by a source while it reads from a socket, so that a relay can pause it.
    """

    connection: asyncio.Transport | None

    @property
    def push(self) -> Callable[[Event], None]:
        """Add an event, without waking the reader."""

    def flush(self) -> bool:
        """Wake the reader if there are events for it, and return whether there are."""

    async def drain(self) -> None:
        """Wait until the reader has taken every event and asks for more."""

    def fail(self, error: Exception) -> None:
        """From a timer: stop the source as if it had raised `error`."""

    def describe(self, response: Response, usage: Callable[[], Usage | None]) -> None:
        """Name the HTTP response, and a function for the last usage that it has reported."""


def push_all(sink: Sink, events: Iterable[Event]) -> None:
    for event in events:
        sink.push(event)


Source = Callable[[Sink], Awaitable[Completion]]
