"""An ASGI app that serves a stack over the wire APIs."""

from collections.abc import Awaitable, Callable, Iterable
from typing import TYPE_CHECKING, NoReturn

from svir import Client, Service
from svir.core.model.values import expect_positive
from svir.core.reply_headers import reply_headers
from svir.core.runtime.settings import Duration, optional_seconds
from svir.core.runtime.tracebacks import handles_credentials
from svir.server.asgi import AsgiMessage, CallerLeft, Receive, Send
from svir.server.bodies import Room
from svir.server.exchange import Exchange, Setup, join_the_call
from svir.server.history import History
from svir.server.hooks import Hook
from svir.server.keys import Authenticate, Context, Keys
from svir.server.policy import Policy
from svir.server.routes import find_route

if TYPE_CHECKING:
    from svir.layers import KeyValueStore

_MIB = 1024 * 1024
_GRACE_SECONDS = 30


class Gateway:
    """Serves Chat Completions, Responses, Messages and Gemini's API from any service.

    Args:
        authenticate: A mapping from key to context, or `authenticate(key, headers)`, plain or
            async, that returns a context or None. The context becomes `request.context`.
            None lets everyone in.
        allow: More fields and native types that callers may pass on, by name.
        max_body: The largest body, in bytes.
        keep_alive: A stream that is silent for so long gets a keep-alive.
        history: A store for conversations, which lets Responses callers use `previous_response_id`.
        ready: `ready()`, plain or async, decides whether `GET ready` is a 200 or a 503.
        may_use: `may_use(context, model)`, plain or async, says whether a caller may see and call
            a model.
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
        history: "KeyValueStore | None" = None,
        ready: Callable[[], object | Awaitable[object]] | None = None,
        may_use: Callable[[Context, str], object | Awaitable[object]] | None = None,
    ) -> None:
        expect_positive(max_body, "max_body")
        self._client = service if isinstance(service, Client) else Client(service)
        self._keys = Keys(authenticate)
        self._setup = Setup(
            client=self._client.with_layers(join_the_call),
            policy=Policy(allow),
            room=Room(max_body),
            keep_alive=optional_seconds(keep_alive, "keep_alive"),
            history=None if history is None else History(history),
            ready=None if ready is None else Hook(ready, "ready"),
            may_use=None if may_use is None else Hook(may_use, "may_use"),
        )

    async def __call__(self, scope: AsgiMessage, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            await self._lifespan(receive, send)
        elif scope["type"] == "websocket":
            await send({"type": "websocket.close"})
        else:
            exchange = Exchange(self._setup, scope, receive, send)
            token = reply_headers.set(exchange.reply.headers)
            try:
                await self._serve(exchange)
            except CallerLeft:
                pass
            finally:
                reply_headers.reset(token)
                exchange.close()

    async def _lifespan(self, receive: Receive, send: Send) -> None:
        while (await receive())["type"] == "lifespan.startup":
            await send({"type": "lifespan.startup.complete"})
        await self._client.aclose(grace=_GRACE_SECONDS)
        await send({"type": "lifespan.shutdown.complete"})

    async def _serve(self, exchange: Exchange) -> None:
        route = find_route(exchange)
        try:
            if route.needs_key:
                exchange.context = await self._keys.context_of(exchange.headers)
            await route.endpoint(exchange)
        except CallerLeft:
            raise
        except Exception as error:
            await exchange.refuse(error)

    def __reduce__(self) -> NoReturn:
        raise TypeError("A Gateway cannot be pickled. Make one in each process.")

    def __repr__(self) -> str:
        return f"Gateway({self._client!r})"
