"""A layer that a release pickled still opens, keeps its settings, and does its job."""

import asyncio
import math
import pickle

import pytest
from structlog.testing import capture_logs

import svir
from svir import Charge, Client, ToolCall, Tools, Usage
from svir.testing import FakeService, check_layer
from tests.release import snapshot
from tests.support import REQUEST, answer

PICKLES = dict(snapshot.rows("7147e8b", "objects"))
MAPS, SHIPS = (REQUEST.replace(context={"team": team}) for team in ("maps", "ships"))
A_DOLLARS_WORTH = answer(input=500_000, output=250_000)


def opened(name):
    return snapshot.unpickled(PICKLES[name])


def client_with(name, *replies):
    return Client(FakeService(*replies), [opened(name)])


@pytest.mark.parametrize("name", PICKLES)
def test_what_was_opened_can_be_shown_and_pickled_again(name):
    first = opened(name)
    again = pickle.loads(pickle.dumps(first))
    assert type(again) is type(first) and repr(again)


@pytest.mark.parametrize("name", ["Auth", "Hedge", "Logging", "Timeout", "Tracing", "layer"])
async def test_an_opened_layer_keeps_the_rules_for_layers(name):
    await check_layer(lambda: opened(name))


async def test_auth_sends_its_token():
    client = client_with("Auth", lambda request: request.headers["x-token"])
    assert (await client.complete(REQUEST)).text == "Key token"


async def test_a_circuit_breaker_opens_and_closes_again(clock):
    client = client_with("CircuitBreaker", svir.ServerError(), svir.ServerError(), "Noon.")
    for error in (svir.ServerError, svir.ServerError, svir.RejectedError):
        with pytest.raises(error):
            await client.complete(REQUEST)
    await asyncio.sleep(8)
    assert (await client.complete(REQUEST)).text == "Noon."


async def test_a_concurrency_limit_holds_for_each_team(clock):
    client = client_with("ConcurrencyLimit", ["High", math.inf], "Noon.")
    async with client.stream(MAPS):
        with pytest.raises(svir.RejectedError):
            await client.complete(MAPS)
        assert (await client.complete(SHIPS)).text == "Noon."


async def test_a_hedge_sends_a_second_request_on_time(clock):
    done = await client_with("Hedge", [math.inf], "Noon.").complete(REQUEST)
    assert (done.text, clock()) == ("Noon.", 3)


async def test_logging_writes_its_labels_and_the_cost():
    with capture_logs() as lines:
        await client_with("Logging", A_DOLLARS_WORTH).complete(MAPS)
    assert lines[-1].items() >= {"event": "call completed", "team": "maps", "cost_usd": 1}.items()


async def test_retry_repeats_what_it_was_told_to(clock):
    done = await client_with("Retry", svir.BadRequestError(), "Noon.").complete(REQUEST)
    assert done.text == "Noon." and 2 <= clock() <= 4
    with pytest.raises(svir.BadRequestError):
        await client_with("Retry", lambda request: svir.BadRequestError()).complete(REQUEST)


async def test_a_spend_limit_counts_and_refuses_for_each_team():
    limit = opened("SpendLimit")
    client = Client(FakeService(lambda request: A_DOLLARS_WORTH), [limit])
    await client.complete(MAPS)
    with pytest.raises(svir.RejectedError):
        await client.complete(MAPS)
    await client.complete(SHIPS)
    assert await limit.spent("maps") == await limit.spent("ships") == 1


@pytest.mark.parametrize(
    ("reply", "deadline", "seconds"),
    [([math.inf], "first_token", 2), (["a", math.inf], "silence", 3), (["a", 2] * 9, "total", 5)],
)
async def test_a_timeout_keeps_each_deadline(reply, deadline, seconds, clock):
    with pytest.raises(svir.TimedOutError) as caught:
        await client_with("Timeout", reply).complete(REQUEST)
    assert (caught.value.deadline, clock()) == (deadline, seconds)


async def test_tracing_records_a_span_with_the_global_provider(telemetry, monkeypatch):
    # The public setter works once in a process, and would leak into every later test.
    monkeypatch.setattr("opentelemetry.trace._TRACER_PROVIDER", telemetry.provider)
    await client_with("Tracing", A_DOLLARS_WORTH).complete(MAPS)
    [span] = telemetry.spans
    assert (span.name, span.attributes["team"]) == ("chat m", "maps")


async def test_a_function_layer_calls_its_function():
    client = client_with("layer", lambda request: request.system)
    assert (await client.complete(REQUEST)).text == "Be brief."


def test_prices_keep_their_table_and_their_default():
    usage = Usage(input=1_000_000, output=1_000_000)
    charges = [Charge(provider=None, model=model, usage=usage) for model in ("m", "unknown")]
    assert [opened("Prices").cost(charge) for charge in charges] == [3, 10]


async def test_tools_can_be_added_to_and_run():
    def high_tide() -> str:
        """Give the time of high tide."""
        return "Noon."

    tools = opened("Tools") + Tools(high_tide)
    [result] = await tools.run([ToolCall(id="c", name="high_tide", arguments="{}")])
    assert result.content == "Noon."


async def test_the_fakes_play_their_scripts():
    assert (await Client(opened("FakeService")).complete(REQUEST)).text == "Noon."
    async with (
        opened("FakeServer") as server,
        Client.openai(server.url) as client,
        client.stream(REQUEST) as stream,
    ):
        assert (await stream.completion()).text == "Noon."
    assert stream.response.headers["x-tide"] == "high"


def test_the_route_and_the_outcome_of_a_real_call_open_whole():
    route, outcome = opened("a call's Route"), opened("a call's Outcome")
    assert (route.attempts, route.sent) == (2, 2)
    assert outcome.completion.text == "Noon."
    # The table has no price for the model that answered, only for the one that was asked for.
    assert (outcome.charges[-1].model, opened("Prices").cost(outcome.charges[-1])) == ("m-2025", 1)
