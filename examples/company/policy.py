"""The layers that every call passes, from the outside in, and the models behind them."""

from svir import Client, Layer, Request, Service, layers

from .audit import audit
from .budgets import PRICES, Budgets, likely_output, team_of
from .settings import required, setting

LONGEST_CALL = 1800


def per_server() -> list[Layer]:
    """Make new layers for one server, since each of these learns about its own."""
    return [
        # Balance has a pause of its own, which a long cooldown would make it repeat.
        layers.CircuitBreaker(cooldown=10),
        layers.AdaptiveLimit(max_wait=10),
        # These find a hung server only because answers are streamed from it, even whole ones.
        layers.Timeout(first_token=120, silence=60),
    ]


def connect_to_replica(url: str) -> Client:
    key = setting("SVIR_API_KEY") or None
    return Client.openai(url, api_key=key, engine="aiohttp", layers=per_server())


def connect_to_claude() -> Client:
    return Client.anthropic(engine="aiohttp", layers=[*retrying(), *per_server()])


def retrying() -> list[Layer]:
    """Repeat a failed attempt. Buffer extends that to a break in an answer that is taken whole."""
    return [layers.Retry(budget=layers.RetryBudget()), layers.Buffer()]


def likely_tokens(request: Request) -> int:
    return request.estimate_tokens(text_only=True) + likely_output(request)


def make_stack(budgets: Budgets, replicas: Service, claude: Client | None) -> Client:
    # When the GPUs are busy, a free slot goes to the team that has had the least of them.
    fair_shares = layers.FairQueue(
        int(setting("GPU_SLOTS", "64")),
        key=team_of,
        weight=lambda request: budgets.entry_for(request).weight,
        queue=500,
        max_wait=120,
    )
    pool = Client(replicas, [fair_shares, *retrying()])
    routes = {
        "smart": pool.with_settings(model=required("SVIR_MODEL")),
        "embed": pool.with_settings(model=setting("SVIR_EMBEDDING_MODEL", "all-minilm")),
    }
    if claude is not None:
        fallback = layers.Fallback(claude, model="claude-sonnet-4-6")
        routes |= {"smart": routes["smart"].with_layers(fallback), "claude-*": claude}

    policy = [
        # Each label is a time series, so metrics get the team, and only the log gets the user.
        layers.Tracing(labels=lambda request: {"team": team_of(request)}, prices=PRICES),
        layers.Logging(labels=lambda request: request.context, prices=PRICES),
        layers.Timeout(total=LONGEST_CALL),
        layers.RateLimit(
            requests=1200,
            tokens=20_000_000,
            key=team_of,
            estimate=likely_tokens,
            # SQLite holds no rates, so without Valkey each worker counts its own.
            store=budgets.store if isinstance(budgets.store, layers.RedisStore) else None,
            max_wait=4,
            headers=True,
        ),
        # The budget reserves only a likely cost, so this bounds how far a team can overshoot it.
        layers.ConcurrencyLimit(50, queue=100, key=team_of),
        budgets.limit,
        audit,
    ]
    return Client(layers.Router(routes), policy)
