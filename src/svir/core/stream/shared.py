"""One stream, read by several callers.

A task of its own reads the source, so no reader's cancellation reaches it. The task reads only when
some reader has run out of events, and it keeps them all for those who are slower or join later.
Each reader has a channel of its own, which is not linked to the source's: ending it ends no other.
"""

import asyncio
import copy
from collections.abc import Awaitable

from svir.core.errors import ClosedError, Error
from svir.core.model.completion import Completion
from svir.core.model.events import Completed, Event
from svir.core.outcome import Outcome
from svir.core.runtime.tasks import spawn, wake_all
from svir.core.stream.channel import Channel
from svir.core.stream.event_stream import EventStream, channel_of, hand_over
from svir.core.stream.sink import Sink


class SharedStream:
    """Lets any number of callers on one event loop read a stream, each from its start.

    Give it a stream that nobody has read, and return `join()` to each caller, the first included.
    Each reads at its own pace. One that leaves does not end the stream for the others, and the last
    to leave closes it. A break reaches every reader as an error of its own. The attempt is charged
    to the call that made it, and to no other.
    """

    def __init__(self, stream: EventStream) -> None:
        self._stream = hand_over(stream)
        self._source = channel_of(stream)
        self._events: list[Event] = []
        self._last: Completion | Exception | None = None
        self._readers = 0
        self._task: asyncio.Task[None] | None = None
        self._waiting: list[asyncio.Future[None]] = []  # The readers that have run out of events.
        self._idle: list[asyncio.Future[None]] = []  # The task, while no reader has.

    def join(self) -> EventStream | None:
        """A new reader's stream, or None if the answer has broken or every reader has left.

        The first reader always gets a stream, so that somebody sees how it ended.
        """
        source = self._source
        if self._task is None:
            self._task = spawn(self._read_source)
            source.release_hold()  # Its readers own it now, so it may outlive its call.
        elif isinstance(source.result, Exception) or (
            source.outcome is not None and source.outcome.completion is None
        ):
            return None
        self._readers += 1
        channel = Channel(self._follow)
        if source.response is not None:
            channel.describe(source.response, source.last_usage)
        channel.on_end(self._leave)
        return EventStream(channel)

    async def _read_source(self) -> None:
        try:
            while self._last is None:
                if not self._waiting and self._readers:
                    await _woken(self._idle)
                await self._read_one()
                while self._source.events:  # What arrived together is passed on together.
                    await self._read_one()
                wake_all(self._waiting)
        except Exception as error:
            self._last = error
        finally:
            if self._last is None:  # Somebody cancelled this task, as a loop does when it ends.
                self._last = ClosedError("The shared stream was closed. Send the request again.")
            wake_all(self._waiting)

    async def _read_one(self) -> None:
        event = await anext(self._stream)
        if isinstance(event, Completed):
            self._last = event.completion
        else:
            self._events.append(event)

    async def _follow(self, sink: Sink) -> Completion:
        seen = 0
        while True:
            if seen < len(self._events):
                for event in self._events[seen:]:
                    sink.push(event)
                seen = len(self._events)
                sink.flush()
            if isinstance(self._last, Completion):
                return self._last
            if self._last is not None:
                raise _copy_of(self._last)
            await sink.drain()
            if seen == len(self._events) and self._last is None:
                wake_all(self._idle)
                await _woken(self._waiting)

    def _leave(self, outcome: Outcome) -> Awaitable[object] | None:
        self._readers -= 1
        if self._readers or self._last is not None:
            return None
        if outcome.error is None:
            self._source.close()
        else:
            self._source.abort(outcome.error)
        wake_all(self._idle)
        return self._source.cleaned_up()


def _woken(waiters: list[asyncio.Future[None]]) -> asyncio.Future[None]:
    waiters.append(waiter := asyncio.get_running_loop().create_future())
    return waiter


def _copy_of(error: Exception) -> Exception:
    """An error for one reader, whose call will write its own id and traceback on it."""
    if isinstance(
        error, Error
    ):  # Copying would call a subclass's constructor, and lose `response`.
        twin: Exception = type(error).__new__(type(error), *error.args)
        vars(twin).update(vars(error))
        vars(twin).pop("call_id", None)
    else:
        try:
            twin = copy.copy(error)
        except Exception:
            return error
    twin.__cause__ = error.__cause__
    return twin.with_traceback(error.__traceback__)
