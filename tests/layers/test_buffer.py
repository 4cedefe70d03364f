import math
from contextlib import suppress
from dataclasses import replace

import pytest

import svir
from svir import Client, Text
from svir.layers import Buffer, Fallback, Retry, Timeout, standard
from svir.testing import FakeService, check_layer
from tests.support import REQUEST, answer, served
from tests.support.gateway import READERS, SDK_ERRORS, ask, gateway, sdk_for
from tests.support.outages import SCENARIOS, play


def breaks():
    return ["High ", svir.TruncatedStreamError()]


@pytest.mark.parametrize("always", [False, True])
async def test_it_keeps_the_contract(always):
    await check_layer(lambda: Buffer(always=always), unchanged=True)


async def test_a_break_in_a_whole_answer_is_retried_and_both_attempts_are_charged(clock):
    client = Client(FakeService(breaks(), answer()), standard(per_attempt=[Buffer()]))
    done = await client.complete(REQUEST)
    assert done.text == "Noon." and [each.estimated for each in done.charges] == [True, False]


async def test_a_stall_in_mid_answer_falls_back(clock):
    layers = [Fallback(Client(FakeService("Spare."))), Buffer(), Timeout(silence=5)]
    done = await Client(FakeService(["High ", math.inf]), layers).complete(REQUEST)
    assert done.text == "Spare." and clock() == pytest.approx(5)


async def test_the_last_failure_was_sent_but_had_not_started():
    with pytest.raises(svir.TruncatedStreamError) as caught:
        await Client(FakeService(breaks()), [Buffer()]).complete(REQUEST)
    assert caught.value.sent and not caught.value.started


@pytest.mark.parametrize(("always", "first_at"), [(False, 0), (True, 9)])
async def test_a_streamed_call_is_held_only_with_always(always, first_at, clock):
    client = Client(FakeService(["High ", 9, "tide."]), [Buffer(always=always)])
    async with client.stream(REQUEST) as stream:
        assert clock() == pytest.approx(first_at)
        assert [event async for event in stream][:-1] == [Text("High "), Text("tide.")]


async def test_the_stream_keeps_its_response():
    async with (
        served("Noon.", layers=[Buffer(always=True)]) as (_, client),
        client.stream(REQUEST) as stream,
    ):
        assert stream.response.status == 200


async def test_behind_the_gateway_only_a_call_without_stream_is_held(api):
    service = FakeService(breaks(), answer(), breaks())
    async with (
        gateway(Client(service, [Retry(backoff=0), Buffer()])) as url,
        sdk_for(api, url) as sdk,
    ):
        assert READERS[api](await ask(sdk, api, False))["text"] == "Noon."
        with suppress(*SDK_ERRORS):  # The Responses SDK reports a break as an event.
            await ask(sdk, api, True)
    assert len(service.requests) == 3


@pytest.mark.simulation
async def test_when_one_of_three_breaks_every_answer_all_whole_answers_still_come():
    scenario = replace(SCENARIOS["One breaks every answer"], layers=lambda: [Buffer()], seconds=30)
    held, plain = await play(scenario), await play(scenario, protected=False)
    assert plain.answered < held.answered == 1 and held.requests < 1.1


def test_a_senseless_setting_is_refused():
    with pytest.raises(svir.ConfigError):
        Buffer(always="no")
