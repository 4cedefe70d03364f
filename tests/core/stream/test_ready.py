import asyncio
import math

import pytest

import svir
from svir import Client, EventStream, Text
from svir.layers import CircuitBreaker, Retry
from svir.testing import FakeService, check_layer
from tests.support import REQUEST, answer, served


async def all_at_the_end(events):
    for event in [event async for event in events]:
        yield event


@svir.layer
async def hold_back(request, inner):
    return await (await inner.call(request)).transform(all_at_the_end).ready()


async def test_an_answer_that_breaks_while_it_is_held_back_is_retried(engine):
    broken, layers = ["Hi", svir.TruncatedStreamError()], [Retry(backoff=0), hold_back]
    async with served(broken, answer(), layers=layers, engine=engine) as (server, client):
        stream = await client.stream(REQUEST)
        assert (await anext(stream), stream.response.status) == (Text("Noon."), 200)
        assert len((await stream.completion()).charges) == len(server.requests) == 2


async def test_the_layers_inside_still_see_a_broken_answer_and_the_caller_a_sent_request():
    client = Client(FakeService(["a", svir.ServerError()]), [hold_back, CircuitBreaker(1)])
    with pytest.raises(svir.ServerError) as caught:
        await client.stream(REQUEST)
    assert (caught.value.started, caught.value.sent) == (False, True)
    assert client.snapshot()[1]["state"] == "open"


async def test_a_stream_that_has_delivered_is_ready_at_once_and_its_error_stays_started(clock):
    stream = await Client(FakeService(["a", 5, svir.ServerError()])).stream(REQUEST)
    await anext(stream)
    assert (await stream.ready() is stream, clock()) == (True, 0)
    with pytest.raises(svir.ServerError) as caught:
        await anext(stream)
    assert caught.value.started


async def test_an_empty_answer_is_ready():
    assert (await (await EventStream.of(answer("")).ready()).completion()).text == ""


async def test_cancelling_the_wait_closes_the_stream(clock):
    stream = await FakeService(["a", math.inf]).call(REQUEST)
    stream.on_end((outcomes := []).append)
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(stream.transform(all_at_the_end).ready(), 1)
    assert [each.abandoned for each in outcomes] == [True]


async def test_a_layer_that_waits_for_it_keeps_the_rules():
    await check_layer(lambda: hold_back)


async def test_a_relay_can_see_the_usage_so_far_and_whether_a_read_would_wait():
    async with (
        served(["a", 0.05, answer("a")], api="messages") as (_, client),
        client.stream(REQUEST) as stream,
    ):
        assert not stream.would_wait
        await stream.completion()
        assert (stream.usage.input, stream.would_wait) == (10, False)
    async with Client(FakeService(["a", math.inf])).stream(REQUEST) as stream:
        await anext(stream)
        assert (stream.usage, stream.would_wait) == (None, True)
