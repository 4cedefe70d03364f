"""The service at the bottom of a client: it speaks one wire API to one server."""

import asyncio
import json
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial

from svir.core.call.scope import current_attempt, current_route
from svir.core.errors import BadRequestError, Error, ResponseLimitError
from svir.core.model.completion import Completion, Usage
from svir.core.model.embeddings import batches, check_numbers, check_vectors, joined, texts_of
from svir.core.model.headers import Headers
from svir.core.model.listing import Model
from svir.core.model.request import Request
from svir.core.model.stored import encode
from svir.core.model.values import EMPTY
from svir.core.outcome import Response
from svir.core.runtime.clock import timeout
from svir.core.runtime.per_loop import PerLoop
from svir.core.runtime.threads import revive_default_executor
from svir.core.runtime.tracebacks import handles_credentials
from svir.core.stream.event_stream import EventStream, start_stream
from svir.core.stream.sink import Sink
from svir.core.transport import exchange
from svir.core.transport.aws import Signer
from svir.core.transport.body import read_up_to
from svir.core.transport.credentials import has_credential
from svir.core.transport.engines.interface import RawResponse
from svir.core.transport.exchange import IdleTimer
from svir.core.transport.files import with_attachments_loaded
from svir.core.transport.lessons import Lessons
from svir.core.transport.options import Options, resolve_options
from svir.core.transport.weight import needs_a_thread
from svir.core.wire.encode.api import Api, Outgoing
from svir.core.wire.encode.embedder import Embedder
from svir.core.wire.encode.fit.fitting import Fitting
from svir.core.wire.encode.negotiation import Negotiation
from svir.core.wire.encode.repairs import Repair
from svir.core.wire.read.builder import CompletionBuilder
from svir.core.wire.read.emulation import Emulation
from svir.core.wire.read.listings import Listing
from svir.core.wire.read.reader import not_this_api, response_too_large

_MOST_PAGES = 1000
_JSON = "application/json"

_Read = Callable[[RawResponse, Response, IdleTimer], Awaitable[Completion]]


class _Vectors:
    """The batches of one attempt that have been answered, which are what it is charged for."""

    tokens_received, extra, natives = 0, EMPTY, ()

    def __init__(self) -> None:
        self.answers: list[Completion] = []
        self.is_whole = False

    @property
    def usage(self) -> Usage | None:
        return joined(self.answers).usage if self.answers else None

    @property
    def model(self) -> str | None:
        return self.answers[0].model if self.answers else None


class HttpService:
    def __init__(
        self, api: Api, url: str | None, options: Options, signer: Signer | None = None
    ) -> None:
        self._api, self._signer = api, signer
        self._settings = settings = resolve_options(api, url, options, signs=signer is not None)
        self._engines = PerLoop(settings.make_engine)
        self._lessons = Lessons()
        self.endpoint = settings.endpoint.base + api.path
        self.provider = settings.endpoint.target.provider

    def __repr__(self) -> str:
        return self.endpoint

    async def aclose(self) -> None:
        await self._engines.aclose()

    async def call(self, request: Request) -> EventStream:
        """After a 400 that says what the model does not take, repair the request and try again."""
        is_heavy = request.operation == "chat" and needs_a_thread(request)
        route = None if self._settings.always_stream else current_route()
        write = partial(self._write, request, is_heavy, route is not None and not route.streamed)
        negotiation = Negotiation(write, self._lessons.of(request.model))
        while True:
            if attempt := current_attempt():
                attempt.preparing()
            try:
                stream = await start_stream(partial(self._exchange, request, negotiation, is_heavy))
            except Error as error:
                error.sent = error.sent or negotiation.has_repaired
                if not negotiation.may_repair(error):
                    raise
                if attempt:
                    attempt.preparing()
                if not await asyncio.to_thread(negotiation.repair, error):
                    raise
            else:
                if lessons := negotiation.end():
                    self._lessons.add(request.model, lessons)
                return stream

    @handles_credentials
    async def _exchange(
        self, request: Request, negotiation: Negotiation, is_heavy: bool, sink: Sink
    ) -> Completion:
        revive_default_executor(asyncio.get_running_loop())
        if request.operation == "embeddings":
            return await self._embed(request, negotiation.repairs, sink)

        async def read(reply: RawResponse, response: Response, idle: IdleTimer) -> Completion:
            builder = self._builder(sink, emulation)
            sink.describe(response, lambda: builder.usage)
            if attempt := current_attempt():
                attempt.accepted(builder)
            return await exchange.read_answer(reply, self._api.reader(builder), sink, idle)

        try:
            if is_heavy:
                outgoing, body = await asyncio.to_thread(negotiation.encoded)
            else:
                outgoing, body = negotiation.encoded()
        except Error as error:
            self._describe(error, self.endpoint, {}, None)
            raise
        outgoing.note_what_was_dropped()
        path, headers, emulation = outgoing.path, outgoing.headers, outgoing.fitting.emulation
        if not outgoing.fitting.streams:
            headers = {**headers, "accept": _JSON}
            if attempt := current_attempt():
                attempt.asks_for_a_whole_answer()
        del outgoing
        return await self._post(path, headers, body, request, sink, read)

    async def _embed(self, request: Request, repairs: Sequence[Repair], sink: Sink) -> Completion:
        """A service around this one may not know how many texts fit, so it splits them too."""
        embedder, vectors = self._embedder(request.model), _Vectors()
        limit, texts = self._settings.limits.response_bytes, texts_of(request)

        async def read(reply: RawResponse, response: Response, idle: IdleTimer) -> Completion:
            sink.describe(response, lambda: vectors.usage)
            if attempt := current_attempt():
                attempt.accepted(vectors)
            done = embedder.read(await exchange.read_whole(reply, limit, idle), reply.headers)
            vectors.answers.append(done)
            check_vectors(done.vectors, len(batch), request.dimensions)
            check_numbers(done.vectors)
            return done

        profile = self._api.profile(self._settings.endpoint.target, request.model, repairs)
        for batch in batches(texts, embedder.most, embedder.most_bytes):
            body = encode(embedder.body(request, batch, profile))
            await self._post(embedder.path, {"accept": _JSON}, body, request, sink, read)
        vectors.is_whole = True
        return joined(vectors.answers)

    def batch_size(self, model: str) -> int:
        return self._embedder(model).most

    def _embedder(self, model: str) -> Embedder:
        return self._api.embedder(model, self._settings.endpoint.target)

    async def _post(
        self,
        path: str,
        own: Mapping[str, str | None],
        body: bytes,
        request: Request,
        sink: Sink,
        read: _Read,
    ) -> Completion:
        settings = self._settings
        endpoint, _, query = self._api.url(settings.endpoint.base, path).partition("?")
        url, headers, secrets = settings.endpoint.with_query(endpoint, query), {}, list[str]()
        reply = idle = None
        try:
            headers = settings.credentials.headers_with(request.headers)
            for name, value in own.items():
                if value is None:
                    headers.pop(name, None)
                else:
                    headers[name] = value
            engine = await self._engines.get()
            secrets = await self._sign("POST", url, headers, body)
            idle = IdleTimer(settings.idle_timeout, partial(self._fail, sink))
            if attempt := current_attempt():
                attempt.sending()
            async with engine.send("POST", url, headers, body) as reply:
                await exchange.raise_for_status(reply, idle, body)
                return await read(reply, self._response(reply, endpoint), idle)
        except Error as error:
            self._describe(error, endpoint, headers, reply, secrets)
            raise
        finally:
            if idle is not None:
                idle.cancel()

    async def _sign(self, method: str, url: str, headers: dict[str, str], body: bytes) -> list[str]:
        """Returns the secrets that an error must not quote. A request's own credential wins."""
        if self._signer is None or "authorization" in headers:
            return []
        added, secrets = await self._signer.sign(method, url, headers, body)
        headers |= added
        return secrets

    def _write(
        self, request: Request, is_heavy: bool, whole: bool, repairs: Sequence[Repair]
    ) -> Outgoing:
        api, target = self._api, self._settings.endpoint.target
        if request.operation == "embeddings":  # All its batches in one, to try a repair on.
            embedder, profile = (
                self._embedder(request.model),
                api.profile(target, request.model, repairs),
            )
            body = embedder.body(request, texts_of(request), profile)
            return Outgoing(body, embedder.path, {}, Fitting(request, api.name, target, profile))
        if is_heavy:
            request = with_attachments_loaded(request, self._settings.limits.attachment_bytes)
        return api.encode(request, target, repairs, whole=whole)

    def _builder(self, sink: Sink, emulation: Emulation) -> CompletionBuilder:
        return CompletionBuilder(
            sink.push,
            api=self._api.name,
            provider=self.provider,
            think=self._settings.think,
            limits=self._settings.limits,
            emulation=emulation,
        )

    def _response(self, reply: RawResponse, endpoint: str) -> Response:
        return Response(
            status=reply.status,
            headers=Headers(reply.headers),
            request_id=exchange.request_id(reply),
            endpoint=endpoint,
            provider=self.provider,
        )

    def _fail(self, sink: Sink, error: Error) -> None:
        error.endpoint, error.provider = self.endpoint, self.provider
        sink.fail(error)

    def _describe(
        self,
        error: Error,
        endpoint: str,
        sent: Mapping[str, str],
        reply: RawResponse | None,
        secrets: Sequence[str] = (),
    ) -> None:
        error.endpoint, error.provider = endpoint, self.provider
        if reply is not None:
            error.request_id = exchange.request_id(reply)
            if (hint := reply.headers.get("x-should-retry", "").lower()) in ("true", "false"):
                error.retryable = hint == "true"
        if self._signer is not None:
            self._signer.hear_of(error, secrets)
        on_the_wire = reply.request_headers if reply else {}
        self._settings.credentials.scrub(error, [*sent.values(), *secrets], on_the_wire)
        if reply is not None and error.status is not None:
            error.response = replace(self._response(reply, endpoint), request_id=error.request_id)
        if isinstance(error, BadRequestError) and (advice := self._api.advice(error)):
            error.args = (f"{error.args[0]} {advice}",)
        elif error.status == 401 and not has_credential({**sent, **on_the_wire}):
            error.args = (
                "The server wants a credential, and no key was sent (HTTP 401). Pass api_key=, or "
                f"give no URL and set {self._api.key_variables[0]}.",
            )

    @handles_credentials
    async def models(self, *, headers: Mapping[str, str] | None) -> list[Model]:
        revive_default_executor(asyncio.get_running_loop())
        sent = self._settings.credentials.headers_with(Headers().merged(headers or {}))
        sent["accept"] = _JSON
        models: dict[str, Model] = {}
        endpoint = self._settings.endpoint
        for listing in self._api.listings(endpoint.base, endpoint.target):
            query: str | None = ""
            for _ in range(_MOST_PAGES):
                known = len(models)
                page, query = await self._page_of_models(
                    listing, query or "", dict(listing.headers) | sent
                )
                models |= {model.id: model for model in page}
                if query is None or len(models) == known:
                    break
            else:
                raise ResponseLimitError(f"The list of models has more than {_MOST_PAGES} pages.")
        return list(models.values())

    async def _page_of_models(
        self, listing: Listing, query: str, headers: dict[str, str]
    ) -> tuple[list[Model], str | None]:
        settings, body, reply, secrets = self._settings, bytearray(), None, list[str]()
        url = settings.endpoint.with_query(listing.url, query)
        limit = settings.limits.response_bytes
        try:
            try:
                engine = await self._engines.get()
                secrets = await self._sign("GET", url, headers, b"")
                async with (
                    timeout(settings.idle_timeout),
                    engine.send("GET", url, headers, None) as reply,
                ):
                    await exchange.raise_for_status(reply)
                    await read_up_to(reply, limit, body)
                if len(body) > limit:
                    raise response_too_large(limit)
                return listing.read(json.loads(body))
            except TimeoutError:
                raise exchange.went_idle(settings.idle_timeout or 0) from None
            except (ValueError, RecursionError):
                raise not_this_api("not JSON") from None
        except Error as error:
            self._describe(error, listing.url, headers, reply, secrets)
            raise
