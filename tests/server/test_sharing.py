"""One caller's bodies, reading and vectors leave room for the others."""

import asyncio
import json
import math
import weakref

import pytest

import svir
from svir import Client, EventStream, Text
from svir.layers import ConcurrencyLimit, Timeout
from svir.server import Gateway
from svir.testing import FakeService
from tests.support import eventually, turns
from tests.support.gateway import body, gateway, sdk_for

KEYS = {f"key-{number}": {"team": number // 2} for number in range(20)}
LARGEST = 200_000


def post(app, key, *pieces, finish=True, read=True):
    """A task that gives the status for a body of these pieces."""
    events = [{"type": "http.request", "body": each, "more_body": True} for each in pieces]
    events[-1]["more_body"], sent = not finish, []

    async def receive():
        return events.pop(0) if events else await asyncio.Future()

    async def send(event):
        sent.append(event)
        if not read and len(sent) > 2:
            await asyncio.Future()

    async def run():
        headers = [(b"x-api-key", f"key-{key}".encode())]
        scope = {"type": "http", "method": "POST", "path": "/messages", "headers": headers}
        await app(scope, receive, send)
        return sent[0]["status"]

    return asyncio.create_task(run())


def of_size(size, **fields):
    return json.dumps(body("messages", **fields)).encode().ljust(size)


async def cancelled(tasks):
    for task in tasks:
        task.cancel()
    await asyncio.gather(*tasks, return_exceptions=True)


def statuses(tasks):
    return [each.result() for each in tasks if each.done()]


@pytest.mark.parametrize("teams", [1, 2, 9])
async def test_unfinished_bodies_leave_room_for_another_teams_call(teams):
    app = Gateway(FakeService(lambda request: "ok"), authenticate=KEYS, max_body=LARGEST)
    keys = [key for key in range(2 * teams) for _ in range(10)]
    unfinished = [post(app, key, bytes(LARGEST), finish=False) for key in keys]
    await turns()
    assert statuses(unfinished) == [503] * (len(keys) - min(8 * teams, 12))
    small = of_size(20_000)
    assert await post(app, 19, small[:10_000], small[10_000:]) == 200
    await cancelled(unfinished)
    assert await asyncio.gather(*(post(app, 0, of_size(LARGEST)) for _ in range(8))) == [200] * 8


async def test_queued_bodies_count_until_their_answers_start():
    go = asyncio.Event()

    @svir.layer
    async def queue(request, inner):
        await go.wait()
        return await inner.call(request)

    service = FakeService(lambda request: ["a", math.inf])
    app = Gateway(Client(service, [queue]), authenticate=KEYS, max_body=LARGEST)
    calls = [post(app, 0, of_size(LARGEST)) for _ in range(20)]
    calls += [post(app, 0, of_size(1000)) for _ in range(5)]
    await turns()
    assert statuses(calls) == [503] * 12
    go.set()
    await eventually(lambda: len(service.requests) == 13, 30)
    await turns()
    calls += [post(app, 0, of_size(LARGEST)) for _ in range(8)]
    await eventually(lambda: len(service.requests) == 21, 30)
    await cancelled(calls)


async def test_a_caller_that_never_reads_holds_nothing_after_the_deadline(clock, no_collector):
    class Mark:
        pass

    marks = []

    async def authenticate(key, headers):
        marks.append(weakref.ref(mark := Mark()))
        return {"mark": mark}

    class Endless:
        async def call(self, request):
            return await EventStream.start(self.events())

        async def events(self):
            while True:
                yield Text("tide ")

    stack = Client(Endless(), [Timeout(total=10), ConcurrencyLimit(1)])
    app = Gateway(stack, authenticate=authenticate)
    await post(app, 0, of_size(0, stream=True), read=False)
    assert clock() == 11
    await asyncio.sleep(60)
    assert marks[0]() is None


@pytest.mark.parametrize("form", ["float", "base64"])
async def test_long_vectors_are_fetched_in_batches_and_come_back_in_order(form):
    service, texts = FakeService(), [f"text {number}" for number in range(40)]
    async with gateway(service) as url, sdk_for("chat", url) as sdk:
        options = {"encoding_format": form} if form == "float" else {}
        reply = await sdk.embeddings.create(model="m", input=texts, dimensions=25_000, **options)
    assert [len(each.messages) for each in service.requests] == [32, 8]
    last = await Client(FakeService()).embed("m", texts[-1:], dimensions=25_000)
    assert [each.index for each in reply.data] == list(range(40))
    assert reply.data[-1].embedding[:50] == pytest.approx(last.vectors[0][:50], abs=1e-6)
