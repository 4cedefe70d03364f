"""A call that goes well is freed at once. Left to the cycle collector, it costs CPU and memory."""

import asyncio
import gc
from contextlib import contextmanager

import httpx
import pytest

from svir.layers import standard
from tests.support import REQUEST, served
from tests.support.gateway import PATHS, body, gateway

pytestmark = pytest.mark.usefixtures("no_collector")


async def many(call):
    """Enough that the loop drops its cancelled timers, which keep a call's context alive."""
    return [each for _ in range(6) for each in await asyncio.gather(*(call() for _ in range(10)))]


@contextmanager
def no_garbage_of_svirs():
    gc.collect()
    gc.set_debug(gc.DEBUG_SAVEALL)
    try:
        yield
        gc.collect()
        left = {type(each) for each in gc.garbage}
    finally:
        gc.set_debug(0)
        gc.garbage.clear()
    assert {kind for kind in left if str(kind.__module__).startswith("svir.")} == set()


async def test_a_call_leaves_nothing_to_the_collector(api, engine):
    async with served(lambda _: "ok", api=api, engine=engine, layers=standard()) as (_, client):
        with no_garbage_of_svirs():
            await many(lambda: client.complete(REQUEST))


@pytest.mark.parametrize("stream", [True, False])
async def test_nor_does_a_call_through_the_gateway(api, stream):
    async with (
        served(lambda _: "ok", layers=standard()) as (_, client),
        gateway(client) as url,
        httpx.AsyncClient(base_url=url, headers={"authorization": "Bearer key"}) as http,
    ):
        with no_garbage_of_svirs():
            replies = await many(lambda: http.post(PATHS[api], json=body(api, stream=stream)))
    assert all(reply.is_success for reply in replies)
