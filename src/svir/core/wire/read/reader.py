"""What reading a response is like on every wire API: bytes in, events and one completion out."""

import json
import re
from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import Any, ClassVar, TypeVar, cast

import msgspec

from svir.core.errors import Error, ProtocolError, ResponseLimitError, TruncatedStreamError
from svir.core.model.completion import Completion
from svir.core.model.values import Json
from svir.core.wire.errors.bodies import error_in_stream
from svir.core.wire.read.builder import CompletionBuilder
from svir.core.wire.read.framing import Frame, Framing, sse
from svir.core.wire.read.framing.sse import event_too_large

T = TypeVar("T")

Data = bytes | bytearray

_OBJECT = msgspec.json.Decoder(Json)
_BOM = b"\xef\xbb\xbf"
_LIST_OF_ERRORS = re.compile(rb'\[\s*\{\s*"error"')


class Reader(ABC):
    """Call `feed` with each chunk until `done` or the body's proper end, and then `end`.

    The result never depends on where the chunks were cut. The first bytes, not the content type,
    tell a stream from a whole JSON answer: servers mislabel both.
    """

    framing: ClassVar[type[Framing]] = sse.Framer

    def __init__(self, builder: CompletionBuilder) -> None:
        self.builder = builder
        self.done = False
        self.has_left_early = False  # The server may still be writing, past a stop sequence.
        self._framer = self.framing(builder.limits.event_bytes)
        self._room = builder.limits.response_bytes
        self._opening: bytes | None = b""
        self._document: bytearray | None = None

    @property
    def is_document(self) -> bool:
        """Whether the reply is one JSON document, all of which is read by `end`."""
        return self._document is not None

    @property
    def bytes_read(self) -> int:
        return self.builder.limits.response_bytes - self._room

    @abstractmethod
    def _read_event(self, data: Data) -> None: ...

    @abstractmethod
    def _read_document(self, data: Data) -> None: ...

    @abstractmethod
    def _conclude(self) -> Completion | None:
        """The completion, if what was read is a whole answer."""

    def feed(self, chunk: bytes) -> None:
        self._room -= len(chunk)
        try:
            self._take(chunk if self._room >= 0 else chunk[: self._room])
        except Error:
            if self.builder.cut is None:
                raise
        if self.builder.cut is not None and not self.done:
            self.done = self.has_left_early = True
        if self._room < 0 and not self.done:
            raise response_too_large(self.builder.limits.response_bytes)

    def end(self) -> Completion:
        """Return the completion. One that was cut has usage only if the reply's end was in hand."""
        try:
            completion = self._read_to_the_end()
        except Error:
            if self.builder.cut is None:
                raise
            return self.builder.cut
        return self.builder.cut.replace(usage=completion.usage) if self.builder.cut else completion

    def _read_to_the_end(self) -> Completion:
        try:
            if self._document is not None:
                if _LIST_OF_ERRORS.match(self._document):
                    raise error_in_stream(self._document)
                self._read_document(self._document)
            elif not self.done and self._opening is None:
                self._read_frames(self._framer.end())
        except ProtocolError as error:
            if isinstance(error.__cause__, json.JSONDecodeError) and _was_cut(error.__cause__):
                raise _truncated() from error.__cause__
            raise
        if (completion := self._conclude()) is not None:
            return completion
        if self._opening is None and self._document is None and not self._framer.recognised:
            raise not_this_api("neither an event stream nor JSON")
        raise _truncated()

    def _take(self, chunk: bytes) -> None:
        if self._opening is not None:
            chunk = self._begin(self._opening + chunk)
        if self._document is not None:
            self._document += chunk
            if len(self._document) > self.builder.limits.event_bytes:
                raise event_too_large(self.builder.limits.event_bytes)
        else:
            self._read_frames(self._framer.feed(chunk))

    def _read_frames(self, frames: Iterable[Frame]) -> None:
        for name, data in frames:
            if data == b"[DONE]":
                self.done = True
            elif name == b"error":
                raise error_in_stream(data)
            elif name != b"ping":
                self._read_event(data)
            if self.done:
                return

    def _begin(self, opening: bytes) -> bytes:
        content = opening.removeprefix(_BOM).lstrip()
        if not content or _BOM.startswith(opening):
            self._opening = opening[: len(_BOM)]
            return b""
        self._opening = None
        if content.startswith(b"<"):
            raise not_this_api("a web page")
        if content.startswith((b"{", b"[")):
            self._document = bytearray()
        return content

    def _decode(self, data: Data, decoder: msgspec.json.Decoder[T]) -> T:
        try:
            return decoder.decode(data)
        except (msgspec.DecodeError, ValueError, RecursionError):
            self.builder.expect_surrogates()
            return cast(T, self._decode_leniently(data.decode(errors="replace"), decoder.type))

    def _fields(self, data: Data) -> Json:
        """All of an event, for the few that are read for `extra`."""
        return self._decode(data, _OBJECT)

    def _convert(self, data: Json, kind: type[T]) -> T:
        try:
            return msgspec.convert(data, kind)
        except (msgspec.ValidationError, ValueError) as error:
            raise ProtocolError(
                f"The server sent data that is not this wire API's: {error}"
            ) from error

    def _decode_leniently(self, text: str, kind: Any) -> Any:
        # msgspec refuses half a surrogate pair, and a NaN in a field that nobody reads.
        try:
            return msgspec.convert(json.loads(text), kind)
        except RecursionError:
            raise ResponseLimitError("The response holds JSON that is nested too deeply.") from None
        except (msgspec.ValidationError, ValueError) as error:
            raise ProtocolError(
                "The server sent data that is not this wire API's JSON. Check the URL, and any "
                "proxy on the way.",
                server_message=text,
            ) from error


def as_arguments(value: object) -> str:
    """A call's arguments as JSON text, which some servers send already parsed."""
    if value is None or isinstance(value, str):
        return value or ""
    try:
        return json.dumps(value, ensure_ascii=False, separators=(",", ":"))
    except RecursionError:
        raise ResponseLimitError("A tool call's arguments are nested too deeply.") from None


def not_this_api(found: str, body: Data = b"") -> Error:
    return ProtocolError(
        f"The response is {found}. Check that the URL is the API's base, and that no proxy or "
        "login page is in the way.",
        server_message=body.decode(errors="replace") or None,
    )


def response_too_large(limit: int) -> Error:
    return ResponseLimitError(
        f"The response is over {limit} bytes. If that is expected, raise Limits(response_bytes=…)."
    )


def _truncated() -> Error:
    return TruncatedStreamError(
        "The response ended before the answer did. Discard what came, and send the request again."
    )


def _was_cut(error: json.JSONDecodeError) -> bool:
    """Whether the text was good JSON until its last word."""
    rest = error.doc[error.pos :].rstrip()
    return error.msg.startswith("Unterminated") or len(rest) < len("[DONE]")
