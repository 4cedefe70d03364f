import asyncio
import math

import pytest

import svir
from svir import Client, RejectedError, Request
from svir.layers import RateLimit, RedisStore
from svir.testing import FakeService
from tests.support import REQUEST, answer, eventually, served
from tests.support.virtual_time import make_time_virtual


def tenant(request):
    return request.context["tenant"]


def request_of(name, **settings):
    return Request("m", context={"tenant": name}, **settings)


@pytest.fixture(params=["memory", "redis"])
async def store(request):
    if request.param == "memory":
        yield None
    else:
        async with RedisStore(request.getfixturevalue("valkey").url) as store:
            yield store


async def admits(limit, request, reply="ok"):
    try:
        await Client(FakeService(reply), layers=[limit]).complete(request)
    except RejectedError as error:
        assert error.reason == "rate_limit" and not error.sent
        return False
    except svir.Error:
        pass
    return True


async def test_calls_wait_in_order_and_no_window_holds_more_than_the_limit(clock, telemetry):
    admitted = []
    service = FakeService(lambda request: admitted.append((request.model, clock())) or "ok")
    client = Client(service, layers=[*telemetry.layers, RateLimit(requests=2, per=60)])
    await client.complete(Request("0"))
    await asyncio.sleep(50)
    await asyncio.gather(*(client.complete(Request(name)) for name in "1234"))
    assert admitted == [("0", 0), ("1", 50), ("2", 60), ("3", 110), ("4", 120)]
    assert [(n["reason"], n["seconds"]) for n in telemetry.notes] == [
        ("rate_limit", s) for s in (10, 60, 70)
    ]


async def test_a_small_request_does_not_overtake_a_large_one_and_a_leaver_makes_room(clock):
    service = FakeService(lambda request: "ok")
    client = Client(service, layers=[RateLimit(tokens=100)])
    calls = [asyncio.create_task(client.complete(Request("m", max_tokens=n))) for n in (60, 50, 1)]
    await asyncio.sleep(5)
    assert len(service.requests) == 1
    calls[1].cancel()
    await calls[2]
    assert clock() == 5


async def test_past_max_wait_a_call_is_rejected_with_the_time_to_come_back(clock):
    client = Client(FakeService(lambda request: "ok"), layers=[RateLimit(requests=1, max_wait=70)])
    results = await asyncio.gather(
        *(client.complete(REQUEST) for _ in range(3)), return_exceptions=True
    )
    assert [getattr(each, "text", None) for each in results] == ["ok", "ok", None]
    assert (clock(), results[2].retry_after) == (60, pytest.approx(60))


async def test_tokens_that_are_given_back_let_a_waiting_call_go_at_once(clock):
    limit = RateLimit(tokens=100, max_wait=5)
    client = Client(FakeService(lambda request: [2, answer()]), layers=[limit])
    await asyncio.gather(*(client.complete(Request("m", max_tokens=80)) for _ in range(2)))
    assert clock() == 4


async def test_each_tenant_has_its_own_limit_which_may_depend_on_the_request(store):
    plans = {"free": 1, "paid": 2, "banned": 0, "staff": None}
    limit = RateLimit(requests=lambda r: plans[tenant(r)], key=tenant, max_wait=0, store=store)
    admitted = {
        name: sum([await admits(limit, request_of(name)) for _ in range(4)]) for name in plans
    }
    assert admitted == {"free": 1, "paid": 2, "banned": 0, "staff": 4}


@pytest.mark.parametrize(
    ("reply", "counted"),
    [
        (answer(input=10, output=5), 15),
        (answer(input=70, output=5), 75),
        ("no usage", 40),
        (["a", svir.ServerError(status=500)], 40),
        (svir.TimedOutError(), 40),
        (svir.RateLimitedError(status=429), 0),
        (svir.TransportError(sent=False), 0),
    ],
)
async def test_a_reservation_is_settled_on_what_is_known(reply, counted, store):
    limit = RateLimit(tokens=100, max_wait=0, store=store)
    assert await admits(limit, Request("m", max_tokens=30).user("x" * 40), reply)
    assert not await admits(limit, Request("m", max_tokens=101 - counted))
    assert await admits(limit, Request("m", max_tokens=100 - counted))


async def test_only_a_request_that_was_never_sent_is_refunded(store):
    limit, queued = RateLimit(requests=1, max_wait=0, store=store), []
    queue = svir.layer(lambda request, inner: queued.append(1) or asyncio.sleep(60))
    call = asyncio.create_task(Client(FakeService(), layers=[limit, queue]).complete(REQUEST))
    await eventually(lambda: queued)
    call.cancel()
    await asyncio.wait([call])
    assert await admits(limit, REQUEST, svir.TransportError(sent=False))
    assert await admits(limit, REQUEST, svir.RateLimitedError(status=429))
    assert not await admits(limit, REQUEST)


async def test_a_stream_that_outlasts_its_window_still_pays_for_its_tokens(store):
    limit = RateLimit(tokens=100, requests=1, per=0.5, max_wait=0, store=store)
    assert await admits(limit, Request("m"), ["a", 0.6, answer(input=90, output=0)])
    assert not await admits(limit, Request("m", max_tokens=11))
    assert await admits(limit, Request("m", max_tokens=10))


async def test_a_request_larger_than_its_whole_limit_is_rejected_at_once():
    service = FakeService([math.inf])
    with pytest.raises(RejectedError, match="never fit"):
        await Client(service, layers=[RateLimit(tokens=10, estimate=lambda r: 11)]).complete(
            REQUEST
        )
    assert service.requests == []


@pytest.mark.parametrize("settings", [{"max_tokens": 10**400}, {"max_tokens": 2**64}])
async def test_an_absurd_max_tokens_is_rejected_like_any_other(settings, store):
    assert not await admits(RateLimit(tokens=100, store=store), Request("m", **settings))


async def test_on_a_busy_loop_the_queue_drains_at_the_limit():
    now, waits = make_time_virtual(turn_seconds=0.005), []
    client = Client(FakeService(lambda request: "ok"), [RateLimit(requests=500, per=1)])

    async def call():
        began = now()
        await client.complete(REQUEST)
        waits.append(now() - began)

    async with asyncio.TaskGroup() as calls:
        for tenth in range(60):
            for _ in range(15 if tenth else 510):
                calls.create_task(call())
            await asyncio.sleep(0.1)
    assert max(waits) < 1.3 and max(waits[-500:]) < 0.1


@pytest.mark.parametrize("ending", [[], [math.inf], [svir.TruncatedStreamError()]])
async def test_a_stream_with_no_usage_is_charged_for_what_was_received(ending, store):
    limit = RateLimit(tokens=1000, max_wait=0, store=store)
    async with Client(FakeService(["word "] * 400 + ending), [limit]).stream(
        Request("m")
    ) as stream:
        for _ in range(400):
            await anext(stream)
    assert not await admits(limit, Request("m", max_tokens=501))
    assert await admits(limit, Request("m", max_tokens=500))


async def test_an_error_inside_a_200_is_not_refunded():
    limit = RateLimit(tokens=100, max_wait=0)
    event = b'data: {"error": {"message": "Overloaded", "code": 503}}\n\n'
    async with served([event], layers=[limit]) as (_, client):
        with pytest.raises(svir.ServerError):
            await client.complete(Request("m", max_tokens=60))
    assert not await admits(limit, Request("m", max_tokens=60))


async def test_what_was_received_is_charged_even_if_it_was_never_read():
    async with served(["word " * 20] * 200, layers=[RateLimit(tokens=999, max_wait=0)]) as (
        _,
        client,
    ):
        async with client.stream(REQUEST):
            await asyncio.sleep(0.2)
        with pytest.raises(RejectedError):
            await client.complete(REQUEST)
