"""The cheaper engine: aiohttp, set up to behave as the default one does."""

import asyncio
import weakref
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from contextvars import ContextVar
from typing import Any, cast

import aiohttp
from yarl import URL

from svir.core.errors import ConfigError, Error
from svir.core.runtime.clock import now
from svir.core.transport.endpoint import Endpoint
from svir.core.transport.engines import environment, interface
from svir.core.transport.engines.interface import RawResponse

_FAILURES = (aiohttp.ClientError, aiohttp.http.HttpProcessingError, OSError)
_SURELY_SENT_BYTES = 64 * 1024
_TLS_RECORD_BYTES = 17 * 1024


class Aiohttp:
    def __init__(self, endpoint: Endpoint) -> None:
        self._proxy = environment.proxy_for(endpoint)
        if self._proxy and not self._proxy.lower().startswith(("http://", "https://")):
            raise ConfigError("aiohttp takes only an http or https proxy. Use engine='httpx'.")
        secure = "https" in (endpoint.scheme, (self._proxy or "").lower().partition(":")[0])
        self._connector = _Connector(
            limit=0,
            keepalive_timeout=interface.KEEP_ALIVE_SECONDS,
            ssl=environment.tls_context() if secure else True,
        )
        self._session = aiohttp.ClientSession(
            connector=self._connector,
            timeout=aiohttp.ClientTimeout(connect=interface.CONNECT_SECONDS, ceil_threshold=60),
            cookie_jar=aiohttp.DummyCookieJar(),
            auto_decompress=False,
            max_field_size=64 * 1024,
        )
        self._open_replies, self._is_closing = 0, False

    @asynccontextmanager
    async def send(
        self, method: str, url: str, headers: Mapping[str, str], body: bytes | None
    ) -> AsyncIterator[RawResponse]:
        _lease.set(lease := _Lease())
        try:
            response = await self._session.request(
                method,
                URL(url, encoded=True),
                headers={name: str(value) for name, value in headers.items()},
                data=None if body is None else _Body(body),
                proxy=self._proxy,
                allow_redirects=False,
            )
        except BaseException as error:
            self._connector.end(lease, replied=False, reusable=False)
            if not isinstance(error, _FAILURES):
                raise
            raise _before_the_reply(error) from _without_credentials(error)
        chunks = _Chunks(response)
        reply = RawResponse(response.status, _joined(response), chunks, response.content.is_eof)
        reply.connection = lease.transport
        self._open_replies += 1
        try:
            yield reply
        except _FAILURES as error:
            raise interface.connection_lost(error, replied=True) from _without_credentials(error)
        finally:
            chunks.stop_watching()
            # A refusal may have come before a large request was read, and TLS hides the rest.
            was_read = response.ok or len(body or b"") <= _SURELY_SENT_BYTES
            self._connector.end(lease, replied=True, reusable=was_read and not response.connection)
            if reply.read_to_the_end:
                response.release()
            else:
                response.close()
            self._open_replies -= 1
            if self._is_closing:
                await self.aclose()

    async def aclose(self) -> None:
        # A reply that is still open is shared with another client's callers, and closes this later.
        self._is_closing = True
        if not self._open_replies:
            await self._session.close()


class _Body(aiohttp.BytesPayload):
    """A request body that aiohttp does not warn about when it is large.

    The warning suggests streaming it, but it is in memory already.
    """

    def __init__(self, body: bytes) -> None:
        super().__init__(b"")
        self._value, self._size = body, len(body)


class _Lease:
    protocol: Any = None
    transport: Any = None
    reused = False


_lease: ContextVar[_Lease] = ContextVar("svir.lease")


class _Connector(aiohttp.TCPConnector):
    """Knows the transport that each request is on, which aiohttp closes but never aborts."""

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        # The lease that each connection is under, or None while it is idle.
        self._users: weakref.WeakKeyDictionary[Any, _Lease | None] = weakref.WeakKeyDictionary()

    async def connect(self, *arguments: Any, **options: Any) -> aiohttp.connector.Connection:
        began = now()
        try:
            connection = await super().connect(*arguments, **options)
        except TimeoutError:
            if now() - began < interface.CONNECT_SECONDS + 1:
                raise
            connection = await super().connect(*arguments, **options)  # The loop was blocked.
        lease = _lease.get()
        lease.protocol, lease.transport = connection.protocol, connection.transport
        lease.reused = lease.protocol in self._users
        if not lease.reused:
            _shrink_tls_buffer(lease.transport)
        self._users[lease.protocol] = lease
        return connection

    def end(self, lease: _Lease, *, replied: bool, reusable: bool) -> None:
        protocol, transport = lease.protocol, lease.transport
        lease.protocol = lease.transport = None
        # aiohttp takes a connection back as soon as the body has arrived, so it may be in new use.
        if transport is None or self._users.get(protocol) is not lease:
            return
        self._users[protocol] = None
        if not reusable or transport.is_closing() or transport.get_write_buffer_size():
            interface.abort(transport)
        if lease.reused and not replied:
            for idle, user in self._users.items():
                if user is None and idle.transport is not None:
                    interface.abort(idle.transport)


def _shrink_tls_buffer(transport: object) -> None:
    """Shrink the 256 KiB buffer that asyncio keeps for each TLS connection.

    asyncio has no setting for it.
    """
    protocol: Any = getattr(transport, "_ssl_protocol", None)
    if hasattr(protocol, "_ssl_buffer_view"):
        protocol.max_size = _TLS_RECORD_BYTES
        protocol._ssl_buffer = bytearray(_TLS_RECORD_BYTES)
        protocol._ssl_buffer_view = memoryview(protocol._ssl_buffer)


class _Chunks(AsyncIterator[bytes]):
    """Iterates over a reply's body, and raises at a break only after all that came before it.

    aiohttp by itself would lose those bytes, or miss the break.
    """

    def __init__(self, response: aiohttp.ClientResponse) -> None:
        self._content = response.content
        protocol = response.connection.protocol if response.connection else None
        self._closed = None if protocol is None else protocol.closed
        if self._closed is not None:
            self._closed.remove_done_callback(_retrieve)
            self._closed.add_done_callback(_retrieve)
            self._closed.add_done_callback(self._connection_lost)
        elif protocol is not None:
            self._connection_lost(None)

    async def __anext__(self) -> bytes:
        try:
            chunk = await self._content.readany()
        except _FAILURES as error:
            self._content.set_exception(cast(Exception, None))
            chunk = self._content.read_nowait()
            self._content.set_exception(error)
            if not chunk:
                raise
        if not chunk:
            raise StopAsyncIteration
        return chunk

    def stop_watching(self) -> None:
        if self._closed is not None:
            self._closed.remove_done_callback(self._connection_lost)

    def _connection_lost(self, _: object) -> None:
        # After damaged chunking, aiohttp closes the connection and never tells the reader.
        if not self._content.is_eof() and self._content.exception() is None:
            self._content.set_exception(aiohttp.ClientPayloadError("The body is malformed."))


def _retrieve(closed: asyncio.Future[None]) -> None:
    """Mark a future's error as seen, or asyncio would log each reset of a connection."""
    if not closed.cancelled():
        closed.exception()


def _joined(response: aiohttp.ClientResponse) -> dict[str, str]:
    headers: dict[str, str] = {}
    for raw_name, raw_value in response.raw_headers:
        name, value = raw_name.decode("latin-1").lower(), raw_value.decode(errors="replace")
        headers[name] = f"{headers[name]}, {value}" if name in headers else value
    return headers


def _before_the_reply(error: Exception) -> Error:
    match error:
        case TimeoutError():
            return interface.connect_timed_out()
        case aiohttp.ClientConnectorError():
            return interface.cannot_connect(error)
        case aiohttp.ClientHttpProxyError(status=status):
            return interface.proxy_refused(status)
        case aiohttp.InvalidURL():
            return ConfigError("The URL of the server or of the proxy is malformed.")
    return interface.connection_lost(error, replied=False)


def _without_credentials(error: Exception) -> BaseException | None:
    """Return a cause that is safe to show.

    Some of aiohttp's errors have the request's headers or the proxy's password in their repr.
    """
    if isinstance(error, aiohttp.ClientResponseError | aiohttp.InvalidURL):
        return None
    return error.__cause__ if isinstance(error, aiohttp.ClientConnectorError) else error
