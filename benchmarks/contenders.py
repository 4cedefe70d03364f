"""Each contender: what it imports, and how it streams one answer, as its own manual teaches."""

import gc
import json
import os
from collections.abc import Awaitable, Callable
from functools import partial

from benchmarks.earlier import EARLIER, use_the_earlier_svir

Ask = Callable[[str], Awaitable[str]]

PROMPT = "Why are there two tides a day?"
MESSAGES = [{"role": "user", "content": PROMPT}]
USAGE = {"stream": True, "stream_options": {"include_usage": True}}


def with_svir(url: str, engine: str, *, api: str = "openai", recording: bool = False) -> Ask:
    from svir import Client, Request, Text
    from svir.layers import standard

    if recording:
        from opentelemetry import metrics, trace
        from opentelemetry.sdk.metrics import MeterProvider
        from opentelemetry.sdk.metrics.export import InMemoryMetricReader
        from opentelemetry.sdk.trace import TracerProvider

        trace.set_tracer_provider(TracerProvider())
        metrics.set_meter_provider(MeterProvider([InMemoryMetricReader()]))
    client = getattr(Client, api)(url, api_key="key", engine=engine, layers=standard())

    async def ask(model: str) -> str:
        async with client.stream(Request(model).user(PROMPT)) as stream:
            return "".join([event.text async for event in stream if isinstance(event, Text)])

    return ask


def tune_the_collector() -> None:
    gc.freeze()
    gc.set_threshold(50_000, 20, 20)


def with_a_tuned_collector(url: str) -> Ask:
    ask = with_svir(url, "aiohttp")
    tune_the_collector()
    return ask


def with_earlier_svir(url: str, engine: str) -> Ask:
    use_the_earlier_svir()
    return with_svir(url, engine)


def with_openai(url: str, *, aiohttp: bool = False) -> Ask:
    import openai

    http = openai.DefaultAioHttpClient() if aiohttp else None
    client = openai.AsyncOpenAI(base_url=url, api_key="key", http_client=http)

    async def ask(model: str) -> str:
        stream = await client.chat.completions.create(model=model, messages=MESSAGES, **USAGE)
        return "".join([c.choices[0].delta.content or "" async for c in stream if c.choices])

    return ask


def with_pydantic_ai(url: str) -> Ask:
    from pydantic_ai import ModelRequest, PartDeltaEvent, PartStartEvent
    from pydantic_ai.direct import model_request_stream
    from pydantic_ai.models.openai import OpenAIChatModel
    from pydantic_ai.providers.openai import OpenAIProvider

    provider, models = OpenAIProvider(base_url=url, api_key="key"), {}

    async def ask(model: str) -> str:
        if model not in models:
            models[model] = OpenAIChatModel(model, provider=provider)
        pieces, messages = [], [ModelRequest.user_text_prompt(PROMPT)]
        async with model_request_stream(models[model], messages) as stream:
            async for event in stream:
                if isinstance(event, PartDeltaEvent):
                    pieces.append(event.delta.content_delta)
                elif isinstance(event, PartStartEvent):
                    pieces.append(event.part.content)
        return "".join(pieces)

    return ask


def with_litellm(url: str) -> Ask:
    import litellm

    litellm.REPEATED_STREAMING_CHUNK_LIMIT = 10**6  # The benchmark's tokens are all alike.

    async def ask(model: str) -> str:
        stream = await litellm.acompletion(
            f"openai/{model}", MESSAGES, api_base=url, api_key="key", **USAGE
        )
        return "".join([c.choices[0].delta.content or "" async for c in stream if c.choices])

    return ask


def text_of(line: str | bytes) -> str:
    if len(line) > len("data: [DONE]\n") and (choices := json.loads(line[6:])["choices"]):
        return choices[0]["delta"].get("content", "")
    return ""


def with_bare_httpx(url: str) -> Ask:
    import httpx

    idle = []  # One connection each, as in svir: one large pool would be no floor.

    async def ask(model: str) -> str:
        client = (
            idle.pop() if idle else httpx.AsyncClient(verify=None, trust_env=False, timeout=None)
        )
        body = {"model": model, "messages": MESSAGES, **USAGE}
        async with client.stream("POST", f"{url}/chat/completions", json=body) as response:
            text = "".join([text_of(line) async for line in response.aiter_lines()])
        idle.append(client)
        return text

    return ask


def with_bare_aiohttp(url: str) -> Ask:
    import aiohttp

    session = aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0))

    async def ask(model: str) -> str:
        body = {"model": model, "messages": MESSAGES, **USAGE}
        async with session.post(f"{url}/chat/completions", json=body) as response:
            return "".join([text_of(line) async for line in response.content])

    return ask


os.environ["LITELLM_LOCAL_MODEL_COST_MAP"] = "True"  # Or importing it would use the network.

BASELINE = "openai SDK"
SVIR = "svir, svir.layers"
CONTENDERS: dict[str, tuple[str, Callable[[str], Ask]]] = {
    "svir, httpx": (SVIR, partial(with_svir, engine="httpx")),
    "svir, aiohttp": (SVIR, partial(with_svir, engine="aiohttp")),
    "svir, aiohttp, spans recorded": (SVIR, partial(with_svir, engine="aiohttp", recording=True)),
    "svir, aiohttp, collector tuned": (SVIR, with_a_tuned_collector),
    BASELINE: ("openai", with_openai),
    "openai SDK, aiohttp": ("openai", partial(with_openai, aiohttp=True)),
    "pydantic-ai": ("pydantic_ai.direct, pydantic_ai.models.openai", with_pydantic_ai),
    "LiteLLM": ("litellm", with_litellm),
    "bare httpx": ("httpx", with_bare_httpx),
    "bare aiohttp": ("aiohttp", with_bare_aiohttp),
}
if EARLIER:
    CONTENDERS |= {
        f"earlier svir, {engine}": (
            f"sys; sys.path.insert(0, {EARLIER!r}); import {SVIR}",
            partial(with_earlier_svir, engine=engine),
        )
        for engine in ("httpx", "aiohttp")
    }
