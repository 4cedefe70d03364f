import asyncio
import gc
import math

import anthropic
import openai
import pytest
from opentelemetry.sdk.trace import TracerProvider

from svir import Client, ToolCallDelta
from svir.server import http_client
from svir.testing import FakeService
from tests.support import eventually, served
from tests.support.gateway import HI, ask, sdk_for


def model(request):
    if request.messages[-1].role == "tool":
        return ["High tide is at ", request.messages[-1].parts[0].content]
    return [ToolCallDelta(index=0, id="c1", name="high_tide", arguments='{"port": "Brest"}')]


def high_tide(port: str) -> str:
    """Give the time of high tide."""
    return "noon."


@pytest.fixture
async def http():
    async with http_client(FakeService(model)) as client:
        yield client


async def test_a_call_is_under_the_callers_span_and_has_its_context(api, telemetry):
    service = FakeService("ok")
    async with http_client(Client(service, telemetry.layers), context={"team": "maps"}) as http:
        with TracerProvider().get_tracer("app").start_as_current_span("job") as span:
            await ask(sdk_for(api, "https://any.invalid/prefix", http_client=http), api, True)
    assert telemetry.spans[0].parent.span_id == span.get_span_context().span_id
    assert service.requests[0].context == {"team": "maps"}


@pytest.mark.parametrize("way", ["close", "drop", "time out"])
async def test_it_streams_and_a_reader_that_leaves_ends_the_call(way):
    async with served(["a", math.inf]) as (upstream, stack), http_client(stack) as http:
        sdk = sdk_for("chat", http_client=http, timeout=0.5)
        chunks = await sdk.chat.completions.create(model="m", messages=HI, stream=True)
        assert [(await anext(chunks)).choices[0].delta.content for _ in range(2)] == [None, "a"]
        if way == "close":
            await chunks.close()
        elif way == "time out":
            with pytest.raises(Exception, match=r"(?i)time"):
                await anext(chunks)
        del chunks
        gc.collect()
        await eventually(lambda: upstream.open_connections == 0)


async def test_a_cancelled_caller_ends_the_call():
    async with served([math.inf]) as (upstream, stack), http_client(stack) as http:
        call = asyncio.create_task(ask(sdk_for("messages", http_client=http), "messages", False))
        await eventually(lambda: upstream.requests)
        call.cancel()
        await eventually(lambda: upstream.open_connections == 0)


@pytest.mark.parametrize("use_responses_api", [False, True])
async def test_under_langchain(use_responses_api, http):
    from langchain_openai import ChatOpenAI

    chat = ChatOpenAI(
        model="m", api_key="none", http_async_client=http, use_responses_api=use_responses_api
    )
    call = await (chat := chat.bind_tools([high_tide])).ainvoke(HI)
    result = {
        "role": "tool",
        "tool_call_id": call.tool_calls[0]["id"],
        "content": high_tide(**call.tool_calls[0]["args"]),
    }
    assert (
        "".join([each.text async for each in chat.astream([*HI, call, result])])
        == "High tide is at noon."
    )


async def test_under_pydantic_ai(api, http):
    from pydantic_ai import Agent
    from pydantic_ai.models.anthropic import AnthropicModel
    from pydantic_ai.models.openai import OpenAIChatModel, OpenAIResponsesModel
    from pydantic_ai.providers.anthropic import AnthropicProvider
    from pydantic_ai.providers.openai import OpenAIProvider

    if api == "messages":
        sdk = anthropic.AsyncAnthropic(api_key="none", http_client=http)
        chosen = AnthropicModel("m", provider=AnthropicProvider(anthropic_client=sdk))
    else:
        provider = OpenAIProvider(
            openai_client=openai.AsyncOpenAI(api_key="none", http_client=http)
        )
        chosen = (OpenAIChatModel if api == "chat" else OpenAIResponsesModel)(
            "m", provider=provider
        )
    async with Agent(chosen, tools=[high_tide]).run_stream("Hi") as run:
        assert await run.get_output() == "High tide is at noon."


async def test_under_the_openai_agents_sdk(http):
    import agents

    agents.set_tracing_disabled(True)
    chosen = agents.OpenAIResponsesModel("m", openai.AsyncOpenAI(api_key="none", http_client=http))
    agent = agents.Agent("tides", model=chosen, tools=[agents.function_tool(high_tide)])
    run = agents.Runner.run_streamed(agent, "Hi")
    assert [event async for event in run.stream_events()]
    assert run.final_output == "High tide is at noon."
