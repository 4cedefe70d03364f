import asyncio
import json
import math
from contextlib import suppress

import pytest
from opentelemetry import trace

import svir
from svir import Client, Progress, Request, Usage
from svir.layers import Fallback, Retry, Timeout
from svir.testing import FakeService
from tests.support import REQUEST, answer, eventually, served
from tests.support.telemetry import Telemetry

USAGE = Usage(input=10, output=5, cache_read=4, cache_write=0, reasoning=2)

GAUGES = "svir.streams.open", "svir.calls.waiting", "svir.circuits.open", "svir.members.aside"


async def read_it(client):
    await client.complete(REQUEST)


async def close_it(client):
    await (await client.stream(REQUEST)).aclose()


async def drop_it(client):
    await client.stream(REQUEST)


async def cancel_it(client):
    await asyncio.wait_for(client.complete(REQUEST), 0.1)


async def close_the_client(client):
    stream = await client.stream(REQUEST)
    await client.aclose()
    await stream.completion()


@pytest.mark.parametrize(
    ("reply", "use", "outcome", "kind"),
    [
        ("ok", read_it, "completed", None),
        (400, read_it, "failed", "bad_request"),
        (["a", svir.TransportError()], read_it, "failed", "truncated_stream"),
        ([math.inf], read_it, "failed", "timeout"),
        (["a", math.inf], read_it, "failed", "timeout"),
        (["a", math.inf], close_it, "abandoned", None),
        (["a", math.inf], drop_it, "abandoned", None),
        (["a", math.inf], cancel_it, "abandoned", None),
        ([math.inf], cancel_it, "abandoned", None),
        (["a", math.inf], close_the_client, "abandoned", None),
    ],
)
async def test_every_way_of_ending_gives_one_span_and_one_closing_line(
    reply, use, outcome, kind, telemetry, engine, no_collector
):
    async with served(reply, layers=[*telemetry.layers, Timeout(total=0.5)], engine=engine) as (
        _,
        client,
    ):
        with suppress(svir.Error, TimeoutError):
            await use(client)
        await eventually(lambda: telemetry.spans, 0.3)
    [span], [_, line] = telemetry.spans, telemetry.lines
    assert (line["outcome"], line.get("error_kind")) == (outcome, kind)
    assert (span.attributes.get("error.type"), span.status.is_unset) == (kind, kind is None)
    assert span.attributes["gen_ai.response.finish_reasons"] == (
        "stop" if reply == "ok" else "error",
    )
    assert span.attributes["server.address"] == "127.0.0.1"


async def test_the_span_follows_the_conventions_and_is_sent_as_traceparent(telemetry):
    request = Request(
        "m", max_tokens=9, temperature=0, top_p=1, stop="END", seed=0, effort="low",
        response_format="json", context={"conversation_id": 7},
    )  # fmt: skip
    layers = [*telemetry.layers, Retry(backoff=0)]
    async with served(500, answer(usage=USAGE, id="a", model="m1"), layers=layers) as (
        server,
        client,
    ):
        await client.complete(request)
    [span] = telemetry.spans
    attributes = dict(span.attributes)
    assert attributes.pop("gen_ai.response.time_to_first_chunk") > 0
    assert attributes.pop("svir.call_id")
    assert attributes == {
        "gen_ai.operation.name": "chat",
        "gen_ai.provider.name": "openai",
        "gen_ai.conversation.id": "7",
        "gen_ai.output.type": "json",
        "gen_ai.request.model": "m",
        "gen_ai.request.stream": True,
        "gen_ai.request.max_tokens": 9,
        "gen_ai.request.temperature": 0,
        "gen_ai.request.top_p": 1,
        "gen_ai.request.stop_sequences": ("END",),
        "gen_ai.request.seed": 0,
        "gen_ai.request.reasoning.level": "low",
        "gen_ai.response.id": "a",
        "gen_ai.response.model": "m1",
        "gen_ai.response.finish_reasons": ("stop",),
        "gen_ai.usage.input_tokens": 10,
        "gen_ai.usage.output_tokens": 5,
        "gen_ai.usage.cache_read.input_tokens": 4,
        "gen_ai.usage.cache_write.input_tokens": 0,
        "gen_ai.usage.reasoning.output_tokens": 2,
        "server.address": "127.0.0.1",
        "server.port": int(server.url.rpartition(":")[2]),
    }
    assert (span.name, span.kind, span.status.is_unset) == ("chat m", trace.SpanKind.CLIENT, True)
    assert f"{span.context.span_id:016x}" in server.requests[1].headers["traceparent"]


async def test_the_span_is_current_inside_and_never_in_the_readers_code(telemetry):
    inside = []

    @svir.layer
    async def look(request, inner):
        inside.append(trace.get_current_span().name)
        return await inner.call(request)

    with telemetry.provider.get_tracer("app").start_as_current_span("handler") as handler:
        async for _ in await Client(FakeService("a"), [*telemetry.layers, look]).stream(REQUEST):
            assert trace.get_current_span() is handler
    assert inside == ["chat m"]
    assert telemetry.spans[0].parent == handler.get_span_context()


async def test_after_a_fallback_the_span_names_the_server_that_answered(telemetry):
    async with (
        served("ok", api="messages") as (second, spare),
        served(503, layers=[*telemetry.layers, Fallback(spare)]) as (_, client),
    ):
        await client.complete(REQUEST)
    attributes = telemetry.spans[0].attributes
    assert attributes["gen_ai.provider.name"] == "anthropic"
    assert second.url.endswith(f":{attributes['server.port']}")


async def test_metrics_time_chunks_from_the_call_and_progress_is_not_one(telemetry, clock):
    steps = [1, Progress("reasoning"), 2, "a", 1, "b", 3, "c", answer(usage=USAGE)]
    await Client(FakeService(steps), layers=telemetry.layers).complete(REQUEST)
    metrics = {
        name.removeprefix("gen_ai.client.inference."): p[0] for name, p in telemetry.metrics.items()
    }
    assert {name: round(getattr(p, "sum", None) or p.value, 3) for name, p in metrics.items()} == {
        **dict.fromkeys(GAUGES, 0),
        "duration": 7,
        "time_to_first_chunk": 3,
        "time_per_output_chunk": 2,
        "operation.input_tokens": 10,
        "operation.output_tokens": 5,
        "usage.input_tokens": 10,
        "usage.output_tokens": 5,
        "usage.cache_read.input_tokens": 4,
        "usage.reasoning.output_tokens": 2,
    }
    assert metrics["duration"].explicit_bounds[-1] == 81.92
    assert metrics["operation.input_tokens"].explicit_bounds[-1] == 67108864
    assert metrics["usage.input_tokens"].attributes["gen_ai.token.modality"] == "unknown"


async def test_legacy_metrics_have_the_older_names():
    telemetry = Telemetry(legacy_metrics=True)
    client = Client(FakeService(answer(), svir.ServerError()), layers=telemetry.layers)
    await asyncio.gather(client.complete(REQUEST), client.complete(REQUEST), return_exceptions=True)
    metrics = telemetry.metrics
    usage = {p.attributes["gen_ai.token.type"]: p.sum for p in metrics["gen_ai.client.token.usage"]}
    assert usage == {"input": 10, "output": 5}
    durations = metrics["gen_ai.client.operation.duration"]
    assert {point.attributes.get("error.type") for point in durations} == {None, "server"}


async def test_content_is_in_the_conventions_message_format():
    telemetry = Telemetry(content=True)
    request = Request("m", system="Be brief.", tools=[svir.Tool("tide")]).user("Tide?")
    await Client(FakeService("Noon."), layers=telemetry.layers).complete(request)
    attributes = telemetry.spans[0].attributes
    assert json.loads(attributes["gen_ai.output.messages"]) == [
        {
            "role": "assistant",
            "parts": [{"type": "text", "content": "Noon."}],
            "finish_reason": "stop",
        }
    ]
    assert json.loads(attributes["gen_ai.tool.definitions"])[0]["name"] == "tide"
    assert json.loads(attributes["gen_ai.system_instructions"])[0]["content"] == "Be brief."


async def test_the_names_of_models_in_metrics_are_bounded(telemetry):
    service = FakeService(lambda r: "ok" if r.model == "real" else svir.BadRequestError(status=404))
    client = Client(service, telemetry.layers)
    for model in [*map(str, range(600)), "real"]:
        await asyncio.gather(client.complete(Request(model)), return_exceptions=True)
    points = telemetry.metrics["gen_ai.client.inference.duration"]
    names = {each.attributes["gen_ai.request.model"] for each in points}
    assert len(names) == 502 and {"real", "_OTHER"} < names
