"""One HTTP exchange, in ASGI's terms."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable, MutableMapping
from typing import Any

from svir.core.model.stored import encode
from svir.core.wire.serve.writer import Failure
from svir.server.refusals import Refusal

AsgiMessage = MutableMapping[str, Any]
Receive = Callable[[], Awaitable[AsgiMessage]]
Send = Callable[[AsgiMessage], Awaitable[None]]
RawHeaders = Iterable[tuple[bytes, bytes]]

BODY_SECONDS = 30

_JSON = (b"content-type", b"application/json")
_STREAM = [
    (b"content-type", b"text/event-stream; charset=utf-8"),
    (b"cache-control", b"no-cache"),
    (b"x-accel-buffering", b"no"),  # Or nginx holds the tokens back.
]


class CallerLeft(Exception):
    pass


class Bodies:
    """Reads bodies within a limit for each, and a total for all that are being received."""

    def __init__(self, each: int, total: int) -> None:
        self._each, self._room = each, total

    async def read(self, receive: Receive, declared: bytes) -> bytes:
        if declared.isdigit() and (len(declared) > 18 or int(declared) > self._each):
            raise self._too_large()
        pieces, size = [], 0
        try:
            async with asyncio.timeout(BODY_SECONDS):
                while True:
                    if (event := await receive())["type"] != "http.request":
                        raise CallerLeft
                    pieces.append(piece := event.get("body", b""))
                    size, self._room = size + len(piece), self._room - len(piece)
                    if size > self._each:
                        raise self._too_large()
                    if not event.get("more_body"):
                        return b"".join(pieces)
                    if self._room < 0:
                        message = "The gateway is receiving too many large bodies. Try again."
                        raise Refusal(Failure(status=503, message=message), retry_after=1)
        except TimeoutError:
            message = f"The body did not arrive within {BODY_SECONDS} s."
            raise Refusal(Failure(status=408, message=message), may_retry=True) from None
        finally:
            self._room += size

    def _too_large(self) -> Refusal:
        message = f"The body is over {self._each} bytes."
        return Refusal(Failure(status=413, message=message, code="request_too_large"))


class ReplySender:
    """The way back to a caller: one JSON body, or a stream that is never silent for long."""

    def __init__(self, send: Send) -> None:
        self.has_begun = False
        self._send = send
        self._loop = asyncio.get_running_loop()
        self._written_at: float | None = self._loop.time()  # None during a write.
        self._timer: asyncio.TimerHandle | None = None
        self._ping: asyncio.Task[None] | None = None

    async def json(self, status: int, body: object, headers: RawHeaders = ()) -> None:
        data = encode(body)
        headers = [_JSON, (b"content-length", b"%d" % len(data)), *headers]
        self.has_begun = True
        await self._to_caller({"type": "http.response.start", "status": status, "headers": headers})
        await self._to_caller({"type": "http.response.body", "body": data})

    async def write(self, data: bytes, headers: RawHeaders = (), *, last: bool = False) -> None:
        """It waits for a slow caller, which is what slows the upstream."""
        self._written_at = None
        await self.pause()
        await self._write(data, headers, last)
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
        self._timer = self._loop.call_later(seconds - silent, self.keep_alive, seconds, ping)

    def stop_keep_alives(self) -> None:
        if self._timer is not None:
            self._timer.cancel()

    def close(self) -> None:
        self.stop_keep_alives()
        if self._ping is not None:
            self._ping.cancel()

    async def _write_ping(self, ping: bytes) -> None:
        try:
            await self._write(ping, (), False)
        except CallerLeft:
            self.stop_keep_alives()

    async def _write(self, data: bytes, headers: RawHeaders, last: bool) -> None:
        if not self.has_begun:
            self.has_begun = True
            head = {"type": "http.response.start", "status": 200, "headers": [*_STREAM, *headers]}
            await self._to_caller(head)
        await self._to_caller({"type": "http.response.body", "body": data, "more_body": not last})

    async def _to_caller(self, event: AsgiMessage) -> None:
        try:
            await self._send(event)
        except OSError:
            raise CallerLeft from None


class UntilCallerLeaves:
    """Cancels the block that it guards as soon as the caller has left, and raises `CallerLeft`."""

    def __init__(self, receive: Receive) -> None:
        self._receive = receive
        self._left = False

    def __enter__(self) -> None:
        task = asyncio.current_task()
        assert task is not None
        self._task, self._watcher = task, asyncio.create_task(self._watch())

    async def _watch(self) -> None:
        while (await self._receive())["type"] != "http.disconnect":  # noqa: ASYNC110
            await asyncio.sleep(0)
        self._left = self._task.cancel()

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        self._watcher.cancel()
        del self._watcher  # Its traceback leads back here.
        if self._left and not self._task.uncancel():
            raise CallerLeft from None
