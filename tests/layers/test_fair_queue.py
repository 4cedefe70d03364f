import asyncio
import gc
import math
import random
import threading
import weakref
from collections import Counter
from itertools import count
from statistics import mean

import pytest

from svir import Client, ConfigError, RejectedError, Request, ServerError
from svir.layers import ConcurrencyLimit, FairQueue
from svir.testing import FakeService, check_layer
from tests.support import answer, flood, turns
from tests.support.flood import Team


def team_of(request):
    return request.context["team"]


def weight_of(request):
    return request.context["weight"]


def request_of(team, tokens=100, *, weight=1, estimate=10, label=None):
    """Make a request that uses `tokens`, or reports no usage for None."""
    context = {"team": team, "tokens": tokens, "weight": weight, "label": label or team}
    return Request("m", system="tide" * estimate, context=context)


class Pool:
    """A FairQueue around a service that takes a second for each call and records their order."""

    def __init__(self, limit=1, **settings):
        self.queue = FairQueue(limit, key=team_of, weight=weight_of, **settings)
        self.client = Client(FakeService(self._reply), [self.queue])
        self.order = []

    def _reply(self, request):
        self.order.append(request.context["label"])
        tokens = request.context["tokens"]
        return [1, "Noon." if tokens is None else answer(input=0, output=tokens)]

    def send(self, *arguments, times=1, **settings):
        request = request_of(*arguments, **settings)
        return [asyncio.create_task(self.client.complete(request)) for _ in range(times)]

    async def finish(self):
        """Wait until the queue is empty, and return the order of the calls since the last time."""
        await asyncio.sleep(10_000)
        assert self.queue.snapshot()["running"] == self.queue.snapshot()["waiting"] == 0
        order, self.order = self.order, []
        return order


async def rejected(*tasks):
    results = await asyncio.gather(*tasks, return_exceptions=True)
    return [isinstance(each, RejectedError) and each.reason == "queue_full" for each in results]


@pytest.mark.parametrize("settings", [{}, {"queue": 0}, {"queue": 1}, {"max_wait": 0.5}])
async def test_it_keeps_the_rules_for_layers(settings):
    await check_layer(
        lambda: FairQueue(1, key=lambda request: request.model, **settings), unchanged=True
    )


async def test_a_key_that_is_alone_gets_every_slot_and_its_calls_go_in_order(clock, telemetry):
    pool = Pool(3)
    pool.client = pool.client.with_layers(*telemetry.layers)
    await asyncio.gather(*(pool.send("a", label=str(n))[0] for n in range(7)))
    assert (pool.order, clock()) == (list("0123456"), 3)
    assert [note["seconds"] for note in telemetry.notes] == [1, 1, 1, 2]


async def test_slots_are_shared_by_tokens_and_not_by_calls(clock):
    pool = Pool()
    pool.send("a", 300, times=3)
    pool.send("b", 100, times=9)
    assert Counter((await pool.finish())[:8]) == {"a": 2, "b": 6}


async def test_a_call_without_usage_keeps_its_estimate(clock):
    pool = Pool()
    pool.send("a", None, estimate=400, times=3)
    pool.send("b", 100, times=12)
    assert Counter((await pool.finish())[:10]) == {"a": 2, "b": 8}


async def test_calls_that_use_nothing_still_take_turns(clock):
    pool = Pool()
    pool.send("a", 0, estimate=0, times=50)
    pool.send("b", 0, estimate=0, times=5)
    assert (await pool.finish())[:10].count("b") == 5


async def test_a_key_earns_no_credit_while_it_is_away(clock):
    pool = Pool()
    pool.send("b")
    pool.send("a", times=60)
    await asyncio.sleep(40.5)
    pool.order.clear()
    pool.send("b", times=10)
    assert Counter((await pool.finish())[:10]) == {"a": 5, "b": 5}


async def test_a_pause_does_not_clear_a_debt(clock):
    pool = Pool()
    pool.send("a", 1000)
    await pool.finish()
    pool.send("b", times=20)
    pool.send("a", times=5)
    assert (await pool.finish()).index("a") in (10, 11)


@pytest.mark.parametrize("weight", [0.05, 1e-12, 5e-324])
async def test_a_tiny_weight_does_not_disturb_later_shares(weight, clock):
    pool = Pool()
    pool.send("batch", weight=weight, times=3)
    await pool.finish()
    pool.send("a", 300, times=3)
    pool.send("b", 100, times=9)
    assert Counter((await pool.finish())[:8]) == {"a": 2, "b": 6}


async def test_a_small_weight_is_a_low_priority_and_is_not_starved(clock):
    pool = Pool()
    pool.send("batch", weight=0.02, times=5)
    pool.send("chat", times=120)
    assert (await pool.finish())[:120].count("batch") == 3


@pytest.mark.parametrize("arrivals_per_call", [1, 3])
async def test_a_stream_of_new_keys_starves_nobody(arrivals_per_call, clock):
    pool, names = Pool(), count()
    pool.send("old", 1000, times=2)
    for _ in range(5):
        pool.send(next(names))
    for _ in range(60):
        for _ in range(arrivals_per_call):
            pool.send(next(names))
        await asyncio.sleep(1)
    assert pool.order.count("old") == 2


async def test_a_huge_first_call_does_not_make_the_next_key_wait(clock):
    pool = Pool()
    pool.send("flood", times=50)
    await asyncio.sleep(5.5)
    pool.send("huge", 10**6)
    await asyncio.sleep(5)
    pool.order.clear()
    pool.send("light")
    assert (await pool.finish())[0] == "light"


async def test_a_floods_refunds_for_high_estimates_do_not_make_the_next_key_wait(clock):
    pool = Pool(4)
    pool.send("flood", estimate=10_000, times=4)
    pool.send("flood", times=50)
    await asyncio.sleep(0.5)
    pool.order.clear()
    pool.send("light")
    assert (await pool.finish())[0] == "light"


@pytest.mark.parametrize("weight", [0, -1, math.inf, math.nan, None, "2"])
async def test_a_bad_weight_fails_only_its_own_call(weight, clock):
    pool = Pool()
    with pytest.raises(ConfigError, match="weight"):
        await pool.send("a", weight=weight)[0]
    pool.send("a")
    assert await pool.finish() == ["a"]


async def test_a_full_queue_rejects_the_newest_call_of_the_longest_key(clock):
    pool = Pool(queue=4)
    flooding = [pool.send("flood")[0] for _ in range(6)]
    light = pool.send("light", times=3)
    assert await rejected(*flooding) == [False, False, False, True, True, True]
    assert await rejected(*light) == [False, False, True]


async def test_in_a_tie_the_arriving_call_is_rejected(clock):
    pool = Pool(queue=3)
    calls = [pool.send(team)[0] for team in "xaabb"] + pool.send("c") + pool.send("d")
    assert await rejected(*calls) == [False, False, True, False, True, False, True]


@pytest.mark.parametrize("settings", [{"queue": 0}, {"max_wait": 0}])
async def test_with_no_room_to_wait_a_call_is_rejected_at_once(settings, clock):
    pool = Pool(**settings)
    first, second = pool.send("a") + pool.send("b")
    assert await rejected(second) == [True] and clock() == 0
    await first


async def test_a_call_is_rejected_once_it_has_waited_too_long(clock):
    pool = Pool(max_wait=2.5)
    calls = pool.send("a", times=5)
    assert await rejected(calls[-1]) == [True] and clock() == 2.5
    assert await rejected(*calls) == [False, False, False, True, True]


@pytest.mark.parametrize("delay", range(8))
async def test_a_waiter_cancelled_just_as_it_gets_the_slot_hands_it_on(delay):
    client = Client(FakeService(lambda request: "a"), [FairQueue(1, key=team_of)])
    held = await client.stream(request_of("a"))
    first, second = (asyncio.create_task(client.complete(request_of(team))) for team in "bc")
    await turns()
    held.abort(RejectedError())
    await turns(delay)
    first.cancel()
    assert (await asyncio.wait_for(second, 5)).text == "a"


async def test_no_slot_is_lost_or_left_idle_among_failures_timeouts_and_cancellations(clock):
    chance = random.Random(0)
    queue = FairQueue(3, key=team_of, weight=weight_of, queue=6, max_wait=2)
    replies = [lambda: [0.5, answer(input=chance.randrange(500), output=1)], ServerError]
    client = Client(FakeService(lambda request: chance.choice(replies)()), [queue])
    calls = []
    for _ in range(600):
        request = request_of(chance.randrange(5), weight=chance.choice([0.5, 1, 4]))
        calls.append(asyncio.create_task(client.complete(request)))
        if chance.random() < 0.2:
            chance.choice(calls[-8:]).cancel()
        await asyncio.sleep(chance.choice([0, 0.01, 0.1]))
        state = queue.snapshot()
        assert state["running"] <= 3 and state["waiting"] <= 6
        assert state["running"] == 3 or state["waiting"] == 0
    results = await asyncio.gather(*calls, return_exceptions=True)
    kinds = {type(each).__name__ for each in results}
    assert kinds == {"Completion", "ServerError", "RejectedError", "CancelledError"}
    assert queue.snapshot() == {"limit": 3, "running": 0, "waiting": 0}


async def test_only_a_few_thousand_idle_keys_are_remembered():
    class Tenant:
        pass

    alive = weakref.WeakSet()

    def new_tenant(request):
        alive.add(tenant := Tenant())
        return tenant

    service = FairQueue(1, key=new_tenant).wrap(FakeService(lambda request: "a"))
    for _ in range(4500):
        await (await service.call(Request("m"))).aclose()
    gc.collect()
    assert 1000 < len(alive) < 4200


async def test_one_queue_serves_several_threads_and_their_loops():
    queue, slots = FairQueue(2, key=team_of), threading.Semaphore(2)

    class Counting:
        async def call(self, request):
            assert slots.acquire(blocking=False)
            await asyncio.sleep(0.001)
            slots.release()
            return await FakeService("a").call(request)

    async def work(team):
        client = Client(Counting(), [queue])
        return await asyncio.gather(*(client.complete(request_of(team)) for _ in range(20)))

    done = await asyncio.gather(*(asyncio.to_thread(asyncio.run, work(team)) for team in "abc"))
    assert [len(each) for each in done] == [20] * 3 and queue.snapshot()["running"] == 0


@pytest.mark.parametrize("kind", [FairQueue, ConcurrencyLimit])
async def test_a_snapshot_counts_the_calls_and_names_no_tenant(kind, clock):
    client = Client(FakeService(lambda request: ["a", 1]), [kind(1, key=team_of)])
    calls = [asyncio.create_task(client.complete(request_of("acme"))) for _ in range(3)]
    await asyncio.sleep(0.5)
    state = client.snapshot()[0]
    assert (state["layer"], state["running"], state["waiting"]) == (kind.__name__, 1, 2)
    assert "acme" not in str(client.snapshot())
    await asyncio.gather(*calls)


@pytest.mark.parametrize(
    "settings",
    [{"limit": 0}, {"key": None}, {"key": "team"}, {"weight": 2}, {"queue": -1}, {"max_wait": -1}],
)
def test_a_senseless_setting_is_refused(settings):
    with pytest.raises(ConfigError):
        FairQueue(**{"limit": 1, "key": team_of} | settings)


def fair_queue():
    return FairQueue(flood.SLOTS, key=flood.team_of, weight=flood.weight_of)


@pytest.mark.simulation
async def test_shares_follow_the_weights_despite_unequal_calls_and_wrong_estimates():
    teams = [
        Team("a", load=0.5, tokens=1000, weight=1, estimate=3),
        Team("b", load=0.7, tokens=8000, weight=2, estimate=0.02),
        Team("c", load=0.9, tokens=3000, weight=3),
    ]
    shares = flood.shares(await flood.play(fair_queue(), teams, 600), 60, 600)
    assert shares == pytest.approx({"a": 1 / 6, "b": 2 / 6, "c": 3 / 6}, rel=0.05)


@pytest.mark.simulation
@pytest.mark.parametrize("estimate", [0.1, 3])
async def test_beside_a_flood_a_light_team_waits_for_about_one_slot(estimate):
    teams = [Team("flood", load=10, estimate=estimate), Team("light", load=0.1)]
    waits = flood.waits(await flood.play(fair_queue(), teams, 100), "light")
    between_free_slots = 2000 / flood.TOKENS_A_SECOND / flood.SLOTS
    assert len(waits) > 10 and mean(waits) < 2 * between_free_slots
