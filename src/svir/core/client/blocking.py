"""The same calls without `await`. Nothing is written twice: these wrap the async ones."""

import inspect
from collections.abc import Awaitable, Callable, Iterable, Mapping
from typing import Any, Protocol, Self, TypeVar, Unpack

from svir.core.errors import ClosedError, ConfigError
from svir.core.model.completion import Completion
from svir.core.model.embeddings import Embeddings
from svir.core.model.events import Event
from svir.core.model.listing import Model
from svir.core.model.request import Request, RequestFields
from svir.core.outcome import Outcome, Response
from svir.core.runtime.background import Background
from svir.core.runtime.forks import PerProcess
from svir.core.runtime.settings import Duration
from svir.core.runtime.tracebacks import handles_credentials
from svir.core.service import Layer, Service
from svir.core.snapshots import Snapshot
from svir.core.stream.event_stream import EventStream

T = TypeVar("T")


class _AsyncClient(Service, Protocol):
    async def complete(self, request: Request) -> Completion: ...
    async def parse(self, request: Request, into: type[T], *, retries: int) -> T: ...
    def snapshot(self) -> Snapshot: ...
    async def embed(
        self,
        model: str,
        texts: Iterable[str],
        *,
        dimensions: int | None,
        context: Mapping[str, Any] | None,
    ) -> Embeddings: ...
    async def models(self, *, headers: Mapping[str, str] | None = None) -> list[Model]: ...
    def with_layers(self, *layers: Layer) -> "_AsyncClient": ...
    def with_settings(self, **fields: Unpack[RequestFields]) -> "_AsyncClient": ...
    async def aclose(self, grace: Duration | None = None) -> None: ...


class BlockingClient:
    """A client for code that cannot await, from `Client.blocking()`.

    Any number of threads may share it, and it works inside a running loop and after a fork.
    The caller's context variables apply, and Ctrl-C cancels the call.
    """

    def __init__(
        self, client: _AsyncClient, background: Background, parent: "BlockingClient | None" = None
    ) -> None:
        self._client = client
        self._background = background
        self._parent = parent  # Keeping the parent alive keeps the loop's thread running.
        if parent is None:
            background.users.add(self)

    def stream(self, request: Request) -> "BlockingStream":
        """Make the call, and return once the first event is in hand."""
        return BlockingStream(self._run(lambda: self._client.call(request)), self)

    def complete(self, request: Request) -> Completion:
        """Make the call, and return the whole answer."""
        return self._run(lambda: self._client.complete(request))

    def parse(self, request: Request, into: type[T], *, retries: int = 2) -> T:
        """Make the call, and return the answer as a type. See `Client.parse`."""
        return self._run(lambda: self._client.parse(request, into, retries=retries))

    def embed(
        self,
        model: str,
        texts: Iterable[str],
        *,
        dimensions: int | None = None,
        context: Mapping[str, Any] | None = None,
    ) -> Embeddings:
        """A vector for each text."""
        return self._run(
            lambda: self._client.embed(model, texts, dimensions=dimensions, context=context)
        )

    @handles_credentials
    def models(self, *, headers: Mapping[str, str] | None = None) -> list[Model]:
        """The models that the server offers."""
        return self._run(lambda: self._client.models(headers=headers))

    def run(self, awaitable: Awaitable[T], /) -> T:
        """Wait for any awaitable on this client's loop, such as `tools.run(calls)`."""
        if not inspect.isawaitable(awaitable):
            raise ConfigError(f"run takes an awaitable, not {type(awaitable).__name__}.")
        return self._run(lambda: awaitable)

    def snapshot(self) -> Snapshot:
        """The stack's present state. See `Client.snapshot`."""
        return self._client.snapshot()

    def with_layers(self, *layers: Layer) -> "BlockingClient":
        """A cheap new client with these layers outside the present ones."""
        return BlockingClient(self._client.with_layers(*layers), self._background, self)

    @handles_credentials
    def with_settings(self, **fields: Unpack[RequestFields]) -> "BlockingClient":
        """A cheap new client that replaces these fields of every request."""
        return BlockingClient(self._client.with_settings(**fields), self._background, self)

    def close(self, grace: Duration | None = None) -> None:
        """End this client's streams, after `grace` if they are still open.

        The last client to close also ends the thread and its connections.
        """
        try:
            self._run(lambda: self._client.aclose(grace))
        finally:
            self._background.users.discard(self)
            if not self._background.users:
                self._background.stop()

    def _run(self, work: Callable[[], Awaitable[T]]) -> T:
        return self._background.run(work)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"{self._client!r}.blocking()"


class BlockingStream:
    """An `EventStream` as an iterator and a context manager. Dropping it closes it."""

    def __init__(self, stream: EventStream, client: BlockingClient) -> None:
        self._stream = stream
        self._client = client
        self._opened_here = PerProcess(object)
        self._opened_here.get()

    @property
    def response(self) -> Response | None:
        """The HTTP response that this stream reads, if there is one."""
        return self._stream.response

    def completion(self) -> Completion:
        """Read the rest and return the whole answer. Asked again, it returns the same result."""
        return self._read(self._stream.completion)

    def on_end(self, callback: Callable[[Outcome], object], /) -> None:
        """Call a function exactly once when the stream ends, or now if it has.

        It runs on the client's loop, so it must not block, and must not refer to this stream.
        """

        async def add() -> None:
            self._stream.on_end(callback)

        self._read(add)

    def close(self) -> None:
        """Cancel the request, close its connection and wait for the layers to clean up."""
        if self._opened_here.exists:
            self._client._run(self._stream.aclose)

    def _read(self, work: Callable[[], Awaitable[T]]) -> T:
        if not self._opened_here.exists:
            raise ClosedError("The stream is the parent process's. Make a new call.", started=True)
        try:
            return self._client._run(work)
        except KeyboardInterrupt:
            self.close()
            raise

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Event:
        if (event := self._read(lambda: anext(self._stream, None))) is None:
            raise StopIteration
        return event

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()
