import asyncio
import itertools
import math

import pytest

import svir
from svir import BadRequestError, Client, RateLimitedError, ServerError, TruncatedStreamError
from svir.layers import Hedge, Retry, RetryBudget, Timeout
from svir.testing import FakeService
from tests.support import REQUEST, served


@pytest.mark.parametrize(
    "failure", [503, svir.TransportError(), [math.inf], [TruncatedStreamError()], [ServerError()]]
)
async def test_a_failure_before_the_first_event_is_retried_even_after_a_200(failure, engine):
    layers = [Retry(backoff=0), Timeout(first_token=0.5)]
    async with served(failure, "ok", layers=layers, keep_alive=0.01, engine=engine) as (_, client):
        assert (await client.complete(REQUEST)).text == "ok"


@pytest.mark.parametrize("failure", [math.inf, TruncatedStreamError(), ServerError()])
async def test_a_failure_after_it_never_is(failure, engine):
    layers = [Retry(backoff=0, when=lambda error: True), Timeout(first_token=9, silence=0.1)]
    async with served(["a", failure], "ok", layers=layers, engine=engine) as (server, client):
        with pytest.raises(svir.Error) as caught:
            await client.complete(REQUEST)
    assert caught.value.started and len(server.requests) == 1


async def attempts_until(error, retry):
    service = FakeService(error, "ok")
    await asyncio.gather(Client(service, layers=[retry]).complete(REQUEST), return_exceptions=True)
    return len(service.requests)


async def test_when_replaces_the_test_but_not_the_rule_about_started_requests(clock):
    always = Retry(when=lambda error: True)
    assert await attempts_until(BadRequestError(), Retry()) == 1
    assert await attempts_until(BadRequestError(), always) == 2
    assert await attempts_until(ServerError(), Retry(when=lambda error: False)) == 1
    assert await attempts_until(ServerError(started=True), always) == 1
    assert await attempts_until(KeyError(), always) == 1


async def test_waits_double_with_jitter_up_to_max_wait_and_the_last_error_is_raised(clock):
    errors, told = [ServerError(), *(svir.TransportError(sent=False) for _ in range(4))], []
    retry = Retry(4, backoff=1, max_wait=5, on_retry=lambda *arguments: told.append(arguments))
    with pytest.raises(svir.TransportError) as caught:
        await Client(FakeService(*errors), layers=[retry]).complete(REQUEST)
    assert caught.value is errors[-1] and caught.value.sent
    assert [each[:2] for each in told] == list(zip(errors[:4], itertools.count(1)))
    waits = [each[2] for each in told]
    assert all(top / 2 <= wait <= top for wait, top in zip(waits, [1, 2, 4, 5], strict=True))
    assert clock() == pytest.approx(sum(waits), abs=0.01)


async def test_retry_after_is_obeyed_unless_it_is_over_max_wait(clock):
    assert await attempts_until(RateLimitedError(retry_after=31), Retry()) == 1
    assert clock() == 0
    assert await attempts_until(RateLimitedError(retry_after=20), Retry()) == 2
    assert 20 <= clock() <= 22


async def test_concurrent_calls_each_have_their_own_count(clock):
    service = FakeService(lambda request: ServerError())
    client = Client(service, layers=[Retry(2)])
    await asyncio.gather(*(client.complete(REQUEST) for _ in range(10)), return_exceptions=True)
    assert len(service.requests) == 30


async def test_a_budget_caps_retries_at_a_share_of_recent_calls(clock, telemetry):
    budget, service = RetryBudget(0.2, min_per_second=0), FakeService(lambda request: ServerError())
    layers = [*telemetry.layers, Retry(3, backoff=0, budget=budget), Hedge(9, budget=budget)]
    for _ in range(100):
        with pytest.raises(ServerError):
            await Client(service, layers=layers).complete(REQUEST)
    assert len(service.requests) == 120
    assert {note["event"] for note in telemetry.notes} == {"retry", "budget_spent"}


async def test_a_budget_forgets_after_ten_seconds_and_always_allows_a_few(clock):
    budget = RetryBudget(1, min_per_second=0.2)
    for _ in range(3):
        budget.deposit()
    assert sum(budget.withdraw() for _ in range(9)) == 5
    await asyncio.sleep(11)
    assert sum(budget.withdraw() for _ in range(9)) == 2


async def test_retry_after_zero_does_not_remove_the_backoff(clock):
    service = FakeService(*[svir.RateLimitedError(retry_after=0) for _ in range(2)], "ok")
    await Client(service, [Retry()]).complete(REQUEST)
    assert 0.75 <= clock() <= 1.5
