import asyncio
import math
from datetime import timedelta

import pytest

import svir
from svir import Client, Progress, TimedOutError
from svir.layers import RateLimit, Retry, Timeout
from svir.testing import FakeService
from tests.support import REQUEST, delta, eventually, served, sse


@pytest.mark.parametrize(
    ("deadline", "steps", "started"),
    [
        ("first_token", [math.inf], False),
        ("silence", [math.inf], False),
        ("silence", ["a", math.inf], True),
        ("total", [math.inf], False),
        ("total", ["a", math.inf], True),
        ("total", [sse(delta(content="a")) * 500] * 20_000, True),
    ],
)
async def test_each_deadline_fires_while_keep_alives_arrive(deadline, steps, started, engine):
    async with served("warm", steps, keep_alive=0.01, engine=engine) as (server, client):
        await client.complete(REQUEST)
        with pytest.raises(TimedOutError, match=deadline) as caught:
            await client.with_layers(Timeout(**{deadline: 0.2})).complete(REQUEST)
        await eventually(lambda: server.open_connections == 0)
    error = caught.value
    assert (error.deadline, error.started, error.sent) == (deadline, started, True)
    assert error.endpoint.startswith(server.url)


def client_of(*steps, **deadlines):
    return Client(FakeService(steps), layers=[Timeout(**deadlines)])


async def test_silence_is_measured_from_the_last_event(clock):
    client = client_of(
        50, "a", 9, "b", 9, "c", 11, "d", first_token=60, silence=timedelta(seconds=10)
    )
    with pytest.raises(TimedOutError):
        await client.complete(REQUEST)
    assert clock() == 78


async def test_a_slow_reader_does_not_trip_the_silence_deadline(clock):
    async with client_of("a", 9, "b", silence=10).stream(REQUEST) as stream:
        async for _ in stream:
            await asyncio.sleep(100)
        assert (await stream.completion()).text == "ab"


async def test_silence_does_not_run_after_progress_until_the_next_event(clock):
    with pytest.raises(TimedOutError):
        await client_of(Progress("reasoning"), 605, "a", 60, silence=10).complete(REQUEST)
    assert clock() == 615


async def test_total_fires_when_nobody_is_reading(clock):
    stream, ended = await client_of(4, "a", "b", total=10).stream(REQUEST), []
    stream.on_end(lambda outcome: ended.append((clock(), outcome.error.deadline)))
    await asyncio.sleep(60)
    assert ended == [(10, "total")]


async def test_inside_retry_a_deadline_is_per_attempt_and_outside_per_call(clock):
    layers = [Timeout(total=25), Retry(9, backoff=0), Timeout(first_token=10)]
    service = FakeService(lambda request: [math.inf])
    with pytest.raises(TimedOutError, match="total"):
        await Client(service, layers=layers).complete(REQUEST)
    assert (clock(), len(service.requests)) == (25, 3)


async def test_a_call_that_never_left_a_queue_was_not_sent(clock):
    queue = svir.layer(lambda request, inner: asyncio.sleep(60))
    with pytest.raises(TimedOutError) as caught:
        await Client(FakeService(), layers=[Timeout(total=1), queue]).complete(REQUEST)
    assert not caught.value.sent


async def test_a_deadline_that_passes_in_a_queue_says_that_nothing_was_sent(clock):
    client = Client(FakeService("ok"), layers=[Timeout(total=5), RateLimit(requests=1)])
    await client.complete(REQUEST)
    with pytest.raises(svir.TimedOutError, match="unsent") as caught:
        await client.complete(REQUEST)
    assert not caught.value.sent


async def test_a_servers_tool_is_not_silence_even_after_its_input_has_been_shown(clock):
    steps = [svir.Progress("web_search"), svir.Native("messages", {"type": "use"}), 60, "Noon."]
    assert (
        await Client(FakeService(steps), [Timeout(silence=5)]).complete(REQUEST)
    ).text == "Noon."
