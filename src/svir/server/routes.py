"""The gateway's routes, as one table. A new route is a row here and a function in `endpoints/`."""

import re
from collections.abc import Awaitable, Callable, Container
from dataclasses import KW_ONLY, dataclass
from functools import cached_property, partial

from svir.core.wire.apis.registry import SERVED
from svir.core.wire.serve.writer import Failure
from svir.server.endpoints import answers, embeddings, gemini, models, probes, responses
from svir.server.exchange import Exchange
from svir.server.refusals import Refusal, refusal

Endpoint = Callable[[Exchange], Awaitable[None]]

_MOST_SEGMENTS = 32
_VERSION = re.compile(r"/v1(beta)?(?=/)")


@dataclass(frozen=True)
class Route:
    """One row of the table.

    Attributes:
        pattern: The path, without a version. A `{name}` captures anything, slashes included.
        api: The API of its bodies and errors, or None for that of whoever is calling.
        only_for: The row applies only to callers of this API. Put it before any general one.
    """

    method: str
    pattern: str
    endpoint: Endpoint
    api: str | None = None
    _: KW_ONLY
    needs_key: bool = True
    only_for: str | None = None

    @cached_property
    def regex(self) -> re.Pattern[str]:
        # If `.` stopped at a line break, a path with one could make two captures quadratic.
        pattern = re.sub(r"\\{(\w+)\\}", r"(?P<\1>.+)", re.escape(self.pattern))
        return re.compile(pattern, re.DOTALL)


ROUTES = (
    Route("POST", "/chat/completions", answers.answer, "chat"),
    Route("POST", "/messages", answers.answer, "messages"),
    Route("POST", "/messages/count_tokens", answers.count_tokens, "messages"),
    Route("POST", "/responses", responses.answer, "responses"),
    Route("POST", "/responses/input_tokens", responses.count_tokens, "responses"),
    Route("POST", "/embeddings", embeddings.embed, "chat"),
    Route("POST", "/models/{model}:generateContent", gemini.generate, "gemini"),
    Route("POST", "/models/{model}:streamGenerateContent", gemini.stream, "gemini"),
    Route("POST", "/models/{model}:countTokens", gemini.count_tokens, "gemini"),
    Route("POST", "/models/{model}:embedContent", gemini.embed_one, "gemini"),
    Route("POST", "/models/{model}:batchEmbedContents", gemini.embed_batch, "gemini"),
    Route("POST", "/models/{model}:{method}", gemini.unknown_method, only_for="gemini"),
    Route("GET", "/models", gemini.list_models, only_for="gemini"),
    Route("GET", "/models/{model}", gemini.show_model, only_for="gemini"),
    Route("GET", "/models", models.list_models),
    Route("GET", "/models/{model}", models.show_model),
    Route("GET", "/health", probes.health, needs_key=False),
    Route("HEAD", "/health", probes.health, needs_key=False),
    Route("GET", "/ready", probes.ready, needs_key=False),
    Route("HEAD", "/ready", probes.ready, needs_key=False),
)


def find_route(exchange: Exchange) -> Route:
    """Return the row for a request, or one that refuses it. Sets its `served` and `parameters`."""
    callers = _api_of(exchange.headers)
    path = _without_version(exchange.path)
    others: list[Route] = []
    for route in ROUTES:
        if route.only_for in (None, callers) and (match := route.regex.fullmatch(path)):
            if route.method == exchange.method:
                exchange.served = SERVED[route.api or callers]
                exchange.parameters = match.groupdict()
                return route
            others.append(route)
    exchange.served = SERVED[(others and others[0].api) or callers]
    return Route(exchange.method, "", partial(_refuse, sorted({each.method for each in others})))


def route_within(method: str, path: str) -> str:
    """Cut a base URL's own path off the front of a path, for a client that may have any base."""
    starts = [match.start() for match in re.finditer("/", path)]
    for rows in ([each for each in ROUTES if each.method == method], ROUTES):
        for start in starts[:_MOST_SEGMENTS]:
            if any(each.regex.fullmatch(path[start:].rstrip("/")) for each in rows):
                return path[start:]
    return path


def _api_of(headers: Container[bytes]) -> str:
    """Tell the APIs apart on a path that they share, by a header that each one's SDKs send."""
    if b"x-goog-api-key" in headers:
        return "gemini"
    return "messages" if b"anthropic-version" in headers else "chat"


def _without_version(path: str) -> str:
    path = "/" + path.strip("/")
    if version := _VERSION.match(path):
        return "/" + path[version.end() :].lstrip("/")
    return path


async def _refuse(methods: list[str], exchange: Exchange) -> None:
    message = f"This gateway does not serve {exchange.method[:20]} {exchange.path[:100]!a}."
    if not methods:
        raise refusal(404, message, "unknown_route")
    failure = Failure(status=405, message=message, code="method_not_allowed")
    raise Refusal(failure, headers={"allow": ", ".join(methods)})
