import asyncio
import signal
import sys
import time
from collections import Counter

import pytest
import redis

from svir import Client, RejectedError, Request
from svir.layers import RateLimit, RedisStore
from svir.testing import FakeService, check_layer
from tests.support import REQUEST, answer, turns
from tests.support.workers import ready_workers, run_together

WORKER = """
import asyncio, sys, time
from svir import Client, Request
from svir.layers import RateLimit, RedisStore
from svir.testing import FakeService

async def main():
    async with RedisStore(sys.argv[1]) as store:
        limit = RateLimit(requests=20, per=1, store=store)
        client = Client(FakeService(lambda r: "ok"), [limit])
        async def call_three_times():
            for _ in range(3):
                await client.complete(Request("m"))
                print(time.monotonic())
        print(await limit.status(), flush=True)
        input()
        await asyncio.gather(*(call_three_times() for _ in range(5)))

asyncio.run(main())
"""


def test_four_processes_keep_one_limit_on_a_cluster_and_use_all_of_it(cluster):
    commands = [[sys.executable, "-c", WORKER, node.url] for node in (cluster * 2)[:4]]
    with ready_workers(commands) as workers:
        began = time.monotonic()
        admitted = sorted(map(float, run_together(workers).split()))
    # A time is taken after its answer, so a busy machine can make it late but never early.
    assert all(moment >= began + number // 20 for number, moment in enumerate(admitted))
    assert len(admitted) == 60 and admitted[-1] < admitted[19] + 3  # No fourth window was needed.


async def test_every_key_has_its_limit_on_a_cluster(cluster):
    async with RedisStore(cluster[0].url) as store:
        client = client_of(store, requests=2, max_wait=0, key=lambda request: request.model)
        results = await results_of(client, [Request(str(n)) for n in range(30)] * 3)
    assert Counter(results) == {"ok": 60, "rate_limit": 30}


async def test_the_other_nodes_are_known_before_the_urls_own_goes_down(cluster):
    with redis.Redis.from_url(cluster[0].url) as first:
        async with RedisStore(cluster[0].url) as store:
            await client_of(store).complete(REQUEST)
            assert "cmdstat_cluster|slots" in first.info("commandstats")
        assert "errorstat_MOVED" not in first.info("errorstats")


async def results_of(client, requests):
    results = await asyncio.gather(*map(client.complete, requests), return_exceptions=True)
    return [each.reason if isinstance(each, RejectedError) else each.text for each in results]


def client_of(store, **settings):
    limit = RateLimit(**{"requests": 99, "store": store} | settings)
    return Client(FakeService(lambda request: "ok"), layers=[limit])


@pytest.mark.parametrize("hangs", [False, True], ids=["dead", "hung"])
async def test_while_the_store_is_down_calls_fail_quickly_and_then_recover(hangs, valkey):
    async with RedisStore(valkey.url + "\n") as store:
        client = client_of(store)
        await client.complete(REQUEST)
        valkey.process.send_signal(signal.SIGSTOP) if hangs else valkey.stop()
        began = time.monotonic()
        errors = await asyncio.gather(
            *(client.complete(REQUEST) for _ in range(200)), return_exceptions=True
        )
        assert time.monotonic() - began < 5
        assert {error.reason for error in errors} == {"store_unavailable"}
        assert f"127.0.0.1:{valkey.port}" in str(errors[0])
        assert "hunter2" not in f"{errors[0]} {store!r}"

        valkey.process.send_signal(signal.SIGCONT) if hangs else valkey.start()
        await asyncio.sleep(errors[0].retry_after + 0.1)
        assert (await client.complete(REQUEST)).text == "ok"


async def test_fail_open_lets_calls_through_and_says_so(valkey, telemetry):
    valkey.stop()
    async with RedisStore(valkey.url, fail_open=True) as store:
        await client_of(store, tokens=99).with_layers(*telemetry.layers).complete(REQUEST)
    assert [note["event"] for note in telemetry.notes] == ["store_unavailable"]


async def test_a_prefix_is_one_limit_and_its_keys_are_hashed_and_expire(valkey):
    request = Request("m", context={"key": "sk-tenant"})
    settings = {"requests": 1, "max_wait": 0, "key": lambda request: request.context["key"]}
    async with (
        RedisStore(valkey.url) as a,
        RedisStore(valkey.url) as b,
        RedisStore(valkey.url, prefix="c") as c,
    ):
        await client_of(a, **settings).complete(request)
        await client_of(c, **settings).complete(request)
        with pytest.raises(RejectedError) as caught:
            await client_of(b, **settings).complete(request)
    assert 55 < caught.value.retry_after <= 60
    with redis.Redis.from_url(valkey.url) as store:
        assert [0 < store.ttl(key) <= 62 and b"tenant" not in key for key in store.scan_iter()] == [
            True
        ] * 4


async def test_a_call_cancelled_while_it_reserves_leaves_nothing_in_the_store(valkey):
    async with RedisStore(valkey.url) as store:
        client = client_of(store, requests=1, max_wait=0)
        valkey.process.send_signal(signal.SIGSTOP)
        call = asyncio.create_task(client.complete(REQUEST))
        await asyncio.sleep(0.1)
        call.cancel()
        await turns()
        valkey.process.send_signal(signal.SIGCONT)
        await asyncio.wait([call])
        assert (await client.complete(REQUEST)).text == "ok"


async def test_it_keeps_the_rules_of_a_layer(valkey):
    async with RedisStore(valkey.url) as store:
        await check_layer(lambda: RateLimit(requests=10**6, tokens=10**9, store=store))


async def test_a_stalled_server_charges_nothing_for_calls_that_were_never_sent(valkey):
    async with RedisStore(valkey.url) as store:
        client = client_of(store, tokens=100_000, max_wait=0)
        await client.complete(Request("m"))
        valkey.process.send_signal(signal.SIGSTOP)
        results = await results_of(client, [Request("m", max_tokens=4800)] * 20)
        await asyncio.sleep(0.5)
        valkey.process.send_signal(signal.SIGCONT)
        assert set(results) == {"store_unavailable"}
        await asyncio.sleep(0.8)
        assert await results_of(client, [Request("m", max_tokens=99_000)]) == ["ok"]


async def test_a_large_request_gets_its_turn_among_another_processes_small_ones(valkey):
    async def small_calls(client):
        for _ in range(1000):
            await client.complete(Request("m", max_tokens=10))
            await asyncio.sleep(0.004)

    async with RedisStore(valkey.url) as ours, RedisStore(valkey.url) as theirs:
        large, small = (client_of(s, requests=None, tokens=1000, per=1) for s in (ours, theirs))
        busy = asyncio.create_task(small_calls(small))
        await asyncio.sleep(1.2)
        await asyncio.wait_for(large.complete(Request("m", max_tokens=600)), 4)
        assert busy.cancel()
        await asyncio.wait([busy])


async def test_a_large_request_that_has_left_holds_nobody_up(valkey):
    async with RedisStore(valkey.url) as ours, RedisStore(valkey.url) as theirs:
        small = client_of(theirs, tokens=1000, max_wait=0)
        await small.complete(Request("m", max_tokens=500))
        large = client_of(ours, tokens=1000).complete(Request("m", max_tokens=900))
        await asyncio.wait([waiting := asyncio.create_task(large)], timeout=0.8)
        assert await results_of(small, [Request("m", max_tokens=1)]) == ["rate_limit"]
        waiting.cancel()
        await asyncio.wait([waiting])
        assert await results_of(small, [Request("m", max_tokens=1)]) == ["ok"]


@pytest.mark.parametrize("pattern", ["*:window", "*[^w]"], ids=["count", "reservations"])
async def test_an_evicted_key_costs_one_window_at_most(pattern, valkey):
    async with RedisStore(valkey.url) as store:
        limit = RateLimit(tokens=100, per=1, max_wait=0, store=store)
        running = Client(FakeService(["a", 0.2, answer(input=1, output=1)]), [limit])
        async with running.stream(Request("m", max_tokens=100)) as stream:
            with redis.Redis.from_url(valkey.url) as server:
                assert server.delete(*server.keys(pattern)) == 1
            await stream.completion()
        client = Client(FakeService(lambda request: "ok"), [limit])
        requests = [Request("m", max_tokens=10)] * 30
        assert (await results_of(client, requests)).count("ok") <= 10
        await asyncio.sleep(1.1)
        assert (await results_of(client, requests)).count("ok") == 10


async def test_a_calls_work_does_not_grow_with_the_window(valkey):
    async with RedisStore(valkey.url) as store:
        client = client_of(store, requests=10**6, per=3600)
        with redis.Redis.from_url(valkey.url) as server:
            await results_of(client, [REQUEST] * 2000)
            assert max(map(server.strlen, server.keys())) < 100
