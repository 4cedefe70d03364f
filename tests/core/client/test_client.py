import asyncio
import math

import anyio
import pytest

import svir
from svir import Client, ClosedError, ConfigError
from svir.layers import Retry, Timeout, standard
from svir.testing import FakeServer, FakeService
from tests.support import REQUEST, eventually, served, turns


def tagging(tag):
    @svir.layer
    async def tagged(request, inner):
        return await inner.call(request.user(tag))

    return tagged


async def test_the_first_layer_is_outermost_and_with_layers_goes_outside_it():
    service = FakeService("ok")
    client = Client(service, layers=[tagging("b"), tagging("c")]).with_layers(tagging("a"))
    await client.complete(svir.Request("m"))
    assert [message.parts[0].text for message in service.requests[0].messages] == ["a", "b", "c"]


def test_repr_shows_the_chain_and_no_credential():
    client = Client.openai("https://me:hunter2@mock.invalid/v1?key=hunter2", layers=standard())
    assert repr(client.with_layers(tagging("a"))) == (
        "Client(tagged -> Tracing -> Logging -> Timeout(total=3600) -> Retry(2) -> "
        "Timeout(first_token=300, silence=120) -> https://mock.invalid/v1/chat/completions)"
    )


@pytest.mark.parametrize("layers", [Retry(), [Retry], [standard()], [tagging]])
def test_what_is_not_a_layer_is_refused_with_the_likely_fix(layers):
    with pytest.raises(ConfigError, match=r"Retry\(\)"):
        Client(FakeService(), layers=layers)


async def test_a_layer_that_forgets_to_return_is_told_so():
    @svir.layer
    async def forgetful(request, inner):
        await inner.call(request)

    for layers in ([forgetful], [*standard(), forgetful]):
        with pytest.raises(ConfigError, match=r"forgetful.*return await inner.call"):
            await Client(FakeService("ok"), layers=layers).complete(REQUEST)


async def test_closing_ends_open_streams_and_calls_that_have_not_started(engine):
    async with served(["a", math.inf], [math.inf], engine=engine) as (server, client):
        stream, cleaned = await client.stream(REQUEST), []
        stream.on_end(lambda outcome: asyncio.sleep(0.01, cleaned.append(outcome.abandoned)))
        waiting = asyncio.create_task(client.complete(REQUEST))
        await eventually(lambda: len(server.requests) == 2)
        await client.aclose()

        assert cleaned == [True]
        for attempt in (waiting, stream.completion(), client.complete(REQUEST), client.models()):
            with pytest.raises(ClosedError):
                await attempt
        await eventually(lambda: server.open_connections == 0)


async def test_a_client_closes_nothing_that_it_shares_or_was_handed():
    async with served("a", "b", ["c", 0.02, "d"]) as (server, client):
        async with client.with_layers(Retry()) as child, Client(client) as wrapper:
            await child.complete(REQUEST)
            await wrapper.complete(REQUEST)
            stream = await client.stream(REQUEST)
        assert (await stream.completion()).text == "cd"
        assert server.connections == 1


async def test_a_stream_outlives_the_client_object_that_made_it(no_collector):
    async with FakeServer(["a", 0.02, "b"]) as server:
        stream = await Client.openai(server.url).with_layers(Retry()).stream(REQUEST)
        assert (await stream.completion()).text == "ab"
        del stream
        await eventually(lambda: server.open_connections == 0)


async def test_one_client_serves_successive_event_loops(engine):
    async with served(lambda request: "ok", engine=engine, layers=standard()) as (server, client):
        for _ in range(3):
            assert (await asyncio.to_thread(asyncio.run, client.complete(REQUEST))).text == "ok"
            await eventually(lambda: server.open_connections == 0)


@pytest.mark.parametrize(
    "outer", [[], [Timeout(total=0.03)]], ids=["caller", "caller-and-deadline"]
)
async def test_an_await_in_a_layers_finally_runs_to_its_end(outer):
    cleaned = []

    @svir.layer
    async def careful(request, inner):
        try:
            return await inner.call(request)
        finally:
            await asyncio.sleep(0.05)
            cleaned.append(True)

    with anyio.move_on_after(0.01):
        await Client(FakeService([math.inf]), layers=[*outer, careful]).complete(REQUEST)
    await eventually(lambda: cleaned)


async def test_a_stream_that_arrives_after_its_caller_left_is_closed():
    outcomes = []

    @svir.layer
    async def stubborn(request, inner):
        stream = await inner.call(request)
        stream.on_end(outcomes.append)
        try:
            await asyncio.sleep(60)
        except asyncio.CancelledError:
            return stream

    call = asyncio.create_task(Client(FakeService("ok"), layers=[stubborn]).complete(REQUEST))
    await turns()
    call.cancel()
    with pytest.raises(asyncio.CancelledError):
        await call
    assert [each.abandoned for each in outcomes] == [True]


async def test_a_layer_can_ask_where_the_call_is_going():
    seen = []

    @svir.layer
    async def curious(request, inner):
        route = svir.current_route()
        seen.append((route.provider, route.attempts))
        stream = await inner.call(request)
        seen.append((route.endpoint, route.attempts))
        return stream

    async with served(500, "ok", layers=[curious, Retry(backoff=0)]) as (server, client):
        await client.complete(REQUEST)
    assert seen == [("openai", 0), (f"{server.url}/v1/chat/completions", 2)]
    assert svir.current_route() is None


async def test_an_end_callback_may_close_the_client(engine):
    async with served("ok", engine=engine) as (server, client):
        stream = await client.stream(REQUEST)
        stream.on_end(lambda outcome: client.aclose())
        assert (await asyncio.wait_for(stream.completion(), 5)).text == "ok"
        await eventually(lambda: server.open_connections == 0)


async def test_a_missing_async_or_await_is_named():
    client = Client(FakeService())
    with pytest.raises(TypeError, match="async with client"), client:
        pass
    with pytest.raises(TypeError, match=r"await client\.stream"):
        aiter(client.stream(REQUEST))


async def test_with_settings_replaces_fields_of_every_request():
    service = FakeService(lambda request: "ok")
    client = Client(service).with_settings(model=" other ", seed=None, stop=iter(["x"]))
    request = svir.Request("m", seed=1, max_tokens=5, context={"tenant": 1})
    await client.complete(request)
    with client.blocking() as blocking:
        blocking.with_settings(max_tokens=9).complete(request)
    assert service.requests == [svir.Request("other", max_tokens=n, stop=["x"]) for n in (5, 9)]
    assert service.requests[0].context == {"tenant": 1}
    assert repr(client) == "Client(with_settings(model, seed, stop) -> FakeService)"


@pytest.mark.parametrize("fields", [{"modle": "m"}, {"max_tokens": 0}, {"_call": None}])
def test_with_settings_refuses_a_senseless_field_at_once(fields):
    with pytest.raises(ConfigError, match=min(fields)):
        Client(FakeService()).with_settings(**fields)
