import asyncio
import calendar
import math
import sqlite3
import subprocess
import sys
import time
import tracemalloc
from contextlib import closing

import pytest
import redis

from svir import ConfigError, RejectedError
from svir.layers import MemoryStore, RedisStore, SpendLimit, SqliteStore
from tests.support import ROOT, dropped
from tests.support.released import released_environment

NEW_YEAR = calendar.timegm((2027, 1, 1, 0, 0, 0))
FIXTURES = ROOT / "tests/fixtures"


@pytest.fixture(params=["memory", "sqlite", "redis"])
async def store(request, tmp_path):
    if request.param == "memory":
        yield MemoryStore()
    elif request.param == "sqlite":
        async with SqliteStore(tmp_path / "store.db") as store:
            yield store
    else:
        async with RedisStore(request.getfixturevalue("valkey").url) as store:
            yield store


def rows(path, query):
    with closing(sqlite3.connect(path)) as database:
        return database.execute(query).fetchall()


async def test_any_bytes_come_back_under_any_key_until_they_are_replaced_or_expire(store):
    keys = ["", "a", "A", "a\0b", "{a}", "marée", "\ud800", "'; DROP TABLE entries", "k" * 9999]
    values = [b"", *(bytes(range(256)) * n**4 for n in range(1, len(keys)))]
    await asyncio.gather(*map(store.put, keys, values, [None, 60, math.inf] * 3))
    assert await asyncio.gather(*map(store.get, [*keys, "other"])) == [*values, None]

    await store.put("a", b"brief", 0.01)
    await store.put("A", b"brief", 0.01)
    await store.put("A", b"lasting", None)
    await store.put("{a}", b"too late", -1)
    await asyncio.sleep(0.03)
    await store.put("new", b"", 60)
    assert [await store.get(key) for key in ("a", "A", "{a}")] == [None, b"lasting", None]

    for entry in [(b"key", b"", 1), ("key", "text", 1), ("key", b"", math.nan), ("key", b"", "1")]:
        with pytest.raises(ConfigError):
            await store.put(*entry)


async def test_memory_drops_the_expired_and_then_the_least_recently_used(clock):
    store = MemoryStore(max_bytes=30)
    for key, ttl in [("old-1", None), ("old-2", None), ("brief", 1)]:
        await store.put(key, b"12345", ttl)
    await asyncio.sleep(2)
    await store.put("new-1", b"12345", None)
    assert await store.get("old-1")
    await store.put("new-2", b"12345", None)
    kept = [key for key in ("old-1", "old-2", "brief", "new-1", "new-2") if await store.get(key)]
    assert kept == ["old-1", "new-1", "new-2"]


async def test_an_entry_too_large_for_memory_is_noted_and_pushes_out_only_its_old_value():
    store = MemoryStore(max_bytes=30)
    await store.put("a", b"1", None)
    await store.put("b", b"1", None)
    with dropped() as notes:
        await store.put("b", b"x" * 30, None)
    assert (await store.get("a"), await store.get("b"), len(notes)) == (b"1", None, 1)


async def test_memory_stays_bounded_when_entries_leave_before_they_expire():
    store = MemoryStore(max_bytes=10_000)
    tracemalloc.start()
    for number in range(3000):
        await store.put(f"{number:0500}", b"", 3600)
    held = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert held < 100_000


async def test_version_1_of_the_stored_form_opens_and_is_still_written(
    tmp_path, valkey, monkeypatch
):
    monkeypatch.setattr(time, "time", lambda: NEW_YEAR)
    with closing(sqlite3.connect(old := tmp_path / "old.db")) as database:
        database.executescript((FIXTURES / "entries-v1.sql").read_text("utf-8"))
    async with SqliteStore(new := tmp_path / "new.db") as store:
        await store.put("marée", b"high", None)
        await store.put("soon", b"low", 60)
    for query in ("SELECT sql FROM sqlite_master", "SELECT * FROM entries", "PRAGMA user_version"):
        assert rows(new, query) == rows(old, query)

    async with SqliteStore(old) as store:
        assert [await store.get("marée"), await store.get("soon")] == [b"high", b"low"]
        monkeypatch.setattr(time, "time", lambda: NEW_YEAR + 60)
        await store.put("later", b"", None)
    assert rows(old, "SELECT count(*) FROM entries") == [(2,)]

    with redis.Redis.from_url(valkey.url) as server:
        server.execute_command(*(FIXTURES / "entries-v1.redis").read_text("utf-8").split())
        async with RedisStore(valkey.url) as store, RedisStore(valkey.url, prefix="b") as other:
            assert [await store.get("marée"), await other.get("marée")] == [b"high", None]
            await other.put("soon", b"low", 60)
        assert 50 < server.ttl("b:entry:1:soon") <= 60


RELEASED_WORKER = """
import asyncio, sys
from svir import Client, Completion, Request, Usage
from svir.layers import Price, Prices, SpendLimit, SqliteStore
from svir.testing import FakeService

async def main():
    assert not hasattr(SqliteStore, "put")
    for path in sys.argv[1:]:
        async with SqliteStore(path) as store:
            limit = SpendLimit(99, per=None, prices=Prices({"m": Price(0, 10**6)}), store=store)
            done = Completion(parts=["a"], finish="stop", usage=Usage(input=0, output=2))
            await Client(FakeService(done), [limit]).complete(Request("m", max_tokens=5))

asyncio.run(main())
"""


async def test_a_file_passes_between_the_release_and_today_in_both_directions(tmp_path):
    paths = [tmp_path / "ours.db", tmp_path / "theirs.db"]
    async with SqliteStore(paths[0]) as store:
        await store.put("first", b"1", None)
    command = [sys.executable, "-c", RELEASED_WORKER, *paths]
    await asyncio.to_thread(subprocess.check_call, command, env=released_environment(tmp_path))
    for path, first in zip(paths, [b"1", None], strict=True):
        async with SqliteStore(path) as store:
            await store.put("second", b"2", None)
            assert [await store.get("first"), await store.get("second")] == [first, b"2"]
            assert await SpendLimit(99, per=None, store=store).spent() == 2


async def test_entries_are_spread_over_a_cluster(cluster):
    keys = [str(number) for number in range(30)]
    async with RedisStore(f"{cluster[0].url}?decode_responses=True") as store:
        await asyncio.gather(*(store.put(key, b"\xff" + key.encode(), 60) for key in keys))
        assert [await store.get(key) for key in keys] == [b"\xff" + key.encode() for key in keys]
    for node in cluster:
        with redis.Redis.from_url(node.url) as server:
            assert server.dbsize()


async def test_a_store_that_is_down_rejects_both_methods(tmp_path, valkey):
    valkey.stop()
    async with SqliteStore(cut := tmp_path / "cut.db") as store:
        await store.put("key", b"x" * 20_000, None)
    cut.write_bytes(cut.read_bytes()[:-3000])
    stores = SqliteStore(tmp_path / "gone/a.db"), SqliteStore(cut)
    for store in (*stores, RedisStore(valkey.url, fail_open=True)):
        async with store:
            for work in (store.get("key"), store.put("key", b"", None)):
                with pytest.raises(RejectedError, match="unavailable") as caught:
                    await work
                assert caught.value.reason == "store_unavailable"
                assert "hunter2" not in str(caught.value)


@pytest.mark.parametrize("store", ["sqlite", "redis"], indirect=True)
async def test_spending_does_not_queue_behind_entries(store):
    limit = SpendLimit(1, store=store)
    await limit.spent()
    puts = [asyncio.create_task(store.put(str(n), b"x" * 9999, 60)) for n in range(5000)]
    await asyncio.sleep(0)
    await limit.spent()
    assert sum(each.cancel() for each in puts) > 0
    await asyncio.wait(puts)


@pytest.mark.parametrize("options", ["decode_responses=True", "encoding=utf-16&db=1", "protocol=3"])
async def test_options_in_a_redis_url_do_not_change_the_bytes(options, valkey):
    async with RedisStore(f"{valkey.url}?{options}") as store:
        await store.put("key", b"\xff", None)
        assert (await store.get("key"), await SpendLimit(1, store=store).spent()) == (b"\xff", 0)


def test_an_unknown_option_in_a_redis_url_is_refused_at_once():
    with pytest.raises(ConfigError, match="options") as caught:
        RedisStore("redis://:hunter2@127.0.0.1:1?colour=blue")
    assert "hunter2" not in str(caught.value)
