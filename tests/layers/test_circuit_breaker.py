import asyncio
import math

import pytest

import svir
from svir import Client, ServerError
from svir.layers import CircuitBreaker, ConcurrencyLimit, Timeout
from svir.testing import FakeService
from tests.support import REQUEST


async def try_with(reply, *layers):
    """The answer's text, the reason for a rejection, or the error's kind."""
    try:
        return (await Client(FakeService(reply), layers=layers).complete(REQUEST)).text
    except svir.Error as error:
        return getattr(error, "reason", error.kind)


async def test_it_opens_on_failures_in_a_row_and_a_probe_decides_what_follows(clock, telemetry):
    layers = *telemetry.layers, CircuitBreaker(2, cooldown=30)
    for reply in (ServerError(), "ok", svir.TransportError(), ["a", svir.TruncatedStreamError()]):
        assert await try_with(reply, *layers) != "circuit_open"
    for probe in (ServerError(), "ok"):
        await asyncio.sleep(29)
        assert await try_with("ok", *layers) == "circuit_open"
        await asyncio.sleep(1)
        assert await try_with(probe, *layers) != "circuit_open"
    assert [await try_with(reply, *layers) for reply in (ServerError(), "ok")] == ["server", "ok"]
    states = [note["state"] for note in telemetry.notes]
    assert states == ["open", "half_open", "open", "half_open", "closed"]


@pytest.mark.parametrize(
    "reply",
    [
        svir.BadRequestError(),
        svir.ContextOverflowError(),
        svir.RateLimitedError(),
        svir.RejectedError(),
        ServerError(retryable=False, status=400),
        ["a", svir.TimedOutError(deadline="total")],
    ],
)
async def test_what_is_not_the_servers_failure_does_not_count(reply):
    breaker = CircuitBreaker(1)
    await try_with(reply, breaker)
    assert await try_with("ok", breaker) == "ok"


async def test_there_is_one_probe_until_its_first_event_and_an_abandoned_one_is_replaced(clock):
    breaker = CircuitBreaker(1, cooldown=1)
    await try_with(ServerError(), breaker)
    await asyncio.sleep(1)
    probe = asyncio.create_task(try_with([math.inf], breaker))
    await asyncio.sleep(1)
    assert await try_with("ok", breaker) == "circuit_open"
    probe.cancel()
    await asyncio.wait([probe])
    async with Client(FakeService(["a", math.inf]), layers=[breaker]).stream(REQUEST):
        assert await try_with("ok", breaker) == "ok"


async def test_a_probe_that_starts_and_then_breaks_opens_the_circuit_again(clock):
    breaker = CircuitBreaker(3, cooldown=1)
    for _ in range(3):
        await try_with(ServerError(), breaker)
    await asyncio.sleep(1)
    assert await try_with(["a", 1, ServerError()], breaker) == "server"
    assert await try_with("ok", breaker) == "circuit_open"


@pytest.mark.parametrize("slow", [["a", 9], [9, "a"]], ids=["slow end", "slow start"])
async def test_quick_failures_between_slow_answers_are_not_in_a_row(slow, clock):
    breaker, calls = CircuitBreaker(2), []
    for reply in [slow, ServerError()] * 20:
        calls.append(asyncio.create_task(try_with(reply, breaker)))
        await asyncio.sleep(0.1)
    assert await asyncio.gather(*calls) == ["a", "server"] * 20


async def test_a_call_that_hangs_does_not_keep_the_circuit_closed(clock):
    breaker = CircuitBreaker(2)
    hanging = asyncio.create_task(try_with([60, "a"], breaker))
    await asyncio.sleep(1)
    results = [await try_with(ServerError(), breaker) for _ in range(3)]
    assert [*results, await hanging] == ["server", "server", "circuit_open", "a"]


async def test_a_timeout_in_a_local_queue_does_not_count(clock):
    layers = CircuitBreaker(1), Timeout(first_token=1), ConcurrencyLimit(1)
    results = await asyncio.gather(try_with(["a", 9], *layers), try_with("b", *layers))
    assert [*results, await try_with("c", *layers)] == ["a", "timeout", "c"]


async def test_a_call_from_before_the_circuit_opened_does_not_close_it(clock):
    breaker = CircuitBreaker(1)
    await asyncio.gather(try_with(["a", 5], breaker), try_with([1, ServerError()], breaker))
    assert await try_with("ok", breaker) == "circuit_open"


async def test_a_transform_that_stops_short_is_not_the_servers_failure():
    async def first_only(events):
        yield await anext(events)

    client = Client(FakeService(["a", "b"], "ok"), layers=[CircuitBreaker(1)])
    with pytest.raises(svir.TruncatedStreamError):
        await (await client.stream(REQUEST)).transform(first_only).completion()
    assert (await client.complete(REQUEST)).text == "ok"


async def test_a_deadline_that_was_mostly_spent_in_a_queue_does_not_count(clock):
    layers = [CircuitBreaker(), Timeout(first_token=5), ConcurrencyLimit(8)]
    results = await asyncio.gather(*(try_with([1.5, "ok"], *layers) for _ in range(40)))
    assert results.count("timeout") == 16 and await try_with("ok", *layers) == "ok"
