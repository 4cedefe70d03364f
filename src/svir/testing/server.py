"""A scripted model server on loopback."""

import asyncio
import json
import re
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Self, cast
from urllib.parse import unquote

from svir import Completed, Completion, ConfigError, Error, ErrorKind, Model, Request
from svir.core.model.stored import encode
from svir.core.wire.apis.chat.encode_reply import ChatWriter
from svir.core.wire.apis.gemini.encode_reply import GeminiWriter
from svir.core.wire.apis.messages.encode_reply import MessagesWriter
from svir.core.wire.apis.responses.encode_reply import ResponsesWriter
from svir.core.wire.serve.lists import list_of_models, list_of_vectors
from svir.core.wire.serve.writer import Failure, Writer
from svir.testing.clouds import MODELS, ConverseWriter, reply_with, texts_in
from svir.testing.connection import ServerConnection
from svir.testing.script import Script, Step, steps_of
from svir.testing.vectors import with_vectors

_CUTS = (ErrorKind.TRANSPORT, ErrorKind.TRUNCATED_STREAM)
_WRITERS: dict[str, type[Writer]] = {
    "responses": ResponsesWriter,
    **dict.fromkeys(("messages", "streamRawPredict", "rawPredict"), MessagesWriter),
    **dict.fromkeys(("streamGenerateContent", "generateContent"), GeminiWriter),
    **dict.fromkeys(("converse-stream", "converse"), ConverseWriter),
}
_EMBEDDING_ROUTES = ("embeddings", "batchEmbedContents", "embedContent", "predict", "invoke")
_STATUSES = {
    ErrorKind.TIMEOUT: (504, None),
    ErrorKind.RATE_LIMITED: (429, None),
    ErrorKind.AUTHENTICATION: (401, None),
    ErrorKind.QUOTA_EXHAUSTED: (429, "insufficient_quota"),
    ErrorKind.CONTEXT_OVERFLOW: (400, "context_length_exceeded"),
    ErrorKind.CONTENT_FILTER: (400, "content_filter"),
    ErrorKind.BAD_REQUEST: (400, None),
    ErrorKind.PROTOCOL: (302, None),
}


@dataclass(frozen=True, kw_only=True)
class ReceivedRequest:
    """What a `FakeServer` was sent: the `path` with its query, `headers` and the JSON `body`."""

    path: str
    headers: Mapping[str, str] = field(repr=False)
    body: Any


class Reply:
    """A `FakeServer` reply with its own status and headers.

    A step may also be `bytes`. Then the server adds nothing, and sends them exactly as they are.
    """

    def __init__(
        self, *steps: Step | bytes, status: int = 200, headers: Mapping[str, str] | None = None
    ) -> None:
        self._steps = steps
        self._status = status
        self._headers = {name.lower(): value for name, value in (headers or {}).items()}


ServerScript = Script | Reply | int | bytes | Sequence[Step | bytes]


class FakeServer:
    """The replies of a `FakeService` over real HTTP, in whichever wire API is called.

    It answers streamed or whole, as it is asked, so the official SDKs work against it.

    A reply may also be an HTTP status, `bytes` or a `Reply`. An error on its own becomes its HTTP
    status, and one in a list comes inside the stream. `TransportError` and `TruncatedStreamError`
    cut the connection. A pause of `math.inf` stalls for ever. Use it in `async with`, whose end
    raises anything that a reply function raised.

    Args:
        keep_alive: During a pause, send a keep-alive every so many seconds.

    Attributes:
        requests: A `ReceivedRequest` for every call so far, in order.
        connections: How many connections it has accepted.
    """

    def __init__(
        self,
        *replies: ServerScript | Callable[[ReceivedRequest], ServerScript],
        keep_alive: float | None = None,
    ) -> None:
        self.requests: list[ReceivedRequest] = []
        self.connections = 0
        self._replies = deque(replies)
        self._keep_alive = keep_alive
        self._open: set[ServerConnection] = set()
        self._url: str | None = None
        self._mistakes: list[Exception] = []

    @property
    def url(self) -> str:
        """Where it listens, such as `http://127.0.0.1:49152`."""
        if self._url is None:
            raise ConfigError("A FakeServer has a URL only once it is entered with `async with`.")
        return self._url

    @property
    def open_connections(self) -> int:
        """How many connections neither side has closed yet."""
        return len(self._open)

    async def __aenter__(self) -> Self:
        self._listener = await asyncio.get_running_loop().create_server(
            lambda: ServerConnection(self._handle, self._opened), "127.0.0.1", 0, backlog=4096
        )
        self._url = f"http://127.0.0.1:{self._listener.sockets[0].getsockname()[1]}"
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        for _ in range(3):  # asyncio takes this many turns to set up a connection it has accepted.
            await asyncio.sleep(0)
        self._listener.close()
        while self._open:
            for connection in self._open:
                connection.transport.abort()
            await asyncio.wait([connection.task for connection in self._open])
        if self._mistakes:
            raise self._mistakes.pop(0)

    def _opened(self, connection: ServerConnection) -> None:
        self.connections += 1
        self._open.add(connection)
        connection.task.add_done_callback(lambda _: self._open.discard(connection))

    async def _handle(
        self,
        connection: ServerConnection,
        method: str,
        path: str,
        headers: dict[str, str],
        body: bytes,
    ) -> None:
        if method == "GET":
            return await _send_json(connection, 200, list_of_models([Model(id="fake")]) | MODELS)
        request = ReceivedRequest(path=path, headers=headers, body=json.loads(body))
        self.requests.append(request)
        try:
            script = self._next(request)
            if isinstance(script, Error) and script.kind is ErrorKind.TRANSPORT:
                connection.transport.close()
            else:
                await self._play(connection, _as_reply(script), request)
        except Exception as error:  # The client sees only a closed connection.
            self._mistakes.append(error)
            connection.transport.close()

    def _next(self, request: ReceivedRequest) -> ServerScript:
        if not self._replies and _embeds(request):
            return ""
        if not self._replies:
            left = f"FakeServer has no reply left for request {len(self.requests)}."
            return Reply(json.dumps({"error": left}).encode(), status=410)
        reply = self._replies[0]
        if callable(reply):
            return reply(request)
        self._replies.popleft()
        return reply

    async def _play(
        self, connection: ServerConnection, reply: Reply, request: ReceivedRequest
    ) -> None:
        writer = _writer_for(request)
        steps: Sequence[Any] = reply._steps
        if reply._status == 200 and not any(isinstance(step, bytes) for step in steps):
            steps = steps_of(cast(Script, steps))
            if _embeds(request):
                steps = with_vectors(steps, *_texts(request))
                return await _play_whole(
                    connection, steps, partial(_vectors, request), reply._headers
                )
            if not _streams(request):
                return await _play_whole(connection, steps, writer.whole, reply._headers)
            done = next((each.completion for each in steps if isinstance(each, Completed)), None)
            writer.id = (done and done.id) or "fake"
            writer.model = (done and done.model) or writer.model
            writer.begin()
        kind = writer.content_type if reply._status == 200 else "application/json"
        await connection.send_head(reply._status, {"content-type": kind} | reply._headers)
        await connection.send(writer.take())
        for step in steps:
            if isinstance(step, bytes | str):
                await connection.send(step.encode() if isinstance(step, str) else step)
            elif isinstance(step, int | float):
                await self._pause(connection, step, _keep_alive_for(writer))
            elif isinstance(step, Completed):
                writer.end(step.completion)
                break
            elif isinstance(step, Error) and step.kind not in _CUTS:
                _write_error(writer, step)
                break
            elif isinstance(step, Exception):
                return connection.transport.close()
            else:
                writer.write(step)
                await connection.send(writer.take())
        return await connection.end(writer.take())

    async def _pause(self, connection: ServerConnection, seconds: float, ping: bytes) -> None:
        while self._keep_alive and seconds > self._keep_alive:
            await asyncio.sleep(self._keep_alive)
            await connection.send(ping)
            seconds -= self._keep_alive
        await asyncio.sleep(seconds)


def _route(request: ReceivedRequest) -> str:
    """Return the last word of the request's path, which names the operation."""
    return re.split("[/:]", request.path.partition("?")[0])[-1]


def _embeds(request: ReceivedRequest) -> bool:
    return _route(request) in _EMBEDDING_ROUTES


def _streams(request: ReceivedRequest) -> bool:
    return bool(request.body.get("stream")) or "stream" in _route(request)


def _texts(request: ReceivedRequest) -> tuple[list[str], int | None]:
    if _route(request) != "embeddings":
        return texts_in(request.body)
    texts = request.body["input"]
    return [texts] if isinstance(texts, str) else texts, request.body.get("dimensions")


def _vectors(request: ReceivedRequest, done: Completion) -> object:
    if _route(request) != "embeddings":
        return reply_with(done.vectors, done.usage.input if done.usage else 0, request.body)
    as_base64 = request.body.get("encoding_format") == "base64"
    return list_of_vectors(done.vectors, done.usage, request.body["model"], as_base64=as_base64)


def _writer_for(request: ReceivedRequest) -> Writer:
    in_the_path = re.search("/models?/([^/:]+)", request.path)
    model = request.body.get("model") or (unquote(in_the_path[1]) if in_the_path else "fake")
    return _WRITERS.get(_route(request), ChatWriter)(Request(str(model)), verbatim=True)


def _keep_alive_for(writer: Writer) -> bytes:
    """A comment wherever the API allows one, so that a script has no event that it did not list."""
    return Writer.keep_alive if isinstance(writer, MessagesWriter) else writer.keep_alive


def _write_error(writer: Writer, error: Error) -> None:
    status, body = _status_and_body(error)
    if isinstance(writer, GeminiWriter):
        said = body["error"]
        writer.fail(Failure(status=status, message=said["message"], code=said["code"]))
    else:
        writer.emit(body, "error")


async def _play_whole(
    connection: ServerConnection,
    steps: Sequence[object],
    write: Callable[[Completion], object],
    headers: Mapping[str, str],
) -> None:
    for step in steps:
        if isinstance(step, int | float):
            await asyncio.sleep(step)
        elif isinstance(step, Completed):
            return await _send_json(connection, 200, write(step.completion), headers)
        elif isinstance(step, Error) and step.kind not in _CUTS:
            return await _send_json(connection, *_status_and_body(step), headers)
        elif isinstance(step, Exception):
            break
    return connection.transport.close()


async def _send_json(
    connection: ServerConnection,
    status: int,
    body: object,
    headers: Mapping[str, str] | None = None,
) -> None:
    await connection.send_head(status, {"content-type": "application/json", **(headers or {})})
    await connection.end(encode(body))


def _as_reply(script: ServerScript) -> Reply:
    if isinstance(script, Reply):
        return script
    if isinstance(script, int):
        return Reply(status=script)
    if isinstance(script, Error) and script.kind not in _CUTS:
        status, body = _status_and_body(script)
        headers = {} if script.retry_after is None else {"retry-after": str(script.retry_after)}
        return Reply(json.dumps(body).encode(), status=status, headers=headers)
    return Reply(*script) if isinstance(script, list | tuple) else Reply(cast(Step, script))


def _status_and_body(error: Error) -> tuple[int, dict[str, Any]]:
    status, code = _STATUSES.get(error.kind, (500, None))
    status = error.status or status
    message = error.server_message or str(error)
    body = {"message": message, "code": error.code or code, "status": status}
    return status, {"type": "error", "error": body}
