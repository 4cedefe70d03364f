"""One HTTP exchange, from the request's bytes to the completion. It runs in its channel's task."""

import asyncio
from collections.abc import Callable

from svir.core.errors import Error, TimedOutError
from svir.core.model.completion import Completion
from svir.core.runtime.clock import Deadline
from svir.core.stream.sink import Sink, push_all
from svir.core.transport.body import decoded, drain, read_error_body
from svir.core.transport.engines.interface import RawResponse
from svir.core.wire.errors.bodies import ERROR_BODY_BYTES, error_for_status
from svir.core.wire.read.reader import Reader, response_too_large

_READ_AHEAD_BYTES = 32 * 1024
_LARGE_REPLY_BYTES = 512 * 1024
_ERROR_BODY_SECONDS = 2.0
_REQUEST_ID_HEADERS = ("x-request-id", "request-id", "apim-request-id", "x-amzn-requestid")


class IdleTimer:
    """One deadline for a whole exchange. A chunk only notes the time."""

    def __init__(self, seconds: float | None, fail: Callable[[Error], None]) -> None:
        self.now = asyncio.get_running_loop().time
        self.last_byte: float | None = self.now()  # None while the reader holds the server back.
        self._seconds, self._fail = seconds or 0, fail
        self._deadline = None if seconds is None else Deadline(seconds, self._expire, self._left)

    def _left(self) -> float:
        silent = 0 if self.last_byte is None else self.now() - self.last_byte
        return self._seconds - silent

    def _expire(self) -> None:
        self._fail(went_idle(self._seconds))

    def cancel(self) -> None:
        if self._deadline is not None:
            self._deadline.cancel()
            self._deadline = None


def went_idle(seconds: float) -> Error:
    return TimedOutError(
        f"The server sent nothing for {seconds:g} s. If it needs longer, raise idle_timeout.",
        deadline="idle",
    )


def request_id(reply: RawResponse) -> str | None:
    return next(filter(None, map(reply.headers.get, _REQUEST_ID_HEADERS)), None)


async def raise_for_status(
    reply: RawResponse, idle: IdleTimer | None = None, sent: bytes = b""
) -> None:
    if not 200 <= reply.status < 300:
        if idle is not None:
            idle.cancel()
        body = await read_error_body(reply, ERROR_BODY_BYTES, _ERROR_BODY_SECONDS)
        raise error_for_status(reply.status, reply.headers, body, sent)


async def read_answer(
    reply: RawResponse, reader: Reader, sink: Sink, idle: IdleTimer
) -> Completion:
    builder, now = reader.builder, idle.now
    began = idle.last_byte = now()
    ahead, sink.connection = 0, reply.connection
    async for chunk in decoded(reply):
        idle.last_byte = arrived = now()
        builder.now = arrived - began
        reader.feed(chunk)
        if reader.done:
            break
        unread = sink.flush()
        ahead += len(chunk)
        if ahead > _READ_AHEAD_BYTES:
            # A slow reader must slow the server down, and a flood must let timers run.
            idle.last_byte = None
            await (sink.drain() if unread else asyncio.sleep(0))
            ahead, idle.last_byte = 0, now()
    else:
        reply.read_to_the_end = True
    idle.last_byte = None
    completion = await _read_the_end(reader, sink)
    if not reply.read_to_the_end and not reader.has_left_early:
        idle.cancel()
        sink.flush()
        await drain(reply)
    return completion


async def _read_the_end(reader: Reader, sink: Sink) -> Completion:
    """Finish the answer, in a thread if it is large, since log probabilities can take a second."""
    last_events = reader.builder.hold_events()
    try:
        is_large = reader.bytes_read > _LARGE_REPLY_BYTES
        completion = await asyncio.to_thread(reader.end) if is_large else reader.end()
    except Error:
        # A whole answer that fails gives no events, so that it has not started and may be retried.
        if not reader.is_document:
            push_all(sink, last_events)
        raise
    push_all(sink, last_events)
    return completion


async def read_whole(reply: RawResponse, limit: int, idle: IdleTimer) -> bytes:
    chunks, room = [], limit
    async for chunk in decoded(reply):
        idle.last_byte = idle.now()
        chunks.append(chunk)
        if (room := room - len(chunk)) < 0:
            raise response_too_large(limit)
    reply.read_to_the_end = True
    return b"".join(chunks)
