"""Server-sent events, from bytes that may be cut anywhere."""

import re
from collections.abc import Iterable, Iterator

from svir.core.errors import ResponseLimitError
from svir.core.wire.read.framing import Frame

_FIELDS_OF_THE_FORMAT = (b":", b"id:", b"retry:")
_STRAY_BYTES = 64 * 1024
_AN_ERROR = re.compile(rb'[\[\s]*\{\s*"error"')
# The second branch takes all that follows the first misfit, so the search never starts again.
_EVENT_OR_THE_REST = re.compile(rb"(?:event: ([\w.]+)\n)?data: ([{\[].*[}\]])\n\n|(?s:.+)")
_CR, _LF = b"\r\n"


class Framer:
    """Lines end at CR, LF or CRLF bytes only: U+2028 and its kin are ordinary text."""

    def __init__(self, event_bytes: int) -> None:
        self.recognised = False
        self._limit = event_bytes
        self._partial = bytearray()
        self._after_cr = False
        self._name = b""
        self._data: bytes | bytearray = b""
        self._stray = b""  # Bare JSON among the events, which is how Google reports a late error.

    @property
    def is_between_events(self) -> bool:
        return not (self._partial or self._data or self._name or self._after_cr or self._stray)

    def end(self) -> Iterable[Frame]:
        return self._frames(b"\n\n")

    def feed(self, chunk: bytes) -> Iterable[Frame]:
        """The name and the data of each event that this chunk completes."""
        can_split = self.is_between_events and len(chunk) <= self._limit
        if can_split and (events := _whole_events(chunk)):
            self.recognised = True
            return events
        return self._frames(chunk)

    def _frames(self, chunk: bytes) -> Iterator[Frame]:
        for line in self._lines(chunk):
            if not line:
                name, data = self._name, self._data
                self._name = self._data = b""
                if data:
                    self.recognised = True
                    yield name, data
                if self._stray:
                    stray, self._stray = self._stray, b""
                    if _AN_ERROR.match(stray):
                        yield b"error", stray
            elif len(line) + len(self._data) > self._limit:
                raise event_too_large(self._limit)
            elif line.startswith(b"data:") and not self._data:
                self._data = line[5:].strip()
            else:
                self._other_field(line)
        if len(self._partial) + len(self._data) > self._limit:
            raise event_too_large(self._limit)

    def _lines(self, chunk: bytes) -> list[bytes]:
        if not chunk:
            return []
        if self._after_cr and chunk[0] == _LF:
            self._after_cr = False
            return self._lines(chunk[1:])
        lines = chunk.splitlines()
        self._after_cr = chunk[-1] == _CR
        unfinished = b"" if chunk[-1] in b"\r\n" else lines.pop()
        if self._partial and lines:
            lines[0] = b"".join((self._partial, lines[0]))
            self._partial.clear()
        if unfinished:
            self._partial += unfinished
        return lines

    def _other_field(self, line: bytes) -> None:
        field, _, value = line.partition(b":")
        if field == b"event":
            self._name = value.strip()
        elif field == b"error" and value.strip():  # Not in the standard, but llama.cpp's way.
            self._name, self._data = field, value.strip()
        elif field == b"data":
            if not isinstance(self._data, bytearray):
                self._data = bytearray(self._data)
            self._data += b"\n" + value.removeprefix(b" ")
        elif not line.startswith(_FIELDS_OF_THE_FORMAT):
            if (self._stray or line.lstrip()[:1] in (b"{", b"[")) and len(
                self._stray
            ) < _STRAY_BYTES:
                self._stray += line[:_STRAY_BYTES]
            return
        self.recognised = True


def _whole_events(chunk: bytes) -> list[Frame] | None:
    """Split a chunk if it is only whole events with one line of JSON each, as most chunks are."""
    if _CR in chunk and _CR in (chunk := chunk.replace(b"\r\n", b"\n")):
        return None
    events = _EVENT_OR_THE_REST.findall(chunk) if chunk.endswith(b"\n\n") else None
    return events if events and events[-1][1] else None


def event_too_large(limit: int) -> ResponseLimitError:
    return ResponseLimitError(
        f"One event of the response is over {limit} bytes. If that is expected, raise "
        "Limits(event_bytes=…)."
    )
