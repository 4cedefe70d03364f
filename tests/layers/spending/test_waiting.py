"""Calls that wait for running ones to settle."""

import asyncio
import calendar
import random
import time

from svir import Client, Request
from svir.layers import on_note
from svir.testing import FakeService, check_layer
from tests.support import answer, eventually
from tests.support.spending import CENT_A_TOKEN, Call, cents, limit_of, opened


async def until_waiting(limit, count):
    await eventually(lambda: limit.snapshot()["waiting"] == count, 10)


async def test_a_batch_that_reserves_far_more_than_it_costs_all_gets_through(store):
    limit = limit_of(5, store, max_wait=None)
    client = Client(FakeService(lambda request: [0.001, answer(input=0, output=1)]), [limit])
    requests = [Request("m", max_tokens=100, context={"team": team}) for team in "ab" * 60]
    await asyncio.gather(*map(client.complete, requests))
    assert [await cents(limit, team) for team in "ab"] == [(60, 0), (60, 0)]


async def test_a_keys_calls_go_in_order_and_other_keys_do_not_wait(store):
    limit = limit_of(1, store, max_wait=None)
    running, calls = await Call(limit, 90).sent(), [Call(limit, 60) for _ in range(12)]
    await until_waiting(limit, 12)
    small = Call(limit, 1)
    await until_waiting(limit, 13)
    await (await Call(limit, 100, "other").sent()).end(0)
    for call in calls:
        assert not small.is_sent
        await running.end(0)
        running = await call.sent()
    await (await small.sent()).end(0)
    await running.end(0)


async def test_a_call_anywhere_in_the_queue_is_rejected_once_settled_spending_leaves_no_room(store):
    limit = limit_of(1, store, max_wait=None)
    long, short = await Call(limit, 50).sent(), await Call(limit, 45).sent()
    first, large = Call(limit, 30), Call(limit, 80)
    await until_waiting(limit, 2)
    await short.end(40)
    for call in (large, Call(limit, 61)):
        assert "Too little" in str(await call.rejection())
    assert (await Call(limit, 101).rejection()).retry_after is None
    await long.end(1)
    await (await first.sent()).end(1)
    assert await cents(limit) == (42, 0)


async def test_the_wait_is_bounded_and_noted_and_then_a_short_retry_is_advised(clock):
    limit, notes = limit_of(1, max_wait=30), []
    running = await Call(limit, 90).sent()
    with on_note(lambda event, fields: notes.append((event, fields))):
        errors = await asyncio.gather(*(Call(limit, 20).rejection() for _ in range(2)))
    assert (clock(), [error.retry_after for error in errors]) == (30, [5, 5])
    assert notes == [("wait", {"reason": "spend_limit", "seconds": 30})] * 2
    await running.end(0)


async def test_a_refund_or_a_new_period_admits_a_waiting_call(clock, monkeypatch):
    new_year = calendar.timegm((2027, 1, 1, 0, 0, 0))
    monkeypatch.setattr(time, "time", lambda: new_year - 10 + clock())
    limit = limit_of(1, max_wait=None)
    await limit.adjust("maps", 0.3)
    running, second, third = await Call(limit, 50).sent(), Call(limit, 40), Call(limit, 60)
    await asyncio.sleep(1.1)
    await limit.adjust("maps", -0.3)
    await second.sent()
    assert clock() == 1.1
    await third.sent()
    assert 10 <= clock() <= 10.25
    for call in (running, second, third):
        await call.end(7)
    assert await cents(limit) == (7, 0)


async def test_another_workers_reservations_mean_a_short_retry_or_a_wait(place):
    async with opened(place) as ours, opened(place) as theirs:
        running = await Call(limit_of(10, theirs), 768).sent()
        assert (await Call(limit_of(10, ours), 256).rejection()).retry_after == 5
        waiting = Call(limit := limit_of(10, ours, max_wait=60), 256)
        await until_waiting(limit, 1)
        await running.end(4)
        await (await waiting.sent()).end(1)
        assert await cents(limit) == (5, 0)


async def test_callers_that_leave_at_any_point_hold_up_nobody_and_leave_nothing(store):
    limit, chance = limit_of(1, store, max_wait=None), random.Random(1)
    client = Client(FakeService(lambda request: [0.002, answer(input=0, output=1)]), [limit])

    async def call(patience):
        request = Request("m", max_tokens=20, context={"team": "maps"})
        await asyncio.wait_for(client.complete(request), patience)

    patiences = [chance.choice([None, chance.random() / 30]) for _ in range(60)]
    results = await asyncio.gather(*map(call, patiences), return_exceptions=True)
    assert {each for each, wait in zip(results, patiences, strict=True) if wait is None} == {None}
    assert ((await cents(limit))[1], limit.snapshot()["waiting"]) == (0, 0)


async def test_event_loops_in_several_threads_share_one_queue():
    limit = limit_of(5, max_wait=None)

    async def batch():
        client = Client(FakeService(lambda request: [0.001, answer(input=0, output=1)]), [limit])
        request = Request("m", max_tokens=300, context={"team": "maps"})
        await asyncio.gather(*(client.complete(request) for _ in range(20)))

    await asyncio.gather(*(asyncio.to_thread(asyncio.run, batch()) for _ in range(3)))
    assert await cents(limit) == (60, 0)


async def test_it_keeps_the_rules_of_a_layer_while_calls_wait():
    settings = {"key": None, "prices": CENT_A_TOKEN, "estimate": lambda request: 600_000}
    await check_layer(lambda: limit_of(10**6, max_wait=None, headers=True, **settings))
