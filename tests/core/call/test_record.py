import asyncio
import dataclasses
import math

import pytest

import svir
from svir import Client, Request, ServerError
from svir.layers import (
    Balance,
    ConcurrencyLimit,
    Fallback,
    Hedge,
    RateLimit,
    Retry,
    RetryBudget,
    Timeout,
    standard,
)
from svir.testing import FakeService
from tests.support import REQUEST, served


def watching(routes):
    return svir.layer(lambda r, inner: routes.append(svir.current_route()) or inner.call(r))


class Passing:
    def __init__(self, service):
        self.call = service.call


@pytest.mark.parametrize(
    "build",
    [
        lambda service: Client(service).with_layers().with_settings(seed=1),
        lambda service: Balance([service]),
        lambda service: Balance([Client(Balance([Client(service)]))]),
        lambda service: Passing(Client(service)),
    ],
)
async def test_an_attempt_is_counted_once_however_many_clients_it_passes(build):
    service = build(FakeService(ServerError(), "ok"))
    await Client(service, [watching(routes := []), Retry(backoff=0)]).complete(REQUEST)
    assert (routes[0].attempts, routes[0].sent) == (2, 2)


@pytest.mark.parametrize("spare", [lambda service: service, Client])
async def test_a_fallbacks_attempt_is_the_calls(spare):
    layers = [watching(routes := []), Fallback(spare(FakeService("ok")), model="other")]
    await Client(FakeService(ServerError()), layers).complete(REQUEST)
    assert routes[0].attempts == 2


@pytest.mark.parametrize(
    ("derive", "same"),
    [
        (lambda request: request.user("more").with_headers({"a": "b"}), True),
        (lambda request: request.replace(model="other", headers={}, context={}), True),
        (lambda request: dataclasses.replace(request, seed=1), True),
        (lambda request: Request("guard"), False),
        (lambda request: REQUEST.user("what the caller's was made from"), False),
    ],
)
async def test_a_request_belongs_to_the_call_that_it_derives_from(derive, same):
    routes = []
    other = Client(FakeService("fine"), [watching(routes)])

    @svir.layer
    async def ask_first(request, inner):
        await other.complete(derive(request))
        return await inner.call(request)

    await Client(FakeService("ok"), [ask_first, watching(routes)]).complete(REQUEST)
    assert (routes[0] is routes[1], routes[1].attempts) == (same, 1 + same)


async def test_a_request_that_is_sent_again_after_its_call_begins_another():
    service = FakeService("a", "b")
    client = Client(service, [watching(routes := [])])
    await client.complete(REQUEST)
    await client.complete(service.requests[0])
    assert [route.attempts for route in routes] == [1, 1]


async def test_a_side_call_does_not_change_where_the_call_was_going(telemetry):
    async with served("unsafe", api="messages") as (_, moderator), served() as (server, client):

        @svir.layer
        async def moderate(request, inner):
            raise svir.RejectedError((await moderator.complete(Request("guard"))).text)

        with pytest.raises(svir.RejectedError):
            await client.with_layers(*telemetry.layers, moderate).complete(REQUEST)
    line = telemetry.lines[-1]
    assert (line["provider"], line["endpoint"]) == ("openai", f"{server.url}/v1/chat/completions")


async def test_a_request_that_is_queued_in_a_replica_was_not_sent(clock):
    replica = Client(FakeService(["a", math.inf]), [ConcurrencyLimit(1)])
    async with replica.stream(REQUEST):
        with pytest.raises(svir.TimedOutError) as caught:
            await Client(Balance([replica]), [Timeout(total=1)]).complete(REQUEST)
    assert not caught.value.sent


@pytest.mark.parametrize("base", [lambda service: service, Client])
async def test_a_layer_that_rebuilds_the_request_still_sends_it(base, clock):
    rebuild = svir.layer(lambda request, inner: inner.call(Request.from_json(request.to_json())))
    layers = [RateLimit(requests=1, max_wait=0), Timeout(total=1), rebuild]
    client = Client(base(FakeService([math.inf])), layers)
    with pytest.raises(svir.TimedOutError) as caught:
        await client.complete(REQUEST)
    assert caught.value.sent
    with pytest.raises(svir.RejectedError):
        await client.complete(REQUEST)


async def test_a_budget_counts_a_call_once_across_with_layers(clock):
    budget, service = RetryBudget(0.2, min_per_second=0), FakeService(lambda r: ServerError())
    client = Client(service, [Hedge(9, budget=budget)]).with_layers(
        Retry(3, backoff=0, budget=budget)
    )
    for _ in range(100):
        with pytest.raises(ServerError):
            await client.complete(REQUEST)
    assert len(service.requests) == 120


async def test_a_plain_call_runs_on_two_tasks():
    made = []
    client = Client(FakeService(["a", "b"])).with_layers(*standard()).with_settings(seed=1)
    asyncio.get_running_loop().set_task_factory(
        lambda loop, work, **options: made.append(1) or asyncio.Task(work, loop=loop, **options)
    )
    await client.complete(REQUEST)
    assert len(made) == 2


async def test_a_requests_subclass_and_its_fields_pass_through_as_they_are():
    @dataclasses.dataclass(frozen=True)
    class Ours(Request):
        tenant: str = ""

    service = FakeService("a", "b")
    for _ in range(2):
        await Client(service).complete(Ours("m", tenant="maps").user("Hi"))
    first, second = ([getattr(r, f.name) for f in dataclasses.fields(r)] for r in service.requests)
    assert (first, repr(first), first[-1]) == (second, repr(second), "maps")
