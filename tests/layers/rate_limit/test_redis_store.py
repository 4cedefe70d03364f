import asyncio
import signal
import subprocess
import sys
import time

import pytest
import redis

from svir import Client, RejectedError, Request
from svir.layers import RateLimit, RedisStore
from svir.testing import FakeService, check_layer
from tests.support import REQUEST, turns

WORKER = """
import asyncio, sys, time
from svir import Client, Request
from svir.layers import RateLimit, RedisStore
from svir.testing import FakeService

async def main():
    async with RedisStore(sys.argv[1]) as store:
        limit = RateLimit(requests=50, per=1, store=store)
        client = Client(FakeService(lambda request: "ok"), [limit])
        async def call_for_ever():
            while True:
                await client.complete(Request("m"))
        await asyncio.wait([asyncio.create_task(call_for_ever()) for _ in range(5)], timeout=8)

asyncio.run(main())
"""


def test_four_processes_never_exceed_one_limit_and_use_nearly_all_of_it(valkey):
    admitted = []
    with redis.Redis.from_url(valkey.url) as store, store.monitor() as monitor:
        workers = [subprocess.Popen([sys.executable, "-c", WORKER, valkey.url]) for _ in range(4)]
        assert [worker.wait() for worker in workers] == [0] * 4
        store.echo("end")
        while (command := monitor.next_command()["command"]) != "ECHO end":
            if command.startswith("ZADD"):  # Its score is the store's own time, in microseconds.
                admitted.append(float(command.split()[2]) / 1e6)
    assert (
        min(later - earlier for earlier, later in zip(admitted, admitted[50:], strict=False))
        >= 1 - 1e-6
    )
    assert sum(moment < admitted[0] + 7 for moment in admitted) >= 0.9 * 50 * 7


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
        assert [0 < store.ttl(key) <= 61 and b"tenant" not in key for key in store.scan_iter()] == [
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
