"""One client's HTTP/1.1 connection to the fake server."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from typing import cast

import h11

Handler = Callable[["ServerConnection", str, str, dict[str, str], bytes], Awaitable[None]]
"""Serves one request, given the connection, method, target, headers and body."""


class ServerConnection(asyncio.Protocol):
    """Serves one connection's requests in turn.

    This is a protocol rather than a stream, so that even a stalled reply ends if its client leaves.
    """

    def __init__(self, handle: Handler, opened: Callable[["ServerConnection"], None]) -> None:
        self._handle = handle
        self._opened = opened
        self._http = h11.Connection(h11.SERVER, max_incomplete_event_size=2**20)
        self._readable, self._writable, self._lost = (asyncio.Event() for _ in range(3))
        self._writable.set()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)
        self._serving = asyncio.create_task(self._serve())
        self.task = asyncio.create_task(self._until_lost())
        self._opened(self)

    def data_received(self, data: bytes) -> None:
        self._http.receive_data(data)
        self._readable.set()

    def connection_lost(self, exc: Exception | None) -> None:
        self._lost.set()

    def pause_writing(self) -> None:
        self._writable.clear()

    def resume_writing(self) -> None:
        self._writable.set()

    # A script may send any status and headers, even those that h11 would refuse to write.
    async def send_head(self, status: int, headers: Mapping[str, str]) -> None:
        lines = [f"HTTP/1.1 {status} Scripted", "transfer-encoding: chunked"]
        lines += [f"{name}: {value}" for name, value in headers.items()]
        await self._write("\r\n".join([*lines, "", ""]).encode())

    async def send(self, chunk: bytes) -> None:
        if chunk:
            await self._write(b"%x\r\n%b\r\n" % (len(chunk), chunk))

    async def end(self, chunk: bytes = b"") -> None:
        await self._write((b"%x\r\n%b\r\n" % (len(chunk), chunk) if chunk else b"") + b"0\r\n\r\n")

    async def _write(self, data: bytes) -> None:
        if not self.transport.is_closing():
            self.transport.write(data)
        await asyncio.sleep(0)
        await self._writable.wait()

    async def _next_event(self) -> object:
        while (event := self._http.next_event()) is h11.NEED_DATA:
            self._readable.clear()
            await self._readable.wait()
        return event

    async def _serve(self) -> None:
        try:
            with suppress(h11.RemoteProtocolError):
                while isinstance(head := await self._next_event(), h11.Request):
                    await self._serve_one(head)
                    if self.transport.is_closing() or self._http.their_state is not h11.DONE:
                        break
                    self._http.send(h11.Response(status_code=204, headers=[]))
                    self._http.send(h11.EndOfMessage())
                    self._http.start_next_cycle()
        finally:
            self.transport.close()

    async def _serve_one(self, head: h11.Request) -> None:
        if self._http.they_are_waiting_for_100_continue:
            await self._write(b"HTTP/1.1 100 Continue\r\n\r\n")
        body = bytearray()
        while isinstance(event := await self._next_event(), h11.Data):
            body += event.data
        headers = {name.decode(): value.decode(errors="replace") for name, value in head.headers}
        await self._handle(self, head.method.decode(), head.target.decode(), headers, bytes(body))

    async def _until_lost(self) -> None:
        await self._lost.wait()
        self._serving.cancel()
        await asyncio.wait([self._serving])
