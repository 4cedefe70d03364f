import pytest

import svir
from svir import Client, RejectedError, Request, ServerError
from svir.layers import AdaptiveLimit, Fallback
from svir.testing import FakeService
from tests.support import REQUEST, served


@pytest.mark.parametrize(
    ("error", "when", "falls_back"),
    [
        (ServerError(), None, True),
        (svir.RateLimitedError(), None, True),
        (svir.QuotaExhaustedError(), None, True),
        (RejectedError(reason="circuit_open"), None, True),
        (RejectedError(reason="rate_limit", retryable=True), None, False),
        (svir.ContextOverflowError(), None, False),
        (svir.ContextOverflowError(), lambda error: True, True),
        (ServerError(started=True), lambda error: True, False),
        (["a", ServerError()], lambda error: True, False),
    ],
)
async def test_it_goes_elsewhere_only_when_another_server_may_do(error, when, falls_back):
    spare = FakeService("spare")
    client = Client(FakeService(error), layers=[Fallback(spare, when=when)])
    if falls_back:
        assert (await client.complete(REQUEST)).text == "spare"
    else:
        with pytest.raises(svir.Error):
            await client.complete(REQUEST)
        assert spare.requests == []


async def test_the_request_is_adapted_and_of_its_headers_only_the_traces_go(telemetry):
    spare = FakeService("ok")
    fallback = Fallback(spare, model="other", adapt=lambda request: request.replace(seed=None))
    request = Request("m", seed=1, context={"tenant": 1}, headers={"api-key": "k", "x-team": "a"})
    await Client(FakeService(ServerError()), layers=[*telemetry.layers, fallback]).complete(request)
    [received] = spare.requests
    assert (received, list(received.headers)) == (Request("other"), ["traceparent"])
    assert received.context == {"tenant": 1}
    [note] = telemetry.notes
    assert (note["error_kind"], note["to_model"]) == ("server", "other")


async def test_when_both_fail_the_second_error_carries_the_first():
    first, second = ServerError(), svir.TransportError(sent=False)
    with pytest.raises(svir.TransportError):
        await Client(FakeService(first), layers=[Fallback(Client(FakeService(second)))]).complete(
            REQUEST
        )
    assert second.__context__ is first and second.sent


@pytest.mark.parametrize("first", [ServerError(), svir.AuthenticationError(status=401)])
async def test_a_list_is_tried_in_order(first):
    spares = [FakeService(first), FakeService("second"), FakeService("third")]
    done = await Client(FakeService(ServerError()), [Fallback(spares)]).complete(REQUEST)
    assert (done.text, [len(each.requests) for each in spares]) == ("second", [1, 1, 0])


async def test_one_that_cannot_express_the_request_is_passed_over(telemetry):
    request, own = REQUEST.replace(seed=1), ServerError(status=503)
    async with served(api="messages") as (server, seedless):
        layers = [*telemetry.layers, Fallback([seedless, FakeService("ok")])]
        assert (await Client(FakeService(own), layers).complete(request)).text == "ok"
        layers = [Fallback(FakeService("outer")), Fallback(seedless)]
        assert (await Client(FakeService(own), layers).complete(request)).text == "outer"
        with pytest.raises(ServerError) as caught:
            await Client(FakeService(own), [Fallback([seedless] * 2)]).complete(request)
    assert caught.value is own and server.requests == []
    assert "seed" in telemetry.notes[1]["cause"]


@pytest.mark.parametrize(
    "trouble", [RejectedError(reason="no_route"), svir.ContextOverflowError(), svir.ProtocolError()]
)
async def test_one_spares_own_trouble_leads_to_the_next(trouble):
    spares = Fallback([FakeService(trouble), FakeService("ok")])
    assert (await Client(FakeService(ServerError()), [spares]).complete(REQUEST)).text == "ok"


async def test_a_vendors_limit_falls_back_even_once_it_is_being_paced(clock):
    vendor = FakeService(lambda request: svir.RateLimitedError(status=429, retry_after=60))
    layers = [Fallback(FakeService(lambda request: "ok")), AdaptiveLimit(max_wait=5)]
    client = Client(vendor, layers)
    assert [(await client.complete(REQUEST)).text for _ in range(3)] == ["ok"] * 3
    assert len(vendor.requests) == 1
