import asyncio
import math
import os
import subprocess
import sys
from collections import Counter
from itertools import pairwise

import pytest

import svir
from svir import Client, Request, ServerError
from svir.layers import Balance, Retry
from svir.testing import FakeService
from tests.support import REQUEST
from tests.support.outages import FAILS, Scenario, play
from tests.support.vendors import between, healthy


async def test_open_streams_count_as_load_until_they_end():
    services = [FakeService(lambda request, name=name: [name, math.inf]) for name in "ab"]
    async with Client(Balance(services)) as client:
        streams = [await client.stream(REQUEST) for _ in range(10)]
        assert [len(each.requests) for each in services] == [5, 5]
        for stream in streams:
            if (await anext(stream)).text == "a":
                await stream.aclose()
        streams += [await client.stream(REQUEST) for _ in range(5)]
        assert [len(each.requests) for each in services] == [10, 5]


async def test_a_failing_service_is_skipped_for_a_while(clock):
    failing = FakeService(lambda request: ServerError())
    client = Client(
        Balance([failing, FakeService(lambda request: "ok")]), layers=[Retry(1, backoff=0)]
    )
    for round_ in (1, 2):
        for _ in range(60):
            await client.complete(REQUEST)
        assert len(failing.requests) == round_
        await asyncio.sleep(5)


async def test_when_all_are_failing_one_is_still_tried(clock):
    client = Client(Balance([FakeService(ServerError(), "ok")]), layers=[Retry()])
    assert (await client.complete(REQUEST)).text == "ok"


REFUSALS = {
    "401": lambda: svir.AuthenticationError(status=401),
    "404": lambda: svir.BadRequestError(status=404),
    "429": lambda: svir.RateLimitedError(status=429, retry_after=60),
    "no credit": lambda: svir.QuotaExhaustedError(status=429),
    "open circuit": lambda: svir.RejectedError(reason="circuit_open", retry_after=30),
}


def named(*names):
    return [FakeService(lambda request, name=name: name) for name in names]


def by_model(request):
    return request.model


@pytest.mark.parametrize("refusal", REFUSALS.values(), ids=REFUSALS)
async def test_a_refusal_goes_to_the_next_member_at_once_with_no_retry(refusal, clock, telemetry):
    refusing = FakeService(lambda request: refusal())
    client = Client(Balance([refusing, *named("ok")]), telemetry.layers)
    assert {(await client.complete(REQUEST)).text for _ in range(60)} == {"ok"}
    assert (clock(), len(refusing.requests)) == (0, 1)
    assert [(n["event"], n["service"]) for n in telemetry.notes] == [("refused", 0), ("skip", 0)]


@pytest.mark.parametrize("refusal", REFUSALS.values(), ids=REFUSALS)
async def test_a_request_that_all_refuse_gets_their_error_and_sets_none_aside(refusal, telemetry):
    services = [FakeService(lambda request: refusal()) for _ in range(3)]
    with pytest.raises(type(refusal())):
        await Client(Balance(services), telemetry.layers).complete(REQUEST)
    assert [len(each.requests) for each in services] == [1, 1, 1]
    assert {note["event"] for note in telemetry.notes} == {"refused"}


@pytest.mark.parametrize("error", [ServerError, svir.BadRequestError, svir.ContextOverflowError])
async def test_it_repeats_neither_a_failure_nor_the_callers_mistake(error):
    services = [FakeService(error()), FakeService(error())]
    with pytest.raises(error):
        await Client(Balance(services)).complete(REQUEST)
    assert sum(len(each.requests) for each in services) == 1


@pytest.mark.simulation
async def test_a_member_is_set_aside_for_longer_each_time_and_gets_its_share_back():
    score = await play(Scenario(lambda: [between(0, 65, FAILS), healthy], seconds=135))
    probes = [when for when, member in score.sent if member == 0 and when < 65]
    assert [round(b - a) for a, b in pairwise(probes[:7])] == [1, 2, 4, 8, 16, 30]
    later = [member for when, member in score.sent if when > 95]
    assert score.answered == 1 and 0.45 < later.count(0) / len(later) < 0.55


@pytest.mark.simulation
@pytest.mark.parametrize("outage", [0.3, 5, 60])
async def test_after_all_have_failed_they_share_the_load_within_four_seconds(outage):
    score = await play(Scenario(lambda: [between(5, 5 + outage, FAILS)] * 6, seconds=15 + outage))
    shares = Counter(member for when, member in score.sent if when > 9 + outage)
    assert len(shares) == 6 and max(shares.values()) < 0.3 * shares.total()


MEMBERS_OF_KEYS = """
import svir, svir.layers, svir.testing
members = [svir.testing.FakeService(lambda request, name=name: name) for name in "abc"]
with svir.Client(svir.layers.Balance(members, key=lambda r: r.model)).blocking() as client:
    print(*(client.complete(svir.Request(str(n))).text for n in [*range(60)] * 2))
"""


def test_a_key_has_the_same_member_in_every_process():
    first, second = (
        subprocess.check_output(
            [sys.executable, "-c", MEMBERS_OF_KEYS], env=os.environ | {"PYTHONHASHSEED": seed}
        ).split()
        for seed in "12"
    )
    assert first == second and first[:60] == first[60:] and min(Counter(first).values()) > 20


async def test_only_the_keys_of_an_unhealthy_member_move_and_they_come_back(clock):
    down = False
    flaky = FakeService(lambda request: ServerError() if down else "c")
    client = Client(Balance([*named("a", "b"), flaky], key=by_model), [Retry(backoff=0)])

    async def members():
        return [(await client.complete(Request(str(n)))).text for n in range(30)]

    before, down = await members(), True
    during, down = await members(), False
    assert {was for was, now in zip(before, during, strict=True) if was != now} == {"c"}
    await asyncio.sleep(2)
    assert await members() == before


async def test_a_busy_key_spills_over_past_a_quarter_more_than_its_members_share():
    services = [FakeService(lambda request: ["a", math.inf]) for _ in range(4)]
    async with Client(Balance(services, key=by_model)) as client:
        streams = [await client.stream(REQUEST) for _ in range(80)]
        assert max(len(each.requests) for each in services) == 1.25 * len(streams) / 4


async def test_an_open_circuit_is_reported_before_another_members_bad_key():
    open_circuit = svir.RejectedError(reason="circuit_open", retry_after=9)
    members = [FakeService(svir.AuthenticationError(status=401)), FakeService(open_circuit)]
    with pytest.raises(svir.RejectedError):
        await Client(Balance(members)).complete(REQUEST)
