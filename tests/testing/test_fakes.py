import pytest

import svir
from svir import Client, Progress, Reasoning, Request, Text, ToolCall, ToolCallDelta
from svir.testing import FakeServer, FakeService
from tests.support import REQUEST, answer, served
from tests.support.gateway import SDK_ERRORS, ask, sdk_for

STEPS = [
    Progress("search"),
    Reasoning("hm", source="reasoning"),
    "No",
    0.001,
    Text("on."),
    ToolCallDelta(index=0, id="c", name="tide", arguments="{"),
    ToolCallDelta(index=0, arguments="}"),
]


async def test_each_call_takes_the_next_reply_and_is_recorded():
    service = FakeService("a", answer("b"), svir.ServerError())
    client = Client(service)
    assert (await client.complete(Request("1"))).text == "a"
    assert await client.complete(Request("2")) == answer("b")
    with pytest.raises(svir.ServerError):
        await client.complete(Request("3"))
    with pytest.raises(AssertionError, match="no reply left"):
        await client.complete(Request("4"))
    assert [request.model for request in service.requests] == ["1", "2", "3", "4"]


async def test_a_list_of_steps_completes_with_what_it_showed_in_every_wire_api(api):
    async with served(STEPS, api=api) as (server, client):
        for done in (
            await client.complete(REQUEST),
            await Client(FakeService(STEPS)).complete(REQUEST),
        ):
            assert (done.reasoning[0].text, done.text, done.finish) == ("hm", "Noon.", "tool_calls")
            assert done.calls == (ToolCall(id="c", name="tide", arguments="{}"),)
    assert server.requests[0].body["model"] == "m"


@pytest.mark.parametrize(
    "error",
    [
        svir.AuthenticationError(),
        svir.BadRequestError(),
        svir.ContentFilterError(),
        svir.ContextOverflowError(),
        svir.ProtocolError(),
        svir.QuotaExhaustedError(),
        svir.RateLimitedError(retry_after=3),
        svir.ServerError(),
        svir.TimedOutError(),
        svir.TransportError(),
        svir.TruncatedStreamError(),
    ],
)
async def test_a_scripted_error_arrives_over_http_as_the_same_kind(error, api):
    async with served(error, api=api) as (_, client):
        with pytest.raises(type(error)) as caught:
            await client.complete(REQUEST)
    assert caught.value.retry_after == error.retry_after


async def test_what_a_reply_function_raises_is_not_lost():
    with pytest.raises(KeyError, match="tools"):
        async with served(lambda request: request.body["tools"]) as (_, client):
            with pytest.raises(svir.TransportError):
                await client.complete(REQUEST)


async def test_a_status_given_to_the_service_is_not_taken_for_a_pause():
    with pytest.raises(svir.ConfigError, match="FakeServer"):
        await FakeService(429).call(REQUEST)


@pytest.mark.parametrize("stream", [True, False])
async def test_the_official_sdks_work_against_the_server(api, stream):
    async with (
        FakeServer(STEPS[1:], answer(), 429, ["a", svir.ServerError()]) as server,
        sdk_for(api, server.url) as sdk,
    ):
        assert "tide" in str(await ask(sdk, api, stream))
        assert "Noon." in str(await ask(sdk, api, stream))
        for _ in range(2):
            with pytest.raises(SDK_ERRORS):
                await ask(sdk, api, stream)
        assert [model.id async for model in sdk.models.list()] == ["fake"]
