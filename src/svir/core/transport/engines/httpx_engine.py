"""The default engine: httpx, on svir's own connections or on a client that the user made."""

import functools
import sys
from collections.abc import AsyncIterator, Callable, Iterator, Mapping
from contextlib import asynccontextmanager, contextmanager, suppress
from types import ModuleType
from typing import Any

import httpx

from svir.core.errors import ConfigError, Error
from svir.core.transport.endpoint import Endpoint
from svir.core.transport.engines import environment, interface
from svir.core.transport.engines.interface import Engine, RawResponse
from svir.core.transport.engines.pool import Pool

_TIMEOUTS = httpx.Timeout(None, connect=interface.CONNECT_SECONDS).as_dict()
_ONE_CONNECTION = httpx.Limits(max_connections=1, keepalive_expiry=interface.KEEP_ALIVE_SECONDS)

_parsed = functools.lru_cache(maxsize=64)(httpx.URL)


def engine_for(endpoint: Endpoint, http: Any, auth: Any) -> Callable[[], Engine]:
    # The official SDKs use httpx2, a fork with the same interface and classes of its own.
    libraries = [httpx, *filter(None, [sys.modules.get("httpx2")])]
    library = next((each for each in libraries if isinstance(http, each.AsyncClient)), None)
    if http is not None and library is None:
        raise ConfigError(f"http= takes an AsyncClient of httpx or httpx2, not {_class_of(http)}.")
    library = library or httpx
    if auth is not None and not isinstance(auth, library.Auth):
        raise ConfigError(f"http_auth= takes an {library.__name__}.Auth, not {_class_of(auth)}.")
    if http is None:
        return functools.partial(PooledHttpx, endpoint, auth)
    return functools.partial(BorrowedHttpx, http, auth, library)


def _class_of(value: object) -> str:
    return f"{type(value).__module__}.{type(value).__name__}".removeprefix("builtins.")


class PooledHttpx:
    def __init__(self, endpoint: Endpoint, auth: httpx.Auth | None) -> None:
        self._auth = auth
        self._proxy = environment.proxy_for(endpoint)
        self._tls: Any = environment.tls_context() if endpoint.scheme == "https" else None
        self._pool = Pool(self._transport)

    @asynccontextmanager
    async def send(
        self, method: str, url: str, headers: Mapping[str, str], body: bytes | None
    ) -> AsyncIterator[RawResponse]:
        connection = self._pool.take()
        reply = response = None
        try:
            with _translated(httpx, replied=False):
                extensions = {"timeout": _TIMEOUTS}
                request = httpx.Request(
                    method, _parsed(url), headers=_raw(headers), content=body, extensions=extensions
                )
                response = await self._respond(request, connection.transport)
            reply = _reply(httpx, response)
            reply.connection = connection.socket_transport
            if self._auth is not None:
                reply.request_headers = response.request.headers
            with _translated(httpx, replied=True):
                yield reply
        finally:
            if response is None and connection.idle_until:
                self._pool.drop_idle()
            if response is not None and reply is not None and reply.read_to_the_end:
                try:
                    await response.aclose()
                except BaseException:
                    await connection.aclose()
                    raise
                await self._pool.give_back(connection)
            else:
                await connection.aclose()
                if reply is not None:
                    await _unwind(reply.body)

    async def aclose(self) -> None:
        await self._pool.aclose()

    async def _respond(
        self, request: httpx.Request, transport: httpx.AsyncHTTPTransport
    ) -> httpx.Response:
        if self._auth is None:
            return await transport.handle_async_request(request)
        client = httpx.AsyncClient(transport=transport, trust_env=False)
        return await client.send(request, stream=True, auth=self._auth)

    def _transport(self) -> httpx.AsyncHTTPTransport:
        try:
            proxy = httpx.Proxy(self._proxy) if self._proxy else None
            if proxy and proxy.url.scheme == "https":
                proxy.ssl_context = environment.tls_context()
            return httpx.AsyncHTTPTransport(verify=self._tls, proxy=proxy, limits=_ONE_CONNECTION)
        except (ValueError, ImportError, httpx.InvalidURL):
            raise ConfigError(
                "The proxy in HTTPS_PROXY, HTTP_PROXY or ALL_PROXY is unusable. It must be an "
                "http or https URL; socks5 needs the package httpx[socks]."
            ) from None


class BorrowedHttpx:
    """Sends through the user's client, with its transport, hooks and auth, and never closes it."""

    def __init__(
        self, client: httpx.AsyncClient, auth: httpx.Auth | None, library: ModuleType
    ) -> None:
        self._client = client
        self._library = library
        self._auth = auth or library.USE_CLIENT_DEFAULT

    @asynccontextmanager
    async def send(
        self, method: str, url: str, headers: Mapping[str, str], body: bytes | None
    ) -> AsyncIterator[RawResponse]:
        if self._client.is_closed:
            raise ConfigError("The httpx client that was given as http= has been closed.")
        with _translated(self._library, replied=False):
            request = self._client.build_request(
                method,
                url,
                headers=_raw(headers),
                content=body,
                timeout=self._library.Timeout(**_TIMEOUTS),
            )
            response = await self._client.send(
                request, stream=True, auth=self._auth, follow_redirects=False
            )
        reply = _reply(self._library, response)
        reply.request_headers = response.request.headers
        try:
            with _translated(self._library, replied=True):
                yield reply
        finally:
            await response.aclose()
            if hasattr(reply.body, "aclose"):
                await reply.body.aclose()

    async def aclose(self) -> None:
        pass


def _raw(headers: Mapping[str, str]) -> list[tuple[bytes, bytes]]:
    return [(name.encode(), value.encode()) for name, value in headers.items()]


def _reply(library: ModuleType, response: httpx.Response) -> RawResponse:
    headers = dict(response.headers.items())
    stream: Any = response.stream
    if response.is_stream_consumed:  # By a hook or an auth flow, which also decompressed it.
        headers.pop("content-encoding", None)
        stream = library.ByteStream(response.content)
    return RawResponse(response.status_code, headers, aiter(stream))


async def _unwind(body: AsyncIterator[bytes]) -> None:
    """Let the closed socket end httpx's nested generators, which would each need a task later."""
    with suppress(Exception):
        async for _ in body:
            pass


@contextmanager
def _translated(library: ModuleType, *, replied: bool) -> Iterator[None]:
    try:
        yield
    except (library.HTTPError, library.InvalidURL, library.StreamError, OSError) as error:
        raise _as_svir_error(library, error, replied) from error


def _as_svir_error(library: ModuleType, error: Exception, replied: bool) -> Error:
    if replied:
        return interface.connection_lost(error, replied=True)
    match error:
        case library.ConnectTimeout() | library.PoolTimeout():
            return interface.connect_timed_out()
        case library.ConnectError():
            return interface.cannot_connect(error)
        case library.ProxyError():
            return interface.proxy_refused(str(error)[:40])
        case library.InvalidURL() | library.UnsupportedProtocol() | library.LocalProtocolError():
            return ConfigError("The URL or a header cannot be sent over HTTP. Check both.")
    return interface.connection_lost(error, replied=False)
