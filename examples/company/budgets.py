"""Prices, each team's monthly budget from `teams.json`, and an alert when 80% of one is spent."""

import time
from decimal import Decimal
from typing import Annotated

import httpx
import msgspec
import structlog

from svir import Charge, Request, Usage, current_route
from svir.layers import Price, Prices, RedisStore, SpendLimit, SqliteStore

from .settings import WatchedFile, folder, setting

OWN_GPUS, SONNET = Price(0.5, 1.5), Price(3, 15, cache_read=0.3, cache_write=3.75)
PRICES = Prices({"smart": OWN_GPUS, "embed": OWN_GPUS, "claude-sonnet-4-6": SONNET})
LIKELY_OUTPUT = 4000
ALERT_AT = Decimal("0.8")

log = structlog.get_logger()


class Team(msgspec.Struct, forbid_unknown_fields=True):
    """An entry of `teams.json`: dollars a month, the models allowed, and a share of busy GPUs."""

    usd: Decimal
    models: tuple[Annotated[str, msgspec.Meta(pattern=r"^\S+\Z")], ...] = ("*",)
    weight: Annotated[float, msgspec.Meta(gt=0, le=1000)] = 1

    def __post_init__(self) -> None:
        if not self.usd.is_finite() or not 0 <= self.usd <= 10**9:
            raise ValueError("usd must be from 0 to 1,000,000,000")


def team_of(request: Request) -> str:
    return request.context["team"]


def this_month() -> str:
    return time.strftime("%Y-%m", time.gmtime(time.time()))


def likely_output(request: Request) -> int:
    """Guess an answer's length. A coding agent asks for 128,000 tokens, and uses about 500."""
    most = request.max_tokens or LIKELY_OUTPUT
    return min(most, LIKELY_OUTPUT) if request.operation == "chat" else 0


def estimated_cost(request: Request, output: int) -> Decimal:
    tokens, route = request.estimate_tokens(), current_route()
    usage = Usage(input=tokens, output=output, cache_write=tokens if request.cache else None)
    where = {"provider": route.provider, "endpoint": route.endpoint}
    return PRICES.cost(Charge(model=request.model, usage=usage, estimated=True, **where))


def spending_store() -> RedisStore | SqliteStore:
    if url := setting("VALKEY_URL"):
        return RedisStore(url, prefix="company")
    return SqliteStore(setting("SPENDING_FILE") or folder() / "spending.db")


class Budgets:
    """The teams and their spending. Each call looks its budget up, so a change applies at once."""

    def __init__(self, store: RedisStore | SqliteStore) -> None:
        self.teams, self.store = WatchedFile("teams.json", Team), store
        self.limit = SpendLimit(
            lambda request: self.entry_for(request).usd,
            name="team budget",
            key=team_of,
            prices=PRICES,
            store=store,
            estimate=lambda request: estimated_cost(request, likely_output(request)),
            max_wait=10,  # Under the gateway's 15 s keep-alive, so a refusal still has its status.
            lease=float(setting("LEASE_SECONDS", "60")),
            headers=True,
        )

    def entry_for(self, request: Request) -> Team:
        """Look the team up. One that was removed while its call waited has no money."""
        return self.teams.entries.get(team_of(request)) or Team(Decimal(0))

    async def send_alerts(self, http: httpx.AsyncClient) -> None:
        """Report each team that has passed 80%, once for each month and budget.

        Only settled spending counts, since most of what running calls have reserved comes back.
        """
        for name, team in self.teams.entries.items():
            status = await self.limit.status(name)
            sent = f"alert:{this_month()}:{team.usd.normalize()}:{name}"
            is_due = status.settled > 0 and status.settled >= ALERT_AT * team.usd
            if not is_due or await self.store.get(sent):
                continue
            log.warning("budget alert", team=name, settled=str(status.settled), usd=str(team.usd))
            if url := setting("ALERT_URL"):
                text = f"{name} has spent ${status.settled:,.2f} of ${team.usd:,.2f} this month."
                reply = await http.post(url, json={"text": text})
                if not reply.is_success:  # httpx's own error would log the URL, which is a secret.
                    raise ConnectionError(f"ALERT_URL answered {reply.status_code}.")
            await self.store.put(sent, b"sent", status.resets_in)
