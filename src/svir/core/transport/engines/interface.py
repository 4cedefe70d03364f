"""The seam between svir and an HTTP library: send one request, and hand over raw bytes."""

import asyncio
import socket
import ssl
import struct
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import AbstractAsyncContextManager, suppress
from dataclasses import dataclass, field
from typing import Protocol

from svir.core.errors import Error, TimedOutError, TransportError, TruncatedStreamError
from svir.core.health import is_out_of_resources

CONNECT_SECONDS = 10.0
KEEP_ALIVE_SECONDS = 4.0  # Many servers close an idle connection after five.


@dataclass(slots=True)
class RawResponse:
    """A response whose body is still to come, exactly as it is on the wire."""

    status: int
    headers: dict[str, str]
    body: AsyncIterator[bytes]
    has_arrived: Callable[[], bool] = bool  # Whether the whole body is known to be here.
    connection: asyncio.Transport | None = None  # Unknown for a client that the user made.
    read_to_the_end: bool = False
    # What went out, if an auth flow or the user's own HTTP client could add credentials to it.
    request_headers: Mapping[str, str] = field(default_factory=dict, repr=False)


class Engine(Protocol):
    """An engine serves one origin on one event loop, and raises only svir's errors."""

    def send(
        self, method: str, url: str, headers: Mapping[str, str], body: bytes | None
    ) -> AbstractAsyncContextManager[RawResponse]:
        """Leaving the block aborts the connection, unless the reply was `read_to_the_end`.

        If a reused connection brings no reply, the other idle ones are dropped: whatever broke it,
        such as a restart or a firewall, has most likely broken them too.
        """

    async def aclose(self) -> None: ...


def abort(transport: asyncio.Transport) -> None:
    """Close at once. `close` would wait, without limit, for the server to read what is unsent."""
    with suppress(OSError, AttributeError, TypeError):  # It may be closed already.
        if transport.get_write_buffer_size():
            reset = struct.pack("ii", 1, 0)
            transport.get_extra_info("socket").setsockopt(
                socket.SOL_SOCKET, socket.SO_LINGER, reset
            )
    with suppress(AttributeError):  # Some versions of asyncio fail on a second abort of TLS.
        transport.abort()


def connect_timed_out() -> Error:
    return TimedOutError(
        f"No connection in {CONNECT_SECONDS:g} s. Check the URL, the network and any proxy.",
        deadline="connect",
        sent=False,
    )


def cannot_connect(cause: BaseException) -> Error:
    root = _root(cause)
    if isinstance(root, socket.gaierror):
        try:  # With no descriptors left, the resolver only says that it knows no such name.
            socket.socket().close()
        except OSError as error:
            root = error
    if is_out_of_resources(root):
        return out_of_resources(root)
    if isinstance(root, ssl.SSLCertVerificationError):
        return TransportError(
            f"The server's certificate is not trusted ({root.verify_message}). For a private "
            "certificate authority, name its file in SSL_CERT_FILE.",
            sent=False,
            retryable=False,
        )
    return TransportError(
        f"Cannot connect ({_reason(root)}). Check the URL, and that the server is running.",
        sent=False,
    )


def out_of_resources(cause: BaseException) -> Error:
    error = TransportError(
        f"This machine cannot open another connection ({getattr(cause, 'strerror', None)}). Raise "
        "its limit on open files, or bound the calls with ConcurrencyLimit.",
        sent=False,
    )
    error.local = True
    return error


def proxy_refused(status: object) -> Error:
    return TransportError(
        f"The proxy refused the connection ({status}). Check HTTPS_PROXY and NO_PROXY.", sent=False
    )


def connection_lost(cause: BaseException, *, replied: bool) -> Error:
    if replied:
        return TruncatedStreamError(
            f"The connection broke before the answer ended ({_reason(_root(cause))}). Discard what "
            "came, and send the request again."
        )
    return TransportError(
        f"The connection broke before a response came ({_reason(_root(cause))}). Try again."
    )


def _root(error: BaseException) -> BaseException:
    for _ in range(8):
        if isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        elif type(error) in (ssl.SSLError, ssl.SSLCertVerificationError) or not (
            deeper := _deeper(error)
        ):
            break
        else:
            error = deeper
    return error


def _deeper(error: BaseException) -> BaseException | None:
    wrapped = (each for each in error.args if isinstance(each, BaseException))
    return error.__cause__ or next(wrapped, None)


def _reason(error: BaseException) -> str:
    # Only the system's own words: a library's message may quote what the server sent.
    if isinstance(error, ssl.SSLError):
        return f"TLS: {getattr(error, 'reason', None) or type(error).__name__}"
    return type(error).__name__
