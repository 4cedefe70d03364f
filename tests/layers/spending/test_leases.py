"""Spending through dead workers, lost data, lost replies, forks and earlier releases."""

import asyncio
import calendar
import os
import shlex
import signal
import sqlite3
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, closing
from decimal import Decimal
from urllib.parse import urlsplit

import pytest
import redis

from svir import RejectedError, Request
from svir.layers import Price, Prices, RateLimit, RedisStore, SqliteStore
from tests.support import ROOT
from tests.support.released import released_environment
from tests.support.spending import Call, cents, comes_to, limit_of, opened

PROMPT = "When is high tide at Brest?"
INPUT = Request("m").user(PROMPT).estimate_tokens()

# It starts three calls that reserve $2.56 for their output, and ends them at a line of input.
WORKER = f"""
import asyncio, sys
sys.modules["genai_prices"] = None  # It is slow to import, and the table has the price.
from svir import *
from svir.layers import *

async def main(place, lease=None):
    may_end = asyncio.Event()

    class Vendor:
        async def call(self, request):
            return await EventStream.start(self.events())

        async def events(self):
            yield Text("a")
            await may_end.wait()
            yield Completed(Completion(parts=["a"], finish="stop", usage=Usage(input=0, output=20)))

    async with (RedisStore if "://" in place else SqliteStore)(place) as store:
        settings = dict(lease=float(lease)) if lease else dict()
        prices = Prices(dict(m=Price(10_000, 10_000)))
        limit = SpendLimit(10, key=lambda request: "maps", prices=prices, store=store, **settings)
        client, request = Client(Vendor(), [limit]), Request("m", max_tokens=256).user({PROMPT!r})
        streams = [await client.call(request) for _ in range(3)]
        print(await limit.spent("maps"), flush=True)
        await asyncio.to_thread(input)
        may_end.set()
        for stream in streams:
            await stream.completion()

asyncio.run(main(*sys.argv[1:]))
"""


@asynccontextmanager
async def worker(*arguments, env=None):
    """A process with three calls running. `.saw` is the cents that it then found spent."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    process = await asyncio.create_subprocess_exec(
        sys.executable, "-c", WORKER, *arguments, env=env, **pipes
    )
    try:
        process.saw = Decimal((await process.stdout.readline()).decode()) * 100
        yield process
    finally:
        if process.returncode is None:
            process.kill()
        await process.communicate()


async def finish(process):
    await process.communicate(b"\n")
    assert process.returncode == 0


@pytest.mark.parametrize("place", ["sqlite", "redis", "cluster"], indirect=True)
async def test_a_killed_workers_reservations_lapse_to_their_input(place):
    async with opened(place) as store, worker(place, "0.4") as doomed:
        limit = limit_of(10, store, max_wait=None)  # Its own longer lease has no say.
        await comes_to(limit, (0, 3 * (INPUT + 256)))
        doomed.kill()
        await (await Call(limit, 900).sent()).end(1)
        await comes_to(limit, (3 * INPUT + 1, 0))
        await limit.adjust("maps", "-0.01")
        assert await cents(limit) == (3 * INPUT, 0)


async def test_a_paused_worker_gets_its_reservations_back_and_is_charged_once(place):
    async with opened(place) as store, worker(place, "0.4") as paused:
        limit = limit_of(10, store)
        if "://" in place:
            paused.send_signal(signal.SIGSTOP)
        else:
            with closing(sqlite3.connect(place, isolation_level=None)) as database:
                database.execute("BEGIN IMMEDIATE")  # So that it does not stop holding the lock.
                paused.send_signal(signal.SIGSTOP)
        await comes_to(limit, (3 * INPUT, 0))
        paused.send_signal(signal.SIGCONT)
        await comes_to(limit, (0, 3 * (INPUT + 256)))
        await finish(paused)
        assert await cents(limit) == (60, 0)


async def test_a_call_that_settles_after_its_lease_has_lapsed_corrects_the_total(place):
    async with opened(place) as store:
        limit = limit_of(10, store, lease=0.1, prices=Prices({"m": Price(10_000, 10_000)}))
        call = await Call(limit, 256, prompt=PROMPT).sent()
        with ThreadPoolExecutor() as elsewhere:  # While this loop is blocked, nothing is renewed.
            elsewhere.submit(asyncio.run, comes_to(limit, (INPUT, 0))).result()
        await call.end(2)
        await asyncio.sleep(0.15)
        assert await cents(limit) == (1 + 2, 0)


async def test_a_released_worker_and_a_new_one_share_a_store(place, tmp_path):
    async with opened(place) as store:
        limit = limit_of(10, store)
        ours = await Call(limit, 100).sent()
        async with worker(place, env=released_environment(tmp_path)) as theirs:
            assert theirs.saw > 100 + 3 * 256
            assert await cents(limit) == (theirs.saw - 100, 100)
            assert (await Call(limit, 256).rejection()).reason == "spend_limit"
            await finish(theirs)
        assert await cents(limit) == (60, 100)
        await ours.end(5)
        assert await cents(limit) == (65, 0)


async def test_calls_across_a_crash_that_loses_everything_are_charged(valkey):
    async with RedisStore(valkey.url) as store:
        limit = limit_of(10, store)
        during, after = await Call(limit, 50).sent(), await Call(limit, 50).sent()
        valkey.stop()
        await during.end(15)
        for work in (limit.status("maps"), limit.adjust("maps", 1)):
            with pytest.raises(RejectedError) as caught:
                await work
            assert caught.value.reason == "store_unavailable"
        valkey.start()
        await comes_to(limit, (15, 0))
        await after.end(7)
        assert await cents(limit) == (22, 0)


async def test_calls_on_a_cluster_are_charged_once_across_a_nodes_crash(cluster):
    teams = [str(number) for number in range(9)]
    async with RedisStore(cluster[0].url) as store:
        limit, rate = limit_of(10, store), RateLimit(requests=99, store=store)
        calls = [await Call([limit, rate], 50, team).sent() for team in teams]
        assert (await rate.status()).requests == 9
        with redis.Redis.from_url(cluster[1].url) as server:
            assert server.keys("*:leases")
        cluster[1].stop()
        await asyncio.gather(*(call.end(15) for call in calls))
        cluster[1].start()
        for team in teams:
            await comes_to(limit, (15, 0), team, seconds=30)


async def test_a_crash_back_to_a_snapshot_charges_each_running_call_once(valkey):
    async with RedisStore(valkey.url) as store:
        limit = limit_of(10, store)
        saved = await Call(limit, 50).sent()
        with redis.Redis.from_url(valkey.url) as server:
            server.save()
        lost = await Call(limit, 70).sent()
        valkey.stop()
        valkey.start()
        await saved.end(3)
        await lost.end(4)
        await comes_to(limit, (7, 0))


async def test_deleting_a_total_starts_again_and_running_calls_are_still_charged(place):
    async with opened(place) as store:
        limit = limit_of(10, store)
        await limit.adjust("maps", 5)
        call = await Call(limit, 50).sent()
        if "://" in place:
            with redis.Redis.from_url(place) as server:
                assert server.delete(*server.keys("*}")) == 1
        else:
            with closing(sqlite3.connect(place, isolation_level=None)) as database:
                database.execute("DELETE FROM spending")
        await call.end(15)
        assert await cents(limit) == (15, 0)


@asynccontextmanager
async def lossy_proxy(url):
    """Yields a URL and a list. For each action put in the list, the next reply to it is lost."""
    losses, tasks, where = [], [], urlsplit(url)

    async def copy(reader, writer, back=None):
        with closing(writer):
            while (data := await reader.read(65536)) and not writer.is_closing():
                writer.write(data)
                if back and losses and f"\r\n{losses[0]}\r\n".encode() in data:
                    losses.pop(0)
                    back.close()

    async def connect(reader, writer):
        replies, requests = await asyncio.open_connection(where.hostname, where.port)
        tasks.append(asyncio.gather(copy(reader, requests, writer), copy(replies, writer)))

    async with await asyncio.start_server(connect, "127.0.0.1", 0) as server:
        yield url.replace(str(where.port), str(server.sockets[0].getsockname()[1])), losses
        await asyncio.gather(*tasks)


async def test_an_update_whose_reply_is_lost_counts_once_or_if_it_raised_not_at_all(valkey):
    async with lossy_proxy(valkey.url) as (url, losses), RedisStore(url) as store:
        limit = limit_of(10, store)
        call = await Call(limit, 50).sent()
        losses.append("settle")
        await call.end(15)
        await comes_to(limit, (15, 0))

        losses.append("adjust")
        with pytest.raises(RejectedError):
            await limit.adjust("maps", -1)
        await comes_to(limit, (15, 0))

        losses.append("reserve")
        assert (await Call(limit, 50).rejection()).reason == "store_unavailable"
        await comes_to(limit, (15, 0))
        await store.aclose()
        assert (await cents(limit), losses) == ((15, 0), [])


async def test_version_1_with_leases_opens_and_is_still_written(tmp_path, valkey, monkeypatch):
    fixtures, now = ROOT / "tests/fixtures", calendar.timegm((2026, 12, 31, 0, 0, 0))
    with closing(sqlite3.connect(old := tmp_path / "old.db")) as database:
        database.executescript((fixtures / "spending-v1-leases.sql").read_text("utf-8"))
        schema = database.execute("SELECT sql FROM sqlite_master").fetchall()
    with redis.Redis.from_url(valkey.url) as server:
        for line in (fixtures / "spending-v1-leases.redis").read_text("utf-8").splitlines():
            server.execute_command(*shlex.split(line))
    monkeypatch.setattr(time, "time", lambda: now)
    for place in (str(old), valkey.url, str(new := tmp_path / "new.db")):
        async with opened(place) as store:
            assert await cents(limit_of(20, store)) == ((0, 0) if "new.db" in place else (710, 200))
    with closing(sqlite3.connect(new)) as database:
        assert database.execute("SELECT sql FROM sqlite_master").fetchall() == schema


FORKING = """
import asyncio, os, sys
sys.modules["genai_prices"] = None
from svir import *
from svir.layers import *
from svir.testing import FakeService

place = sys.argv[1]
store = (RedisStore if "://" in place else SqliteStore)(place)
prices = Prices(dict(m=Price(0, 10_000)))
limit = SpendLimit(10, key=lambda request: "maps", prices=prices, store=store, max_wait=None)

async def spend_a_cent():
    done = Completion(parts=["a"], finish="stop", usage=Usage(input=0, output=1))
    await Client(FakeService(done), [limit]).complete(Request("m", max_tokens=1))
    await store.put(str(os.getpid()), b"1", None)

asyncio.run(spend_a_cent())
(from_child, to_parent), (from_parent, to_child) = os.pipe(), os.pipe()
if not (child := os.fork()):
    asyncio.run(spend_a_cent())
    os.write(to_parent, b".")
    os.read(from_parent, 1)
    asyncio.run(spend_a_cent())
    os._exit(0)
os.close(to_parent)
os.read(from_child, 1)
asyncio.run(spend_a_cent())
asyncio.run(store.aclose())
os.write(to_child, b".")
print(child)
sys.exit(os.waitpid(child, 0)[1] != 0)
"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="This system has no fork.")
async def test_a_forked_worker_keeps_what_it_stores_after_its_parent_has_closed(place):
    child = await asyncio.to_thread(subprocess.check_output, [sys.executable, "-c", FORKING, place])
    async with opened(place) as store:
        assert await cents(limit_of(10, store)) == (4, 0)
        assert await store.get(child.decode().strip()) == b"1"


async def test_a_damaged_lease_rejects_calls_and_is_not_reset(tmp_path):
    async with SqliteStore(path := tmp_path / "spend.db") as store:
        limit = limit_of(10, store)
        call = await Call(limit, 50).sent()
        with closing(sqlite3.connect(path, isolation_level=None)) as database:
            database.execute("UPDATE leases SET usd = 'x' || usd")
            assert "damaged" in str(await Call(limit, 1).rejection())
            database.execute("UPDATE leases SET usd = substr(usd, 2)")
        await call.end(3)
        await comes_to(limit, (3, 0))
