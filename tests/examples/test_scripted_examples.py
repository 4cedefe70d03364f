import asyncio

import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from examples import company_layers
from svir import Client, Request
from svir.testing import FakeServer, FakeService, check_layer
from tests.support import run_example, unused_port


async def test_the_quick_start_says_that_it_is_scripted_and_shows_a_retry():
    status, out, log = await run_example("quickstart")
    assert status == 0 and "scripted" in out and "each side of the Earth" in out
    assert (log.count("event='retry'"), log.count("call completed")) == (1, 2)


async def test_the_quick_start_sends_the_first_answer_back_in_the_second_turn():
    async with FakeServer("One.", "Two.") as server:
        status, out, _ = await run_example("quickstart", SVIR_URL=server.url + "/", SVIR_MODEL="m")
    assert status == 0 and "scripted" not in out
    assert server.requests[1].body["messages"][2] == {"role": "assistant", "content": "One."}


async def test_the_quick_start_explains_a_dead_server():
    url = f"http://127.0.0.1:{unused_port()}"
    status, _, errors = await run_example("quickstart", SVIR_URL=url, SVIR_MODEL="m")
    assert status == 1 and "server is running" in errors and "Traceback" not in errors


async def test_the_tool_loop_recovers_from_the_models_mistake():
    status, out, _ = await run_example("tools")
    assert status == 0 and "Unknown port" in out and out.endswith("is at 12:10.\n")


async def test_the_failover_finishes_a_tool_loop_at_the_other_vendor():
    status, out, _ = await run_example("failover")
    assert (status, out.splitlines()[1:]) == (0, ["anthropic: tool_calls", "openai: At 12:10."])


async def test_the_company_layers_work_together():
    _, out, _ = await run_example("company_layers")
    assert out.splitlines() == [
        "acme: Write to [EMAIL] today. (1 sent)",
        "acme: Write to [EMAIL] today. (1 sent)",
        "zeta: Write to [EMAIL] today. (2 sent)",
        "acme: acme has spent its budget. (2 sent)",
    ]


@pytest.mark.parametrize(
    "make",
    [
        lambda: company_layers.key_per_tenant({"acme": "k"}),
        lambda: company_layers.spending_cap(10**6),
    ],
)
async def test_the_company_layers_keep_the_rules(make):
    await check_layer(make, request=Request("m", context={"tenant": "acme"}))


async def test_each_tenant_is_sent_with_its_own_key():
    service = FakeService(lambda request: request.headers["authorization"])
    client = Client(service, layers=[company_layers.key_per_tenant({"acme": "k1"})])
    assert (await client.complete(Request("m", context={"tenant": "acme"}))).text == "Bearer k1"


async def test_the_trace_is_exported_over_otlp_with_its_retry_and_fallback():
    exports = []

    async def collect(reader, writer):
        head = (await reader.readuntil(b"\r\n\r\n")).lower()
        body = await reader.readexactly(int(head.split(b"content-length:")[1].split()[0]))
        exports.append(ExportTraceServiceRequest.FromString(body))
        writer.write(b"HTTP/1.1 200 OK\r\ncontent-length: 0\r\n\r\n")
        writer.close()

    async with await asyncio.start_server(collect, "127.0.0.1") as collector:
        url = f"http://127.0.0.1:{collector.sockets[0].getsockname()[1]}"
        assert (await run_example("tracing", OTEL_EXPORTER_OTLP_ENDPOINT=url))[0] == 0
    scopes = (scope for each in exports for scope in each.resource_spans[0].scope_spans)
    [span] = [span for scope in scopes for span in scope.spans if span.name == "chat main-model"]
    assert [event.name for event in span.events] == ["retry", "fallback"]
    for event in span.events:
        fields = {each.key: each.value.string_value for each in event.attributes}
        assert fields["failed_endpoint"].endswith("/v1/chat/completions")
