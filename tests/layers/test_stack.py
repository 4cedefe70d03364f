import asyncio
import gc
import math
import tracemalloc

import pytest

import svir
from svir import Client, ConfigError, Request, Text
from svir.layers import (
    AdaptiveLimit,
    Auth,
    Balance,
    CircuitBreaker,
    ConcurrencyLimit,
    Fallback,
    Hedge,
    Logging,
    Price,
    Prices,
    RateLimit,
    RedisStore,
    Retry,
    RetryBudget,
    Router,
    SpendLimit,
    SqliteStore,
    Timeout,
    Tracing,
    standard,
)
from svir.testing import FakeService, check_layer
from tests.support import REQUEST, answer, eventually, served, turns
from tests.support.stack import full_stack, get_token


class Stack:
    def __init__(self, *layers):
        self._layers = layers

    def wrap(self, inner):
        return Client(inner, self._layers)


class Balanced:
    def wrap(self, inner):
        return Balance([inner, inner])


class Routed:
    def wrap(self, inner):
        return Router({"*": inner})


def spare():
    return FakeService(lambda request: "spare")


LAYERS = {
    "AdaptiveLimit": AdaptiveLimit,
    "Auth": lambda: Auth(get_token),
    "Auth in a thread": lambda: Auth(lambda: "token"),
    "Balance": Balanced,
    "CircuitBreaker": lambda: CircuitBreaker(1),
    "ConcurrencyLimit": lambda: ConcurrencyLimit(1),
    "Fallback": lambda: Fallback(spare()),
    "Hedge": lambda: Hedge(0),
    "Logging": Logging,
    "RateLimit": lambda: RateLimit(requests=4, tokens=999),
    "Retry": lambda: Retry(backoff=0, budget=RetryBudget()),
    "Router": Routed,
    "SpendLimit": lambda: SpendLimit(10),
    "Timeout": lambda: Timeout(first_token=9, silence=9, total=9),
    "Tracing": Tracing,
    "standard": lambda: Stack(*standard()),
    "all": lambda: Stack(*full_stack(spare())),
}


@pytest.mark.parametrize("name", LAYERS)
async def test_every_built_in_layer_keeps_the_rules(name, loop_errors):
    await check_layer(LAYERS[name])
    assert loop_errors == []


@pytest.mark.parametrize(
    "make",
    [
        lambda: AdaptiveLimit(key="model"),
        lambda: AdaptiveLimit(max_wait=-1),
        lambda: Auth("sk-key"),
        lambda: Auth(get_token, header="x y"),
        lambda: Balance([]),
        lambda: Balance(["http://host"]),
        lambda: Balance([spare()], key="user"),
        lambda: CircuitBreaker(0),
        lambda: ConcurrencyLimit(0),
        lambda: ConcurrencyLimit(1, queue=-1),
        lambda: ConcurrencyLimit(1, key="tenant"),
        lambda: Fallback("http://host"),
        lambda: Fallback([]),
        lambda: Hedge(-1),
        lambda: RateLimit(),
        lambda: RateLimit(requests=-1),
        lambda: RateLimit(requests=0.5),
        lambda: RateLimit(tokens=1, per=0),
        lambda: RateLimit(tokens=1, store="redis://host"),
        lambda: RedisStore("host:6379"),
        lambda: Retry(-1),
        lambda: Retry(budget=0.2),
        lambda: RetryBudget(-1),
        lambda: Router({}),
        lambda: Router({"": spare()}),
        lambda: Router({"gpt-*-mini": spare()}),
        lambda: Router({"a": spare(), "a ": spare()}),
        lambda: Router({"smart": "http://host"}),
        lambda: Price(-1, 1),
        lambda: Price(1, math.nan),
        lambda: Price(1, 1, cache_read=math.inf),
        lambda: Price(True, None),
        lambda: Prices({"m": (1, 2)}),
        lambda: Prices(default=None),
        lambda: SpendLimit(-1),
        lambda: SpendLimit(math.inf),
        lambda: SpendLimit("1,000"),
        lambda: SpendLimit(1, per="week"),
        lambda: SpendLimit(1, store="spend.db"),
        lambda: SpendLimit(1, prices={"m": Price(1, 1)}),
        lambda: SqliteStore(":memory:"),
        lambda: Logging(labels={"team": "maps"}),
        lambda: Timeout(total=0),
        lambda: Timeout(silence=math.nan),
        lambda: Timeout(first_token="5"),
    ],
)
def test_a_senseless_setting_is_a_config_error_when_the_layer_is_made(make):
    with pytest.raises(ConfigError):
        make()


def test_standard_is_a_plain_list_in_the_right_order():
    layers = standard(per_call=[ConcurrencyLimit(1)], per_attempt=[Hedge(1)])
    expected = [Tracing, Logging, Timeout, ConcurrencyLimit, Retry, Hedge, Timeout]
    assert [type(layer) for layer in layers] == expected


@pytest.mark.parametrize("trouble", [svir.TransportError(), [math.inf]], ids=["dies", "stalls"])
async def test_a_server_that_fails_before_the_first_event_costs_only_time(
    trouble, telemetry, engine
):
    replies, layers = [trouble], [*telemetry.layers, *full_stack(spare())]
    async with served(
        lambda request: replies[0], layers=layers, keep_alive=0.01, engine=engine
    ) as (server, client):
        assert (await client.complete(REQUEST)).text == "spare"
        asked = len(server.requests)
        assert (await client.complete(REQUEST)).text == "spare"
        assert len(server.requests) == asked

        replies[0] = "back"
        await asyncio.sleep(0.5)
        assert (await client.complete(REQUEST)).text == "back"
    states = [note["state"] for note in telemetry.notes if note["event"] == "circuit"]
    assert states == ["open", "half_open", "closed"]


async def test_one_that_dies_after_it_gives_an_error_and_no_repeated_token(engine):
    other, events = spare(), []
    async with served(
        ["a", svir.TransportError()], layers=full_stack(other, hedge=9), engine=engine
    ) as (server, client):
        with pytest.raises(svir.TruncatedStreamError):
            async for event in await client.stream(REQUEST):
                events.append(event)
    assert (events, len(server.requests), other.requests) == ([Text("a")], 1, [])


@pytest.mark.parametrize("error", [svir.ServerError(retry_after=0), 400, [math.inf]])
async def test_errors_that_a_users_layer_absorbed_do_not_keep_a_dropped_stream_open(
    error, engine, no_collector
):
    @svir.layer
    async def own_fallback(request, inner):
        try:
            stream = await inner.call(request)
        except svir.Error:
            stream = await client.call(request.replace(model="second"))
        return stream

    def reply(request):
        return ["a", math.inf] if request.body["model"] == "second" else error

    async with served(reply, engine=engine) as (server, client):
        failing = client.with_layers(*standard(retries=1, first_token=0.1, per_attempt=[Hedge(9)]))
        await failing.with_layers(own_fallback).stream(REQUEST)
        await eventually(lambda: server.open_connections == 0, 1)


class CountingStore:
    def __init__(self):
        self.unsettled = set()

    async def reserve(self, reservation):
        await asyncio.sleep(0)
        self.unsettled.add(reservation.id)
        return 0

    async def release(self, reservation):
        await asyncio.sleep(0)
        self.unsettled.remove(reservation.id)

    async def settle(self, reservation, tokens):
        await self.release(reservation)


async def test_a_cancellation_at_any_await_of_the_full_stack_leaves_nothing(
    telemetry, engine, no_collector, loop_errors
):
    def reply(request):
        return svir.ServerError(retry_after=0) if len(server.requests) % 2 else answer()

    store, reached = CountingStore(), []
    watch = svir.layer(lambda request, inner: reached.append(1) or inner.call(request))
    layers = [
        *telemetry.layers,
        *full_stack(spare(), store=store, failures=999, stall=9, hedge=9),
        watch,
    ]
    async with served(reply, engine=engine) as (server, connection):
        client, tasks = connection.with_layers(*layers), asyncio.all_tasks()
        for count in range(5000):
            call = asyncio.create_task(client.complete(REQUEST))
            await turns(count)
            cancelled = call.cancel()
            await asyncio.wait([call], timeout=5)
            assert call.cancelled() == cancelled
            await eventually(lambda: telemetry.open_spans == 0 and server.open_connections <= 1)
            assert reached or not store.unsettled  # What may have been sent keeps its reservation.
            store.unsettled.clear()
            reached.clear()
            if not cancelled:
                break
        assert call.result().text == "Noon."
        await connection.aclose()
        await eventually(lambda: server.open_connections == 0 and asyncio.all_tasks() == tasks)
    assert loop_errors == []


async def test_idle_tenants_are_forgotten(clock):
    def key(request):
        return request.model

    limits = RateLimit(requests=1, tokens=99, key=key), ConcurrencyLimit(1, key=key)
    layers = [*limits, AdaptiveLimit(key=key)]
    instant = type(
        "Instant", (), {"call": lambda _, r: asyncio.sleep(0, svir.EventStream.of(answer()))}
    )
    client = Client(instant(), layers=layers)
    await client.complete(REQUEST)  # What the first call imports and caches is no tenant's.
    tracemalloc.start()
    try:
        for tenant in range(500):
            await client.complete(Request(str(tenant)))
        busy = tracemalloc.get_traced_memory()[0]
        await asyncio.sleep(120)
        gc.collect()
        assert tracemalloc.get_traced_memory()[0] < 16_000 < busy
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    ("make", "fix"),
    [
        (lambda: RateLimit(requests=1, key=get_token), "plain function"),
        (lambda: ConcurrencyLimit(1, key=get_token), "plain function"),
        (lambda: Retry(when=get_token), "plain function"),
        (lambda: Fallback(spare(), when=svir.ServerError), "isinstance"),
        (lambda: standard(per_call=Retry()), "lists"),
    ],
)
def test_a_setting_that_would_silently_do_something_else_is_refused(make, fix):
    with pytest.raises(ConfigError, match=fix):
        make()
