"""A loop that is blocked past a deadline first reads what the server has sent."""

import asyncio
import time

import pytest

import svir
from svir import Client
from svir.layers import Auth, CircuitBreaker, Hedge, Timeout
from svir.testing import FakeService
from tests.support import REQUEST, chat, delta, sse
from tests.support.raw_server import HEAD, chunk, raw_server, read_request


def block_soon():
    asyncio.get_running_loop().call_later(0.05, time.sleep, 0.9)


@pytest.mark.parametrize("started", [False, True])
async def test_a_healthy_server_trips_no_deadline(started, engine):
    asked = []

    def stream(connection):
        asked.append(read_request(connection))
        connection.sendall(HEAD + chunk(sse(delta(content="a" if started else ""))))
        time.sleep(0.15)
        connection.sendall(chunk(chat(delta(content="b"))) + chunk(b""))

    layers = [CircuitBreaker(1), Hedge(0.5), Timeout(first_token=0.5, silence=0.5)]
    with raw_server(stream) as url:
        async with Client.openai(url, engine=engine, idle_timeout=0.5, layers=layers) as client:
            block_soon()
            assert (await client.complete(REQUEST)).text.endswith("b")
    assert len(asked) == 1


async def test_a_token_that_came_meanwhile_is_in_time():
    block_soon()
    auth = Auth(lambda: time.sleep(0.15) or "token", timeout=0.5)
    assert (await Client(FakeService("ok"), [auth]).complete(REQUEST)).text == "ok"


async def test_a_silent_server_still_times_out(engine):
    with raw_server(lambda connection: [read_request(connection) for _ in range(2)]) as url:
        async with Client.openai(url, engine=engine, layers=[Timeout(first_token=0.5)]) as client:
            block_soon()
            with pytest.raises(svir.TimedOutError):
                await asyncio.wait_for(client.complete(REQUEST), 5)
