"""A service with layers around it, and the ways to make one for a model server."""

import inspect
from collections.abc import Iterable, Mapping
from contextlib import suppress
from datetime import timedelta
from functools import partial
from typing import TYPE_CHECKING, Any, NoReturn, Self, TypeVar, Unpack

from svir.core.call.chain import LinkToClient, LinkToService, build_chain
from svir.core.call.scope import Call
from svir.core.client.blocking import BlockingClient
from svir.core.client.embed import USUAL_BATCH, embed
from svir.core.client.open_calls import OpenCalls
from svir.core.client.parse import parse
from svir.core.client.pending_stream import PendingStream
from svir.core.errors import ConfigError, UnsupportedError
from svir.core.model.completion import Completion
from svir.core.model.embeddings import Embeddings
from svir.core.model.limits import Limits
from svir.core.model.listing import Model
from svir.core.model.request import Request, RequestFields
from svir.core.model.values import expect
from svir.core.runtime.background import Background
from svir.core.runtime.settings import Duration, optional_seconds
from svir.core.runtime.threads import Threads
from svir.core.runtime.tracebacks import handles_credentials
from svir.core.service import Layer, Service, layer
from svir.core.snapshots import Snapshot
from svir.core.stream.event_stream import EventStream
from svir.core.transport import aws
from svir.core.transport.http_service import HttpService
from svir.core.transport.options import EngineName, Options
from svir.core.wire.apis.chat import Chat, MaxTokensField
from svir.core.wire.apis.messages import Messages
from svir.core.wire.apis.responses import Responses
from svir.core.wire.encode.api import Api
from svir.core.wire.read.think import ThinkMode

if TYPE_CHECKING:
    from svir.core.transport.options import HttpAuth, HttpClient

T = TypeVar("T")

_DEFAULT_LIMITS = Limits()


class Client:
    """Layers around a service; the first listed is the outermost. A client is itself a service.

    It keeps nothing between calls, so one serves any number of conversations at once, and from
    one `asyncio.run` after another. It never closes a service that it was handed.
    """

    def __init__(self, service: Service, layers: Iterable[Layer] = ()) -> None:
        if not callable(getattr(service, "call", None)):
            raise ConfigError(
                f"A Client wraps a service, not {type(service).__name__}. For a URL, use "
                "Client.openai(url), Client.anthropic(url) or Client.openai_responses(url)."
            )
        self._service = service
        self._layers = _checked(layers)
        parent = service if isinstance(service, Client) else None
        self._calls: OpenCalls = OpenCalls(parent._calls if parent else None)
        self._background: Background = parent._background if parent else Background()
        self._where: tuple[str | None, str | None] = parent._where if parent else (None, None)
        if isinstance(service, HttpService):
            self._where = service.endpoint, service.provider
        end = LinkToClient(parent) if parent else LinkToService(service, *self._where)
        self._chain = build_chain(self._layers, end)

    @classmethod
    @handles_credentials
    def openai(
        cls,
        url: str | None = None,
        *,
        api_key: str | None = None,
        layers: Iterable[Layer] = (),
        headers: Mapping[str, str] | None = None,
        provider: str | None = None,
        think: ThinkMode = "split",
        limits: Limits = _DEFAULT_LIMITS,
        idle_timeout: float | timedelta | None = 300,
        allow_http: bool = False,
        http: "HttpClient | None" = None,
        http_auth: "HttpAuth | None" = None,
        engine: EngineName = "httpx",
        max_tokens_field: MaxTokensField | None = None,
        include_usage: bool = True,
        always_stream: bool = True,
    ) -> Self:
        """A client for OpenAI's Chat Completions, or any server that speaks it.

        Args:
            url: The API's base. A bare host gets `/v1`. Without one, `OPENAI_BASE_URL` and
                `OPENAI_API_KEY` apply; with one, no key is ever taken from the environment.
            api_key: Left out of any request that has a key header of its own.
            layers: The first is the outermost.
            headers: Sent with every request.
            provider: The provider's name in telemetry and on opaque data. It is known for the
                well-known hosts, and is otherwise that of the API's maker.
            think: "split" makes reasoning of what is between <think> tags, "keep" leaves it in
                the text, and "open" is for templates that put the opening tag in the prompt.
            limits: Bounds on responses and attachments.
            idle_timeout: Seconds without a byte. Keep-alives count: see `Timeout` for deadlines.
            allow_http: Let credentials go over plain HTTP to a host that is not loopback.
            http: Your own `AsyncClient`, of httpx or httpx2, which stays yours to close.
            http_auth: An `httpx.Auth`, for schemes that sign the body.
            engine: "aiohttp" costs less CPU, and needs the extra of that name.
            always_stream: With False, a call whose caller takes the answer whole asks the server
                for a whole answer, which costs far less CPU. `first_token` and `idle_timeout` then
                bound the whole answer.
            max_tokens_field: The name to send `max_tokens` under, in place of svir's choice.
            include_usage: False leaves out `stream_options`, which asks for token counts.
        """
        options = Options(
            api_key=api_key,
            headers=headers,
            provider=provider,
            think=think,
            limits=limits,
            idle_timeout=idle_timeout,
            allow_http=allow_http,
            http=http,
            http_auth=http_auth,
            engine=engine,
            always_stream=always_stream,
        )
        api = Chat(max_tokens_field=max_tokens_field, include_usage=include_usage)
        return cls._connect(api, url, layers, options)

    @classmethod
    @handles_credentials
    def anthropic(
        cls,
        url: str | None = None,
        *,
        layers: Iterable[Layer] = (),
        default_max_tokens: int = 8192,
        **options: Unpack[Options],
    ) -> Self:
        """A client for Anthropic's Messages API, with `openai`'s options up to `always_stream`.

        Without a `url`, `ANTHROPIC_BASE_URL` and `ANTHROPIC_API_KEY` apply. The API demands
        `max_tokens`, so a request with none gets `default_max_tokens`. `think` is "keep".
        A URL of Vertex or of Bedrock Mantle reaches Claude there.
        """
        return cls._connect(Messages(default_max_tokens=default_max_tokens), url, layers, options)

    @classmethod
    @handles_credentials
    def openai_responses(
        cls, url: str | None = None, *, layers: Iterable[Layer] = (), **options: Unpack[Options]
    ) -> Self:
        """A client for OpenAI's Responses API, with `openai`'s options up to `always_stream`.

        Nothing is stored on the server: the request is the conversation. `think` is "keep".
        """
        return cls._connect(Responses(), url, layers, options)

    @classmethod
    @handles_credentials
    def gemini(
        cls, url: str | None = None, *, layers: Iterable[Layer] = (), **options: Unpack[Options]
    ) -> Self:
        """A client for Google's Gemini API, with `openai`'s options up to `always_stream`.

        A bare host gets `/v1beta`. Without a `url`, `GOOGLE_API_KEY` or `GEMINI_API_KEY` applies.
        For Vertex, give its URL up to the location, and an `Auth` layer for its token.
        """
        from svir.core.wire.apis.gemini import Gemini  # Most programs never need to import it.

        return cls._connect(Gemini(), url, layers, options)

    @classmethod
    @handles_credentials
    def bedrock(
        cls,
        url: str | None = None,
        *,
        region: str | None = None,
        credentials: object = None,
        layers: Iterable[Layer] = (),
        **options: Unpack[Options],
    ) -> Self:
        """A client for Bedrock's ConverseStream, with `openai`'s options up to `always_stream`.

        `api_key` goes as a Bearer token. `credentials` are botocore's, and sign each attempt, which
        needs the `aws` extra. With no `url` and neither of those, `AWS_BEARER_TOKEN_BEDROCK` and
        then botocore's own chain apply. `region` is by default the URL's, or `AWS_REGION`.
        """
        from svir.core.wire.apis.converse import Converse

        url, options["api_key"], signer = aws.resolve(
            url, region, options.get("api_key"), credentials
        )
        return cls(HttpService(Converse(), url, options, signer), layers)

    @classmethod
    def _connect(cls, api: Api, url: str | None, layers: Iterable[Layer], options: Options) -> Self:
        return cls(HttpService(api, url, options), layers)

    async def call(self, request: Request) -> EventStream:
        """Make the call, and return once the first event is in hand."""
        expect(Request, request, "The request")
        return await self._calls.call(self._chain, request, *self._where)

    def stream(self, request: Request) -> PendingStream:
        """The answer as it arrives. Use it in `async with`, or await it."""
        return PendingStream(partial(self.call, request))

    async def complete(self, request: Request) -> Completion:
        """The whole answer. By default it is streamed all the same, so every deadline applies."""
        expect(Request, request, "The request")
        if (call := Call.of(request)) is None:
            call = Call(request.model, streamed=False)
            request = call.mark(request)
        async with await self.call(request) as stream:
            return await stream.completion()

    async def parse(self, request: Request, into: type[T], *, retries: int = 2) -> T:
        """The answer as a dataclass, TypedDict, msgspec or pydantic type.

        It sets `response_format`, unless the request has one. If an answer does not fit, it shows
        the model the error and asks again, in a new call. It raises `InvalidDataError` after
        `retries`, or at once if the answer did not finish with `stop`.
        """

        # In a tuple, since `run` takes None to mean that the client was closed.
        async def work() -> tuple[T]:
            return (await parse(self.complete, request, into, retries),)

        return (await self._calls.run(work))[0]

    async def embed(
        self,
        model: str,
        texts: Iterable[str],
        *,
        dimensions: int | None = None,
        context: Mapping[str, Any] | None = None,
    ) -> Embeddings:
        """A vector for each text. A long list goes in batches, one after another.

        Each batch passes through the layers as a `Request` whose `operation` is "embeddings".
        """
        work = partial(embed, self.complete, self._batch_size, model, texts, dimensions, context)
        return await self._calls.run(work)

    def _batch_size(self, model: str) -> int:
        if isinstance(self._service, Client):
            return self._service._batch_size(model)
        with suppress(UnsupportedError):  # A layer may yet change the model, or answer by itself.
            if isinstance(self._service, HttpService):
                return self._service.batch_size(model)
        return USUAL_BATCH

    @handles_credentials
    async def models(self, *, headers: Mapping[str, str] | None = None) -> list[Model]:
        """The models that the server offers, from all pages. This passes through no layer."""
        return await self._calls.run(partial(self._list_models, headers))

    def snapshot(self) -> Snapshot:
        """The stack's present state as JSON-ready data: a list of mappings, outermost first.

        Each has the name of a layer or the service under "layer", and whatever that object's own
        `snapshot()` method returns, such as a breaker's "state" or a queue's "waiting".
        """
        return self._chain.snapshot()

    def with_layers(self, *layers: Layer) -> "Client":
        """A cheap new client with these layers outside the present ones. It shares connections."""
        return Client(self, layers)

    @handles_credentials
    def with_settings(self, **fields: Unpack[RequestFields]) -> "Client":
        """A cheap new client that replaces these fields of every request, outside all its layers.

        For example, `with_settings(model="gpt-5", seed=None)` suits another vendor's fallback.
        """
        return self.with_layers(_settings(fields))

    def blocking(self) -> BlockingClient:
        """The same calls without `await`, on one background loop that starts at first use."""
        return BlockingClient(self.with_layers(), self._background)

    async def aclose(self, grace: Duration | None = None) -> None:
        """End the open calls, wait for their cleanup, and close what this client opened.

        With `grace`, new calls are refused at once and the open ones get that long to finish.
        """
        seconds = 0 if grace is None else optional_seconds(grace, "grace", zero=True)
        try:
            await self._calls.drain(seconds)
        finally:
            await self._calls.aclose()
            if isinstance(self._service, HttpService):  # Only a client's constructors make one.
                await self._service.aclose()
            if not isinstance(self._service, Client) and self._background.running:
                self._background.users.clear()
                await Threads(1).run(self._background.stop)

    async def _list_models(self, headers: Mapping[str, str] | None) -> list[Model]:
        models = getattr(self._service, "models", None)
        if not inspect.iscoroutinefunction(models):
            raise UnsupportedError(
                "Only a model server, a Router or a Balance can list models.", sent=False
            )
        return list(await models(headers=headers))

    def _links(self) -> list[str]:
        inner = self._service
        rest = inner._links() if isinstance(inner, Client) else [_name(inner)]
        return [*map(_name, self._layers), *rest]

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        await self.aclose()

    if not TYPE_CHECKING:  # So that a type checker still flags the mistake.

        def __enter__(self, *exc_info: object) -> NoReturn:
            raise TypeError("Use `async with client`, or `with client.blocking()`.")

        __exit__ = __enter__

    def __repr__(self) -> str:
        return f"Client({' -> '.join(self._links())})"


def _settings(fields: Mapping[str, Any]) -> Layer:
    known = [name for name in Request.__dataclass_fields__ if not name.startswith("_")]
    if unknown := fields.keys() - known:
        raise ConfigError(f"A request has no field {min(unknown)!r}. It has: {', '.join(known)}.")
    checked = Request("any").replace(**fields)
    values = {name: getattr(checked, name) for name in fields}

    async def apply(request: Request, inner: Service) -> EventStream:
        return await inner.call(request._with_checked(**values))

    apply.__name__ = f"with_settings({', '.join(fields)})"
    return layer(apply)


def _checked(layers: Iterable[Layer]) -> tuple[Layer, ...]:
    if not isinstance(layers, Iterable):
        raise ConfigError("layers must be a list, as in layers=[Retry()] or layers=standard().")
    kept = tuple(layers)
    for each in kept:
        if isinstance(each, type) or not callable(getattr(each, "wrap", None)):
            raise ConfigError(
                f"{getattr(each, '__name__', type(each).__name__)} is not a layer. Call a class, "
                "as in Retry(); unpack a list, as in *standard(); put @svir.layer on a function."
            )
    return kept


def _name(link: object) -> str:
    """Describe a layer or a service. A user's is shown by name, since its repr may hold a key."""
    own = type(link).__module__.startswith("svir.") and type(link).__repr__ is not object.__repr__
    return repr(link) if own else type(link).__name__
