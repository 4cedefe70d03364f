"""The same calls without `await`. Nothing is written twice: these wrap the async ones."""

from collections.abc import Awaitable, Callable, Iterable, Mapping
from typing import Any, Protocol, Self, TypeVar

from svir.core.errors import ClosedError
from svir.core.model.completion import Completion
from svir.core.model.embeddings import Embeddings
from svir.core.model.events import Event
from svir.core.model.listing import Model
from svir.core.model.request import Request
from svir.core.model.values import Duration
from svir.core.outcome import Response
from svir.core.runtime.background import Background
from svir.core.runtime.forks import PerProcess
from svir.core.service import Layer, Service
from svir.core.stream.event_stream import EventStream
from svir.core.tracebacks import handles_credentials

T = TypeVar("T")


class _AsyncClient(Service, Protocol):
    async def complete(self, request: Request) -> Completion: ...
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
    def with_settings(self, **fields: Any) -> "_AsyncClient": ...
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
        self._parent = parent  # It stands for this one among the thread's users.
        if parent is None:
            background.users.add(self)

    def stream(self, request: Request) -> "BlockingStream":
        """Make the call, and return once the first event is in hand."""
        return BlockingStream(self._run(lambda: self._client.call(request)), self)

    def complete(self, request: Request) -> Completion:
        """Make the call, and return the whole answer."""
        return self._run(lambda: self._client.complete(request))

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

    def with_layers(self, *layers: Layer) -> "BlockingClient":
        """A cheap new client with these layers outside the present ones."""
        return BlockingClient(self._client.with_layers(*layers), self._background, self)

    @handles_credentials
    def with_settings(self, **fields: Any) -> "BlockingClient":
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
