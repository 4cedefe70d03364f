"""Naming a Balance's services. Keys are hashed with these names, so a name decides its traffic."""

from collections import defaultdict, deque
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import count

from svir import Client, ConfigError, Service
from svir.layers._helpers import trim
from svir.layers._helpers.settings import as_client

Services = Iterable[Service] | Mapping[str, Service]


@dataclass(frozen=True, slots=True)
class Entry:
    name: str | int
    service: Service  # As it was given, to recognise it in a later list.
    client: Client

    def endpoint(self) -> str | None:
        """Return the URL of the client's server, if its innermost service has one."""
        return self.client.snapshot()[-1].get("endpoint")


def make_roster(services: Services, previous: Sequence[Entry] = ()) -> list[Entry]:
    """Check the services and name them. One that was in `previous` keeps its name in a list."""
    if isinstance(services, Mapping):
        listed, names = list(services.values()), _checked_names(services)
    else:
        listed = list(services) if isinstance(services, Iterable) else []
        names = _names_for_list(listed, previous)
    if not listed:
        raise ConfigError("Balance needs a list or a mapping of at least one service.")
    return [
        Entry(name, service, as_client(service, "Balance"))
        for name, service in zip(names, listed, strict=True)
    ]


def _checked_names(given: Iterable[object]) -> list[str | int]:
    names: dict[str, str | int] = {}
    for each in given:
        name = trim(each) if isinstance(each, str) else each
        if not isinstance(name, str | int) or name == "":
            raise ConfigError(f"A member's name is a text, such as 'gpu-1', not {name!r:.40}.")
        if str(name) in names:
            raise ConfigError(f"The member {name!r} is given twice.")
        names[str(name)] = name
    return list(names.values())


def _names_for_list(services: Sequence[Service], previous: Sequence[Entry]) -> list[str | int]:
    """Give a new service its position as a name, or the lowest free number if that is taken.

    So a service that replaces another takes over exactly its keys, and no other key moves.
    """
    old_names: defaultdict[int, deque[str | int]] = defaultdict(deque)
    for entry in previous:
        old_names[id(entry.service)].append(entry.name)
    names: dict[int, str | int] = {}
    for position, service in enumerate(services):
        if old_names[id(service)]:
            names[position] = old_names[id(service)].popleft()
    kept = set(map(str, names.values()))
    names |= {n: n for n in range(len(services)) if n not in names and str(n) not in kept}
    taken = set(map(str, names.values()))
    free = (number for number in count() if str(number) not in taken)
    return [names[n] if n in names else next(free) for n in range(len(services))]
