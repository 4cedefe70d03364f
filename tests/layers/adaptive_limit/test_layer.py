import asyncio
import time
from datetime import UTC, datetime, timedelta

import pytest

import svir
from svir import Client, RateLimitedError, RejectedError, Request
from svir.layers import AdaptiveLimit
from svir.testing import FakeService
from tests.support import REQUEST
from tests.support.outages import Scenario, play
from tests.support.vendors import Bucket, FixedWindow, between


def refusal(headers=None, **details):
    fields = {"request_id": None, "endpoint": "scripted", "provider": "scripted"}
    response = svir.Response(status=429, headers=headers or {}, **fields)
    return RateLimitedError(status=429, response=response, **details)


async def after(error, **settings):
    """A client whose first call, for the model "m", has just had this error."""
    client = Client(FakeService(error, lambda request: "ok"), [AdaptiveLimit(**settings)])
    with pytest.raises(type(error)):
        await client.complete(REQUEST)
    return client


async def burst(client, calls, request=REQUEST):
    await asyncio.gather(*(client.complete(request) for _ in range(calls)))


@pytest.mark.parametrize("error", [svir.ServerError(), refusal(retryable=False)])
async def test_nothing_is_paced_until_a_429_that_waiting_can_help(error, clock):
    await burst(await after(error), 500)
    assert clock() == 0


async def test_only_the_key_that_was_refused_is_paced(clock):
    client = await after(refusal(retry_after=20), key=lambda request: request.model)
    await burst(client, 100, Request("other"))
    assert clock() == 0
    await burst(client, 1)
    assert clock() == 20


async def test_past_max_wait_a_call_is_rejected_with_the_time_to_come_back(clock):
    client = await after(refusal(retry_after=20), max_wait=5)
    with pytest.raises(RejectedError) as caught:
        await client.complete(REQUEST)
    assert (caught.value.reason, round(caught.value.retry_after), clock()) == ("rate_limit", 20, 0)


def in_seconds(seconds):
    return (datetime.now(UTC) + timedelta(seconds=seconds)).isoformat()


@pytest.mark.parametrize(
    ("name", "reset"),
    [
        ("x-ratelimit-{}-requests", lambda: "8s"),
        ("x-ratelimit-{}-tokens", lambda: "0m7s1000ms"),
        ("X-RateLimit-{}", lambda: "8"),
        ("x-ratelimit-{}", lambda: str(time.time() + 8)),
        ("x-ratelimit-{}", lambda: str(int(time.time() * 1000) + 8000)),
        ("anthropic-ratelimit-input-tokens-{}", lambda: in_seconds(8)),
    ],
)
async def test_a_limit_with_nothing_left_is_waited_for(name, reset, clock):
    headers = {name.format("remaining"): "0", name.format("reset"): reset()}
    await burst(await after(refusal(headers)), 1)
    assert 7 < clock() <= 8


@pytest.mark.parametrize(
    "reset",
    ["", "soon", "-5", "nan", "inf", "1e308", "9" * 5000, "999h", "0001-01-01", "9999-12-31"],
)
async def test_a_malformed_or_absurd_header_stalls_nobody(reset, clock):
    headers = {"x-ratelimit-remaining-requests": "0", "x-ratelimit-reset-requests": reset}
    await burst(await after(refusal(headers, retry_after=86_400)), 1)
    assert clock() <= 1


@pytest.mark.simulation
@pytest.mark.parametrize("limit", [Bucket, FixedWindow])
@pytest.mark.parametrize("headers", [(), ("retry-after",)])
async def test_when_a_limit_lifts_the_queue_drains_and_a_later_burst_is_not_paced(limit, headers):
    layer = AdaptiveLimit()
    script = between(0, 300, limit(5, 1, headers))
    score = await play(Scenario(lambda: [script], lambda: [layer], seconds=430))
    assert score.answered >= 0.99
    assert max(end - began for began, end, _ in score.calls if end > 420) < 2.3

    now = asyncio.get_running_loop().time
    began = now()
    await burst(Client(FakeService(lambda request: "ok"), [layer]), 500)
    assert now() == began
