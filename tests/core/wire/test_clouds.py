"""What holds on Gemini and on Bedrock alike, and between them and the other three APIs."""

import asyncio
import json
from dataclasses import dataclass

import pytest
from hypothesis import given
from hypothesis import strategies as st

import svir
from svir import (
    Document,
    Image,
    Message,
    Reasoning,
    Request,
    TextFile,
    Tool,
    ToolCall,
    ToolResult,
    Usage,
)
from svir.testing import FakeServer
from tests.support import ALL_CLIENTS, REQUEST, answer, dropped, read, result_of, sent, served
from tests.support.cloud_rules import CHECKS, check_converse, check_gemini
from tests.support.replies import (
    ALL_TOOL_TURNS,
    CLOUD_SEARCHES,
    CLOUD_TOOL_TURNS,
    CONVERSE_BLOCKS,
    GEMINI_PARTS,
    PAGE,
)
from tests.support.sdk_types import as_the_sdk_knows_it
from tests.support.telemetry import Telemetry


@dataclass
class Tide:
    port: str
    height: float | None


def tide(port: str) -> str:
    """Look up the tide."""


GIF = Image.from_bytes(b"GIF89a", "image/gif")
PDF = Document.from_bytes(b"%PDF-", "tide  table.v2.pdf")
OPENING = Request(
    "m", system="Be brief.", tools=[Tool.from_function(tide)], max_tokens=99, effort="low"
).user("Tide?", GIF, PDF, TextFile.from_bytes(b"hi", "a.txt"))
PROVIDERS = {"gemini": "gcp.gemini", "converse": "aws.bedrock"}


async def second_turn(source):
    done = await result_of(ALL_TOOL_TURNS[source], api=source)
    results = [ToolResult(call_id=call.id, content="High at noon.") for call in done.calls]
    return Request.from_json(OPENING.assistant(done).tool_results(results).to_json())


@pytest.mark.parametrize("source", ALL_TOOL_TURNS)
@pytest.mark.parametrize(
    "settings",
    [
        {"tool_choice": "required", "response_format": Tide, "stop": ["."], "top_p": 0.5},
        {"tool_choice": Tool("tide"), "tools": [Tool.from_function(tide, strict=True)]},
        {"tools": [], "send_reasoning": True, "cache": "1h", "effort": "none"},
    ],
)
async def test_a_turn_of_any_api_goes_on_in_the_vendors_own_types(source, settings, cloud):
    request = (await second_turn(source)).assistant("Noon.").user("Thanks.")
    request = request.replace(model="anthropic.claude", **settings)
    CHECKS[cloud]((await sent(request, api=cloud)).json)


async def test_a_turn_from_a_cloud_goes_on_elsewhere_without_its_signatures(cloud, api):
    with dropped() as notes:
        body = (await sent(await second_turn(cloud), api=api)).json
    assert as_the_sdk_knows_it(api, body) == body
    assert "Brest" in str(body) and "U0lHTkVE" not in str(body)
    assert notes == ["signed reasoning"]


@pytest.mark.parametrize("source", ALL_TOOL_TURNS)
async def test_signatures_go_only_to_their_own_api_and_provider(source, cloud):
    request = await second_turn(source)
    content = (await sent(request, api=cloud)).content
    assert (b"U0lHTkVE" in content) == (source == cloud) and b"SIGNED" not in content
    assert b"U0lHTkVE" not in (await sent(request, api=cloud, provider="other")).content


async def test_a_tool_loop_with_signed_reasoning_goes_back_unchanged():
    gemini = (await sent(await second_turn("gemini"), api="gemini")).json["contents"]
    assert gemini[1] == {"role": "model", "parts": GEMINI_PARTS}
    result = {"functionResponse": {"name": "tide", "response": {"output": "High at noon."}}}
    assert gemini[2:] == [{"role": "user", "parts": [result, result]}]
    converse = (await sent(await second_turn("converse"), api="converse")).json["messages"]
    assert converse[1] == {"role": "assistant", "content": CONVERSE_BLOCKS}


TEXTS = st.sampled_from(["", " \n", "Noon."])
IDS = st.sampled_from(["a", "b", "functions.tide:0", "call|" + "x" * 80])
ATTACHED = st.lists(st.sampled_from([GIF, PDF]), max_size=2)
CALLS = st.builds(
    ToolCall,
    id=IDS,
    name=st.sampled_from(["tide", "sea.tide table", "1st"]),
    arguments=st.sampled_from(["", "[1]", '{"a": "', '{"port": "Brest"}']),
)
RESULTS = st.builds(
    ToolResult, call_id=IDS, content=TEXTS, is_error=st.booleans(), attachments=ATTACHED
)
THOUGHTS = st.builds(Reasoning, TEXTS, source=st.just("thinking"))
MESSAGES = st.one_of(
    st.builds(lambda text, attached: Message.user(text, *attached), TEXTS, ATTACHED),
    st.builds(Message.system, TEXTS),
    st.builds(Message, role=st.just("assistant"), parts=st.lists(TEXTS | CALLS | THOUGHTS)),
    st.builds(Message, role=st.just("tool"), parts=st.lists(RESULTS, min_size=1, max_size=3)),
)
MODELS = ["anthropic.claude", "meta.llama", "mistral.large", "writer.palmyra", "deepseek.r1"]


@given(st.lists(MESSAGES, min_size=1, max_size=7), TEXTS, st.sampled_from(MODELS), st.booleans())
def test_any_history_keeps_both_clouds_rules(messages, system, model, send_reasoning):
    request = Request(model, messages=messages, system=system, send_reasoning=send_reasoning)
    check_gemini(asyncio.run(sent(request, api="gemini")).json)
    check_converse(asyncio.run(sent(request, api="converse")).json, model)


@pytest.mark.parametrize(
    ("model", "segment"),
    [
        ("../../files?a=1#b", "..%2F..%2Ffiles%3Fa%3D1%23b"),
        ("m:countTokens\r\nx: é", "m%3AcountTokens%0D%0Ax%3A%20%C3%A9"),
        ("%2e%2e", "%252e%252e"),
        ("arn:aws:bedrock:eu-west-1:1:p/x", "arn%3Aaws%3Abedrock%3Aeu-west-1%3A1%3Ap%2Fx"),
    ],
)
async def test_a_models_name_is_one_segment_of_the_path(model, segment, cloud, engine):
    async with served("ok", api=cloud, engine=engine) as (server, client):
        await client.complete(REQUEST.replace(model=model))
        with pytest.raises(svir.UnsupportedError, match="name in a URL"):
            await client.complete(REQUEST.replace(model=".."))
    assert [each.path for each in server.requests] == [
        f"/v1beta/models/{segment}:streamGenerateContent?alt=sse"
        if cloud == "gemini"
        else f"/model/{segment}/converse-stream"
    ]


async def test_the_fake_server_plays_a_whole_turn_on_both_engines(cloud, engine):
    _, turn = await read(CLOUD_TOOL_TURNS[cloud], api=cloud)
    usage = Usage(input=30, output=7, total=37, cache_read=20)
    async with served(turn.replace(usage=usage), api=cloud, engine=engine) as (_, client):
        done = await client.complete(REQUEST)
        assert [model.id for model in await client.models()] == ["fake"]
    assert (done.text, done.reasoning[0].text, done.finish) == ("Marée 🌊", "hm", "tool_calls")
    assert (done.usage.input, done.usage.output, done.usage.cache_read) == (30, 7, 20)
    assert [c.arguments for c in done.calls] == [c.arguments for c in turn.calls]
    assert done.to_json().count("U0lHTkVE") == 2


@pytest.mark.parametrize(
    "error", [svir.TransportError("Cut."), svir.ServerError("Lost."), svir.RateLimitedError("No.")]
)
async def test_a_cut_or_an_error_in_mid_stream_is_never_an_answer(error, cloud, engine):
    async with served(["High ", 0.01, error], api=cloud, engine=engine) as (_, client):
        with pytest.raises(svir.Error) as raised:
            await client.complete(REQUEST)
    assert raised.value.retryable


async def test_a_reply_cut_at_any_byte_is_whole_or_an_error(cloud):
    body = CLOUD_TOOL_TURNS[cloud]
    _, whole = await read(body, api=cloud)
    for end in range(0, len(body), 3):
        _, result = await read(body[:end], api=cloud)
        assert isinstance(result, svir.Error) or result.parts == whole.parts


async def test_the_blocking_client_answers_and_embeds(cloud):
    def use(url):
        with ALL_CLIENTS[cloud](url).blocking() as client:
            return client.complete(REQUEST).text, len(client.embed("titan", ["a"]).vectors)

    async with FakeServer("Noon.", answer()) as server:
        assert await asyncio.to_thread(use, server.url) == ("Noon.", 1)


async def test_spans_and_charges_name_the_provider(cloud):
    outcomes, telemetry = [], Telemetry()
    async with served(answer(), api=cloud, layers=telemetry.layers) as (_, client):
        stream = await client.stream(REQUEST)
        stream.on_end(outcomes.append)
        await stream.completion()
    assert [each.provider for each in outcomes[0].charges] == [PROVIDERS[cloud]]
    assert telemetry.spans[0].attributes["gen_ai.provider.name"] == PROVIDERS[cloud]


async def test_a_servers_own_tool_and_its_citation_are_carried_and_never_run(cloud):
    done = await result_of(CLOUD_SEARCHES[cloud], api=cloud)
    assert (done.calls, done.finish, done.parts[-1].citations[0].url) == ((), "stop", PAGE["url"])
    body = (await sent(REQUEST.assistant(done).user("And?"), api=cloud)).json
    natives = [part.data for part in done.parts if isinstance(part, svir.Native)]
    assert natives and all(json.dumps(each) in json.dumps(body) for each in natives)


async def test_a_redactor_of_text_leaks_nothing_through_a_clouds_native_parts(cloud):
    async def starred(pieces):
        async for piece in pieces:
            yield piece.replace("ann@example.com", "*")

    @svir.layer
    async def redact(request, inner):
        return (await inner.call(request)).map_text(starred)

    events, done = await read(CLOUD_SEARCHES[cloud], api=cloud, layers=[redact])
    assert done.text == "Noon, *" and "ann@" not in f"{done.to_json()}{events}"


def test_rewrite_text_reaches_into_a_server_tools_result_and_spares_its_enums():
    def parts(who):
        found = {"name": who, "data": [who]}
        return (
            svir.Native("converse", {"toolResult": {"content": [{"json": found}]}}),
            svir.Native("gemini", {"toolResponse": {"response": found}}),
            svir.Native("gemini", {"executableCode": {"language": "PYTHON", "code": who}}),
        )

    request = Request("m", messages=[Message(role="assistant", parts=parts("Ada"))])
    assert request.rewrite_text(lambda text: "*").messages[0].parts == parts("*")


async def test_a_key_is_trimmed_and_never_quoted(cloud):
    refusal = svir.AuthenticationError("No.", server_message="The key hunter2hunter2 is wrong.")
    async with served(refusal, api=cloud, api_key="hunter2hunter2\n") as (server, client):
        with pytest.raises(svir.AuthenticationError) as raised:
            await client.complete(REQUEST)
    assert "hunter2" not in f"{raised.value} {vars(raised.value)} {client!r}"
    headers = server.requests[0].headers
    assert headers.get("x-goog-api-key", headers.get("authorization")).endswith("hunter2hunter2")


def test_a_key_over_plain_http_is_refused(cloud):
    with pytest.raises(svir.ConfigError, match="allow_http"):
        ALL_CLIENTS[cloud]("http://mock.invalid", api_key="k")
