"""httpx2 transports that stream from an ASGI app. httpx2's own waits for the whole body."""

import asyncio
import weakref
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator

import httpx2

from svir import BlockingClient
from svir.server.asgi import AsgiMessage, Receive, Send
from svir.server.routes import route_within

App = Callable[[AsgiMessage, Receive, Send], Awaitable[None]]


class AppTransport(httpx2.AsyncBaseTransport):
    def __init__(self, app: App) -> None:
        self._app = app
        self._tasks: set[asyncio.Task[None]] = set()

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        scope = {
            "type": "http",
            "method": request.method,
            "path": route_within(request.method, request.url.path),
            "query_string": request.url.query,
            "headers": [(name.lower(), value) for name, value in request.headers.raw],
        }
        incoming: asyncio.Queue[AsgiMessage] = asyncio.Queue()
        incoming.put_nowait({"type": "http.request", "body": await request.aread()})
        outgoing: asyncio.Queue[AsgiMessage] = asyncio.Queue(1)
        self._tasks.add(task := asyncio.create_task(self._run(scope, incoming, outgoing)))
        task.add_done_callback(self._tasks.discard)
        body = _Body(task, outgoing, request.extensions.get("timeout", {}).get("read"))
        head = await body.next_event()
        return httpx2.Response(head["status"], headers=head["headers"], stream=body)

    async def _run(
        self,
        scope: AsgiMessage,
        incoming: asyncio.Queue[AsgiMessage],
        outgoing: asyncio.Queue[AsgiMessage],
    ) -> None:
        try:
            await self._app(scope, incoming.get, outgoing.put)
        except BaseException:
            if outgoing.full():
                outgoing.get_nowait()
            outgoing.put_nowait({"type": "broken"})
            raise

    async def aclose(self) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)


class BlockingAppTransport(httpx2.BaseTransport):
    """Runs an `AppTransport` on a blocking client's loop, with the caller's context variables."""

    def __init__(self, transport: AppTransport, client: BlockingClient) -> None:
        self._transport, self._client = transport, client

    def handle_request(self, request: httpx2.Request) -> httpx2.Response:
        request.read()
        reply = self._client.run(self._transport.handle_async_request(request))
        assert isinstance(reply.stream, _Body)
        body = _BlockingBody(reply.stream, self._client)
        return httpx2.Response(reply.status_code, headers=reply.headers, stream=body)

    def close(self) -> None:
        try:
            self._client.run(self._transport.aclose())
        finally:
            self._client.close()


class _BlockingBody(httpx2.SyncByteStream):
    def __init__(self, body: "_Body", client: BlockingClient) -> None:
        self._body, self._client = body, client

    def __iter__(self) -> Iterator[bytes]:
        while (event := self._client.run(self._body.next_event())).get("more_body"):
            yield event["body"]
        yield event["body"]

    def close(self) -> None:
        self._client.run(self._body.aclose())


class _Body(httpx2.AsyncByteStream):
    def __init__(
        self, task: asyncio.Task[None], events: asyncio.Queue[AsgiMessage], seconds: float | None
    ) -> None:
        self._task, self._events, self._seconds = task, events, seconds
        weakref.finalize(self, _cancel_soon, task)  # An SDK's caller may drop a stream unclosed.

    async def next_event(self) -> AsgiMessage:
        try:
            async with asyncio.timeout(self._seconds):
                event = await self._events.get()
        except TimeoutError:
            await self.aclose()
            raise httpx2.ReadTimeout("The stack sent nothing in time.") from None
        except BaseException:
            self._task.cancel()
            raise
        if event["type"] == "broken":
            raise httpx2.ReadError("The call was ended.")
        return event

    async def __aiter__(self) -> AsyncIterator[bytes]:
        while (event := await self.next_event()).get("more_body"):
            yield event["body"]
        yield event["body"]

    async def aclose(self) -> None:
        if not self._task.done():
            self._task.cancel()
            await asyncio.wait([self._task])


def _cancel_soon(task: asyncio.Task[None]) -> None:
    if not task.done() and not task.get_loop().is_closed():
        task.get_loop().call_soon_threadsafe(task.cancel)
