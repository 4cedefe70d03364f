"""One request to the gateway, with all that an endpoint needs to answer it."""

import asyncio
import logging
import re
from collections.abc import Callable, Hashable, Iterator, Mapping
from contextlib import contextmanager, suppress
from contextvars import Context as Variables
from contextvars import ContextVar, copy_context
from dataclasses import dataclass, replace
from functools import partial
from typing import TypeVar

from svir import (
    Client,
    Error,
    EventStream,
    Outcome,
    Request,
    Response,
    Route,
    Service,
    current_route,
    layer,
)
from svir.core.runtime.contexts import NotComparable, digest_of
from svir.core.wire.apis.registry import ServedApi
from svir.core.wire.common.fields import names_for_a_note
from svir.core.wire.serve.node import Node
from svir.core.wire.serve.writer import Failure, Writer, new_id
from svir.layers import broadcast_note
from svir.server.asgi import AsgiMessage, Receive, ReplySender, Send, UntilCallerLeaves
from svir.server.bodies import Claim, Room, read_body, too_large
from svir.server.history import History
from svir.server.hooks import Hook
from svir.server.keys import Context, keys_in
from svir.server.policy import Policy
from svir.server.refusals import (
    OVERLOADED,
    Refusal,
    refusal,
    refusal_for,
    unavailable,
    unknown_model,
)
from svir.server.trace_context import under_the_callers_span

T = TypeVar("T")

# How long a caller may read nothing, once the stack has finished with its call or has failed.
_READING_SECONDS, _AFTER_A_FAILURE_SECONDS = 30, 1
_BETAS = re.compile(rb"[\w ,.-]{1,2000}")
_LISTS = (b"anthropic-beta", b"tracestate")  # Several lines of one of these are one list.

logger = logging.getLogger("svir.server")

_calling: "ContextVar[Exchange | None]" = ContextVar("svir.exchange", default=None)


@dataclass(frozen=True, slots=True, kw_only=True)
class Setup:
    """What all the requests of one gateway share. `client` has `join_the_call` outermost."""

    client: Client
    policy: Policy
    room: Room
    keep_alive: float | None
    history: History | None
    ready: Hook | None
    may_use: Hook | None


class Exchange:
    """One request to the gateway, and the way to reply to it.

    Attributes:
        path: As the caller wrote it, below wherever the gateway is mounted.
        parameters: What the route's pattern captured from the path, such as "model".
        served: The API in whose form the caller gets errors.
        context: What `authenticate` returned.
        stream_writer: Set once the caller has asked for a stream, so that an error can end it.
        claim: Its share of the room for bodies.
        route: That of the latest call into the stack, or None if there has been none.
    """

    served: ServedApi

    def __init__(self, setup: Setup, scope: AsgiMessage, receive: Receive, send: Send) -> None:
        self.setup = setup
        self.path: str = scope["path"].removeprefix(scope.get("root_path", "").rstrip("/"))
        self.method: str = scope["method"]
        self.query: bytes = scope.get("query_string", b"")
        self.headers = _joined(scope["headers"])
        self.parameters: Mapping[str, str] = {}
        self.context: Context = {}
        self.reply = ReplySender(send)
        self.reply.headers["x-svir-call-id"] = new_id("call_")
        self.stream_writer: Writer | None = None
        self.route: Route | None = None
        self.claim = Claim(setup.room)
        self._receive = receive
        self._notes: list[tuple[str, dict[str, object]]] = []
        self._within_the_call: Variables | None = None

    async def read(self, interpret: Callable[[Node], T]) -> T:
        """Read the JSON body, and return what `interpret` makes of it."""
        limit, declared = self.setup.room.max_body, self.headers.get(b"content-length", b"")
        if self.headers.get(b"content-encoding", b"identity").lower() != b"identity":
            raise refusal(415, "The body must not be compressed.", "unsupported_encoding")
        if declared.isdigit() and (len(declared) > 18 or int(declared) > limit):
            raise too_large(limit)
        self.claim.identify = partial(_caller, self.context, self.headers)
        return await self.claim.decode(await read_body(self._receive, self.claim), interpret)

    def passed_headers(self) -> dict[str, str]:
        betas = self.headers.get(b"anthropic-beta", b"")
        return {"anthropic-beta": betas.decode()} if _BETAS.fullmatch(betas) else {}

    async def may_use(self, model: str) -> bool:
        if (hook := self.setup.may_use) is None:
            return True
        try:
            return bool(await hook(self.context, model.strip()))
        except Exception as error:
            hook.log_failure(error)
            raise unavailable("check who may use a model", "may_use_unavailable") from None

    async def check_model(self, model: str) -> None:
        if not await self.may_use(model):
            raise unknown_model(model.strip())

    @contextmanager
    def calling(self) -> Iterator[None]:
        """A block that calls the stack and writes the reply. It ends if the caller leaves."""
        token = _calling.set(self)
        try:
            with (
                UntilCallerLeaves(self._receive, self.reply) as self._watch,
                under_the_callers_span(self.headers),
            ):
                yield
        finally:
            _calling.reset(token)

    def expect_reading(self, outcome: Outcome | None = None) -> None:
        """Say that the stack is done, so a caller that reads nothing now only wastes memory."""
        failed = outcome is not None and outcome.error is not None
        self._watch.expect_reading(_AFTER_A_FAILURE_SECONDS if failed else _READING_SECONDS)

    def note(self, event: str, /, **fields: object) -> None:
        """Report a decision to the stack's Logging and Tracing, before, in or after the call."""
        if self._within_the_call is None:
            self._notes.append((event, fields))
        else:
            self._within_the_call.run(broadcast_note, event, **fields)

    def note_dropped(self, names: list[str]) -> None:
        if names:
            self.note("dropped", what=names_for_a_note(dict.fromkeys(names)), by="gateway")
            names.clear()

    async def join(self, request: Request, inner: Service) -> EventStream:
        """Learn the call's id, give it the notes so far, and see how it starts."""
        self.route = route = current_route()
        assert route is not None
        self.reply.headers["x-svir-call-id"] = route.id
        self._within_the_call = copy_context()
        while self._notes:
            event, fields = self._notes.pop(0)
            broadcast_note(event, **fields)
        try:
            stream = await inner.call(request)
        except Error as error:
            self._show_request_id(error)
            raise
        self._show_request_id(stream.response)
        if request.operation == "chat":
            self.claim.release()
        return stream

    async def refuse(self, error: Exception) -> None:
        told = refusal_for(error)
        failure, call_id = told.failure, self.reply.headers["x-svir-call-id"]
        if failure.code == OVERLOADED and self.served.writer.api == "messages":
            failure = replace(failure, status=529)
        if failure.status == 500:
            logger.error("The gateway failed (call_id=%s).", call_id, exc_info=error)
        if self.route is None:
            _log_refusal(call_id, failure.status, self.path, failure.code)
        with suppress(TimeoutError):
            async with asyncio.timeout(_READING_SECONDS):
                await self._send_failure(told, failure)

    async def _send_failure(self, told: Refusal, failure: Failure) -> None:
        self.reply.stop_keep_alives()
        await self.reply.pause()
        writer = self.stream_writer
        if writer is not None and (self.reply.has_begun or writer.has_begun):
            writer.fail(failure)
            await self.reply.write(writer.take(), last=True)
        elif not self.reply.has_begun:
            was_retried = self.route is not None and self.route.attempts > 1
            self.reply.headers |= told.headers(was_retried=was_retried)
            await self.reply.json(failure.status, self.served.writer.error_body(failure))

    def close(self) -> None:
        self.reply.close()
        self.claim.release()
        self._within_the_call = None  # It leads back here.

    def _show_request_id(self, source: Response | Error | None) -> None:
        id = source and source.request_id
        if id and id.isascii() and id.isprintable():
            self.reply.headers |= {"x-request-id": id.strip(), "request-id": id.strip()}


@layer
async def join_the_call(request: Request, inner: Service) -> EventStream:
    exchange = _calling.get()
    assert exchange is not None
    return await exchange.join(request, inner)


def _caller(context: Context, headers: Mapping[bytes, bytes]) -> Hashable:
    """Keys with one context are one caller. Without a context, only the keys tell callers apart."""
    with suppress(NotComparable):
        if context:
            return digest_of(context)
    return "keys", hash(tuple(keys_in(headers)))


def _joined(lines: list[tuple[bytes, bytes]]) -> dict[bytes, bytes]:
    headers = dict(lines)
    if len(headers) < len(lines):
        for name in headers.keys() & _LISTS:
            headers[name] = b",".join(value for each, value in lines if each == name)
    return headers


def _log_refusal(call_id: str, status: int, path: str, code: str | None) -> None:
    from svir.layers.telemetry.default_logger import default_logger  # It imports structlog.

    reason = code or "bad_request"
    default_logger().warning(
        "request refused", call_id=call_id, status=status, path=path[:200], reason=reason
    )
