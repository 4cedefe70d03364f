"""Who may call: the holder of a key in `keys.json`, or of a token from the company's issuer."""

from collections.abc import Mapping
from fnmatch import fnmatchcase
from hashlib import sha256
from typing import TYPE_CHECKING, Annotated

import msgspec
from structlog.contextvars import bind_contextvars, clear_contextvars

from svir import RejectedError

from .budgets import Team
from .settings import WatchedFile

if TYPE_CHECKING:
    from .oidc import Issuer


class Key(msgspec.Struct, forbid_unknown_fields=True):
    """An entry of `keys.json`, under the name of the person or the service that holds the key."""

    team: Annotated[str, msgspec.Meta(min_length=1)]
    sha256: Annotated[str, msgspec.Meta(pattern=r"^[0-9a-fA-F]{64}\Z")]


def digest_of(key: str) -> str:
    """Hash a key. Keys are 256 random bits, so unlike passwords they need no salt or slow hash."""
    return sha256(key.encode()).hexdigest()


class Callers:
    """Turns a key or a token into a context, which has the caller's team and user.

    The context holds nothing else. History is found by the context, so a budget or a token's expiry
    in it would lose the caller's conversations whenever that changed.
    """

    def __init__(self, teams: WatchedFile[Team], issuer: "Issuer | None" = None) -> None:
        self._teams, self._issuer = teams, issuer
        self.keys = WatchedFile("keys.json", Key, self._index)

    async def authenticate(self, key: str, headers: Mapping[str, str]) -> dict[str, str] | None:
        clear_contextvars()
        context = self._contexts.get(digest_of(key)) if key else None
        if context is None and self._issuer is not None and key.count(".") == 2:
            context = await self._issuer.context_of(key)
        if context is None:
            return None
        bind_contextvars(**context)  # So that the gateway's own refusals name the caller too.
        if context["team"] not in self._teams.entries:
            raise RejectedError(f"The team {context['team']!r} has no budget.", reason="no_budget")
        return context

    async def may_use(self, context: Mapping[str, str], model: str) -> bool:
        team = self._teams.entries.get(context["team"])
        return team is not None and any(fnmatchcase(model, pattern) for pattern in team.models)

    def _index(self, keys: dict[str, Key]) -> None:
        contexts: dict[str, dict[str, str]] = {}
        for name, key in keys.items():
            if other := contexts.get(key.sha256.lower()):
                raise ValueError(f"key:{name} has the same hash as {other['user']}.")
            contexts[key.sha256.lower()] = {"team": key.team, "user": f"key:{name}"}
        self._contexts = contexts
