import json

import httpx
import pytest
from google.genai import types

import svir
from svir import Client, Image, Message, Request, Tool, ToolCall, ToolResult
from tests.support import REQUEST, mock_http, provider_at, read, result_of, sent, served, sse
from tests.support.replies import candidate

VERTEX = "https://europe-west1-aiplatform.googleapis.com/v1/projects/p/locations/europe-west1"
METHOD = "models/m:streamGenerateContent?alt=sse"
HELLO = candidate({"text": "Hello"})
STOP = candidate(finish="STOP")


async def body_for(request):
    return (await sent(request, api="gemini")).json


@pytest.mark.parametrize(
    ("url", "base"),
    [
        (None, "https://generativelanguage.googleapis.com/v1beta"),
        ("https://mock.invalid/", "https://mock.invalid/v1beta"),
        ("https://mock.invalid/v1/models/x:generateContent", "https://mock.invalid/v1"),
        (VERTEX, f"{VERTEX}/publishers/google"),
        (f"{VERTEX}/publishers/google/models/", f"{VERTEX}/publishers/google"),
        (
            "https://aiplatform.googleapis.com",
            "https://aiplatform.googleapis.com/v1beta1/publishers/google",
        ),
    ],
)
async def test_each_url_gets_its_path(url, base):
    request = await sent(REQUEST.replace(model="models/m"), url, api="gemini", api_key="k")
    assert (str(request.url), request.headers["x-goog-api-key"]) == (f"{base}/{METHOD}", "k")


async def test_the_key_comes_from_the_environment_only_without_a_url(monkeypatch):
    monkeypatch.setenv("GEMINI_API_KEY", "k\n")
    assert (await sent(REQUEST, None, api="gemini")).headers["x-goog-api-key"] == "k"
    assert "x-goog-api-key" not in (await sent(api="gemini")).headers


@pytest.mark.parametrize("url", [VERTEX, "https://proxy.invalid/v1/projects/p/locations/l"])
async def test_vertex_is_known_by_its_host_or_its_path(url):
    assert await provider_at(url, "gemini") == "gcp.vertex_ai"


@pytest.mark.parametrize(
    ("model", "effort", "config"),
    [
        ("gemini-2.5-flash", "none", {"includeThoughts": False, "thinkingBudget": 0}),
        ("gemini-2.5-pro", "low", {"includeThoughts": True, "thinkingBudget": 1024}),
        ("gemini-3-flash", "minimal", {"includeThoughts": True, "thinkingLevel": "MINIMAL"}),
        ("gemini-3.8-flash", "minimal", {"includeThoughts": True, "thinkingLevel": "LOW"}),
        ("gemini-3.8-flash", "high", {"includeThoughts": True, "thinkingLevel": "HIGH"}),
    ],
)
async def test_effort_is_a_budget_or_a_level(model, effort, config):
    body = await body_for(REQUEST.replace(model=model, effort=effort))
    assert body["generationConfig"] == {"thinkingConfig": config}


async def test_settings_and_extra_meet_in_the_generation_config():
    extra = {"generationConfig": {"topK": 3}}
    body = await body_for(REQUEST.replace(seed=1, response_format="json", extra=extra))
    assert body["generationConfig"] == {
        "seed": 1,
        "responseMimeType": "application/json",
        "topK": 3,
    }


@pytest.mark.parametrize(
    ("settings", "named"),
    [
        (
            {"tools": [Tool.native("gemini", {"googleSearch": {}})], "tool_choice": "required"},
            "tool_choice",
        ),
        ({"model": "gemini-2.5-pro", "effort": "off"}, "effort"),
        ({"tools": [Tool.native("messages", {"type": "bash", "name": "bash"})]}, "bash"),
    ],
)
async def test_what_gemini_lacks_is_refused_by_name(settings, named):
    with pytest.raises(svir.UnsupportedError, match=named):
        await body_for(REQUEST.replace(**settings))


async def test_results_are_in_the_order_of_their_calls_and_only_its_own_ids_go_back():
    own = await result_of(
        sse(candidate({"functionCall": {"id": "g1", "name": "a"}}, finish="STOP")), api="gemini"
    )
    turn = Message(role="assistant", parts=[*own.parts, ToolCall(id="x", name="b", arguments="")])
    picture = Image.from_url("https://example.com/a.png?b")
    results = [
        ToolResult(call_id="x", content="No.", is_error=True, attachments=[picture]),
        ToolResult(call_id="g1", content="A"),
    ]
    _, calls, answers, attached = (await body_for(REQUEST.message(turn).tool_results(results)))[
        "contents"
    ]
    assert ["thoughtSignature" in each for each in calls["parts"]] == [True, False]
    assert [each["functionResponse"] for each in answers["parts"]] == [
        {"id": "g1", "name": "a", "response": {"output": "A"}},
        {"name": "b", "response": {"error": "No."}},
    ]
    assert attached["parts"][1] == {"fileData": {"mimeType": "image/png", "fileUri": picture.url}}


async def test_a_signature_on_an_empty_last_part_stays_on_a_part_of_its_own():
    signed = {"text": "", "thoughtSignature": "QQ=="}
    done = await result_of(sse(HELLO, candidate(signed, finish="STOP")), api="gemini")
    body = await body_for(Request.from_json(REQUEST.assistant(done).user("And?").to_json()))
    assert body["contents"][1]["parts"] == [{"text": "Hello"}, signed]


async def test_a_signature_outlives_a_rewriting_of_the_text():
    async def upper(pieces):
        async for piece in pieces:
            yield piece.upper()

    @svir.layer
    async def shout(request, inner):
        return (await inner.call(request)).map_text(upper)

    signed = {"text": "", "thoughtSignature": "QQ=="}
    _, done = await read(sse(HELLO, candidate(signed, finish="STOP")), api="gemini", layers=[shout])
    body = await body_for(REQUEST.assistant(done))
    assert body["contents"][1]["parts"] == [{"text": "HELLO"}, signed]


async def test_logprobs_are_gathered_from_every_chunk():
    chunks = [candidate({"text": t}, logprobsResult={"chosenCandidates": [t]}) for t in "ab"]
    done = await result_of(sse(*chunks, STOP), api="gemini")
    assert done.extra["logprobsResult"] == {"chosenCandidates": ["a", "b"]}


async def test_calls_without_ids_get_different_ones():
    call = {"functionCall": {"name": "tide", "args": {}}}
    done = await result_of(sse(candidate(call, call, finish="STOP")), api="gemini")
    assert (len({each.id for each in done.calls}), done.finish) == (2, "tool_calls")


ERROR = {"error": {"code": 503, "message": "Overloaded.", "status": "UNAVAILABLE"}}


@pytest.mark.parametrize(
    ("body", "kind"),
    [
        (sse(HELLO), "truncated_stream"),
        (sse(HELLO, STOP, HELLO), "truncated_stream"),
        (sse(HELLO, STOP, ERROR), "server"),
        (sse(HELLO, STOP) + json.dumps(ERROR, indent=2).encode(), "server"),
        (sse(HELLO, STOP) + b" " + json.dumps([ERROR], indent=2).encode(), "server"),
        (sse({"promptFeedback": {"blockReason": "SAFETY"}}), "content_filter"),
        (sse(candidate({"text": "a"}, index=1)), "unsupported"),
        (b'{"choices": []}', "protocol"),
    ],
)
async def test_a_finish_reason_is_not_the_end(body, kind):
    assert (await result_of(body, api="gemini")).kind == kind


@pytest.mark.parametrize(
    ("reason", "finish"),
    [
        ("MAX_TOKENS", "length"),
        ("CONTINUATION", "length"),
        ("SPII", "content_filter"),
        ("MALFORMED_FUNCTION_CALL", "other"),
    ],
)
async def test_each_finish_is_known(reason, finish):
    done = await result_of(sse(HELLO, STOP, candidate({"text": "!"}, finish=reason)), api="gemini")
    assert (done.text, done.finish, done.raw_finish) == ("Hello!", finish, reason)


async def test_the_last_usage_counts_thoughts_and_tools_prompts():
    counts = {"prompt": 10, "toolUsePrompt": 5, "cachedContent": 4, "candidates": 2, "thoughts": 7}
    report = {f"{name}TokenCount": count for name, count in counts.items()}
    early = HELLO | {"usageMetadata": {"promptTokenCount": 1}}
    usage = (await result_of(sse(early, STOP | {"usageMetadata": report}), api="gemini")).usage
    assert (usage.input, usage.cache_read, usage.output, usage.reasoning) == (15, 4, 9, 7)


def quota(id):
    return [{"violations": [{"quotaId": id}]}, {"retryDelay": "48s"}]


@pytest.mark.parametrize(
    ("status", "said", "details", "expected"),
    [
        (400, "Not valid.", [{"reason": "API_KEY_INVALID"}], ("authentication", False)),
        (400, "It exceeds the maximum number of tokens allowed", [], ("context_overflow", False)),
        (
            400,
            "The input token count is 9 but model only supports up to 8.",
            [],
            ("context_overflow", False),
        ),
        (429, "Check your plan and billing.", quota("RequestsPerMinute"), ("rate_limited", True)),
        (429, "Check your plan and billing.", quota("RequestsPerDay"), ("quota_exhausted", False)),
    ],
)
async def test_an_error_is_known_by_its_details(status, said, details, expected):
    body = json.dumps({"error": {"code": status, "message": said, "details": details}}).encode()
    _, error = await read(body, api="gemini", status=status)
    assert (error.kind, error.retryable) == expected
    assert not error.retryable or 48 <= error.retry_after <= 49


async def test_models_are_listed_page_by_page():
    pages = {
        "": {"models": [{"name": "models/a", "inputTokenLimit": 9}], "nextPageToken": "n&1"},
        "n&1": {"models": [{"name": "models/b"}]},
    }
    async with (
        mock_http(
            lambda request: httpx.Response(200, json=pages[request.url.params.get("pageToken", "")])
        ) as http,
        Client.gemini("https://mock.invalid", http=http) as client,
    ):
        assert [(m.id, m.context_length) for m in await client.models()] == [("a", 9), ("b", None)]


async def test_vertex_lists_its_publishers_models_for_the_project():
    def server(request):
        assert request.url.path == "/v1beta1/publishers/google/models"
        name = f"publishers/google/models/{request.headers['x-goog-user-project']}"
        return httpx.Response(200, json={"publisherModels": [{"name": name}]})

    async with mock_http(server) as http, Client.gemini(VERTEX, http=http) as client:
        assert [model.id for model in await client.models()] == ["p"]


@pytest.mark.parametrize(
    ("provider", "model", "method", "requests"),
    [
        (None, "gemini-embedding-2", "batchEmbedContents", 2),
        ("gcp.vertex_ai", "gemini-embedding-2", "embedContent", 101),
        ("gcp.vertex_ai", "gemini-embedding-001", "predict", 101),
        ("gcp.vertex_ai", "text-embedding-005", "predict", 1),
    ],
)
async def test_each_model_is_asked_for_vectors_in_its_own_way(provider, model, method, requests):
    texts = [f"tide {n}" for n in range(101)]
    async with served(api="gemini", provider=provider) as (server, client):
        queries = client.with_settings(extra={"taskType": "RETRIEVAL_QUERY"})
        done = await queries.embed(model, texts, dimensions=4)
    assert "RETRIEVAL_QUERY" in str(server.requests[0].body)
    expected = await Client(svir.testing.FakeService()).embed(model, texts, dimensions=4)
    assert (done.vectors, done.usage.input) == (expected.vectors, expected.usage.input)
    assert [each.path.rpartition(":")[2] for each in server.requests] == [method] * requests
    for each in server.requests[0].body.get("requests", ()):
        types.Content.model_validate(each["content"])
