import asyncio
import math
from datetime import timedelta

import pytest

import svir
from svir import Client, ClosedError, ServerError
from svir.layers import Retry
from svir.testing import FakeService
from tests.support import REQUEST, eventually, turns


async def begun(client):
    task = asyncio.create_task(client.complete(REQUEST))
    await turns()
    return task


async def test_with_grace_new_calls_are_refused_and_open_ones_get_that_long(clock):
    client = Client(FakeService([2, "a", 2, "b"], ["a", math.inf], [math.inf]))
    quick, *stalled = [await begun(client) for _ in range(3)]
    closing = asyncio.create_task(client.aclose(grace=timedelta(seconds=10)))
    await turns()
    for each in (client, client.with_layers()):
        with pytest.raises(ClosedError) as caught:
            await each.complete(REQUEST)
        assert not caught.value.sent
    await closing
    assert (quick.result().text, clock()) == ("ab", 10)
    for call in stalled:
        with pytest.raises(ClosedError):
            await call


@pytest.mark.parametrize("grace", [60, math.inf])
async def test_grace_ends_with_the_last_call_and_covers_a_derived_clients_retry(grace, clock):
    client = Client(FakeService(ServerError(retry_after=5), "ok"))
    call = await begun(client.with_layers(Retry()))
    await client.aclose(grace)
    assert (await call).text == "ok" and clock() < 6


async def test_cancelling_the_grace_still_closes_the_client(clock):
    client = Client(FakeService(["a", math.inf]))
    call = await begun(client)
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(client.aclose(grace=60), 1)
    with pytest.raises(ClosedError):
        await call


@pytest.mark.parametrize("grace", [-1, "5", math.nan])
async def test_a_senseless_grace_is_refused(grace):
    with pytest.raises(svir.ConfigError, match="grace"):
        await Client(FakeService()).aclose(grace)


async def test_closing_an_inner_client_fails_the_attempt_and_not_the_layers_around_it(clock):
    @svir.layer
    async def apologise(request, inner):
        try:
            return await inner.call(request)
        except ClosedError:
            return await FakeService([1, "sorry"]).call(request)

    client = Client(FakeService([math.inf]))
    call = await begun(client.with_layers(apologise))
    await client.aclose()
    assert (await call).text == "sorry"


async def test_closing_ends_a_listing_of_models(engine):
    asked = []

    async def never_answer(reader, writer):
        asked.append(await reader.readline())
        await reader.read()
        writer.close()
        asked.clear()

    async with await asyncio.start_server(never_answer, "127.0.0.1") as server:
        url = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}"
        client = Client.openai(url, engine=engine)
        listing = asyncio.create_task(client.with_layers().models())
        await eventually(lambda: asked)
        await client.aclose()
        with pytest.raises(ClosedError):
            await asyncio.wait_for(listing, 1)
        await eventually(lambda: not asked)


async def test_grace_covers_every_batch_of_an_embedding_and_a_rebuilt_request(clock):
    @svir.layer
    async def slow(request, inner):
        await asyncio.sleep(1)
        return await inner.call(
            svir.Request("m", messages=request.messages, operation="embeddings")
        )

    parent = Client(FakeService())
    embedding = asyncio.create_task(parent.with_layers(slow).embed("m", ["a"] * 3000))
    await turns()
    await parent.aclose(grace=30)
    assert len((await embedding).vectors) == 3000


async def test_during_a_parents_grace_a_new_call_is_refused_before_any_layer(clock):
    parent, seen = Client(FakeService(["a", 20, "b"])), []
    child = parent.with_layers(svir.layer(lambda r, inner: seen.append(r) or inner.call(r)))
    running, closing = await begun(child), asyncio.create_task(parent.aclose(grace=30))
    await turns()
    with pytest.raises(ClosedError):
        await child.complete(REQUEST)
    await closing
    assert ((await running).text, len(seen)) == ("ab", 1)
