import asyncio
import json
import struct
import zlib

import httpx
import pytest

import svir
from svir import Client, Image, Limits, Message, Request, Tool, ToolCall, ToolResult
from svir.testing import FakeService
from tests.support import REQUEST, dropped, frames, mock_http, read, result_of, sent, served
from tests.support.cloud_rules import check_converse
from tests.support.replies import CLOUD_TOOL_TURNS, CONVERSE_CITED, content_block, conversed

HELLO = list(content_block(0, {"text": "Hello"}))
STOP = ("messageStop", {"stopReason": "end_turn"})
THINKING = {"additionalModelRequestFields": {"thinking": {"type": "adaptive"}}}


async def body_for(request):
    body = (await sent(request, api="converse")).json
    check_converse(body, request.model)
    return body


@pytest.mark.parametrize(
    ("settings", "named"),
    [
        ({"seed": 1}, "seed"),
        ({"temperature": 2.5}, "temperature"),
        ({"tools": [Tool("a")], "tool_choice": "required", "extra": THINKING}, "thinking"),
        ({"tool_choice": "required"}, "without tools"),
        ({"cache": "24h"}, "cache"),
        ({"messages": [Message.user(Image.from_url("https://example.com/a.png"))]}, "URL"),
    ],
)
async def test_what_converse_lacks_is_refused_by_name(settings, named):
    with pytest.raises(svir.UnsupportedError, match=named):
        await body_for(REQUEST.replace(**settings))


@pytest.mark.parametrize(
    ("model", "points", "notes"),
    [
        ("us.anthropic.claude", 3, []),
        ("amazon.nova-pro", 2, []),
        ("us.deepseek.r1", 0, ["cache"]),
        ("anthropic.claude-3-haiku", 0, ["cache"]),
        ("arn:aws:bedrock:r:1:application-inference-profile/a", 3, []),
    ],
)
async def test_cache_points_go_where_the_model_takes_them(model, points, notes):
    with dropped() as noted:
        request = REQUEST.replace(model=model, system="Be brief.", tools=[Tool("a")], cache="1h")
        text = json.dumps(await body_for(request))
    assert (text.count('{"cachePoint": {"type": "default"'), noted) == (points, notes)
    assert text.count('"ttl": "1h"') == (0 if "nova" in model else points)


@pytest.mark.parametrize(
    ("model", "inside", "status"),
    [
        ("anthropic.claude", True, "error"),
        ("meta.llama", False, "error"),
        ("writer.x", False, None),
    ],
)
async def test_a_result_holds_what_the_model_takes(model, inside, status):
    call = Message(role="assistant", parts=[ToolCall(id="a", name="look", arguments="")])
    picture = Image.from_bytes(b"GIF89a", "image/gif")
    result = ToolResult(call_id="a", content="", is_error=True, attachments=[picture])
    body = await body_for(REQUEST.replace(model=model).message(call).tool_results([result]))
    found = body["messages"][2]["content"][0]["toolResult"]
    assert ("image" in str(found), found.get("status")) == (inside, status)
    assert str(body).count("'image'") == 1 and (status or "failed" in str(found))


async def test_a_messages_body_keeps_its_thinking_and_its_cache_marks_on_claude():
    mark, thinking = {"cache_control": {"type": "ephemeral"}}, {"type": "adaptive"}
    body = {
        "model": "anthropic.claude",
        "thinking": thinking,
        "system": [{"type": "text", "text": "A", **mark}, {"type": "text", "text": "B"}],
        "tools": [{"name": "a", "input_schema": {}, **mark}, {"name": "b", "input_schema": {}}],
        "messages": [{"role": "user", "content": [{"type": "text", "text": "Hi", **mark}]}],
    }
    with dropped() as notes:
        ours = await body_for(Request.from_wire("messages", body).replace(cache=True))
    lists = ours["system"], ours["toolConfig"]["tools"], ours["messages"][0]["content"]
    assert [["cachePoint" in block for block in each] for each in lists] == [
        [False, True],
        [False, True, False],
        [False, True],
    ]
    assert ours["additionalModelRequestFields"] == {"thinking": thinking}
    assert ("outputConfig" in ours, notes) == (False, [])


async def test_a_model_that_refuses_anothers_signature_is_asked_again_without_it():
    _, turn = await read(CLOUD_TOOL_TURNS["converse"], api="converse")
    said = "This model doesn't support the reasoningContent.reasoningText.signature field."
    async with served(svir.BadRequestError(said), "ok", api="converse") as (server, client):
        await client.complete(REQUEST.replace(model="openai.gpt-oss").assistant(turn).user("And?"))
    assert ["reasoningContent" in str(each.body) for each in server.requests] == [True, False]


async def test_a_whole_reply_keeps_its_cited_text():
    cited = {"citationsContent": {"content": [{"text": "Noon."}], "citations": [CONVERSE_CITED]}}
    reply = {"output": {"message": {"content": [cited]}}, "stopReason": "end_turn"}
    done = await result_of(json.dumps(reply).encode(), api="converse")
    assert (done.text, done.parts[0].citations[0].quote) == ("Noon.", "At noon.")
    assert (await body_for(REQUEST.assistant(done)))["messages"][1]["content"] == [cited]


async def test_usage_comes_after_the_stop_and_counts_the_cache():
    body = conversed(*HELLO, cacheReadInputTokens=20, cacheWriteInputTokens=5)
    usage = (await result_of(body, api="converse")).usage
    assert (usage.input, usage.cache_read, usage.cache_write) == (34, 20, 5)
    assert (await result_of(frames(*HELLO, STOP), api="converse")).usage is None


async def test_a_call_without_arguments_has_an_empty_object():
    start = {"toolUse": {"toolUseId": "t", "name": "now"}}
    body = conversed(*content_block(0, {"toolUse": {"input": ""}}, start=start), stop="tool_use")
    assert (await result_of(body, api="converse")).calls[0].parse(dict) == {}


@pytest.mark.parametrize(
    ("body", "kind"),
    [
        (frames(*HELLO), "truncated_stream"),
        (conversed(*HELLO)[:-1], "truncated_stream"),
        (frames(*HELLO, ("throttlingException", {"message": "Too many tokens"})), "rate_limited"),
        (frames(*HELLO, STOP, ("internalServerException", {"message": "Lost."})), "server"),
        (frames(("validationException", {"message": "Input is too long"})), "context_overflow"),
        (conversed(*content_block(0, {"toolUse": {"input": "{}"}})), "protocol"),
        (b"data: {}\n\n" * 3, "protocol"),
    ],
)
async def test_a_broken_stream_is_an_error(body, kind):
    assert (await result_of(body, api="converse")).kind == kind


async def test_any_changed_byte_is_noticed():
    body = conversed(*HELLO)
    for at in range(len(body)):
        _, error = await read(body[:at] + bytes([body[at] ^ 1]) + body[at + 1 :], api="converse")
        assert error.kind == "protocol"


def prelude(length, headers_length):
    lengths = struct.pack(">II", length, headers_length)
    return lengths + zlib.crc32(lengths).to_bytes(4)


@pytest.mark.parametrize(
    ("start", "kind"),
    [
        (prelude(2**32 - 1, 0), "response_limit"),
        (prelude(200_000, 150_000), "protocol"),
        (prelude(0, 0), "protocol"),
    ],
)
async def test_a_senseless_length_is_refused_before_the_frame_is_read(start, kind, engine):
    async with served([start, 60], api="converse", engine=engine) as (_, client):
        with pytest.raises(svir.Error) as raised:
            await asyncio.wait_for(client.complete(REQUEST), 5)
    assert raised.value.kind == kind


async def test_the_limit_on_an_event_holds_for_a_frame():
    body = conversed(*content_block(0, {"text": "a" * 500}))
    error = await result_of(body, api="converse", limits=Limits(event_bytes=400))
    assert error.kind == "response_limit"


@pytest.mark.parametrize(
    ("status", "name", "kind"),
    [(403, "UnrecognizedClient", "authentication"), (429, "Throttling", "rate_limited")],
)
async def test_an_error_is_named_in_a_header(status, name, kind):
    headers = {"x-amzn-errortype": f"{name}Exception:http://internal", "x-amz-retry-after": "1500"}
    body = b'{"message": "Too many tokens, please wait."}'
    _, error = await read(body, api="converse", status=status, headers=headers)
    assert (error.kind, error.code, error.retry_after) == (kind, f"{name}Exception", 1.5)


async def test_models_and_profiles_are_listed_by_the_control_plane():
    pages = {
        "foundation-models": {"modelSummaries": [{"modelId": "a"}]},
        "inference-profiles": {
            "inferenceProfileSummaries": [{"inferenceProfileId": "us.a"}],
            "nextToken": "n",
        },
        "inference-profiles?nextToken=n": {
            "inferenceProfileSummaries": [{"inferenceProfileId": "eu.a"}]
        },
    }

    def server(request):
        path = str(request.url).removeprefix("https://bedrock.us-east-1.amazonaws.com/")
        return httpx.Response(200, json=pages[path])

    async with (
        mock_http(server) as http,
        Client.bedrock(region="us-east-1", api_key="k", http=http) as client,
    ):
        assert [model.id for model in await client.models()] == ["a", "us.a", "eu.a"]


@pytest.mark.parametrize(
    ("model", "requests"),
    [("amazon.titan-embed-text-v2:0", 100), ("cohere.embed-v4:0", 2), ("amazon.nova-2-embed", 100)],
)
async def test_each_maker_is_asked_for_vectors_in_its_own_way(model, requests, engine):
    texts = [f"tide {n}" for n in range(100)]
    async with served(api="converse", engine=engine) as (server, client):
        done = await client.embed(model, texts, dimensions=4)
        with pytest.raises(svir.UnsupportedError, match="none of them"):
            await client.embed("other", texts)
    assert done.vectors == (await Client(FakeService()).embed(model, texts, dimensions=4)).vectors
    assert len(server.requests) == requests


@pytest.mark.parametrize("embeddings", [[[1.0]], {"float": [[1.0]]}])
async def test_coheres_two_forms_are_read_with_the_count_in_a_header(embeddings):
    headers = {"x-amzn-bedrock-input-token-count": "7"}
    async with (
        mock_http(
            lambda request: httpx.Response(200, headers=headers, json={"embeddings": embeddings})
        ) as http,
        Client.bedrock("https://mock.invalid", http=http) as client,
    ):
        done = await client.embed("cohere.embed", ["a"])
        with pytest.raises(svir.ProtocolError):
            await client.embed("cohere.embed", ["a", "b"])
    assert (done.vectors, done.usage.input) == ([[1.0]], 7)
