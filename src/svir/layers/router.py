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
        self._table = _RouteTable(routes)

    def update(self, routes: Mapping[str, Service]) -> None:
        """Replace all the routes. Open streams finish where they are, and nothing is closed.

        A bad argument raises `ConfigError` and changes nothing.
        """
        self._table = _RouteTable(routes)  # One assignment, so no thread sees half of a change.

    async def call(self, request: Request) -> EventStream:
        if client := self._table.find(request.model):
            return await client.call(request)
        raise RejectedError(
            f"There is no route for the model {request.model[:100]!r}. Check its name.",
            reason="no_route",
        )

    async def models(self, *, headers: Mapping[str, str] | None = None) -> list[Model]:
        """List the exact names, for `client.models()`."""
        return [Model(id=name) for name in self._table.clients if not name.endswith("*")]

    def snapshot(self) -> dict[str, object]:
        """Return `routes`, which maps each route's name to the snapshot of its client."""
        return {"routes": {name: client.snapshot() for name, client in self._table.clients.items()}}

    def __repr__(self) -> str:
        return f"Router({', '.join(self._table.names_by_precedence())})"


class _RouteTable:
    """A checked set of routes, which never changes."""

    def __init__(self, routes: Mapping[str, Service]) -> None:
        if not isinstance(routes, Mapping) or not routes:
            raise ConfigError('Router needs at least one route, as in Router({"gpt-*": client}).')
        self.clients: dict[str, Client] = {}
        for route, service in routes.items():
            name = trim(route) if isinstance(route, str) else ""
            if not name or "*" in name[:-1]:
                raise ConfigError(
                    f"A route is a model's name, or a prefix with one * at its end, not {route!r}."
                )
            if name in self.clients:
                raise ConfigError(f"The route {name!r} is given twice.")
            self.clients[name] = as_client(service, "Router")
        self._exact = {name: each for name, each in self.clients.items() if name[-1] != "*"}
        prefixes = (name[:-1] for name in self.clients if name not in self._exact)
        self._prefixes = sorted(prefixes, key=len, reverse=True)

    def find(self, model: str) -> Client | None:
        matches = (self.clients[f"{each}*"] for each in self._prefixes if model.startswith(each))
        return self._exact.get(model) or next(matches, None)

    def names_by_precedence(self) -> list[str]:
        return [*self._exact, *(f"{prefix}*" for prefix in self._prefixes)]
