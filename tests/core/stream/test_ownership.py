import asyncio
import math
import sys

import pytest

import svir
from svir import Client, EventStream, Request
from svir.layers import ConcurrencyLimit, Hedge, Retry, standard
from svir.testing import FakeService
from tests.support import REQUEST, answer, eventually, served, turns
from tests.support.careless import (
    HABITS,
    Careless,
    keeps_both_ends_of_a_transform,
    keeps_its_last_error,
    rejects_after_a_look,
)

pytestmark = pytest.mark.usefixtures("no_collector")


def stalls(request):
    return ["a", math.inf]


@pytest.mark.parametrize("habit", HABITS)
async def test_a_break_closes_the_stream_whatever_the_layers_keep(habit, engine):
    layers = [Careless(habit), ConcurrencyLimit(1), Careless(keeps_its_last_error)]
    async with served(503, stalls, layers=layers, engine=engine) as (server, client):
        for _ in range(2):
            async for _ in await asyncio.wait_for(client.stream(REQUEST), 2):
                break
            await eventually(lambda: server.open_connections == 0)


async def test_a_stream_that_a_layer_never_returned_is_closed_before_the_error_arrives(engine):
    layers = [
        Careless(rejects_after_a_look),
        ConcurrencyLimit(1, queue=0),
        Careless(keeps_both_ends_of_a_transform),
    ]
    async with served(stalls, layers=layers, engine=engine) as (server, client):
        for _ in range(2):
            with pytest.raises(svir.RejectedError, match="No"):
                await client.complete(REQUEST)
        await eventually(lambda: server.open_connections == 0)


async def test_a_side_call_that_a_layer_forgets_is_closed_with_the_call():
    kept, outcomes, moderator = [], [], Client(FakeService(stalls))

    @svir.layer
    async def moderate(request, inner):
        kept.append(await moderator.stream(Request("guard")))
        kept[0].on_end(outcomes.append)
        return await inner.call(request)

    await Client(FakeService("ok"), [moderate]).complete(REQUEST)
    await turns()
    assert [each.abandoned for each in outcomes] == [True]


async def test_a_layers_background_task_may_read_on_after_the_call(clock):
    tasks = []

    @svir.layer
    async def refresh_later(request, inner):
        tasks.append(asyncio.create_task((await inner.call(request)).completion()))
        return EventStream.of(answer("stale"))

    client = Client(FakeService(["fr", 5, "esh"]), [refresh_later])
    assert (await client.complete(REQUEST)).text == "stale"
    assert (await tasks[0]).text == "fresh"


async def test_the_handle_that_a_layer_kept_still_works():
    careless = Careless(HABITS[1])
    stream = await Client(FakeService(stalls), [careless]).stream(REQUEST)
    careless.kept[0].on_event((seen := []).append)
    assert [await anext(stream)] == seen
    careless.kept[0].abort(svir.RejectedError())
    with pytest.raises(svir.RejectedError):
        await anext(stream)


async def test_a_stream_given_to_two_callers_is_open_until_both_have_dropped_it():
    shared, outcomes = await FakeService(stalls).call(REQUEST), []
    shared.on_end(outcomes.append)
    client = Client(FakeService(), [svir.layer(lambda request, inner: asyncio.sleep(0, shared))])
    streams = [await client.stream(REQUEST) for _ in range(2)]
    for ended in (0, 1):
        streams.pop(0)
        await turns()
        assert len(outcomes) == ended


async def test_a_layer_that_is_used_without_a_client_hands_its_stream_over_too():
    service = Retry(backoff=0).wrap(FakeService(svir.ServerError(), stalls))
    (await service.call(REQUEST)).on_end((outcomes := []).append)
    await turns()
    assert [each.abandoned for each in outcomes] == [True]


@pytest.mark.skipif(sys.version_info < (3, 12), reason="Eager tasks came with Python 3.12.")
@pytest.mark.parametrize("layers", [[], standard(retries=0, per_attempt=[Hedge(9)])])
async def test_eager_tasks_change_nothing(layers):
    asyncio.get_running_loop().set_task_factory(asyncio.eager_task_factory)
    client = Client(FakeService(svir.BadRequestError(), answer(""), "ok"), layers)
    with pytest.raises(svir.BadRequestError):
        await asyncio.wait_for(client.complete(REQUEST), 2)
    assert [(await client.complete(REQUEST)).text for _ in range(2)] == ["", "ok"]
    with pytest.raises(svir.UnsupportedError):
        await asyncio.wait_for(Client.anthropic("http://127.0.0.1").call(Request("m", seed=1)), 2)
