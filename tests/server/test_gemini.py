"""Gemini's callers: their routes, their errors, and what Google's SDKs need of a stream."""

import json
from base64 import b64decode, b64encode

import httpx
import pytest
from google.genai import errors, types

import svir
from svir import Client, Completed, Completion, Reasoning, Text, ToolCall, ToolCallDelta, Usage
from svir.layers import Router
from svir.server import http_client
from svir.testing import FakeServer, FakeService
from tests.support import answer, served, sse
from tests.support.gateway import gateway
from tests.support.gemini_sdk import HELLO, KEY, events_in, google_sdk, parts_in, path_of, post
from tests.support.replies import (
    CLOUD_SEARCHES,
    GROUNDING,
    PAGE,
    SEARCHES,
    TOOL_TURNS,
    block,
    candidate,
    message,
)

each_way = pytest.mark.parametrize("stream", [True, False])
SHOW_THOUGHTS = {"generationConfig": {"thinkingConfig": {"includeThoughts": True}}}


def after(parts, **fields):
    """The body that goes on from a turn with these parts, each in a content of its own."""
    calls = [part["functionCall"] for part in parts if "functionCall" in part]
    results = [
        {"functionResponse": {"name": c["name"], "response": {"output": "Noon."}}} for c in calls
    ]
    turn = [{"role": "model", "parts": [part]} for part in parts]
    results = results or [{"text": "Thanks."}]
    return {"contents": [*HELLO["contents"], *turn, {"role": "user", "parts": results}], **fields}


@pytest.mark.parametrize("version", ["v1", "v1beta"])
async def test_the_sdk_reaches_every_route(version):
    name, service = "org/qwen3:8b", FakeService(lambda request: "Noon.")
    async with gateway(Router({name: service})) as url, google_sdk(url, api_version=version) as sdk:
        models = sdk.aio.models
        assert [each.name async for each in await models.list()] == [f"models/{name}"]
        assert "generateContent" in (await models.get(model=name)).supported_actions
        assert (await models.generate_content(model=name, contents="Tide?")).text == "Noon."
        short, long = [await models.count_tokens(model=name, contents="word " * n) for n in (1, 99)]
        assert 0 < short.total_tokens < 10 < long.total_tokens
        config = {"output_dimensionality": 8, "task_type": "RETRIEVAL_QUERY"}
        found = await models.embed_content(model=name, contents=["tide", "wind"], config=config)
        assert [len(each.values) for each in found.embeddings] == [8, 8]
    assert {(each.model, each.context["team"]) for each in service.requests} == {(name, "maps")}


async def test_the_forms_of_a_request_that_the_python_sdk_does_not_send():
    service = FakeService(lambda request: "Noon.")
    async with http_client(service) as http:

        async def call(method, body):
            url = f"http://gateway.invalid/v1beta/models/m:{method}"
            return (await http.post(url, json=body, headers=KEY)).json()

        instructed = HELLO | {
            "model": "models/m",
            "system_instruction": {"parts": {"text": "a " * 50}},
        }
        plain = await call("countTokens", HELLO)
        wrapped = await call("countTokens", {"generate_content_request": instructed})
        assert wrapped["totalTokens"] > plain["totalTokens"] + 20
        content = {"parts": [{"text": "high"}, {"text": "tide"}]}
        one = await call("embedContent", {"content": content, "output_dimensionality": 4})
        assert len(one["embedding"]["values"]) == 4
        [chunk] = await call("streamGenerateContent", HELLO)
        assert chunk["candidates"][0]["content"]["parts"] == [{"text": "Noon."}]
        for body in ({}, {"content": {"parts": []}}, {"content": {"parts": [{"fileData": {}}]}}):
            assert (await call("embedContent", body))["error"]["status"] == "INVALID_ARGUMENT"
        assert (await call("predict", {}))["error"]["status"] == "NOT_FOUND"


async def test_errors_have_googles_form():
    failures = svir.RateLimitedError(), svir.ServerError(), svir.TimedOutError()
    expected = [(429, "RESOURCE_EXHAUSTED"), (502, "UNAVAILABLE"), (504, "DEADLINE_EXCEEDED")]
    async with (
        gateway(Router({"m": FakeService(*failures)})) as url,
        google_sdk(url) as sdk,
        google_sdk(url, key="wrong") as stranger,
    ):
        calls = [sdk.aio.models.generate_content(model="m", contents="Hi") for _ in failures]
        calls += [sdk.aio.models.get(model="other"), stranger.aio.models.list()]
        expected += [(404, "NOT_FOUND"), (401, "UNAUTHENTICATED")]
        for call, wanted in zip(calls, expected, strict=True):
            with pytest.raises(errors.APIError) as caught:
                await call
            assert (caught.value.code, caught.value.status) == wanted


async def test_a_keep_alive_is_a_blank_line_and_an_error_is_bare_json():
    service = FakeService(lambda request: [0.05, "No", 0.05, svir.ServerError()])
    async with gateway(service, keep_alive=0.01) as url, google_sdk(url) as sdk:
        async with httpx.AsyncClient() as http:
            text = (await http.post(url + path_of(True), json=HELLO, headers=KEY)).text
        texts = []
        with pytest.raises(errors.ServerError):
            async for chunk in await sdk.aio.models.generate_content_stream(
                model="m", contents="a"
            ):
                texts.append(chunk.text)
    event, error = filter(None, text.split("\n"))
    assert text.startswith("\n") and not text.endswith("\n\n") and texts == ["No"]
    assert event.startswith("data: {") and list(json.loads(error)) == ["error"]


@each_way
@pytest.mark.parametrize("steps", [[], [Reasoning("hm", source="reasoning")], ["No", "on."]])
async def test_every_chunk_has_a_part_and_the_last_has_the_finish_and_the_usage(steps, stream):
    usage = Usage(input=10, output=7, reasoning=4, cache_read=6)
    done = Completion(parts=steps, finish="length", usage=usage)
    async with http_client(FakeService([*steps, Completed(done)])) as http:
        chunks = [
            types.GenerateContentResponse(**each) for each in events_in(await post(http, stream))
        ]
    assert all(each.parts and not each.parts[0].thought for each in chunks)
    assert [each.candidates[0].finish_reason for each in chunks][-1] == "MAX_TOKENS"
    assert chunks[-1].usage_metadata.model_dump(exclude_none=True) == {
        "prompt_token_count": 10,
        "cached_content_token_count": 6,
        "candidates_token_count": 3,
        "thoughts_token_count": 4,
        "total_token_count": 17,
    }


async def test_the_counts_add_up_when_a_server_reports_more_reasoning_than_output():
    done = answer().replace(usage=Usage(input=10, output=16, reasoning=17))
    async with http_client(FakeService(done)) as http:
        usage = (await post(http, False)).json()["usageMetadata"]
    assert (usage["candidatesTokenCount"], usage["thoughtsTokenCount"]) == (0, 16)


async def test_calls_go_out_whole_and_together_and_never_from_an_answer_that_breaks():
    steps = [
        ToolCallDelta(index=0, id="a", name="tide", arguments='{\r\n"port":'),
        ToolCallDelta(index=1, id="b", name="wind"),
        ToolCallDelta(index=0, arguments='"Brest"\n\n}'),
        "Wait.",
    ]
    cut = [*steps, Completed(Completion(parts=["Wait."], finish="length"))]
    async with http_client(FakeService(steps, [*steps, svir.ServerError()], cut)) as http:
        [chunk] = events_in(await post(http, True))
        assert "functionCall" not in (await post(http, True)).text
        assert parts_in(await post(http, True)) == [{"text": "Wait."}]
    assert chunk["candidates"][0]["finishReason"] == "STOP"
    assert [part for part in chunk["candidates"][0]["content"]["parts"] if "text" not in part] == [
        {"functionCall": {"id": "a", "name": "tide", "args": {"port": "Brest"}}},
        {"functionCall": {"id": "b", "name": "wind", "args": {}}},
    ]


async def test_a_call_that_a_layer_rewrote_goes_out_as_rewritten():
    call = ToolCall(id="a", name="mail", arguments='{"to":"[EMAIL]"}')
    shown = ToolCallDelta(index=0, id="a", name="mail", arguments='{"to":"ann@example.com"}')
    done = Completed(Completion(parts=[call], finish="tool_calls"))
    async with http_client(FakeService([shown, done])) as http:
        [part] = parts_in(await post(http, True))
    assert part["functionCall"]["args"] == {"to": "[EMAIL]"}


@each_way
@pytest.mark.parametrize("fields", [{}, SHOW_THOUGHTS], ids=["hidden", "shown"])
@pytest.mark.parametrize("keeps_thoughts", [True, False])
@pytest.mark.parametrize("has_a_call", [True, False])
async def test_signed_reasoning_comes_back_in_its_place(has_a_call, keeps_thoughts, fields, stream):
    turn = [
        {"type": "thinking", "thinking": "First?", "signature": "SIGNED-1"},
        {"type": "text", "text": "Marée\r\n🌊"},
        {"type": "thinking", "thinking": "Then?>>>", "signature": "SIGNED-2"},
        {"type": "text", "text": "Wait."},
        *[{"type": "tool_use", "id": "toolu_1", "name": "tide", "input": {}}] * has_a_call,
    ]
    events = [event for index, each in enumerate(turn) for event in block(index, each)]
    async with (
        served(message(*events), "ok", api="messages") as (upstream, stack),
        http_client(stack) as http,
    ):
        parts = parts_in(await post(http, stream, HELLO | fields))
        assert any(part.get("thought") for part in parts) == bool(fields)
        kept = [part for part in parts if keeps_thoughts or not part.get("thought")]
        await post(http, stream, after(kept))
    assert upstream.requests[1].body["messages"][1]["content"] == turn


@pytest.mark.parametrize(
    "forge",
    [
        lambda data: data[:-9],
        lambda data: data.replace(b'"svir1.', b'"FORGED'),
        lambda data: data.replace(b"[[0,0,", b"[[-9,99999999999999999999,"),
        lambda data: data.replace(b"[[0,0,", b"[[99999999999999999999,-1,"),
    ],
)
async def test_a_turn_goes_on_when_its_signature_is_damaged(forge):
    async with (
        served(TOOL_TURNS["messages"], "ok", api="messages") as (upstream, stack),
        http_client(stack) as http,
    ):
        text, call = parts_in(await post(http, False))
        call["thoughtSignature"] = b64encode(forge(b64decode(call["thoughtSignature"]))).decode()
        assert (await post(http, False, after([text, call]))).status_code == 200
    blocks = upstream.requests[1].body["messages"][1]["content"]
    said = [each.get("text") or each["name"] for each in blocks if "thinking" not in each["type"]]
    assert sorted(said) == ["Marée 🌊", "tide"] and "FORGED" not in str(blocks)


async def test_signed_reasoning_survives_two_gateways_in_a_row():
    async with (
        served(TOOL_TURNS["messages"], "ok", api="messages") as (upstream, stack),
        gateway(stack) as url,
        Client.gemini(url, api_key="key") as nearer,
        http_client(nearer) as http,
    ):
        await post(http, True, after(parts_in(await post(http, True))))
    assert upstream.requests[1].body["messages"][1]["content"][0]["signature"] == "SIGNED-messages"


async def test_gemini_gets_back_only_the_call_ids_that_it_issued():
    own = sse(candidate({"functionCall": {"id": "a1", "name": "tide"}}, finish="STOP"))
    others = ToolCall(id="toolu_01A", name="tide", arguments="{}")
    async with (
        served(own, "ok", "ok", api="gemini") as (upstream, stack),
        http_client(stack) as http,
    ):
        await post(http, False, after(parts_in(await post(http, False))))
        await post(http, False, after([{"functionCall": {"id": others.id, "name": "tide"}}]))
    for request, id in zip(upstream.requests[1:], ["a1", None], strict=True):
        _, [call], [result] = (each["parts"] for each in request.body["contents"])
        assert call["functionCall"].get("id") == result["functionResponse"].get("id") == id


@each_way
async def test_citations_become_grounding(api, stream):
    async with served(SEARCHES[api], api=api) as (_, stack), http_client(stack) as http:
        last = types.GenerateContentResponse(**events_in(await post(http, stream))[-1])
    grounding = last.candidates[0].grounding_metadata
    assert [each.web.uri for each in grounding.grounding_chunks] == [PAGE["url"]]
    assert grounding.grounding_supports[0].segment.text.startswith("Noon")


async def test_what_is_harmless_reaches_gemini_and_its_grounding_comes_back(telemetry):
    config = {"topK": 64, "thinkingConfig": {"includeThoughts": True, "thinkingBudget": 512}}
    safety = [{"category": "HARM_CATEGORY_HARASSMENT", "threshold": "BLOCK_NONE"}]
    fields = {"tools": [{"googleSearch": {}}], "generationConfig": config}
    body = HELLO | fields | {"safety_settings": safety}
    async with served(*[CLOUD_SEARCHES["gemini"]] * 2, api="gemini") as (upstream, stack):
        async with http_client(Client(stack, telemetry.layers)) as http:
            [reply] = events_in(await post(http, False, body))
        async with http_client(stack, allow=["safetySettings"]) as http:
            await post(http, False, body)
    assert reply["candidates"][0]["groundingMetadata"] == GROUNDING
    assert [line["what"] for line in telemetry.lines if "what" in line] == ["safetySettings"]
    assert [each.body for each in upstream.requests] == [
        HELLO | fields,
        HELLO | fields | {"safetySettings": safety},
    ]


STORED = "https://generativelanguage.googleapis.com/v1beta/files/abc"


@pytest.mark.parametrize(
    "fields",
    [
        {"cached_content": "cachedContents/abc"},
        {"tools": [{"googleSearch": {}, "url_context": {}}]},
        {"tools": {"functionDeclarations": [{"name": "tide"}], "code_execution": {}}},
        {"tools": [{"fileSearch": {"fileSearchStoreNames": ["fileSearchStores/abc"]}}]},
        {"contents": {"parts": {"file_data": {"file_uri": STORED, "mime_type": "image/png"}}}},
        {"contents": {"parts": {"fileData": {"fileUri": STORED}}}},
        {"contents": {"parts": {"fileData": {"file_uri": "gs://team/a.pdf"}}}},
        {"systemInstruction": {"parts": {"fileData": {"fileUri": "gs://team/a.pdf"}}}},
        after([{"fileData": {"fileUri": "files/abc"}}]),
        {"contents": {"parts": {"functionResponse": {"parts": {"fileData": {"fileUri": STORED}}}}}},
    ],
)
async def test_what_is_stored_under_the_companys_key_or_runs_there_is_a_400(fields):
    service = FakeService()
    async with http_client(service) as http:
        reply = await post(http, False, HELLO | fields)
    assert (reply.status_code, reply.json()["error"]["status"]) == (400, "INVALID_ARGUMENT")
    assert "not supported" in reply.text and not service.requests


async def test_the_sdk_works_against_the_fake_server():
    steps = [Reasoning("hm", source="thinking"), "No", 0.03, Text("on.")]
    async with (
        FakeServer(steps, answer(), ["a", svir.ServerError()], keep_alive=0.01) as server,
        google_sdk(server.url) as sdk,
    ):
        models, asked = sdk.aio.models, {"model": "m", "contents": "Hi"}
        chunks = [each async for each in await models.generate_content_stream(**asked)]
        assert [each.parts[0].text for each in chunks] == ["hm", "No", "on.", ""]
        assert (await models.generate_content(**asked)).text == "Noon."
        with pytest.raises(errors.ServerError):
            [each async for each in await models.generate_content_stream(**asked)]
