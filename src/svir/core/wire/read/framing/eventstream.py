"""Amazon's binary event stream, from bytes that may be cut anywhere.

A frame is its length, its headers' length, a checksum of those two, the headers, the payload, and a
checksum of all before it. Both checksums are verified, the first before the length is believed.
"""

import functools
import struct
from collections.abc import Iterator
from zlib import crc32

from svir.core.errors import Error, ProtocolError
from svir.core.model.stored import encode
from svir.core.wire.read.framing import Frame
from svir.core.wire.read.framing.sse import event_too_large

_PRELUDE = struct.Struct(">III")
_OVERHEAD = _PRELUDE.size + 4
_MAX_HEADERS_BYTES = 128 * 1024
_CACHED_HEADERS_BYTES = 256
_FIXED_SIZES = {0: 0, 1: 0, 2: 1, 3: 2, 4: 4, 5: 8, 8: 8, 9: 16}
_BYTES, _STRING = 6, 7


class Framer:
    def __init__(self, event_bytes: int) -> None:
        self.recognised = True  # Anything else fails its first checksum.
        self._limit = event_bytes
        self._partial = bytearray()
        self._needed = 0

    @property
    def is_between_events(self) -> bool:
        return not self._partial

    def feed(self, chunk: bytes) -> Iterator[Frame]:
        """The type and the payload of each event that this chunk completes."""
        if self._partial:
            self._partial += chunk
            if len(self._partial) < self._needed:
                return
            chunk, self._partial = bytes(self._partial), bytearray()
        start, length = 0, _PRELUDE.size
        while len(chunk) - start >= _PRELUDE.size:
            length, headers_length, checksum = _PRELUDE.unpack_from(chunk, start)
            if crc32(chunk[start : start + 8]) != checksum:
                raise _damaged()
            if length > self._limit:
                raise event_too_large(self._limit)
            if headers_length > min(length - _OVERHEAD, _MAX_HEADERS_BYTES):
                raise _damaged()
            if (end := start + length) > len(chunk):
                break
            if crc32(chunk[start : end - 4]) != int.from_bytes(chunk[end - 4 : end]):
                raise _damaged()
            payload = start + _PRELUDE.size + headers_length
            yield _frame(chunk[start + _PRELUDE.size : payload], chunk[payload : end - 4])
            start, length = end, _PRELUDE.size
        self._partial += chunk[start:]
        self._needed = length

    def end(self) -> Iterator[Frame]:
        return iter(())


def framed(headers: dict[str, str], payload: bytes) -> bytes:
    written = b"".join(
        struct.pack(f">B{len(name)}sBH", len(name), name.encode(), _STRING, len(value))
        + value.encode()
        for name, value in headers.items()
    )
    lengths = struct.pack(">II", _OVERHEAD + len(written) + len(payload), len(written))
    frame = lengths + crc32(lengths).to_bytes(4) + written + payload
    return frame + crc32(frame).to_bytes(4)


def _frame(raw: bytes, payload: bytes) -> Frame:
    headers = _usual_headers(raw) if len(raw) <= _CACHED_HEADERS_BYTES else _headers(raw)
    if headers.get(b":message-type", b"event") == b"event":
        return headers.get(b":event-type", b""), payload
    code = headers.get(b":exception-type") or headers.get(b":error-code", b"")
    said = headers.get(b":error-message") or payload
    return b"error", encode(
        {"code": code.decode(errors="replace"), "message": said.decode(errors="replace")}
    )


def _headers(raw: bytes) -> dict[bytes, bytes]:
    headers, at = {}, 0
    while at < len(raw):
        name, at = raw[at + 1 : at + 1 + raw[at]], at + 2 + raw[at]
        kind = raw[at - 1] if at <= len(raw) else None
        if kind in (_BYTES, _STRING):
            size, at = int.from_bytes(raw[at : at + 2]), at + 2
        elif kind in _FIXED_SIZES:
            size = _FIXED_SIZES[kind]
        else:
            raise _damaged()
        headers[name], at = raw[at : at + size], at + size
    if at > len(raw):
        raise _damaged()
    return headers


_usual_headers = functools.lru_cache(maxsize=32)(_headers)


def _damaged() -> Error:
    return ProtocolError(
        "A frame of the response is damaged. Check the URL, and any proxy on the way."
    )
