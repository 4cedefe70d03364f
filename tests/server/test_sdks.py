"""Each official SDK, sync and async, over real sockets to each upstream API."""

import asyncio
import json
from contextlib import AsyncExitStack, asynccontextmanager

import anthropic
import openai
import pytest
from google.genai import errors, types

import svir
from svir.layers import Router
from tests.support import ALL_CLIENTS, served
from tests.support.gateway import HI, READERS, SDK_ERRORS, ask, body, gateway, sdk_for
from tests.support.gemini_sdk import google_sdk
from tests.support.replies import ALL_TOOL_TURNS
from tests.support.tool_loop import assert_the_turn_came_back, next_turns

BREAKS = [["High tide is", 0.001, error] for error in (svir.TransportError(), svir.ServerError())]


@asynccontextmanager
async def five_upstreams(replies):
    """A gateway whose models are named after the API of the server behind each."""
    async with AsyncExitStack() as stack:
        servers, clients = {}, {}
        for api in ALL_CLIENTS:
            both = await stack.enter_async_context(served(*replies(api), api=api))
            servers[api], clients[api] = both
        yield await stack.enter_async_context(gateway(Router(clients))), servers


def ask_blocking(sdk, api, stream, turns, model):
    arguments = body(api, turns, model=model)
    endpoint = sdk.chat.completions if api == "chat" else getattr(sdk, api)
    if stream:
        with endpoint.stream(**arguments) as events:
            name = {"chat": "completion", "messages": "message", "responses": "response"}[api]
            final = getattr(events, f"get_final_{name}")()
    else:
        final = endpoint.create(**arguments)
    return json.loads(final.model_dump_json(exclude_unset=True, by_alias=True, warnings=False))


@asynccontextmanager
async def asker(api, url, blocking):
    if blocking:
        make, base = (anthropic.Anthropic, "") if api == "messages" else (openai.OpenAI, "/v1")
        with make(base_url=url + base, api_key="key", max_retries=0) as sdk:
            yield lambda *arguments: asyncio.to_thread(ask_blocking, sdk, api, *arguments)
    else:
        async with sdk_for(api, url) as sdk:
            yield lambda stream, turns, model: ask(sdk, api, stream, turns, model=model)


@pytest.mark.parametrize("blocking", [True, False], ids=["sync", "async"])
async def test_openai_and_anthropic_finish_a_tool_loop_and_raise_on_a_broken_answer(api, blocking):
    async with (
        five_upstreams(lambda source: [ALL_TOOL_TURNS[source], "Noon.", *BREAKS] * 2) as found,
        asker(api, found[0], blocking) as ask_for,
    ):
        for source, upstream in found[1].items():
            for stream in (True, False):
                turns = next_turns(api, await ask_for(stream, HI, source))
                assert READERS[api](await ask_for(stream, turns, source))["text"] == "Noon."
                assert_the_turn_came_back(source, upstream.requests[-1].body)
                for _ in BREAKS:
                    with pytest.raises(SDK_ERRORS):
                        await ask_for(stream, HI, source)


def tide(port: str) -> str:
    """When the tide is high."""
    return "Noon."


async def say(chat, blocking, stream):
    """The text of the last answer, once the SDK has run the calls by itself."""
    if blocking and stream:
        chunks = await asyncio.to_thread(lambda: list(chat.send_message_stream("Tide?")))
    elif blocking:
        chunks = [await asyncio.to_thread(chat.send_message, "Tide?")]
    elif stream:
        chunks = [each async for each in await chat.send_message_stream("Tide?")]
    else:
        chunks = [await chat.send_message("Tide?")]
    return "".join(part.text or "" for each in chunks for part in each.parts if not part.thought)


@pytest.mark.parametrize("blocking", [True, False], ids=["sync", "async"])
async def test_google_genai_finishes_a_tool_loop_and_raises_on_a_broken_answer(blocking):
    thinking = types.ThinkingConfig(include_thoughts=blocking)
    config = types.GenerateContentConfig(tools=[tide], thinking_config=thinking)
    async with (
        five_upstreams(lambda source: [ALL_TOOL_TURNS[source], "Noon.", *BREAKS] * 2) as found,
        google_sdk(found[0]) as sdk,
    ):
        for source, upstream in found[1].items():
            for stream in (True, False):
                chat = (sdk if blocking else sdk.aio).chats.create(model=source, config=config)
                assert (await say(chat, blocking, stream)).endswith("Noon.")
                assert_the_turn_came_back(source, upstream.requests[-1].body)
                for _ in BREAKS:
                    with pytest.raises(errors.ServerError):
                        await say(chat, blocking, stream)
                assert "Noon." in str(chat.get_history(curated=True)[-2:])
