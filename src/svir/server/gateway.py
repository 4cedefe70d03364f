"""An ASGI app that serves a stack over the wire APIs. It keeps no state between calls."""

import asyncio
import logging
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from functools import partial
from typing import NoReturn, TypeVar

from svir.core.call.origin import Origin, current_origin
from svir.core.client.client import Client
from svir.core.errors import UnsupportedError
from svir.core.model.completion import Completion
from svir.core.model.estimates import input_tokens
from svir.core.model.events import Completed
from svir.core.model.request import Request
from svir.core.model.values import Duration, expect_positive, optional_seconds
from svir.core.service import Service
from svir.core.stream.event_stream import EventStream, channel_of
from svir.core.tracebacks import handles_credentials
from svir.core.wire.apis.registry import SERVED, ServedApi
from svir.core.wire.common.fields import names_for_a_note
from svir.core.wire.serve.body import decode_request, parse_body
from svir.core.wire.serve.lists import list_of_models, list_of_vectors
from svir.core.wire.serve.sealing import unsealed
from svir.core.wire.serve.writer import Writer
from svir.server.asgi import (
    AsgiMessage,
    Bodies,
    CallerLeft,
    Receive,
    ReplySender,
    Send,
    UntilCallerLeaves,
)
from svir.server.embeddings import read_body
from svir.server.keys import Authenticate, Context, Keys
from svir.server.policy import Policy, Screening
from svir.server.refusals import refusal, refusal_for

T = TypeVar("T")

_MIB = 1024 * 1024
_BODIES_AT_ONCE = 8  # Of the largest size.
_GRACE_SECONDS = 30
_GATHER_SECONDS, _QUICK_WRITES, _SMALL_WRITE = 0.012, 3, 8192
_COUNT, _EMBED = "/messages/count_tokens", "/embeddings"
ROUTES = {
    "/chat/completions": SERVED["chat"],
    "/messages": SERVED["messages"],
    "/responses": SERVED["responses"],
}
_POSTED = {**ROUTES, _COUNT: ROUTES["/messages"], _EMBED: ROUTES["/chat/completions"]}
_BETAS = re.compile(rb"[\w ,.-]{1,2000}")

logger = logging.getLogger("svir.server")


class Gateway:
    """Serves Chat Completions, Responses and Messages from a service, whatever API that calls.

    Args:
        authenticate: A mapping from key to context, or `authenticate(key, headers)`, plain or
            async, that returns a context or None. The context becomes `request.context`.
            None lets everyone in.
        allow: More fields and native types that callers may pass on, by name.
        max_body: The largest body, in bytes.
        keep_alive: A stream that is silent for so long gets a keep-alive.
    """

    @handles_credentials
    def __init__(
        self,
        service: Service,
        *,
        authenticate: Authenticate,
        allow: Iterable[str] = (),
        max_body: int = 32 * _MIB,
        keep_alive: Duration | None = 15,
    ) -> None:
        expect_positive(max_body, "max_body")
        self._client = service if isinstance(service, Client) else Client(service)
        self._keys = Keys(authenticate)
        self._policy = Policy(allow)
        self._max_body = max_body
        self._bodies = Bodies(max_body, _BODIES_AT_ONCE * max_body)
        self._keep_alive = optional_seconds(keep_alive, "keep_alive")

    async def __call__(self, scope: AsgiMessage, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            await self._lifespan(receive, send)
        elif scope["type"] == "websocket":
            await send({"type": "websocket.close"})
        else:
            call = _Call(scope, receive, send)
            try:
                with suppress(CallerLeft):
                    await self._serve(call)
            finally:
                call.reply.close()

    async def _lifespan(self, receive: Receive, send: Send) -> None:
        while (await receive())["type"] == "lifespan.startup":
            await send({"type": "lifespan.startup.complete"})
        await self._client.aclose(grace=_GRACE_SECONDS)
        await send({"type": "lifespan.shutdown.complete"})

    async def _serve(self, call: "_Call") -> None:
        try:
            if call.path == "/health" and call.method in ("GET", "HEAD"):
                return await call.reply.json(200, {"status": "ok"})
            context = await self._keys.context_of(call.headers)
            if call.path == "/models" and call.method == "GET":
                return await call.reply.json(200, await self._models())
            if call.path not in _POSTED or call.method != "POST":
                status = 405 if call.path in (*_POSTED, "/models", "/health") else 404
                raise refusal(
                    status, f"This gateway does not serve {call.method} {call.path[:100]!a}."
                )
            body = await self._read(call)
            if call.path == _EMBED:
                return await self._embed(call, body, context)
            request = await _run_in_thread_if_large(len(body), self._decode, call, body, context)
            if call.path == _COUNT:
                return await call.reply.json(200, {"input_tokens": input_tokens(request)})
            await self._answer(call, request)
        except CallerLeft:
            raise
        except Exception as error:
            await call.refuse(error)

    async def _models(self) -> object:
        with suppress(UnsupportedError):
            return list_of_models(await self._client.models())
        return list_of_models([])

    async def _read(self, call: "_Call") -> bytes:
        if call.headers.get(b"content-encoding", b"identity").lower() != b"identity":
            raise refusal(415, "The body must not be compressed.")
        return await self._bodies.read(call.receive, call.headers.get(b"content-length", b""))

    async def _embed(self, call: "_Call", body: bytes, context: Context) -> None:
        node = await _run_in_thread_if_large(len(body), parse_body, body, self._max_body)
        wanted = read_body(node)
        if left_out := node.rest():
            call.origin.note("dropped", what=names_for_a_note(left_out), by="gateway")
        with UntilCallerLeaves(call.receive), call.as_the_origin():
            done = await self._client.embed(
                wanted.model, wanted.texts, dimensions=wanted.dimensions, context=context
            )
        write = partial(list_of_vectors, as_base64=wanted.as_base64)
        size = 4 * sum(map(len, done.vectors))
        reply = await _run_in_thread_if_large(
            size, write, done.vectors, done.usage, done.model or wanted.model
        )
        await call.reply.json(200, reply)

    def _decode(self, call: "_Call", body: bytes, context: Context) -> Request:
        node, screening = parse_body(body, self._max_body), Screening(self._policy)
        call.streams = node.peek("stream") is True
        wants_usage = node.peek("stream_options", "include_usage") is True
        betas = call.headers.get(b"anthropic-beta", b"")
        headers = {"anthropic-beta": betas.decode()} if _BETAS.fullmatch(betas) else {}
        request = decode_request(
            call.served.decoder(node, screening), context=context, headers=headers
        )
        request = unsealed(request)
        if screening.dropped:
            call.origin.note(
                "dropped", what=names_for_a_note(dict.fromkeys(screening.dropped)), by="gateway"
            )
        call.writer = call.served.writer(request, usage=wants_usage)
        return request

    async def _answer(self, call: "_Call", request: Request) -> None:
        writer, reply = call.writer, call.reply
        assert writer is not None
        if call.streams and self._keep_alive:
            reply.keep_alive(self._keep_alive, writer.keep_alive)
        with UntilCallerLeaves(call.receive):
            with call.as_the_origin():
                stream = await self._client.call(request)
            async with stream:
                done = await (_relay(stream, call, writer) if call.streams else stream.completion())
        if call.streams:
            writer.end(done)
            await reply.write(writer.take(), _request_id(stream), last=True)
        else:
            await reply.json(200, writer.whole(done), _request_id(stream))
        call.note_what_was_dropped()

    def __reduce__(self) -> NoReturn:
        raise TypeError("A Gateway cannot be pickled. Make one in each process.")

    def __repr__(self) -> str:
        return f"Gateway({self._client!r})"


class _Call:
    def __init__(self, scope: AsgiMessage, receive: Receive, send: Send) -> None:
        path: str = scope["path"].removeprefix(scope.get("root_path", "").rstrip("/"))
        self.path = path.rstrip("/").replace("//", "/").removeprefix("/v1")
        self.method: str = scope["method"]
        self.headers: dict[bytes, bytes] = dict(scope["headers"])
        self.receive, self.reply, self.origin = receive, ReplySender(send), Origin()
        usual = "/messages" if b"anthropic-version" in self.headers else "/chat/completions"
        self.served: ServedApi = _POSTED.get(self.path) or ROUTES[usual]
        self.streams = False
        self.writer: Writer | None = None

    @contextmanager
    def as_the_origin(self) -> Iterator[None]:
        token = current_origin.set(self.origin)
        try:
            with _under_the_callers_span(self.headers):
                yield
        finally:
            current_origin.reset(token)

    async def refuse(self, error: Exception) -> None:
        told = refusal_for(error)
        if told.failure.status == 500:
            logger.error("The gateway failed.", exc_info=error)
        self.reply.stop_keep_alives()
        await self.reply.pause()
        if self.streams and self.writer and (self.reply.has_begun or self.writer.has_begun):
            self.writer.fail(told.failure)
            await self.reply.write(self.writer.take(), last=True)
        elif not self.reply.has_begun:
            route = self.origin.route
            headers = told.headers(was_retried=route is not None and route.attempts > 1)
            body = self.served.writer.error_body(told.failure)
            await self.reply.json(told.failure.status, body, headers)

    def note_what_was_dropped(self) -> None:
        if self.writer and self.writer.dropped:
            self.origin.note("dropped", what=names_for_a_note(self.writer.dropped), by="gateway")
            self.writer.dropped.clear()


async def _run_in_thread_if_large(size: int, work: Callable[..., T], *arguments: object) -> T:
    """Work on much data goes to a thread, so that other callers' tokens keep flowing."""
    return await asyncio.to_thread(work, *arguments) if size > _MIB else work(*arguments)


async def _relay(stream: EventStream, call: _Call, writer: Writer) -> Completion:
    """The events that have arrived together go out in one write.

    A write costs far more than a token does. So when tokens come faster than a screen can show
    them, it lets a few gather, if the stream goes on reading meanwhile.
    """
    channel, headers = channel_of(stream), _request_id(stream)
    now, quick_writes, written_at = asyncio.get_running_loop().time, 0, 0.0
    async for event in stream:
        if type(event) is Completed:
            return event.completion
        writer.write(event)
        if not channel.events and channel.result is None and (data := writer.take()):
            call.note_what_was_dropped()
            await call.reply.write(data, headers)
            quick_writes = quick_writes + 1 if now() - written_at < _GATHER_SECONDS / 2 else 0
            if quick_writes >= _QUICK_WRITES and channel.reads_ahead and len(data) < _SMALL_WRITE:
                await asyncio.sleep(_GATHER_SECONDS)
            written_at = now()
    return await stream.completion()


def _request_id(stream: EventStream) -> list[tuple[bytes, bytes]]:
    id = stream.response and stream.response.request_id
    if not id or not (id.isascii() and id.isprintable()):
        return []
    return [(b"x-request-id", id.encode()), (b"request-id", id.encode())]


def _under_the_callers_span(headers: Mapping[bytes, bytes]) -> AbstractContextManager[None]:
    if b"traceparent" not in headers:
        return nullcontext()
    names = [name for name in (b"traceparent", b"tracestate") if name in headers]
    return _attached({name.decode(): headers[name].decode("latin-1") for name in names})


@contextmanager
def _attached(carrier: Mapping[str, str]) -> Iterator[None]:
    from opentelemetry import context, trace
    from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

    present = context.get_current()
    callers = TraceContextTextMapPropagator().extract(carrier, present)
    # Middleware around the gateway may have begun a span of the caller's trace already.
    ids = {trace.get_current_span(each).get_span_context().trace_id for each in (present, callers)}
    token = context.attach(present if len(ids) == 1 else callers)
    try:
        yield
    finally:
        context.detach(token)
