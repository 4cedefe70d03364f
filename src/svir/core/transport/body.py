"""A reply's body: decompressed in bounded pieces, and drained so that its connection is reused."""

import asyncio
import zlib
from collections.abc import AsyncIterator
from contextlib import suppress

from svir.core.errors import ProtocolError, TruncatedStreamError, UnsupportedError
from svir.core.runtime.clock import timeout
from svir.core.transport.engines.interface import RawResponse

_PIECE_BYTES = 64 * 1024
_GZIP_OR_ZLIB = 32 + zlib.MAX_WBITS
_GRACE_SECONDS = 0.05


def decoded(reply: RawResponse) -> AsyncIterator[bytes]:
    encoding = reply.headers.get("content-encoding", "").strip().lower()
    if encoding in ("gzip", "x-gzip", "deflate"):
        return _Inflated(reply.body)
    if encoding in ("br", "zstd", "compress") or "," in encoding:
        raise UnsupportedError(
            f"The response is compressed with {encoding[:20]}, and svir reads only gzip and "
            "deflate. Check the accept-encoding header, and any proxy on the way."
        )
    return reply.body


class _Inflated(AsyncIterator[bytes]):
    """Decompresses a body in small pieces.

    The engines would inflate a whole chunk at once, and one chunk can hold gigabytes.
    """

    def __init__(self, raw: AsyncIterator[bytes]) -> None:
        self._raw = raw
        self._inflater = zlib.decompressobj(_GZIP_OR_ZLIB)
        self._input = b""

    async def __anext__(self) -> bytes:
        while True:
            if self._inflater.eof and self._input:  # Gzip members may follow one another.
                self._inflater = zlib.decompressobj(_GZIP_OR_ZLIB)
            try:
                piece = self._inflater.decompress(self._input, _PIECE_BYTES)
            except zlib.error as error:
                raise ProtocolError("The response's compression is damaged.") from error
            self._input = self._inflater.unused_data or self._inflater.unconsumed_tail
            if piece:
                return piece
            if not self._input:
                self._input = await self._more()

    async def _more(self) -> bytes:
        if (chunk := await anext(self._raw, None)) is not None:
            return chunk
        if self._inflater.eof:
            raise StopAsyncIteration
        raise TruncatedStreamError("The compressed response was cut short. Send the request again.")


async def read_up_to(reply: RawResponse, limit: int, into: bytearray) -> None:
    async for chunk in decoded(reply):
        into += chunk
        if len(into) > limit:
            return
    reply.read_to_the_end = True


async def read_error_body(reply: RawResponse, limit: int, seconds: float) -> bytes:
    """As much of an error's body as comes in time. The status says enough without it."""
    body = bytearray()
    with suppress(Exception):
        async with timeout(seconds):
            await read_up_to(reply, limit, body)
    return bytes(body)


async def drain(reply: RawResponse) -> None:
    """After a complete answer, wait briefly for the body's end. Nothing here can fail it."""
    if reply.has_arrived():
        reply.read_to_the_end = True
        return
    with suppress(Exception):
        async with asyncio.timeout(_GRACE_SECONDS):
            async for _ in reply.body:
                await asyncio.sleep(0)
            reply.read_to_the_end = True
