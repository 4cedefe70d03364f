"""One HTTP exchange, in ASGI's terms."""

import asyncio
from collections.abc import Awaitable, Callable, MutableMapping, Sequence
from functools import partial
from typing import Any

from svir.core.model.stored import encode
from svir.core.runtime.clock import Deadline

AsgiMessage = MutableMapping[str, Any]
Receive = Callable[[], Awaitable[AsgiMessage]]
Send = Callable[[AsgiMessage], Awaitable[None]]

_JSON = {"content-type": "application/json"}
_STREAM = {
    "content-type": "text/event-stream; charset=utf-8",
    "cache-control": "no-cache",
    "x-accel-buffering": "no",  # Or nginx holds the tokens back.
}
_PIECE_BYTES = 256 * 1024


class CallerLeft(Exception):
    """The caller has closed its connection, or has stopped reading for too long."""


class ReplySender:
    """The way back to a caller: one JSON body, or a stream that is never silent for long.

    Attributes:
        headers: Sent with the status, in addition to those that describe the body.
    """

    def __init__(self, send: Send) -> None:
        self.has_begun = self.has_ended = False
        self.headers: dict[str, str] = {}
        self._send = send
        self._loop = asyncio.get_running_loop()
        self._written_at: float | None = self._loop.time()  # None during a write.
        self._timer: Deadline | None = None
        self._ping: asyncio.Task[None] | None = None
        # Counts starts and ends, so it is odd while the caller is being waited for.
        self._sends = 0

    @property
    def blocked_send(self) -> int | None:
        """A number for the write that is waiting for the caller to read, or None."""
        return self._sends if self._sends % 2 else None

    async def json(self, status: int, body: object) -> None:
        await self.encoded_json(status, [encode(body)])

    async def encoded_json(self, status: int, pieces: Sequence[bytes]) -> None:
        """A large body goes in small writes, so that the server never holds a copy of it all."""
        await self._start(status, _JSON | {"content-length": str(sum(map(len, pieces)))})
        for number, piece in enumerate(pieces, 1):
            await self._body(piece, last=number == len(pieces))

    async def write(self, data: bytes, *, last: bool = False) -> None:
        """Write to the stream. This waits for a slow caller, which is what slows the upstream."""
        self._written_at = None
        await self.pause()
        await self._write(data, last)
        self._written_at = None if last else self._loop.time()

    async def pause(self) -> None:
        """Let a keep-alive that is being written finish."""
        if self._ping is not None:
            await self._ping
            self._ping = None

    def keep_alive(self, seconds: float, ping: bytes) -> None:
        silent = 0.0 if self._written_at is None else self._loop.time() - self._written_at
        if silent >= seconds * 0.999:
            if self._ping is None or self._ping.done():
                self._ping = self._loop.create_task(self._write_ping(ping))
            silent = 0.0
        self._timer = Deadline(seconds - silent, partial(self.keep_alive, seconds, ping))

    def stop_keep_alives(self) -> None:
        if self._timer is not None:
            self._timer.cancel()
            self._timer = None  # It leads back here.

    def close(self) -> None:
        self.stop_keep_alives()
        if self._ping is not None:
            self._ping.cancel()

    async def _write_ping(self, ping: bytes) -> None:
        try:
            await self._write(ping, False)
        except CallerLeft:
            self.stop_keep_alives()

    async def _write(self, data: bytes, last: bool) -> None:
        if not self.has_begun:
            await self._start(200, _STREAM)
        await self._body(data, last=last)

    async def _start(self, status: int, of_the_body: dict[str, str]) -> None:
        self.has_begun = True
        # An SDK shows one of these in its errors, so the call's id stands in for the vendor's.
        call_id = self.headers["x-svir-call-id"]
        merged = {"x-request-id": call_id, "request-id": call_id, **of_the_body, **self.headers}
        headers = [(name.encode(), value.encode()) for name, value in merged.items()]
        await self._to_caller({"type": "http.response.start", "status": status, "headers": headers})

    async def _body(self, data: bytes, *, last: bool) -> None:
        for start in range(0, len(data) or 1, _PIECE_BYTES):
            end = start + _PIECE_BYTES
            more = not last or end < len(data)
            self.has_ended = not more
            message = {"type": "http.response.body", "body": data[start:end], "more_body": more}
            await self._to_caller(message)

    async def _to_caller(self, message: AsgiMessage) -> None:
        self._sends += 1
        try:
            await self._send(message)
        except OSError:
            raise CallerLeft from None
        finally:
            self._sends += 1


class UntilCallerLeaves:
    """Cancels the block that it guards as soon as the caller has left, and raises `CallerLeft`.

    After `expect_reading`, a caller that reads nothing for a while counts as having left.
    """

    def __init__(self, receive: Receive, reply: ReplySender) -> None:
        self._receive, self._reply = receive, reply
        self._left = False
        self._timer: Deadline | None = None
        self._watcher: asyncio.Task[None] | None = None

    def __enter__(self) -> "UntilCallerLeaves":
        task = asyncio.current_task()
        assert task is not None
        self._task, self._watcher = task, asyncio.create_task(self._watch())
        return self

    def expect_reading(self, seconds: float, blocked_before: int | None = None) -> None:
        """Give up on the caller once a single write has waited for it for `seconds`."""
        blocked = self._reply.blocked_send
        if blocked is not None and blocked == blocked_before:
            self._leave()
        elif self._watcher is not None:
            self._timer = Deadline(seconds, partial(self.expect_reading, seconds, blocked))

    async def _watch(self) -> None:
        while (await self._receive())["type"] != "http.disconnect":  # noqa: ASYNC110
            await asyncio.sleep(0)
        if not self._reply.has_ended:  # A server also reports a disconnect after the whole reply.
            self._leave()

    def _leave(self) -> None:
        self._left = self._left or self._task.cancel()

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        for pending in (self._watcher, self._timer):
            if pending is not None:
                pending.cancel()
        self._watcher = self._timer = None  # Each leads back here.
        if self._left and not self._task.uncancel():
            raise CallerLeft from None
