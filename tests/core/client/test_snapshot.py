import asyncio
import json
import math

import pytest

import svir
from svir import Client
from svir.layers import Auth, CircuitBreaker, Fallback, Retry, Timeout
from svir.testing import FakeService
from tests.support import REQUEST, turns


class Counting:
    def wrap(self, inner):
        self.inner = inner
        return inner

    def snapshot(self):
        return {"seen": 3}


@svir.layer
async def plain(request, inner):
    return await inner.call(request)


def test_it_lists_every_layer_outermost_first_and_holds_no_credential():
    spare = Client.anthropic("https://user:hunter2@spare.test/v1?key=hunter2")
    counting = Counting()
    client = Client.openai(
        "https://main.test", api_key="hunter2", layers=[Fallback(spare), CircuitBreaker()]
    ).with_layers(plain, counting, Timeout(total=1))
    spares = [[{"layer": "HttpService", "endpoint": "https://spare.test/v1/messages"}]]
    assert json.loads(json.dumps(client.snapshot())) == [
        {"layer": "plain"},
        {"layer": "Counting", "seen": 3},
        {"layer": "Timeout"},
        {"layer": "Fallback", "spares": spares},
        {"layer": "CircuitBreaker", "state": "closed"},
        {"layer": "HttpService", "endpoint": "https://main.test/v1/chat/completions"},
    ]
    assert counting.inner.snapshot() == client.snapshot()[2:]


async def no_token_yet():
    await asyncio.sleep(math.inf)


@pytest.mark.parametrize("make", [Retry, lambda: Auth(no_token_yet)])
async def test_calls_that_wait_for_a_retry_or_a_token_are_counted(make):
    client = Client(FakeService(lambda request: svir.ServerError(retry_after=20)), [make()])
    calls = [asyncio.create_task(client.complete(REQUEST)) for _ in range(3)]
    await turns(50)
    assert client.snapshot()[0]["waiting"] == 3
    await client.aclose()
    await asyncio.gather(*calls, return_exceptions=True)
    assert client.snapshot()[0]["waiting"] == 0
