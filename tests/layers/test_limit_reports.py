"""What the limits tell of themselves: a rate's status, reply headers and snapshots."""

import asyncio
import json
import math

import httpx
import pytest
import redis

from svir import Client, RateLimitedError, RejectedError, Request, UnsupportedError
from svir.layers import AdaptiveLimit, RateLimit, RedisStore, Retry
from svir.server import Gateway
from svir.testing import FakeService
from tests.support import answer, eventually
from tests.support.gateway import body
from tests.support.spending import Call, limit_of


def team(request):
    return request.context["team"]


@pytest.fixture(params=["memory", "redis"])
async def store(request):
    if request.param == "memory":
        yield None
    else:
        async with RedisStore(request.getfixturevalue("valkey").url) as store:
            yield store


class OwnStore:
    async def reserve(self, reservation):
        return 0.0

    async def settle(self, reservation, tokens): ...

    async def release(self, reservation): ...


async def post(layers, *replies, **fields):
    """The status of a gateway's reply, and its headers about limits."""
    client = Client(FakeService(*replies or [answer(input=0, output=5)]), layers)
    transport = httpx.ASGITransport(Gateway(client, authenticate={"key": {"team": "maps"}}))
    async with httpx.AsyncClient(transport=transport, base_url="http://gateway.invalid") as http:
        reply = await http.post(
            "/v1/chat/completions", json=body("chat", **fields), headers={"api-key": "key"}
        )
    return reply.status_code, {
        name.removeprefix("x-ratelimit-").removeprefix("x-svir-"): value
        for name, value in reply.headers.items()
        if name.startswith(("x-ratelimit-", "x-svir-spend-"))
    }


async def test_a_rates_status_has_the_windows_requests_and_tokens(store):
    limit = RateLimit(requests=9, tokens=999, key=team, store=store)

    async def counts(key):
        status = await limit.status(key)
        return status.requests, status.tokens

    await (await Call(limit, 100).sent()).end(7)
    running = await Call(limit, 100).sent()
    assert (await counts("maps"), await counts("other")) == ((2, 108), (0, 0))
    await running.end(1)
    assert await counts("maps") == (2, 10)


async def test_a_rates_status_empties_with_its_window(clock):
    limit = RateLimit(requests=9, per=60)
    await (await Call(limit, 1).sent()).end(1)
    assert (await limit.status()).requests == 1
    await asyncio.sleep(60)
    assert (await limit.status()).requests == 0


async def test_a_rates_status_says_why_it_cannot_be_read(valkey):
    with pytest.raises(UnsupportedError, match="OwnStore"):
        await RateLimit(requests=1, store=OwnStore()).status()
    valkey.stop()
    async with RedisStore(valkey.url, fail_open=True) as store:
        with pytest.raises(RejectedError) as caught:
            await RateLimit(requests=1, store=store).status()
    assert caught.value.reason == "store_unavailable"


@pytest.mark.parametrize("stream", [False, True])
async def test_replies_and_rejections_say_what_is_left_of_a_rate(stream, store):
    settings = {"estimate": lambda request: 40, "max_wait": 0, "headers": True, "store": store}
    layers = [RateLimit(requests=2, tokens=100, per=600, key=team, **settings)]
    for status, requests, tokens in [(200, "1", "60"), (200, "0", "55"), (429, "0", "90")]:
        found, headers = await post(layers, stream=stream)
        resets = {headers.pop(f"reset-{unit}") for unit in ("requests", "tokens")}
        assert resets <= {f"{seconds}s" for seconds in range(590, 601)}
        assert (found, headers) == (
            status,
            {"limit-requests": "2", "remaining-requests": requests}
            | {"limit-tokens": "100", "remaining-tokens": tokens},
        )


async def test_a_call_rejected_at_the_back_of_a_queue_is_told_too(clock):
    settings = {"tokens": 100, "estimate": lambda request: 70, "max_wait": 5, "headers": True}
    running = await Call(limit := RateLimit(**settings), 1).sent()
    replies = await asyncio.gather(post([limit]), post([limit]))
    told = {"limit-tokens": "100", "remaining-tokens": "30", "reset-tokens": "55s"}
    assert replies == [(429, told)] * 2
    await running.end(1)


async def test_replies_and_rejections_say_what_is_left_of_the_money(store):
    layers = [limit_of(1, store, estimate=lambda request: "0.9999999", headers=True)]
    assert [await post(layers) for _ in range(2)] == [
        (200, {"spend-limit": "1", "spend-remaining": "0.0000001"}),
        (429, {"spend-limit": "1", "spend-remaining": "0.95"}),
    ]


@pytest.mark.parametrize("order", [1, -1])
async def test_of_several_limits_the_one_with_least_left_is_shown(order, clock):
    shown = {"estimate": lambda request: 1, "headers": True}
    layers = [
        RateLimit(requests=5, tokens=900, per=10, **shown),
        RateLimit(requests=9, tokens=300, per=20, **shown),
        RateLimit(requests=2, store=OwnStore(), **shown),
        RateLimit(requests=1),
        limit_of(7, **shown),
        limit_of(9, **shown),
        limit_of(lambda request: None, **shown),
    ]
    assert (await post(layers[::order]))[1] == {
        "limit-requests": "5",
        "remaining-requests": "4",
        "reset-requests": "10s",
        "limit-tokens": "300",
        "remaining-tokens": "299",
        "reset-tokens": "20s",
        "spend-limit": "7",
        "spend-remaining": "6",
    }


async def test_a_limit_that_is_passed_again_shows_its_latest_counts(clock):
    layers = [Retry(1), RateLimit(requests=3, per=1, headers=True)]
    await post(layers)
    _, headers = await post(layers, RateLimitedError(status=429, retry_after=5), "ok")
    assert headers["remaining-requests"] == "2"


async def test_a_users_own_store_shows_only_the_limit_and_by_default_nothing_is_shown():
    own = RateLimit(requests=2, store=OwnStore(), headers=True)
    assert await post([own]) == (200, {"limit-requests": "2"})
    assert await post([RateLimit(requests=2), limit_of(99)]) == (200, {})


async def test_headers_cost_no_trip_to_the_store(valkey):
    trips = []
    async with RedisStore(valkey.url) as store:
        with redis.Redis.from_url(valkey.url) as server:
            for headers in (False, False, True):  # The first also loads the scripts.
                settings = {"store": store, "headers": headers}
                server.config_resetstat()
                await post([RateLimit(tokens=10**6, **settings), limit_of(999, **settings)])
                trips.append(server.info("commandstats")["cmdstat_evalsha"]["calls"])
    assert trips[1] == trips[2]


async def test_snapshots_count_waiting_calls_and_hold_no_key():
    limits = [
        RateLimit(requests=1, per=600, key=team),
        limit_of(1, name="teams", max_wait=None),
        AdaptiveLimit(key=team),
    ]
    replies = [math.inf], [math.inf], RateLimitedError(status=429, retry_after=100)
    clients = [Client(FakeService(r), [limit]) for r, limit in zip(replies, limits, strict=True)]
    request = Request("m", max_tokens=60, context={"team": "secret"})
    with pytest.raises(RateLimitedError):
        await clients[2].complete(request)
    calls = [asyncio.create_task(client.complete(request)) for client in clients * 3]
    await eventually(lambda: [limit.snapshot()["waiting"] for limit in limits] == [2, 2, 3])
    assert "secret" not in json.dumps([client.snapshot() for client in clients])
    assert [limit.snapshot() for limit in limits] == [
        {"per": 600, "waiting": 2},
        {"name": "teams", "per": "month", "waiting": 2},
        {"waiting": 3, "paced_keys": 1, "per_second": 1},
    ]
    for call in calls:
        call.cancel()
    await asyncio.wait(calls)
    assert [limit.snapshot()["waiting"] for limit in limits] == [0, 0, 0]
