"""With `always_stream=False`, a caller that takes the answer whole gets it in one piece."""

import asyncio
import json
import math
from contextlib import suppress

import httpx
import pytest

import svir
from svir import Client, Completion, Reasoning, ToolCall, Usage
from svir.layers import Retry, Router, Timeout, call_with_end
from tests.support import ALL_CLIENTS, REQUEST, answer, read, served
from tests.support.gateway import ask, gateway, sdk_for

USAGE = Usage(input=30, output=9, cache_read=20)
CALL = ToolCall(id="call_1", name="tide", arguments='{"port":"Oban"}')
ANSWERS = [
    answer("Marée \U0001f30a at noon.", model="m-1"),
    answer("At", finish="length"),
    Completion(parts=["Looking.", CALL], finish="tool_calls", usage=USAGE),
    Completion(parts=[Reasoning("Hm.", source="reasoning"), "Noon."], finish="stop", usage=USAGE),
]


def was_streamed(received):
    return bool(received.body.get("stream")) or "stream" in received.path


def essence(done):
    reasoning = [each.text for each in done.reasoning]
    calls = [(each.id, each.name, each.parse(dict)) for each in done.calls]
    return done.text, reasoning, calls, done.finish, done.usage, done.charges


@pytest.mark.parametrize("upstream", ALL_CLIENTS)
async def test_the_completion_and_the_charges_are_those_of_a_streamed_call(upstream, engine):
    replies = [each for each in ANSWERS for _ in range(2)]
    async with served(*replies, api=upstream, engine=engine, always_stream=False) as (
        server,
        client,
    ):
        for _ in ANSWERS:
            whole = await client.complete(REQUEST)
            assert essence(whole) == essence(await (await client.stream(REQUEST)).completion())
    assert [*map(was_streamed, server.requests)] == [False, True] * len(ANSWERS)
    assert ("stream_options" in server.requests[0].body, server.connections) == (False, 1)


@pytest.mark.parametrize("upstream", ALL_CLIENTS)
@pytest.mark.parametrize("reply", [429, 503, svir.ContextOverflowError(), svir.TransportError()])
async def test_so_are_the_errors(upstream, reply):
    kinds = []
    for always_stream in (True, False):
        async with served(reply, api=upstream, always_stream=always_stream) as (_, client):
            with pytest.raises(svir.Error) as caught:
                await client.complete(REQUEST)
        kinds.append((caught.value.kind, caught.value.status, caught.value.retryable))
    assert kinds[0] == kinds[1]


@pytest.mark.parametrize("upstream", ALL_CLIENTS)
async def test_an_answer_that_breaks_has_not_started_and_so_is_retried(upstream, engine):
    options = {"engine": engine, "always_stream": False, "layers": [Retry(backoff=0)]}
    async with served(["No", svir.TruncatedStreamError()], "Noon.", api=upstream, **options) as (
        _,
        client,
    ):
        assert (await client.complete(REQUEST)).text == "Noon."


@pytest.mark.parametrize("stream", [True, False])
async def test_behind_the_gateway_the_callers_own_stream_field_decides(api, stream):
    async with (
        served(answer(), always_stream=False) as (server, client),
        gateway(Client(Router({"m": client.with_layers()}))) as url,
        sdk_for(api, url) as sdk,
    ):
        await ask(sdk, api, stream)
    assert was_streamed(server.requests[0]) is stream


@pytest.mark.parametrize(
    ("upstream", "settings", "always_stream"),
    [
        ("chat", {}, True),
        ("chat", {"extra": {"stream": True}}, False),
        ("responses", {"stop": "!"}, False),
    ],
)
async def test_the_default_extra_and_an_emulated_stop_all_keep_the_stream(
    upstream, settings, always_stream
):
    async with served(answer(), api=upstream, always_stream=always_stream) as (server, client):
        assert (await client.complete(REQUEST.replace(**settings))).usage.output == 5
    assert was_streamed(server.requests[0])


def silent(**options):
    async def never(request):
        paths.append(request.url.path)
        await asyncio.sleep(math.inf)

    paths = []
    http = httpx.AsyncClient(transport=httpx.MockTransport(never))
    return paths, {"http": http, "always_stream": False, **options}


@pytest.mark.parametrize(
    ("seconds", "max_tokens", "output"),
    [(0.5, None, 0), (10, None, 2000), (10, 300, 300), (99, None, 4096)],
)
async def test_an_unfinished_answer_is_charged_for_its_time(seconds, max_tokens, output, clock):
    outcomes = []
    watch = svir.layer(lambda request, inner: call_with_end(inner, request, outcomes.append))
    _, options = silent(layers=[watch, Timeout(first_token=seconds)])
    with pytest.raises(svir.TimedOutError, match="first_token"):
        await Client.openai("http://m.test", **options).complete(
            REQUEST.replace(max_tokens=max_tokens)
        )
    [charge] = outcomes[0].charges
    assert (charge.usage.output, charge.assumed_output, charge.estimated) == (output, output, True)


CHAT_USAGE = {"prompt_tokens": 10, "completion_tokens": 5}
TOKENS = {"input_tokens": 10, "output_tokens": 5}


@pytest.mark.parametrize(
    ("api", "body", "output"),
    [
        ("chat", {"error": {"code": 429, "message": "Slow down."}}, 0),
        ("chat", {"choices": [{"message": {"content": "No"}, "finish_reason": "error"}]}, 1),
        ("responses", {"status": "failed", "error": {"message": "x"}, "usage": TOKENS}, 5),
        ("gemini", {"promptFeedback": {"blockReason": "SAFETY"}}, 0),
    ],
)
async def test_an_error_in_a_200_has_not_started_and_is_not_charged_for_its_time(
    api, body, output, clock
):
    async def slowly(request):
        await asyncio.sleep(10)
        return httpx.Response(200, json=body)

    outcomes, http = [], httpx.AsyncClient(transport=httpx.MockTransport(slowly))
    watch = svir.layer(lambda request, inner: call_with_end(inner, request, outcomes.append))
    client = ALL_CLIENTS[api]("http://m.test", http=http, always_stream=False, layers=[watch])
    with pytest.raises(svir.Error) as caught:
        await client.complete(REQUEST)
    assert (caught.value.started, outcomes[0].charges[0].usage.output) == (False, output)


@pytest.mark.parametrize(
    ("api", "body", "finish"),
    [
        ("chat", {"choices": [{"message": {"content": "Hi"}}], "usage": CHAT_USAGE}, "stop"),
        ("messages", {"content": [{"type": "text", "text": "Hi"}], "usage": TOKENS}, "other"),
    ],
)
async def test_usage_stands_in_for_a_missing_finish_reason_as_in_a_stream(api, body, finish):
    _, done = await read(json.dumps(body).encode(), api=api)
    assert (done.text, done.finish) == ("Hi", finish)


async def test_other_calls_run_while_a_large_answer_is_put_together():
    async def body():
        yield json.dumps({"choices": [choice]}).encode()
        has_arrived.set()

    tokens = [{"token": "a", "logprob": -0.5, "bytes": [97]}] * 20_000
    choice = {"message": {"content": "a"}, "logprobs": {"content": tokens}, "finish_reason": "stop"}
    has_arrived = asyncio.Event()
    transport = httpx.MockTransport(lambda request: httpx.Response(200, content=body()))
    http = httpx.AsyncClient(transport=transport)
    call = asyncio.create_task(Client.openai("http://m.test", http=http).complete(REQUEST))
    turns = 0
    while not call.done():
        await asyncio.sleep(0)
        turns += has_arrived.is_set()
    assert call.result().extra["logprobs"] == {"content": tokens} and turns > 20


async def test_claude_on_vertex_has_a_method_of_its_own_and_idle_timeout_bounds_the_answer(clock):
    paths, options = silent(idle_timeout=7)
    client = Client.anthropic(
        "https://aiplatform.googleapis.com/v1/projects/p/locations/l", **options
    )
    with suppress(svir.TimedOutError):
        await client.complete(REQUEST)
    assert (paths[0].rpartition(":")[2], clock()) == ("rawPredict", 7)


def test_a_setting_that_is_not_a_bool_is_a_config_error():
    with pytest.raises(svir.ConfigError, match="always_stream"):
        Client.gemini("http://m.test", always_stream="no")
