"""Equal calls at the same time."""

import asyncio
import math
import random

import pytest

import svir
from svir import Client, Request, Text, current_route
from svir.layers import (
    Cache,
    Fallback,
    Hedge,
    MemoryStore,
    Price,
    Prices,
    RateLimit,
    RedisStore,
    Router,
    SpendLimit,
    SqliteStore,
    Timeout,
    call_with_end,
)
from svir.testing import FakeServer, FakeService
from tests.support import REQUEST, answer, served, turns
from tests.support.notes import notes_of

SLOW = ["High ", 5, "tide.", answer("High tide.", input=1000, output=2000)]
DOLLARS = 3


def spend_limit():
    return SpendLimit(10**6, prices=Prices({"m": Price(input=1000, output=1000)}))


def gather(client, count):
    calls = (client.complete(REQUEST) for _ in range(count))
    return asyncio.gather(*calls, return_exceptions=True)


@pytest.fixture(params=["memory", "sqlite", "valkey"])
async def store(request, tmp_path):
    if request.param == "memory":
        yield MemoryStore()
        return
    is_file = request.param == "sqlite"
    store = (
        SqliteStore(tmp_path / "db")
        if is_file
        else RedisStore(request.getfixturevalue("valkey").url)
    )
    yield store
    await store.aclose()


async def test_a_hundred_equal_calls_make_one_request_and_one_charge(store):
    limit, reply = spend_limit(), ["High ", 0.01, *SLOW[2:]]
    async with served(reply, layers=[limit, Cache(store)]) as (server, client):
        with notes_of("cache") as notes:
            answers = await gather(client, 100)
            answers += await gather(client, 100)
    assert {each.text for each in answers} == {"High tide."} and len(server.requests) == 1
    assert sum(len(each.charges) for each in answers) == 1 and await limit.spent() == DOLLARS
    assert notes == [{"result": "shared"}] * 99 + [{"result": "hit"}] * 100


async def test_shared_answers_and_hits_take_no_tokens_from_a_rate_limit_outside(clock):
    limit = RateLimit(tokens=10_000)
    client = Client(FakeService(SLOW), [limit, Cache()])
    await gather(client, 5)
    await gather(client, 5)
    status = await limit.status()
    assert (status.requests, status.tokens) == (10, 3000)


async def test_behind_a_router_they_are_still_not_charged(clock):
    client = Client(Router({"m": Client(FakeService(SLOW), [Cache()])}))
    answers = [*await gather(client, 3), *await gather(client, 1)]
    assert [len(each.charges) for each in answers] == [1, 0, 0, 0]


async def test_a_late_caller_reads_the_live_stream_from_its_start(clock):
    client = Client(FakeService(SLOW), [Cache()])
    async with client.stream(REQUEST) as first:
        await anext(first)
        await asyncio.sleep(1)
        async with client.stream(REQUEST) as late:
            assert (await anext(late), clock()) == (Text("High "), 1)
            assert (await late.completion()).text == "High tide."
        assert await anext(first) == Text("tide.")


@pytest.mark.parametrize("how", ["is cancelled", "times out", "has its client closed"])
async def test_when_the_first_caller_goes_the_others_go_on_and_it_pays_in_full(how, clock):
    service, limits = FakeService(SLOW), [spend_limit(), spend_limit()]
    base = Client(service, [Cache()])
    own = base.with_layers(limits[0], Timeout(total=2 if how == "times out" else 99))
    first = asyncio.create_task(own.complete(REQUEST))
    await asyncio.sleep(1)
    others = gather(base.with_layers(limits[1]), 3)
    await asyncio.sleep(1)
    if how == "is cancelled":
        first.cancel()
    elif how == "has its client closed":
        await own.aclose()
    [left] = await asyncio.gather(first, return_exceptions=True)
    assert isinstance(left, BaseException) and clock() < 3
    assert [each.text for each in await others] == ["High tide."] * 3
    await turns()
    assert [await each.spent() for each in limits] == [DOLLARS, 0]
    assert (await base.complete(REQUEST)).text == "High tide." and len(service.requests) == 1


async def test_closing_the_client_whose_connection_it_is_does_not_end_it(engine):
    cache = Cache()
    async with (
        FakeServer(["High ", 0.2, "tide."]) as server,
        Client.openai(server.url, layers=[cache], engine=engine) as one,
        Client.openai(server.url, layers=[cache], engine=engine) as other,
    ):
        first, second = await one.call(REQUEST), await other.call(REQUEST)
        await one.aclose()
        assert (await second.completion()).text == "High tide."
        with pytest.raises(svir.ClosedError):
            await first.completion()


async def test_a_first_caller_that_leaves_at_once_leaves_the_stream_to_those_waiting(clock):
    @svir.layer
    async def refuses(request, inner):
        await (await inner.call(request)).aclose()
        raise svir.RejectedError()

    client = Client(FakeService([1, *SLOW]), [Cache()])
    first, others = await asyncio.gather(gather(client.with_layers(refuses), 1), gather(client, 2))
    assert isinstance(first[0], svir.RejectedError)
    assert [each.text for each in others] == ["High tide."] * 2


async def test_the_last_to_leave_closes_it_and_nothing_is_kept(clock):
    outcomes = []
    watch = svir.layer(lambda request, inner: call_with_end(inner, request, outcomes.append))
    client = Client(FakeService(["High ", math.inf], "Again."), [cache := Cache(), watch])
    for stream in [await client.call(REQUEST) for _ in range(3)]:
        assert outcomes == []
        await stream.aclose()
    assert outcomes[0].abandoned and cache.snapshot() == {"running": 0, "waiting": 0}
    assert (await client.complete(REQUEST)).text == "Again."


async def test_a_break_reaches_every_reader_with_its_own_call_id(clock):
    ids = []

    @svir.layer
    async def remember(request, inner):
        ids.append(current_route().id)
        return await inner.call(request)

    service = FakeService(["High ", 1, svir.ServerError(status=500)], "Again.")
    errors = await gather(client := Client(service, [remember, Cache()]), 4)
    assert [each.call_id for each in errors] == ids and len({*ids}) == 4
    assert all(type(each) is svir.ServerError and each.started for each in errors)
    assert (await client.complete(REQUEST)).text == "Again."


async def test_if_the_first_request_fails_one_of_those_waiting_tries_next(clock):
    service = FakeService([1, svir.ServerError()], [1, "Noon."])
    calls = gather(client := Client(service, [Cache()]), 10)
    await asyncio.sleep(0.5)
    assert client.snapshot()[0].items() >= {"layer": "Cache", "running": 1, "waiting": 9}.items()
    first, *rest = await calls
    assert isinstance(first, svir.ServerError) and {each.text for each in rest} == {"Noon."}
    assert len(service.requests) == 2


async def test_if_the_first_caller_leaves_before_the_first_event_another_tries_next(clock):
    client = Client(service := FakeService([math.inf], [1, "Noon."]), [Cache()])
    impatient = gather(client.with_layers(Timeout(total=1)), 1)
    await turns()
    assert {each.text for each in await gather(client, 10)} == {"Noon."}
    assert isinstance((await impatient)[0], svir.TimedOutError) and len(service.requests) == 2


async def test_after_two_failures_the_rest_call_by_themselves_at_once(clock):
    service = FakeService(lambda request: [1, svir.ServerError()])
    errors = await gather(Client(service, [Cache()]), 50)
    assert len({*map(id, errors)}) == len(service.requests) == 50 and clock() == 3


async def test_a_call_never_waits_for_itself(clock):
    cache = Cache()
    spare = Client(FakeService("Spare."), [cache])
    down = Client(FakeService(svir.ServerError()), [cache, Fallback(spare)])
    hedged = Client(FakeService([60, "Slow."], "Fast."), [Hedge(1), Cache()])
    async with asyncio.timeout(5):
        assert [(await each.complete(REQUEST)).text for each in (down, hedged)] == [
            "Spare.",
            "Fast.",
        ]


async def test_each_event_loop_has_its_own_request():
    service = FakeService(["High ", math.inf], "Other loop.")
    async with Client(service, [Cache()]) as client, client.stream(REQUEST):
        done = await asyncio.to_thread(asyncio.run, client.complete(REQUEST))
    assert done.text == "Other loop."


async def test_in_rough_traffic_no_team_gets_anothers_answer_and_nothing_is_left(
    clock, loop_errors
):
    chance, cache, answered = random.Random(1), Cache(ttl=3), []

    def model(request):
        text = f"{request.context['team']} {request.messages[0].parts[0].text}"
        steps = [chance.random(), text[:1], chance.random(), text[1:]]
        return (
            steps
            if chance.random() < 0.7
            else [*steps[: chance.choice([1, 3])], svir.ServerError()]
        )

    async def call(team, prompt):
        await asyncio.sleep(15 * chance.random())
        try:
            async with asyncio.timeout(3 * chance.random()):
                done = await client.complete(Request("m", context={"team": team}).user(prompt))
        except (TimeoutError, svir.ServerError):
            return
        answered.append(done.text == f"{team} {prompt}")

    client = Client(service := FakeService(model), [cache])
    await asyncio.gather(*(call(chance.choice("abc"), chance.choice("xy")) for _ in range(400)))
    await turns()
    assert all(answered) and len(answered) > 250 and len(service.requests) < 100
    assert cache.snapshot() == {"running": 0, "waiting": 0} and loop_errors == []
    assert asyncio.all_tasks() == {asyncio.current_task()}
