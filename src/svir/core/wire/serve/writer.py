"""What writing a reply is like on every wire API: events in, and bytes or one JSON body out.

A writer sorts the events into blocks, which open, grow and close. Each API says how it writes
those three steps. A call is the one kind of block that may stay open while others pass, because
some servers mix the pieces of several calls.
"""

import os
import time
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, ClassVar, Literal

import msgspec

from svir.core.errors import ProtocolError
from svir.core.model.completion import Completion, FinishReason, Usage
from svir.core.model.events import REFUSAL, Event, Progress, Signature, ToolCallDelta, deltas_of
from svir.core.model.parts import (
    Citation,
    Native,
    Opaque,
    Reasoning,
    ReasoningSource,
    Text,
    ToolCall,
    ToolResult,
    data_of,
    is_signed,
)
from svir.core.model.request import Request
from svir.core.model.stored import encode
from svir.core.model.values import EMPTY, Json
from svir.core.wire.common.fields import type_of
from svir.core.wire.read.usage import Paths
from svir.core.wire.serve.sealing import TEXT, seal

_OF_REASONING = ("signature", "redacted", "item", "reasoning_details")


@dataclass(eq=False, slots=True)
class Block:
    """One part of a reply while it is being written."""

    kind: Literal["text", "refusal", "reasoning", "call", "native"]
    item_id: str = ""  # The upstream's own, if it has such ids.
    index: int = -1  # Its place in the reply, once it has opened.
    pieces: list[str] = field(default_factory=list)
    citations: list[Citation] = field(default_factory=list)
    opaque: Opaque | None = None
    source: ReasoningSource = ReasoningSource.REASONING
    of: str | None = None  # If it only carries another part's signature: a call's id, or `TEXT`.
    data: Mapping[str, Any] = EMPTY
    call_id: str = ""
    name: str = ""
    held: list[str] = field(default_factory=list)  # Arguments that have not been written yet.
    opening: str = ""  # The first character of its arguments that is not white space.
    is_closed: bool = False

    @property
    def text(self) -> str:
        return "".join(self.pieces)

    @property
    def envelope(self) -> str | None:
        """The signed data, sealed for a caller of another API to send back.

        DeepSeek wants its unsigned reasoning back too, under the field that it came in.
        """
        wanted = is_signed(self.opaque) or self.source is ReasoningSource.REASONING_CONTENT
        return seal(self.opaque, self.source, self.of) if wanted else None


@dataclass(frozen=True, slots=True, kw_only=True)
class Failure:
    """An error as a caller may see it."""

    status: int
    message: str
    code: str | None = None


class Writer(ABC):
    """Writes one reply in a caller's API.

    For a stream, call `write` for each event and then `end` or `fail`, and `take` the bytes as they
    are made. For a whole answer, call only `whole`.

    Args:
        usage: Whether a Chat Completions stream ends with its usage.
        verbatim: For a scripted server: write just what was scripted, even if it is wrong.

    Attributes:
        id: The reply's id, if it is set before the first event.
        first_usage: The usage that the upstream had reported by its first event, if any.
        dropped: The types of the native parts that this API has no place for.
    """

    api: ClassVar[str]
    id_prefix: ClassVar[str]
    content_type: ClassVar[str] = "text/event-stream"
    keep_alive: ClassVar[bytes] = b": keep-alive\n\n"

    def __init__(self, request: Request, *, usage: bool = True, verbatim: bool = False) -> None:
        self.request, self.wants_usage, self.verbatim = request, usage, verbatim
        self.id: str | None = None
        self.model = request.model
        self.created = int(time.time())
        self.blocks: list[Block] = []
        self.dropped: list[str] = []
        self.streaming = True
        self._out: list[bytes] = []
        self.has_begun = False
        self.first_usage: Usage | None = None
        self._last: Block | None = None
        self._calls: dict[int, Block] = {}
        self._reasoning_id = ""

    @abstractmethod
    def _begin(self) -> None: ...
    @abstractmethod
    def _open(self, block: Block) -> None: ...
    @abstractmethod
    def _grow(self, block: Block, piece: str) -> None: ...
    @abstractmethod
    def _close(self, block: Block, *, is_whole: bool) -> None: ...
    @abstractmethod
    def _end(self, done: Completion) -> None: ...
    @abstractmethod
    def _body(self, done: Completion) -> Json: ...
    @abstractmethod
    def _progress(self, activity: str) -> None:
        """Write the start of a server's own tool. Only a scripted server calls this."""

    @abstractmethod
    def fail(self, failure: Failure) -> None: ...

    @staticmethod
    def error_body(failure: Failure) -> Json:
        kinds = {401: "authentication_error", 403: "permission_error", 429: "rate_limit_error"}
        usual = "server_error" if failure.status >= 500 else "invalid_request_error"
        kind = kinds.get(failure.status, usual)
        return {
            "error": {"message": failure.message, "type": kind, "param": None, "code": failure.code}
        }

    def begin(self) -> None:
        if not self.has_begun:
            self.has_begun = True
            self._begin()

    def take(self) -> bytes:
        out, self._out = self._out, []
        return b"".join(out)

    def whole(self, done: Completion) -> Json:
        self.streaming, self.model = False, done.model or self.model
        if self.id is None and (self.verbatim or (done.id or "").startswith(self.id_prefix)):
            self.id = done.id
        self._finish(done)
        return self._body(done)

    def write(self, event: Event) -> None:
        last = self._last
        if type(event) is Text and event._item is None and last and last.kind == "text":
            last.pieces.append(event.text)
            self._grow(last, event.text)
        else:
            self.begin()
            self._write(event, last)

    def end(self, done: Completion) -> None:
        """End the stream. Raises `ProtocolError` if a call that went out has since been changed."""
        self._finish(done)
        self._end(done)

    def _write(self, event: Event, last: Block | None) -> None:
        if isinstance(event, Text):
            if event._item is not None or not last or last.kind not in ("text", "refusal"):
                refusal = event._item == REFUSAL
                last = self._add(
                    Block("refusal" if refusal else "text", "" if refusal else event._item or "")
                )
            self._piece(last, event.text)
        elif isinstance(event, Reasoning):
            if not last or last.kind != "reasoning" or last.source is not event.source:
                last = self._add(Block("reasoning", self._reasoning_id, source=event.source))
            self._piece(last, event.text)
        elif isinstance(event, ToolCallDelta):
            self._call(event)
        elif isinstance(event, Signature):
            self._sign(event.opaque, last)
        elif isinstance(event, Citation) and last and last.kind == "text":
            last.citations.append(event)
        elif isinstance(event, Native) and event.api == self.api:
            self._add(Block("native", data=event.data))
            self._close_finished()
        elif isinstance(event, Native):
            self.dropped.append(type_of(event.data))
        elif isinstance(event, Progress):
            if event.activity == "reasoning" or self.verbatim:
                self._close_finished()
                self._reasoning_id = event._item or ""
            if self.verbatim:
                self._progress(event.activity)

    def _piece(self, block: Block, piece: str) -> None:
        if piece:
            block.pieces.append(piece)
            self._grow(block, piece)

    def _add(self, block: Block) -> Block:
        self._close_finished()
        self._last = block
        if block.kind == "reasoning":
            self._reasoning_id = ""
        if block.kind != "call":  # A call opens once its name is sure to be whole.
            self._place(block)
        return block

    def _place(self, block: Block) -> None:
        if block.index < 0:
            block.index = len(self.blocks)
            self.blocks.append(block)
            if block.kind == "call":
                block.call_id = self._unused_id(block.call_id)
            self._open(block)

    def _unused_id(self, id: str) -> str:
        """Some models number their calls afresh in each turn, and agents look calls up by id."""
        if not id or (not self.verbatim and id in self._used_ids):
            id = new_id("call_")
        self._used_ids.add(id)
        return id

    @cached_property
    def _used_ids(self) -> set[str]:
        parts = (part for message in self.request.messages for part in message.parts)
        return {
            part.id if isinstance(part, ToolCall) else part.call_id
            for part in parts
            if isinstance(part, ToolCall | ToolResult)
        }

    @cached_property
    def _tool_data(self) -> dict[str, Mapping[str, Any]]:
        """The opaque data of each of the request's tools, by the tool's name."""
        return {tool.name: data_of(tool) for tool in reversed(self.request.tools)}

    def _close_finished(self) -> None:
        last, self._last = self._last, None
        if last is None or last.is_closed or (last.kind == "call" and not last.name):
            return
        self._place(last)
        if last.kind != "call" or _is_json(last.text):
            self._shut(last, is_whole=True)

    def _shut(self, block: Block, *, is_whole: bool) -> None:
        block.is_closed = True
        self._close(block, is_whole=is_whole)
        if block.kind != "reasoning" and is_whole and is_signed(block.opaque):
            # Only reasoning has a field for signed data, so hidden reasoning follows to hold it.
            of = block.call_id if block.kind == "call" else TEXT
            self._place(carrier := Block("reasoning", opaque=block.opaque, of=of))
            self._shut(carrier, is_whole=True)

    def _call(self, piece: ToolCallDelta) -> None:
        if (call := self._calls.get(piece.index)) is None:
            call = self._calls[piece.index] = self._add(Block("call", piece._item or ""))
        if call.index < 0:
            call.call_id = call.call_id or piece.id or ""
            call.name += piece.name if piece.name and piece.name != call.name else ""
        call.held.append(piece.arguments)
        call.opening = call.opening or piece.arguments.lstrip()[:1]
        # Arguments that do not begin like an object wait, since an API may have to repair them.
        if call.name and (self.verbatim or call.opening == "{"):
            self._place(call)
            held, call.held = "".join(call.held), []
            if not call.is_closed:
                self._piece(call, held)

    def _sign(self, opaque: Opaque, last: Block | None) -> None:
        of_reasoning = any(key in opaque.data for key in _OF_REASONING)
        if last and last.kind == "reasoning" and (of_reasoning or is_signed(opaque)):
            last.opaque = opaque
        elif of_reasoning or not last:
            if is_signed(opaque):
                self._add(Block("reasoning", self._reasoning_id, opaque=opaque))
        else:
            last.opaque = opaque
        self._close_finished()

    def _finish(self, done: Completion) -> None:
        self.begin()
        if not self.blocks and not self._calls:
            for event in deltas_of(done):
                self._write(event, self._last)
        calls = done.calls
        for index in range(len(self._calls), len(calls)):
            piece = ToolCallDelta(index=-1 - index, id=calls[index].id, name=calls[index].name)
            self._call(piece)
        if self._last and self._last.kind != "call":
            self._close_finished()
        for index, block in enumerate(self._calls.values()):
            self._finish_call(block, calls[index] if index < len(calls) else None, done.finish)

    def _finish_call(self, block: Block, call: ToolCall | None, finish: FinishReason) -> None:
        if call and block.index < 0:
            block.name, block.call_id = call.name, call.id
        if call and not block.pieces and not self.verbatim:
            self._place(block)
            self._piece(block, self._arguments(call))
        elif block.index >= 0 and not self.verbatim:
            was_cut = call is None and finish not in (FinishReason.STOP, FinishReason.TOOL_CALLS)
            written = (block.name, block.text.strip())
            if not was_cut and (call is None or written != (call.name, call.arguments.strip())):
                self._correct(block, call)
        if block.index >= 0 and not block.is_closed:
            self._shut(block, is_whole=call is not None)

    def _arguments(self, call: ToolCall) -> str:
        return call.arguments if call.arguments.strip() else "{}"

    def _correct(self, block: Block, call: ToolCall | None) -> None:
        """Send the rest of a call that differs from its pieces, as after a layer, or else raise."""
        if (
            call
            and call.name == block.name
            and not block.is_closed
            and call.arguments.startswith(block.text)
        ):
            self._piece(block, call.arguments[len(block.text) :])
        elif not call or call.name != block.name or _parsed(block.text) != _parsed(call.arguments):
            raise ProtocolError("A tool call was changed after part of it had been sent.")

    def emit(self, event: Json, name: str | None = None) -> None:
        if self.streaming:
            head = b"event: %b\ndata: " % name.encode() if name else b"data: "
            self._out += (head, encode(event), b"\n\n")

    def report(self, usage: Usage, paths: Paths, extras: tuple[str, ...], **counts: Any) -> Json:
        """Return the usage as this API reports it.

        `paths` says where each count goes, `extras` names what may be copied from `usage.extra`,
        and `counts` replaces those that this API defines in another way.
        """
        report: Json = {
            name: dict(value) if isinstance(value, dict) else value
            for name in extras
            if (value := usage.extra.get(name)) is not None
        }
        for name, path in paths.items():
            value = counts[name] if name in counts else getattr(usage, name)
            if value is None and not self.verbatim:
                value = usage.input + usage.output if name == "total" else 0
            if value is not None and len(path) == 1:
                report[path[0]] = value
            elif value is not None:
                details = report.get(path[0])
                report[path[0]] = (details if isinstance(details, dict) else {}) | {path[1]: value}
        return report


def new_id(prefix: str) -> str:
    return prefix + os.urandom(12).hex()


def _is_json(text: str) -> bool:
    return _parsed(text) is not text


def _parsed(text: str) -> object:
    try:
        return msgspec.json.decode(text)
    except (ValueError, msgspec.DecodeError, RecursionError):
        return text
