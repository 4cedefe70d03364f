"""The settings of a connection to a server, checked when the client is made."""

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING, Literal, Protocol, TypedDict, get_args

from svir.core.errors import ConfigError
from svir.core.model.headers import KEY_HEADERS, Headers
from svir.core.model.limits import Limits
from svir.core.model.values import expect
from svir.core.runtime.settings import Duration, optional_seconds, trim
from svir.core.transport.credentials import Credentials
from svir.core.transport.endpoint import Endpoint
from svir.core.transport.engines.interface import Engine
from svir.core.wire.encode.api import Api
from svir.core.wire.read.think import ThinkMode

if TYPE_CHECKING:

    class HttpClient(Protocol):
        """An `AsyncClient` of httpx or of httpx2, which may not be installed."""

        @property
        def build_request(self) -> Callable[..., object]: ...
        async def aclose(self) -> None: ...

    class HttpAuth(Protocol):
        @property
        def async_auth_flow(self) -> Callable[..., object]: ...


EngineName = Literal["httpx", "aiohttp"]

_DEFAULT_HEADERS = {
    "accept": "text/event-stream, application/json",
    "accept-encoding": "identity",  # A proxy that compresses also buffers.
    "content-type": "application/json",
    "user-agent": "svir",
}


class Options(TypedDict, total=False):
    api_key: str | None
    headers: Mapping[str, str] | None
    provider: str | None
    think: ThinkMode
    limits: Limits
    idle_timeout: Duration | None
    allow_http: bool
    http: "HttpClient | None"
    http_auth: "HttpAuth | None"
    engine: EngineName
    always_stream: bool


@dataclass(frozen=True, kw_only=True)
class Settings:
    endpoint: Endpoint
    credentials: Credentials = field(repr=False)
    make_engine: Callable[[], Engine] = field(repr=False)
    think: ThinkMode
    limits: Limits
    idle_timeout: float | None
    always_stream: bool


def resolve_options(api: Api, url: str | None, options: Options, *, signs: bool) -> Settings:
    if unknown := options.keys() - Options.__annotations__:
        raise TypeError(f"The client takes no argument named {min(unknown)!r}")
    for name in ("api_key", "provider"):
        expect(str, options.get(name), name, optional=True)
    think, limits = options.get("think", "keep"), options.get("limits", Limits())
    expect(Limits, limits, "limits")
    expect(bool, options.get("allow_http", False), "allow_http")
    expect(bool, options.get("always_stream", True), "always_stream")
    if think not in get_args(ThinkMode):
        raise ConfigError("think must be 'split', 'keep' or 'open'.")

    key, from_environment = options.get("api_key"), {}
    if url is None:  # A key in the environment is for the server in the environment, and no other.
        url = _variable(api.url_variable) or api.default_url
        key = _variable(*api.key_variables) if key is None else key
        from_environment = {
            name: value for name, each in api.header_variables.items() if (value := _variable(each))
        }
    given = Headers().merged(options.get("headers") or {})
    endpoint = Endpoint.parse(url, api, options.get("provider"), given)
    headers = Headers().merged(_DEFAULT_HEADERS | api.headers(endpoint.target) | from_environment)
    credentials = Credentials(
        endpoint,
        headers=headers.merged(given),
        key_headers=_key_headers(api, endpoint, trim(key or "")),
        signs_requests=signs or _signs_requests(options),
        allow_http=options.get("allow_http", False),
    )
    return Settings(
        endpoint=endpoint,
        credentials=credentials,
        make_engine=_engine(endpoint, options),
        think=think,
        limits=limits,
        idle_timeout=optional_seconds(options.get("idle_timeout", 300), "idle_timeout"),
        always_stream=options.get("always_stream", True),
    )


def _variable(*names: str) -> str | None:
    return next(filter(None, (trim(os.environ.get(name, "")) for name in names)), None)


def _key_headers(api: Api, endpoint: Endpoint, key: str) -> dict[str, str]:
    headers = api.key_headers(key, endpoint.target) if key else {}
    if endpoint.basic_auth is None:
        return headers
    if headers.keys() & KEY_HEADERS == {"authorization"}:
        raise ConfigError("The URL has a user name and there is also a key. Give one of them.")
    return headers | {"authorization": endpoint.basic_auth}


def _signs_requests(options: Options) -> bool:
    http = options.get("http")
    if options.get("http_auth") is not None or getattr(http, "auth", None) is not None:
        return True
    return not KEY_HEADERS.isdisjoint(getattr(http, "headers", ()))


def _engine(endpoint: Endpoint, options: Options) -> Callable[[], Engine]:
    # Each engine takes longer to import than all of svir, so only the chosen one is.
    name, http, auth = options.get("engine", "httpx"), options.get("http"), options.get("http_auth")
    if name == "httpx":
        from svir.core.transport.engines.httpx_engine import engine_for

        return engine_for(endpoint, http, auth)
    if name != "aiohttp":
        raise ConfigError("engine must be 'httpx' or 'aiohttp'.")
    if http is not None or auth is not None:
        raise ConfigError("http= and http_auth= are httpx's own, so they need engine='httpx'.")
    try:
        from svir.core.transport.engines.aiohttp_engine import Aiohttp
    except ImportError as error:
        raise ConfigError("engine='aiohttp' needs svir's `aiohttp` extra. Install it.") from error
    return partial(Aiohttp, endpoint)
