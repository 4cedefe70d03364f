"""One service made of several, chosen by the model's name."""

from collections.abc import Mapping

from svir import Client, ConfigError, EventStream, Model, RejectedError, Request, Service
from svir.layers._helpers import trim
from svir.layers._helpers.settings import as_client


class Router:
    """A service that sends each request to the route for its model, which it leaves unchanged.

    A route is an exact name, or a prefix that ends in `*`. An exact name wins, and then the longest
    prefix. A model with no route is `rejected` with the reason "no_route". For an alias, route to
    `client.with_settings(model=…)`.
    """

    def __init__(self, routes: Mapping[str, Service]) -> None:
        if not isinstance(routes, Mapping) or not routes:
            raise ConfigError('Router needs at least one route, as in Router({"gpt-*": client}).')
        self._exact: dict[str, Client] = {}
        prefixes: dict[str, Client] = {}
        for route, service in routes.items():
            name = trim(route) if isinstance(route, str) else ""
            if not name or "*" in name[:-1]:
                raise ConfigError(
                    f"A route is a model's name, or a prefix with one * at its end, not {route!r}."
                )
            table = prefixes if name.endswith("*") else self._exact
            if name.removesuffix("*") in table:
                raise ConfigError(f"The route {name!r} is given twice.")
            table[name.removesuffix("*")] = as_client(service, "Router")
        self._prefixes = sorted(prefixes.items(), key=lambda route: -len(route[0]))

    async def call(self, request: Request) -> EventStream:
        matches = (each for prefix, each in self._prefixes if request.model.startswith(prefix))
        if service := self._exact.get(request.model) or next(matches, None):
            return await service.call(request)
        raise RejectedError(
            f"There is no route for the model {request.model[:100]!r}. Check its name.",
            reason="no_route",
        )

    async def models(self, *, headers: Mapping[str, str] | None = None) -> list[Model]:
        """The exact names, which is what `client.models()` lists."""
        return [Model(id=name) for name in self._exact]

    def __repr__(self) -> str:
        return f"Router({', '.join([*self._exact, *(f'{each}*' for each, _ in self._prefixes)])})"
