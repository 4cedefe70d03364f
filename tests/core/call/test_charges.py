import asyncio
import math
from contextlib import suppress

import pytest

import svir
from svir import Charge, Client, EventStream, Request, Usage
from svir.layers import (
    Balance,
    ConcurrencyLimit,
    Fallback,
    Hedge,
    Retry,
    Router,
    Timeout,
    call_with_end,
)
from svir.testing import FakeService
from tests.support import REQUEST, answer, served, unused_port


def watching(outcomes):
    return svir.layer(lambda request, inner: call_with_end(inner, request, outcomes.append))


async def charges_of(client, request=REQUEST):
    outcomes = []
    with suppress(svir.Error):
        await client.with_layers(watching(outcomes)).complete(request)
    return [(each.usage.input, each.usage.output, each.estimated) for each in outcomes[0].charges]


async def test_an_answer_is_one_charge_however_many_clients_it_passes(api, engine):
    async with served(answer(model="m-2026"), api=api, engine=engine, provider="acme") as (
        _,
        client,
    ):
        stack, outcomes = (
            Client(Router({"m": Client(Balance([client.with_layers()]), [Retry()])})),
            [],
        )
        async with stack.stream(REQUEST) as stream:
            stream.on_end(outcomes.append)
            await stream.completion()
    assert outcomes[0].charges == (Charge(provider="acme", model="m-2026", usage=answer().usage),)


@pytest.mark.parametrize(
    ("first", "charged"),
    [
        (429, []),
        (503, []),
        ([0, svir.ServerError()], [(8, 0, True)]),
        ([math.inf], [(8, 0, True)]),
        (svir.TransportError(), [(8, 0, True)]),
    ],
)
async def test_an_attempt_that_a_vendor_may_bill_counts_and_a_refusal_does_not(first, charged):
    async with served(first, answer(), layers=[Retry(backoff=0), Timeout(first_token=0.3)]) as (
        _,
        client,
    ):
        assert await charges_of(client) == [*charged, (10, 5, False)]


async def test_what_was_never_sent_is_free(clock):
    queued = Client(
        FakeService(), [Timeout(first_token=1), svir.layer(lambda r, i: asyncio.Future())]
    )
    assert await charges_of(queued) == []


async def test_so_is_a_connection_that_failed_and_a_request_that_the_api_refuses():
    async with Client.anthropic(f"http://127.0.0.1:{unused_port()}") as client:
        assert await charges_of(client) == await charges_of(client, REQUEST.replace(seed=1)) == []


async def test_a_hedges_loser_is_charged():
    async with served([math.inf], answer(), layers=[Hedge(0.1)]) as (_, client):
        assert await charges_of(client) == [(8, 0, True), (10, 5, False)]


@pytest.mark.parametrize("over_http", [True, False])
@pytest.mark.parametrize("ending", [[], [math.inf], [svir.TruncatedStreamError()]])
async def test_with_no_usage_it_is_estimated_from_what_was_received(ending, over_http):
    steps, outcomes = ["tide and "] * 40 + ending, []
    async with served(steps) as (_, client):
        client = client if over_http else Client(FakeService(steps))
        async with client.with_layers(watching(outcomes)).stream(REQUEST) as stream:
            assert [await anext(stream) for _ in range(40)]
    [charge] = outcomes[0].charges
    assert (charge.usage, charge.estimated) == (Usage(input=8, output=90), True)


async def test_a_layer_sees_its_own_inner_calls_and_the_stream_sees_all():
    inner, spare, whole = [], [], []
    second = Client(FakeService(answer(input=2)), [watching(spare)])
    layers = [Fallback(second), watching(inner), Timeout(first_token=0.01)]
    async with Client(FakeService([math.inf]), layers).stream(REQUEST) as stream:
        stream.on_end(whole.append)
        await stream.completion()
    inputs = [[charge.usage.input for charge in each[0].charges] for each in (inner, spare, whole)]
    assert inputs == [[8], [2], [8, 2]]


async def test_a_replay_and_a_side_call_are_free_and_a_rebuilt_request_is_not():
    moderator = Client(FakeService(lambda request: answer(input=99)))

    @svir.layer
    async def replay(request, inner):
        return EventStream.of(await moderator.complete(Request("moderator")))

    @svir.layer
    async def rebuild(request, inner):
        return await inner.call(Request("m", messages=request.messages))

    vendor = FakeService(lambda request: answer())
    assert await charges_of(Client(vendor, [replay])) == []
    for service in (vendor, Client(vendor), Router({"m": vendor})):
        assert await charges_of(Client(service, [rebuild])) == [(10, 5, False)]


async def test_overlapping_calls_each_have_their_own():
    service = FakeService(lambda request: [0.01, "a", answer(input=request.max_tokens)])
    client = Client(Balance([service, service]), [ConcurrencyLimit(7)])
    found = await asyncio.gather(
        *(charges_of(client, Request("m", max_tokens=n)) for n in range(1, 50))
    )
    assert found == [[(n, 5, False)] for n in range(1, 50)]


async def test_a_report_of_zeros_is_not_believed():
    client = Client(FakeService(answer("a" * 400, input=0, output=0)))
    assert await charges_of(client) == [(8, 100, True)]


LONG = "a" * 40_000


@pytest.mark.parametrize(
    "members",
    [
        {"output_config": {"format": {"type": "json_schema", "schema": {"title": LONG}}}},
        {"tools": [{"name": "t", "input_schema": {}, "input_examples": [LONG]}]},
        {"messages": [{"role": "user", "content": [{"type": "text", "text": "a", "b": LONG}]}]},
    ],
)
async def test_an_estimate_counts_text_wherever_a_body_has_it(members):
    request = Request.from_wire("messages", REQUEST.to_wire("messages") | members)
    [(tokens, _, _)] = await charges_of(Client(FakeService("ok")), request)
    assert tokens > 10_000
