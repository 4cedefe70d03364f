"""Calls that cost a known number of cents, and that end when a test says so."""

import asyncio
import time
from contextlib import suppress

from svir import Client, Completed, EventStream, RejectedError, Request, Text
from svir.layers import Price, Prices, RedisStore, SpendLimit, SqliteStore
from tests.support import answer

CENT_A_TOKEN = Prices({"m": Price(0, 10_000)})


def opened(place):
    return (RedisStore if "://" in place else SqliteStore)(place)


def limit_of(usd, store=None, **settings):
    settings = {"key": lambda request: request.context["team"], "prices": CENT_A_TOKEN} | settings
    return SpendLimit(usd, store=store, **settings)


async def cents(limit, team="maps"):
    """What is settled and what is reserved."""
    status = await limit.status(team)
    return status.settled * 100, status.reserved * 100


async def comes_to(limit, expected, team="maps", seconds=10):
    """Wait for `cents` to be as expected, through any outage of the store."""
    deadline, found = time.monotonic() + seconds, None
    while True:
        with suppress(RejectedError):
            if (found := await cents(limit, team)) == expected:
                return
        assert time.monotonic() < deadline, f"{found} never came to {expected}"
        await asyncio.sleep(0.02)


class Call:
    """A call that asks for so many cents of output, and runs until `end`."""

    def __init__(self, layers, cents, team="maps", prompt=None):
        request = Request("m", max_tokens=cents, context={"team": team})
        self.request = request.user(prompt) if prompt else request
        self.is_sent = False
        self._cost, self._began = asyncio.Future(), asyncio.Event()
        client = Client(self, layers if isinstance(layers, list) else [layers])
        self.task = asyncio.create_task(client.complete(self.request))
        self.task.add_done_callback(lambda _: self._began.set())

    async def call(self, request):
        return await EventStream.start(self._events())

    async def _events(self):
        self.is_sent = True
        self._began.set()
        yield Text("Noon.")
        yield Completed(answer(input=1, output=await self._cost))

    async def sent(self):
        """Return the call once it is admitted, or raise its rejection."""
        await self._began.wait()
        if not self.is_sent:
            await self.task
        return self

    async def rejection(self):
        await self._began.wait()
        assert not self.is_sent
        return self.task.exception()

    async def end(self, cents):
        self._cost.set_result(cents)
        await self.task
