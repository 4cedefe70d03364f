"""A company's whole policy, in front of every team's own SDK. `scripts/gateway` runs it.

    uvicorn examples.gateway:app --workers 4

SVIR_URL names the replicas of the model SVIR_MODEL, with commas between. TEAM_KEYS is JSON from
each key to its team. Claude is the fallback once ANTHROPIC_API_KEY is set.
"""

import json
import os

from svir import Client, Request, layers
from svir.server import Gateway


def team(request: Request) -> str:
    return request.context["team"]


def per_server() -> dict:
    stall = layers.Timeout(first_token=120, silence=60)
    own = [layers.CircuitBreaker(), layers.AdaptiveLimit(max_wait=10), stall]
    return {"engine": "aiohttp", "layers": own}


urls, key = os.environ["SVIR_URL"].split(","), os.getenv("SVIR_API_KEY")
replicas = [Client.openai(url, api_key=key, **per_server()) for url in urls]
pool = Client(layers.Balance(replicas), [layers.Retry()])
routes = {"smart": pool.with_settings(model=os.environ["SVIR_MODEL"])}
routes["embed"] = pool.with_settings(model=os.getenv("SVIR_EMBEDDING_MODEL", "all-minilm"))
if os.getenv("ANTHROPIC_API_KEY"):
    routes["claude-*"] = claude = Client.anthropic(**per_server()).with_layers(layers.Retry())
    fallback = layers.Fallback(claude, model="claude-sonnet-4-6")
    routes["smart"] = routes["smart"].with_layers(fallback)

own_gpus, claudes = layers.Price(0.5, 1.5), layers.Price(3, 15, cache_read=0.3, cache_write=3.75)
prices = layers.Prices({"smart": own_gpus, "embed": own_gpus, "claude-sonnet-4-6": claudes})
spending = layers.SqliteStore(os.getenv("SPENDING_FILE", "spending.db"))
policy = [
    layers.Tracing(labels=lambda request: request.context, prices=prices),
    layers.Logging(labels=lambda request: request.context, prices=prices),
    layers.Timeout(total=1800),
    layers.RateLimit(requests=600, tokens=2_000_000, key=team, max_wait=5),
    layers.ConcurrencyLimit(50, queue=100, key=team),
    layers.SpendLimit(500, per="month", key=team, prices=prices, store=spending),
]
teams = {key: {"team": name} for key, name in json.loads(os.environ["TEAM_KEYS"]).items()}
app = Gateway(Client(layers.Router(routes), policy), authenticate=teams)
