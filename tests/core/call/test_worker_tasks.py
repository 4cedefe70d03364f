"""A service that hands its requests to one long-lived task charges each team for its own calls."""

import asyncio

import pytest

from svir import Client, Completion, EventStream, FinishReason, Request, Text, Usage
from svir.layers import Price, Prices, SpendLimit
from svir.testing import FakeService

ANSWER = Completion(
    parts=[Text("At noon.")], finish=FinishReason.STOP, usage=Usage(input=1_000_000, output=1)
)


class Pool:
    """Starts its worker during the first call, so the worker inherits that call's variables."""

    def __init__(self, *, rebuilds, streams):
        self.rebuilds, self.streams = rebuilds, streams
        self.client = Client(FakeService(lambda request: ANSWER))
        self.queue, self.worker = asyncio.Queue(), None

    async def call(self, request):
        self.worker = self.worker or asyncio.create_task(self.work())
        self.queue.put_nowait((request, answer := asyncio.get_running_loop().create_future()))
        return await answer

    async def work(self):
        while True:
            request, answer = await self.queue.get()
            if self.rebuilds:
                request = Request(request.model, messages=request.messages)
            if self.streams:
                answer.set_result(await self.client.call(request))
            else:
                answer.set_result(EventStream.of(await self.client.complete(request)))


@pytest.mark.parametrize("streams", [False, True])
@pytest.mark.parametrize("rebuilds", [False, True])
async def test_each_team_pays_once_for_its_own_calls(rebuilds, streams):
    prices = Prices({"m": Price(3, 0)})
    limit = SpendLimit(100, prices=prices, key=lambda request: request.context["team"])
    pool = Pool(rebuilds=rebuilds, streams=streams)
    async with Client(pool, [limit]) as client:
        for team in "abbb":
            await client.complete(Request("m", context={"team": team}).user("When?"))
    pool.worker.cancel()
    await asyncio.wait([pool.worker])
    assert (await limit.spent("a"), await limit.spent("b")) == (3, 9)
