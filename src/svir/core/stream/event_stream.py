"""The stream that a call returns.

What holds for every stream:

1. Events arrive in wire order, and all that came before a wire error arrive before it.
2. The last item is a `Completed` or an error, never both. A broken answer has no completion.
3. It ends exactly once. Closing, cancelling a read and dropping the owner's handle all end it.
4. Every end callback has run, innermost first, before the reader gets the last item.
5. Ending does not depend on the reader's task. `channel.py` holds that half.

An `EventStream` is only a handle on a channel, and one handle owns it. A stream that leaves a layer
or a client is handed over: the receiver gets a new handle that owns the channel. The old one still
works, but no longer keeps the stream open, so it does not matter what still refers to it.
"""

import asyncio
import contextvars
import inspect
import weakref
from collections.abc import AsyncIterable, AsyncIterator, Callable
from functools import partial
from typing import Self

from svir.core.errors import ClosedError, ConfigError, Error, TruncatedStreamError
from svir.core.model.completion import Completion, Usage
from svir.core.model.events import Completed, Event
from svir.core.outcome import Outcome, Response
from svir.core.stream.channel import Channel
from svir.core.stream.sink import Sink, Source
from svir.core.stream.transforms import relay, relay_with_text_mapped


class _Ownership:
    """Closes the stream when the handle that holds this is dropped."""

    __slots__ = ("__weakref__", "_channel")

    def __init__(self, channel: Channel) -> None:
        self._channel = channel

    def __del__(self) -> None:
        self._channel.close_soon()


class EventStream:
    """An answer as it arrives: an async iterator of events, and an async context manager.

    A service makes one with `start` or `of`. Any task may read it.
    """

    __slots__ = (
        "__weakref__",
        "_channel",
        "_delivered",
        "_observers",
        "_over",
        "_owned",
        "_ownership",
    )

    def __init__(self, channel: Channel) -> None:
        self._channel = channel
        self._observers: list[tuple[contextvars.Context, Callable[[Event], object]]] = []
        self._delivered = self._over = False
        self._owned: _Ownership | None = _Ownership(channel)
        self._ownership = weakref.ref(self._owned)

    @staticmethod
    async def start(events: AsyncIterable[Event]) -> "EventStream":
        """A stream of `events`, returned once the first is in hand. The last must be `Completed`.

        A failure before the first event is raised here, which is what lets layers retry it.
        """
        return await start_stream(partial(relay, events))

    @staticmethod
    def of(completion: Completion) -> "EventStream":
        """A finished answer played again: each part in one piece, then `Completed`."""
        return EventStream(Channel.replaying(completion))

    @property
    def response(self) -> Response | None:
        """The HTTP response that this stream reads, if there is one."""
        return self._channel.response

    @property
    def usage(self) -> Usage | None:
        """The usage that the server has reported so far. Some report the input at the start."""
        return self._channel.last_usage()

    @property
    def would_wait(self) -> bool:
        """Whether the next read would have to wait. A relay can use it to batch its writes."""
        channel = self._channel
        return not channel.events and channel.result is None and channel.outcome is None

    async def let_events_gather(self, seconds: float) -> None:
        """Sleep, and leave what arrives meanwhile in the socket, so that one read gets it all.

        For a relay of quick tokens, this costs less CPU than `asyncio.sleep` does.
        """
        await self._channel.let_events_gather(seconds)

    async def ready(self) -> Self:
        """Return this stream once it has an event to deliver, or at once if it has delivered one.

        A layer that holds events back returns `await stream.ready()`. A failure before then is
        raised with `started=False`, since nobody has seen anything, so Retry and Fallback may act.
        """
        channel = self._channel
        if self._delivered:
            return self
        if channel.hold is not None:
            channel.hold.take()
        while self.would_wait:
            try:
                await channel.changed()
            except asyncio.CancelledError:
                await self.aclose()
                raise
        if channel.events or (channel.outcome is None and isinstance(channel.result, Completion)):
            return self
        try:
            await self.completion()
        except Error as error:
            error.started = False
            raise
        return self

    async def completion(self) -> Completion:
        """Read the rest and return the whole answer. Asked again, it returns the same result."""
        if self._channel.outcome is None:
            async for _ in self:
                pass
        await self._channel.cleaned_up()
        self._over = True
        return self._verdict()

    async def aclose(self) -> None:
        """Cancel the request, close its connection and wait for the layers to clean up."""
        self._channel.close()
        await self._channel.cleaned_up()

    def on_event(self, callback: Callable[[Event], object], /) -> None:
        """Call a plain function before each event is delivered. What it raises ends the stream."""
        if inspect.iscoroutinefunction(callback):
            raise ConfigError("on_event takes a plain function. To await, use `transform`.")
        self._observers.append((contextvars.copy_context(), callback))

    def on_end(self, callback: Callable[[Outcome], object], /) -> None:
        """Call a function, plain or async, exactly once when the stream ends, or now if it has.

        If it raises, the event loop's exception handler is told and nothing else changes.
        A layer's callback may refer to the stream. The final caller's own must not, because that
        would keep the handle whose dropping closes the stream.
        """
        self._channel.on_end(callback)

    @property
    def abort(self) -> Callable[[BaseException], None]:
        """`abort(error)` ends the stream now: unread events are lost and the reader gets `error`.

        Holding this function does not keep the stream alive.
        """
        return self._channel.abort

    @property
    def waited(self) -> Callable[[], float]:
        """`waited()` returns the seconds that the present read has waited, or 0 if there is none.

        It tells a silent server from a slow reader. Holding it does not keep the stream alive.
        """
        return self._channel.waited

    def transform(
        self, function: Callable[[AsyncIterator[Event]], AsyncIterable[Event]], /
    ) -> "EventStream":
        """A new stream of what an async generator function makes of this one's events.

        It must yield a `Completed` last. Ending the new stream ends this one.
        """
        return self._derive(lambda sink: relay(function(self), sink, to_its_end=True))

    def map_text(
        self, function: Callable[[AsyncIterator[str]], AsyncIterable[str]], /
    ) -> "EventStream":
        """A new stream whose text is what an async generator function makes of the pieces.

        The function may hold text back. The completion's text is what it yielded, so a redaction
        cannot leak there. What could repeat the old text is removed with a note: citations, native
        parts, `logprobs` and the like. Reasoning and tool calls pass through as they are.
        """
        return self._derive(partial(relay_with_text_mapped, self, self.completion, function))

    def _derive(self, source: Source) -> "EventStream":
        async def when_wanted(sink: Sink) -> Completion:
            await sink.drain()
            try:
                return await source(sink)
            except TruncatedStreamError:
                self._channel.close()  # If it is still open, the fault is not its server's.
                raise
            except Exception as error:
                self.abort(error)
                raise

        channel = Channel(when_wanted, self._channel)
        channel.start()
        return EventStream(channel)

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Event:
        channel = self._channel
        if channel.hold is not None:
            channel.hold.take()
        while not channel.events:
            if channel.result is not None or channel.outcome is not None:
                return await self._last()
            try:
                await channel.changed()
            except asyncio.CancelledError:
                await self.aclose()
                raise
        event, self._delivered = channel.events.popleft(), True
        if self._observers:
            self._observe(event)
            if channel.outcome is not None:
                return await self._last()
        return event

    def _observe(self, event: Event) -> None:
        try:
            for context, observer in self._observers:
                context.run(observer, event)
        except Exception as error:
            self._channel.abort(error)

    async def _last(self) -> Completed:
        if self._over:
            raise StopAsyncIteration
        channel = self._channel
        if channel.outcome is None:
            if isinstance(channel.result, Completion):
                done = channel.with_charges(channel.result)
                self._observe(Completed(done))
                channel.complete(done)
            elif channel.result is not None:
                channel.abort(channel.result)
        await channel.cleaned_up()
        if self._over:  # Another task took the last item meanwhile.
            raise StopAsyncIteration
        self._over = True
        return Completed(self._verdict())

    def _verdict(self) -> Completion:
        outcome = self._channel.outcome
        if outcome and outcome.completion is not None:
            return outcome.completion
        if outcome and outcome.error is not None:
            raise outcome.error
        raise ClosedError(
            "The stream was closed before the answer was complete. Send the request again.",
            started=True,
        )

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        await self.aclose()


def hand_over(stream: EventStream) -> EventStream:
    """A new handle that owns the stream in place of this one."""
    new = object.__new__(type(stream))
    new._channel, new._observers, new._over = stream._channel, stream._observers, stream._over
    new._owned, new._ownership = stream._ownership(), stream._ownership
    new._delivered = stream._delivered
    stream._owned = None
    return new


def channel_of(stream: EventStream) -> Channel:
    return stream._channel


async def start_stream(source: Source) -> EventStream:
    """Run a source until its first event, or raise what it raised before one."""
    channel = Channel(source)
    try:
        await channel.changed()
        if channel.outcome is not None:
            raise channel.outcome.error or asyncio.CancelledError
        if not channel.events and isinstance(channel.result, Exception):
            raise channel.result
    except BaseException:
        channel.close()
        await channel.cleaned_up()
        raise
    return EventStream(channel)
