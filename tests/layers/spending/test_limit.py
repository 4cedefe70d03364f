import asyncio
import calendar
import math
import signal
import sqlite3
import sys
import time
from contextlib import closing
from decimal import Decimal

import pytest
import redis

import svir
from svir import Client, RejectedError, Request
from svir.layers import Price, Prices, RedisStore, SpendLimit, SqliteStore
from svir.testing import FakeService, check_layer
from tests.support import ROOT, answer, turns
from tests.support.spending import opened
from tests.support.workers import ready_workers, release, run_together

CENT_A_TOKEN = Prices({"m": Price(0, 10_000)})
NEW_YEAR = calendar.timegm((2027, 1, 1, 0, 0, 0))


def limit_of(usd, store, **settings):
    return SpendLimit(
        usd, key=lambda r: r.context["team"], prices=CENT_A_TOKEN, store=store, **settings
    )


async def spend(limit, cents, reply=None, team="maps"):
    """Reserve so many cents. Returns "ok", or the error's reason or kind."""
    client = Client(FakeService(reply or answer(output=cents)), [limit])
    try:
        await client.complete(Request("m", max_tokens=cents, context={"team": team}))
    except svir.Error as error:
        return getattr(error, "reason", error.kind)
    return "ok"


async def test_each_team_may_spend_exactly_its_limit(store):
    limit = limit_of(
        lambda request: {"maps": 0.3, "staff": None, "banned": 0}[request.context["team"]], store
    )
    assert [await spend(limit, 10) for _ in range(4)] == ["ok"] * 3 + ["spend_limit"]
    assert [await spend(limit, 900, team=team) for team in ("staff", "banned")] == [
        "ok",
        "spend_limit",
    ]
    assert [await limit.spent(team) for team in ("maps", "staff", "banned")] == [
        Decimal("0.3"),
        9,
        0,
    ]


@pytest.mark.parametrize(
    ("reply", "usd"),
    [
        (answer(output=7), "0.07"),
        (answer(output=170), "1.7"),
        (answer(output=-50), "0"),
        (["a", "b", svir.TruncatedStreamError()], "0.02"),
        (svir.RateLimitedError(status=429), "0"),
    ],
)
async def test_a_reservation_is_settled_on_the_charges(reply, usd, store):
    await spend(limit := limit_of(1, store), 50, reply)
    assert await limit.spent("maps") == Decimal(usd)


async def test_overlapping_calls_never_pass_the_limit_and_one_that_leaves_makes_room(store):
    limit = limit_of(1, store)
    stalled = asyncio.create_task(spend(limit, 50, [math.inf]))
    await asyncio.sleep(0.2)
    results = await asyncio.gather(*(spend(limit, 1, [0.02, answer(output=1)]) for _ in range(80)))
    stalled.cancel()
    await asyncio.wait([stalled])
    assert (results.count("ok"), await limit.spent("maps")) == (50, Decimal("0.5"))


async def test_a_cancellation_at_any_point_leaves_no_reservation(store):
    limit = limit_of(1, store)
    for count in range(40):
        call = asyncio.create_task(spend(limit, 50, [math.inf]))
        await turns(count)
        call.cancel()
        await asyncio.wait([call])
    assert await limit.spent("maps") == 0


async def test_without_max_tokens_a_stated_default_is_reserved(store):
    client = Client(FakeService("ok"), [SpendLimit("40.95", prices=CENT_A_TOKEN, store=store)])
    for request in (Request("m"), Request("m", max_tokens=10**400)):
        with pytest.raises(RejectedError, match="lower max_tokens") as caught:
            await client.complete(request)
        assert (caught.value.retry_after, caught.value.sent) == (None, False)


async def test_two_names_on_one_store_are_apart(store):
    first, second = limit_of(1, store, name="a"), limit_of(1, store, name="b")
    assert [await spend(each, 100) for each in (first, second, first)] == [
        "ok",
        "ok",
        "spend_limit",
    ]


@pytest.mark.parametrize("per", ["hour", "day", "month"])
async def test_a_new_period_starts_at_zero_and_the_old_ones_calls_settle_in_it(
    per, store, monkeypatch
):
    def at(seconds):
        monkeypatch.setattr(time, "time", lambda: NEW_YEAR + seconds)

    limit, request = (
        limit_of(1, store, per=per),
        Request("m", max_tokens=100, context={"team": "maps"}),
    )
    client = Client(FakeService(["a", answer(output=60)]), [limit])
    at(-5)
    async with client.stream(request) as stream:
        with pytest.raises(RejectedError) as caught:
            await client.complete(request)
        at(5)
        assert (caught.value.retry_after, await spend(limit, 100)) == (5, "ok")
        await stream.completion()
    assert await limit.spent("maps") == 1
    at(-1)
    assert await limit.spent("maps") == Decimal("0.6")


async def test_it_keeps_the_rules_of_a_layer(store):
    await check_layer(lambda: SpendLimit(10**6, store=store))


WORKER = """
import asyncio, sys
sys.modules["genai_prices"] = None  # It is slow to import, and the table has the price.
from svir import *
from svir.layers import *
from svir.testing import FakeService

async def main(place, pause):
    done = Completion(parts=["a"], finish="stop", usage=Usage(input=0, output=1))
    async with (RedisStore if "://" in place else SqliteStore)(place) as store:
        limit = SpendLimit(1, per=None, prices=Prices({"m": Price(0, 10_000)}), store=store)
        service = FakeService(lambda request: print("sent", flush=True) or [float(pause), done])
        client = Client(service, [limit])
        async def rush():
            while True:
                try:
                    await client.complete(Request("m", max_tokens=1))
                except RejectedError as error:
                    if error.reason == "spend_limit":  # A busy machine may also time the store out.
                        return
        print(await limit.spent(), flush=True)
        input()
        await asyncio.gather(*(rush() for _ in range(5)))

asyncio.run(main(*sys.argv[1:]))
"""


async def test_four_processes_never_pass_one_limit_and_a_killed_ones_spending_stays(place):
    def rush():
        commands = [[sys.executable, "-c", WORKER, place, each] for each in ["60", *["0.005"] * 4]]
        with ready_workers(commands) as (doomed, *workers):
            release(doomed)
            assert [doomed.stdout.readline() for _ in range(5)] == [b"sent\n"] * 5
            doomed.kill()
            return run_together(workers).count(b"sent")

    assert await asyncio.to_thread(rush) == 95
    async with opened(place) as store:
        assert await SpendLimit(1, per=None, store=store).spent() == 1


async def test_spending_works_on_a_cluster(cluster):
    async with RedisStore(cluster[0].url) as store:
        limit = limit_of(1, store)
        assert [await spend(limit, 60, team=n // 2) for n in range(20)] == [
            "ok",
            "spend_limit",
        ] * 10


async def test_version_1_of_the_stored_form_opens(tmp_path, valkey, monkeypatch):
    with closing(sqlite3.connect(tmp_path / "spend.db")) as database:
        database.executescript((ROOT / "tests/fixtures/spending-v1.sql").read_text("utf-8"))
    with redis.Redis.from_url(valkey.url) as server:
        server.execute_command(
            *(ROOT / "tests/fixtures/spending-v1.redis").read_text("utf-8").split()
        )
    monkeypatch.setattr(time, "time", lambda: NEW_YEAR - 1)
    for place in (f"{tmp_path}/spend.db", valkey.url):
        async with opened(place) as store:
            assert await limit_of(20, store).spent("maps") == Decimal("12.340000000000001")


async def is_unavailable(limit, named):
    with pytest.raises(RejectedError, match=named) as caught:
        await Client(FakeService(), [limit]).complete(Request("m", context={"team": "maps"}))
    return caught.value.reason == "store_unavailable" and "hunter2" not in str(caught.value)


@pytest.mark.parametrize(
    "damage",
    [
        "PRAGMA user_version = 2",
        "PRAGMA application_id = 7",
        "DROP TABLE spending",
        "UPDATE spending SET usd = '-5'",
        None,
    ],
)
async def test_a_damaged_file_fails_the_call_and_is_never_reset(damage, tmp_path):
    async with SqliteStore(path := tmp_path / "spend.db") as store:
        await spend(limit_of(99, store), 1)
    with closing(sqlite3.connect(path, isolation_level=None)) as database:
        database.execute(damage or "SELECT 1")
    if damage is None:
        path.write_bytes(b"garbage" * 999)
    before = path.read_bytes()
    async with SqliteStore(path) as store:
        assert await is_unavailable(limit_of(99, store), "spend.db")
    assert path.read_bytes() == before


async def test_a_file_that_was_cut_short_is_not_read_as_empty(tmp_path):
    async with SqliteStore(path := tmp_path / "spend.db") as store:
        await spend(limit_of(99, store), 1)
    path.write_bytes(path.read_bytes()[:-200])
    async with SqliteStore(path) as store:
        assert await is_unavailable(limit_of(99, store), "spend.db")


async def test_closing_makes_the_settlements_that_were_missed(tmp_path):
    async with SqliteStore(path := tmp_path / "spend.db") as store:
        running = asyncio.create_task(spend(limit_of(99, store), 1, [0.3, answer(output=700)]))
        await asyncio.sleep(0.15)
        with closing(sqlite3.connect(path, isolation_level=None)) as other:
            other.execute("BEGIN IMMEDIATE")
            await running
    async with SqliteStore(path) as store:
        assert await limit_of(99, store).spent("maps") == 7


async def test_the_advised_wait_is_short_while_running_calls_hold_the_money(store):
    client = Client(FakeService([0.2, answer(output=1)]), [limit_of(1, store, per=None)])
    request = Request("m", max_tokens=60, context={"team": "maps"})
    results = await asyncio.gather(*map(client.complete, [request] * 2), return_exceptions=True)
    assert [each.retry_after for each in results if isinstance(each, RejectedError)] == [5]


async def test_a_missing_folder_is_named(tmp_path):
    async with SqliteStore(tmp_path / "gone/spend.db") as store:
        assert await is_unavailable(limit_of(99, store), "gone")


async def test_a_locked_file_never_blocks_the_loop_and_a_late_settlement_is_kept(tmp_path):
    async with SqliteStore(path := tmp_path / "spend.db") as store:
        limit, ticks = limit_of(99, store), 0
        running = asyncio.create_task(spend(limit, 50, [0.3, answer(output=7)]))
        await asyncio.sleep(0.15)
        with closing(sqlite3.connect(path, isolation_level=None)) as other:
            other.execute("BEGIN IMMEDIATE")
            refused = asyncio.gather(*(is_unavailable(limit, "locked") for _ in range(20)))
            while not refused.done():
                ticks += 1
                await asyncio.sleep(0.01)
        assert all(refused.result()) and ticks > 50 and await running == "ok"
        await asyncio.sleep(1)
        assert await limit.spent("maps") == Decimal("0.07")


async def test_a_stalled_or_damaged_redis_fails_the_call_and_charges_nothing(valkey):
    async with RedisStore(valkey.url) as store:
        await spend(limit := limit_of(99, store), 1)
        valkey.process.send_signal(signal.SIGSTOP)
        assert await is_unavailable(limit, f"127.0.0.1:{valkey.port}")
        valkey.process.send_signal(signal.SIGCONT)
        await asyncio.sleep(0.8)
        assert await limit.spent("maps") == Decimal("0.01")
        with redis.Redis.from_url(valkey.url) as server:
            [key] = server.keys()
            assert server.ttl(key) == -1 and b"maps" not in key and server.set(key, "oops")
        assert await is_unavailable(limit, "damaged")
