import asyncio
import math
import os
import signal
from contextlib import suppress

import pytest

import svir
from svir import Client, Request, Text
from svir.layers import Balance, Retry, call_with_end, standard
from tests.live.conftest import START_ONE
from tests.support import (
    CLIENTS,
    ROOT,
    eventually,
    program,
    run_example,
    start,
    unavailable,
    unused_port,
)
from tests.support.gateway import READERS, ask, body, gateway, sdk_for

ENDLESS = "Write a very long story about the sea, with many chapters."


async def test_the_quick_start_holds_two_turns(url, model):
    status, out, log = await run_example("quickstart", SVIR_URL=url, SVIR_MODEL=model)
    assert status == 0 and "scripted" not in out
    assert log.count("call completed") == log.count("output_tokens=") == 2


async def test_one_conversation_crosses_all_three_apis(url, model, engine):
    request, inputs = Request(model, system="Be brief.", max_tokens=24, temperature=0), []
    for api, prompt in zip(
        CLIENTS, ["My name is Ada.", "Name a sea.", "What is my name?"], strict=True
    ):
        async with CLIENTS[api](url, engine=engine, layers=standard()) as client:
            request = request.user(prompt)
            async with client.stream(request) as stream:
                pieces = [event.text async for event in stream if isinstance(event, Text)]
                done = await stream.completion()
            assert model in [each.id.removesuffix(":latest") for each in await client.models()]
        assert done.text == "".join(pieces) != "" and done.finish in ("stop", "length")
        inputs.append(done.usage.input)
        request = Request.from_json(request.assistant(done).to_json())
    assert inputs[0] < inputs[1] < inputs[2]


async def test_an_unknown_model_is_a_bad_request(url, api):
    async with CLIENTS[api](url) as client:
        with pytest.raises(svir.BadRequestError, match="not found"):
            await client.complete(Request("no-such-model").user("hi"))


class Ollama:
    """Another server on the same weights, which a test may kill."""

    def __init__(self, home):
        self._home, self._port = home, unused_port()
        self.url = f"http://127.0.0.1:{self._port}"
        self.start()

    def start(self):
        variables = {
            "HOME": str(self._home),
            "OLLAMA_HOST": f"127.0.0.1:{self._port}",
            "OLLAMA_MODELS": str(ROOT / ".servers/models"),
            "OLLAMA_NO_CLOUD": "1",
            "OLLAMA_NOPRUNE": "1",
        }
        command, environment = (
            [program("ollama", install=START_ONE), "serve"],
            os.environ | variables,
        )
        self._process = start(command, self._port, env=environment, start_new_session=True)

    def kill(self):
        if self._process.returncode is None:
            os.killpg(self._process.pid, signal.SIGKILL)
        self._process.wait()


@pytest.fixture
def own_ollama(model, tmp_path):
    if not (ROOT / ".servers/models").exists():
        unavailable(f"No local weights. Fetch them: {START_ONE}")
    yield (server := Ollama(tmp_path))
    server.kill()


async def test_a_server_killed_in_mid_answer_is_a_truncated_stream_and_no_second_request(
    own_ollama, model
):
    url, attempts = own_ollama.url, []
    count = svir.layer(lambda request, inner: attempts.append(request) or inner.call(request))
    async with Client.openai(url, layers=standard(per_attempt=[count])) as client:
        stream = await client.stream(Request(model, temperature=0).user(ENDLESS))
        await anext(stream)
        await asyncio.to_thread(own_ollama.kill)
        with pytest.raises(svir.TruncatedStreamError):
            await stream.completion()
    assert len(attempts) == 1


async def test_a_replica_that_is_killed_costs_no_call_and_gets_its_share_back(
    url, own_ollama, model
):
    started, answered_by, running = set(), [], True

    @svir.layer
    async def never_again(request, inner):
        assert request.system not in started
        return await inner.call(request)

    async def call_steadily(name):
        while running:
            request = Request(model, system=f"{name}{len(started)}", max_tokens=2).user("Hi")
            async with client.stream(request) as stream:
                started.add(request.system)
                answered_by.append(stream.response.endpoint.startswith(own_ollama.url))
                with suppress(svir.TruncatedStreamError):  # It was killed in mid-answer.
                    await stream.completion()

    async def share_of_the_next(calls):
        answered_by.clear()
        await eventually(lambda: len(answered_by) >= calls, 60)
        return sum(answered_by) / len(answered_by)

    async with (
        Client.openai(url, layers=[never_again]) as steady,
        Client.openai(own_ollama.url, layers=[never_again]) as mortal,
        Client(Balance([steady, mortal]), [Retry()]) as client,
        asyncio.TaskGroup() as callers,
    ):
        for name in "ab":
            callers.create_task(call_steadily(name))
        await eventually(lambda: sum(answered_by) > 2, 60)
        await asyncio.to_thread(own_ollama.kill)
        await share_of_the_next(1)
        assert await share_of_the_next(6) == 0
        await asyncio.to_thread(own_ollama.start)
        await eventually(lambda: any(answered_by), 60)
        assert 0.2 < await share_of_the_next(16) < 0.8
        running = False


@pytest.mark.parametrize("stream", [True, False])
async def test_each_sdk_gets_an_answer_through_the_gateway(url, model, api, stream):
    async with Client.openai(url) as ollama:
        stack = ollama.with_settings(model=model, max_tokens=8)
        async with gateway(stack) as address, sdk_for(api, address) as sdk:
            reading = READERS[api](await ask(sdk, api, stream))
    assert reading["text"] and 0 < reading["usage"]["output"] <= 8


async def test_a_caller_that_leaves_the_gateway_stops_the_generation(url, model):
    outcomes = []
    watch = svir.layer(lambda request, inner: call_with_end(inner, request, outcomes.append))
    async with Client.openai(url, layers=[watch]) as ollama:
        endless = ollama.with_settings(model=model, temperature=0)
        async with gateway(endless) as address, sdk_for("messages", address) as sdk:
            turns = [{"role": "user", "content": ENDLESS}]
            async with await sdk.messages.create(**body("messages", turns), stream=True) as events:
                await anext(events)
            await eventually(lambda: outcomes)
            # Ollama answers one call at a time, so this one would wait for the story.
            await asyncio.wait_for(ollama.complete(Request(model, max_tokens=1).user("Hi")), 5)
    assert outcomes[0].abandoned


async def test_real_vectors_come_directly_and_through_the_gateway(url, embedding_model, engine):
    texts = ["When is high tide?", "The sea rises at noon.", "Bake for twenty minutes."]
    async with Client.openai(url, engine=engine, layers=standard()) as ollama:
        direct = await ollama.embed(embedding_model, texts)
        async with gateway(ollama) as address, sdk_for("chat", address) as sdk:
            relayed = await sdk.embeddings.create(model=embedding_model, input=texts)
    question, near, far = direct.vectors
    assert len(question) == 384 and math.dist(question, near) < math.dist(question, far)
    assert relayed.data[2].embedding == pytest.approx(far, abs=1e-4)
    assert relayed.usage.prompt_tokens == direct.usage.input > 0
