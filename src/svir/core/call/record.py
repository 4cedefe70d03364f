"""One record for a call, however many clients it passes through.

A client marks the caller's request with the record, and requests that derive from it keep the mark.
So a client that receives a marked request joins that call, and any other request begins a new one.
"""

import asyncio
import weakref
from collections.abc import Callable
from contextvars import ContextVar

from svir.core.call.meters import Ledger
from svir.core.model.request import Request
from svir.core.route import Route
from svir.core.stream.channel import Channel

current_record: "ContextVar[Record | None]" = ContextVar("svir.record", default=None)


def current_route() -> Route | None:
    """The `Route` of the call that this layer is serving, or None outside a client's call."""
    record = current_record.get()
    return record.route if record else None


class _Mark(weakref.ref["Record"]):
    """All look alike, so that a cache may make its key of all of a request's fields."""

    __slots__ = ()

    def __repr__(self) -> str:
        return "<a call>"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Mark)

    def __hash__(self) -> int:
        return 0


class Record:
    def __init__(self, model: str) -> None:
        self.model = model  # As the caller named it.
        self.route = Route()
        self.ledger = Ledger()
        self._loop = asyncio.get_running_loop()
        self._ended = False
        self._answer: Channel | None = None
        self._streams: dict[Channel, None] = {}
        self.at_end: list[Callable[[], None]] = []

    @staticmethod
    def of(request: Request) -> "Record | None":
        """The running call that a request belongs to."""
        record = request._call and request._call()
        if isinstance(record, Record) and record.is_running:
            return record if record._loop is asyncio.get_running_loop() else None
        return None

    @property
    def is_running(self) -> bool:
        return not self._ended and (self._answer is None or self._answer.outcome is None)

    def marked(self, request: Request) -> Request:
        return request._with_checked(_call=_Mark(self))

    def adopt(self, channel: Channel) -> None:
        """Take note of a stream that a layer has received, in case the layer forgets it."""
        if self.is_running and (task := asyncio.current_task()):
            channel.holder = weakref.ref(task)
            self._streams[channel] = None

    def answer(self, channel: Channel) -> None:
        """This is the stream that the caller gets."""
        self._answer, channel.holder = channel, None
        channel.after_cleanup(self._end)

    async def fail(self) -> None:
        """The caller gets an error."""
        for channel in self._end():
            await channel.cleaned_up()

    def _end(self) -> list[Channel]:
        """Close the streams that the layers forgot, and return them."""
        streams, self._streams = self._streams, {}
        self._ended, self._answer = True, None
        while self.at_end:
            self._loop.call_soon(self.at_end.pop())
        return [closed for channel in streams if (closed := _close_unless_in_use(channel))]


def _close_unless_in_use(channel: Channel) -> Channel | None:
    """A layer's background task may go on with a stream after the call, until that task ends."""
    while (outer := channel.outer()) is not None:
        channel = outer
    if channel.outcome is not None or channel.holder is None:
        return None
    task = channel.holder()
    if task is None or task.done() or task is asyncio.current_task():
        channel.close()
        return channel

    def look_again(_: object) -> None:
        _close_unless_in_use(channel)

    task.add_done_callback(look_again)
    channel.after_cleanup(lambda: task.remove_done_callback(look_again))
    return None
