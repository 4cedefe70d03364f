"""The sockets under httpx, on asyncio's own transports.

httpcore's default reads only once it has written everything, so it never sees the 401 or 413 that a
server sends before it has read a large body. Here a write only queues, and reading never stops. It
also spares the two system calls with which the default starts and stops reading for each token.
"""

import asyncio
import ipaddress
import selectors
import socket
import ssl
from collections import deque
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from typing import Any, TypeVar, cast

import httpcore

from svir.core.runtime import clock
from svir.core.runtime.tasks import wake_all
from svir.core.transport.engines.interface import abort

T = TypeVar("T")

_BUFFER_BYTES = 64 * 1024
_NEXT_ADDRESS_SECONDS = 0.25  # RFC 8305
_Selector = getattr(selectors, "PollSelector", selectors.SelectSelector)


class Backend(httpcore.AsyncNetworkBackend):
    """Opens one connection for httpcore.

    It keeps the socket, because httpcore forgets to close one when it is cancelled.
    """

    def __init__(self) -> None:
        self.socket: _Socket | None = None

    async def connect_tcp(
        self,
        host: str,
        port: int,
        timeout: float | None = None,
        *_: Any,
        **__: Any,
    ) -> httpcore.AsyncNetworkStream:
        async with _connecting(timeout):
            if _is_address(host):
                self.socket = await _open(host, port)
            else:
                self.socket = await _open_first(await _addresses(host, port), port)
        return self.socket


class _Stream(httpcore.AsyncNetworkStream):
    async def start_tls(
        self,
        ssl_context: ssl.SSLContext,
        server_hostname: str | None = None,
        timeout: float | None = None,
    ) -> httpcore.AsyncNetworkStream:
        async with _connecting(timeout):
            stream = _Tls(self, ssl_context, server_hostname)
            await stream.shake_hands()
        return stream


class _Socket(_Stream, asyncio.Protocol):
    def __init__(self) -> None:
        self._unsent: list[bytes] = []
        self._chunks: deque[bytes] = deque()
        self._buffered = 0
        self._closed = False
        self._error: Exception | None = None
        self._readers: list[asyncio.Future[None]] = []

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._loop = asyncio.get_running_loop()
        self.transport = cast(asyncio.Transport, transport)

    def data_received(self, data: bytes) -> None:
        self._chunks.append(data)
        self._buffered += len(data)
        if self._buffered > _BUFFER_BYTES:
            self.transport.pause_reading()
        wake_all(self._readers)

    def eof_received(self) -> None:
        self.connection_lost(None)

    def connection_lost(self, exc: Exception | None) -> None:
        if not self._closed:
            self._closed, self._error = True, exc
            wake_all(self._readers)

    async def write(self, buffer: bytes, timeout: float | None = None) -> None:
        self._unsent.append(buffer)  # Until the next read, so that a request is one system call.

    async def read(self, max_bytes: int, timeout: float | None = None) -> bytes:
        if self._unsent and not self.transport.is_closing():
            self.transport.write(b"".join(self._unsent))
            self._unsent.clear()
        while not self._chunks:
            if self._error is not None:
                raise httpcore.ReadError(self._error) from self._error
            if self._closed:
                return b""
            if self._buffered > _BUFFER_BYTES:
                self.transport.resume_reading()
            self._buffered = 0
            self._readers.append(reader := self._loop.create_future())
            await reader
        chunk = self._chunks.popleft()
        if len(chunk) > max_bytes:
            self._chunks.appendleft(chunk[max_bytes:])
        return chunk[:max_bytes]

    async def aclose(self) -> None:
        abort(self.transport)

    def get_extra_info(self, info: str) -> Any:
        """An idle connection is readable only when the server has closed it."""
        if info != "is_readable":
            return None
        if self._chunks or self.transport.is_closing():
            return True
        with _Selector() as selector:  # The loop may not have looked since.
            selector.register(self.transport.get_extra_info("socket"), selectors.EVENT_READ)
            return bool(selector.select(0))


class _Tls(_Stream):
    """TLS over a socket, without the buffer of 256 KiB that asyncio's own would hold for each."""

    def __init__(self, inner: _Stream, context: ssl.SSLContext, host: str | None) -> None:
        self._inner = inner
        self._incoming, self._outgoing = ssl.MemoryBIO(), ssl.MemoryBIO()
        self._tls = context.wrap_bio(self._incoming, self._outgoing, server_hostname=host)

    async def shake_hands(self) -> None:
        await self._drive(self._tls.do_handshake)

    async def write(self, buffer: bytes, timeout: float | None = None) -> None:
        for start in range(0, len(buffer), _BUFFER_BYTES):  # OpenSSL never shrinks its buffer.
            await self._drive(self._tls.write, buffer[start : start + _BUFFER_BYTES])

    async def read(self, max_bytes: int, timeout: float | None = None) -> bytes:
        try:
            return await self._drive(self._tls.read, max_bytes)
        except (ssl.SSLEOFError, ssl.SSLZeroReturnError):
            return b""  # HTTP's own framing tells whether anything is missing.

    async def aclose(self) -> None:
        await self._inner.aclose()

    def get_extra_info(self, info: str) -> Any:
        return self._tls if info == "ssl_object" else self._inner.get_extra_info(info)

    async def _drive(self, operation: Callable[..., T], *arguments: object) -> T:
        while True:
            try:
                return operation(*arguments)
            except ssl.SSLWantReadError:
                pass
            finally:
                if self._outgoing.pending:
                    await self._inner.write(self._outgoing.read())
            if data := await self._inner.read(_BUFFER_BYTES):
                self._incoming.write(data)
            else:
                self._incoming.write_eof()


@asynccontextmanager
async def _connecting(seconds: float | None) -> AsyncIterator[None]:
    try:
        async with clock.timeout(seconds):
            yield
    except TimeoutError as error:
        raise httpcore.ConnectTimeout from error
    except (OSError, httpcore.ReadError) as error:
        raise httpcore.ConnectError(error) from error  # httpcore keeps no `__cause__`.


def _is_address(host: str) -> bool:
    try:
        return bool(ipaddress.ip_address(host))
    except ValueError:
        return False


async def _addresses(host: str, port: int) -> list[str]:
    """The host's addresses, with one of the other family second in case the first is blocked."""
    found = await asyncio.get_running_loop().getaddrinfo(host, port, type=socket.SOCK_STREAM)
    other = [each for each in found if each[0] != found[0][0]]
    return list(dict.fromkeys(str(each[4][0]) for each in (*found[:1], *other[:1], *found)))


async def _open(address: str, port: int) -> _Socket:
    return (await asyncio.get_running_loop().create_connection(_Socket, address, port))[1]


async def _open_first(addresses: list[str], port: int) -> _Socket:
    """Race the addresses, and return the first socket that connects.

    asyncio's own race leaks sockets when it is cancelled, and loses the cause of a failure.
    """
    tasks: list[asyncio.Task[_Socket]] = []
    try:
        while True:
            if addresses:
                tasks.append(asyncio.create_task(_open(addresses.pop(0), port)))
            if not (pending := [task for task in tasks if not task.done()]):
                return tasks.pop(0).result()
            seconds = _NEXT_ADDRESS_SECONDS if addresses else None
            await asyncio.wait(pending, timeout=seconds, return_when=asyncio.FIRST_COMPLETED)
            for task in tasks:
                if task.done() and task.exception() is None:
                    tasks.remove(task)
                    return task.result()
    finally:
        for task in tasks:
            task.cancel()
            task.add_done_callback(_close_loser)


def _close_loser(task: asyncio.Task[_Socket]) -> None:
    if not task.cancelled() and task.exception() is None:
        abort(task.result().transport)
