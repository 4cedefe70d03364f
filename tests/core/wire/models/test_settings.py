"""Each model gets the nearest settings that it takes, and a note says what changed."""

import json

import pytest

import svir
from svir import Message, Opaque, Tool, ToolCall
from tests.support import sent
from tests.support.vendor import (
    ANTHROPIC,
    DEEPSEEK,
    KIMI,
    LOCAL,
    MARK,
    MISTRAL,
    OPENAI,
    OPENROUTER,
    PORT,
    USER,
    VERTEX,
    adjusted,
    ask,
    at,
    from_caller,
)

TOOLS = [Tool("tide", schema=PORT)]
OWN, THINKING = "additionalModelRequestFields", "generationConfig.thinkingConfig"
SUMMARIZED = {"type": "adaptive", "display": "summarized"}


def budget(tokens):
    return {"type": "enabled", "budget_tokens": tokens}


def from_gemini(model, generation, **settings):
    fields = {"members": {"generationConfig": generation}}
    return ask(model, opaque=Opaque(api="gemini", provider="*", data=fields), **settings)


async def check(api, url, request, expected, notes):
    with adjusted() as noted:
        body = (await sent(request, url, api=api)).json
    assert {path: at(body, path) for path in expected} == expected
    assert noted == set(notes.split())


# fmt: off
@pytest.mark.parametrize(("api", "url", "asked", "expected", "notes"), [
    ("responses", OPENAI, ask("gpt-5", max_tokens=1), {"max_output_tokens": 16}, "max_tokens"),
    ("responses", LOCAL, ask("m", max_tokens=1), {"max_output_tokens": 1}, ""),
    ("chat", OPENAI, ask("gpt-4o", max_tokens=32_000), {"max_completion_tokens": 16_384},
     "max_tokens"),
    ("messages", LOCAL, ask("claude-haiku-4-5", max_tokens=10**6), {"max_tokens": 64_000},
     "max_tokens"),
    ("messages", LOCAL, ask("claude-3-haiku-20240307"), {"max_tokens": 4096}, ""),
    ("converse", LOCAL, ask("us.amazon.nova-pro-v1:0", max_tokens=32_000, temperature=1.5),
     {"inferenceConfig": {"maxTokens": 10_000, "temperature": 1}}, "max_tokens temperature"),
    ("messages", LOCAL, ask("claude-sonnet-4-6", temperature=0.2, top_p=0.9),
     {"temperature": 0.2, "top_p": None}, "top_p"),
    ("converse", LOCAL, ask("eu.anthropic.claude-opus-4-7", temperature=0.2),
     {"inferenceConfig": None}, "temperature"),
    ("messages", LOCAL, ask("claude-opus-4-7", temperature=0.2, extra={"top_p": 0.5}),
     {"temperature": None, "top_p": 0.5}, "temperature"),
    ("chat", OPENAI, ask("gpt-5", temperature=0), {"temperature": None}, "temperature"),
    ("chat", OPENAI, ask("gpt-5.2", temperature=0), {"temperature": 0}, ""),
    ("chat", OPENAI, ask("gpt-5.2", temperature=0, effort="low"), {"temperature": None},
     "temperature"),
    ("chat", OPENROUTER, ask("openai/gpt-5", temperature=0), {"temperature": 0}, ""),
    ("chat", KIMI, ask("kimi-k3", temperature=0), {"temperature": None}, "temperature"),
    ("chat", MISTRAL, from_caller("chat", "m", user="ann"), {"user": None}, "user"),
    ("chat", OPENAI, from_caller("responses", "m", prompt_cache_key="k"),
     {"prompt_cache_key": "k"}, ""),
    ("chat", LOCAL, ask("m", temperature=5, effort="max", max_tokens=10**7),
     {"temperature": 5, "reasoning_effort": "max", "max_tokens": 10**7}, ""),
    ("gemini", LOCAL, from_caller("messages", "m", top_k=5), {"generationConfig.topK": 5}, ""),
    ("messages", LOCAL, from_gemini("claude-sonnet-4-6", {"topK": 64}), {"top_k": 64}, ""),
    ("messages", LOCAL, from_gemini("claude-opus-5", {"topK": 64}), {"top_k": None}, "top_k"),
])
async def test_limits_and_sampling(api, url, asked, expected, notes):
    await check(api, url, asked, expected, notes)


@pytest.mark.parametrize(("api", "url", "asked", "expected", "notes"), [
    ("chat", OPENAI, ask("gpt-4.1", effort="low"), {"reasoning_effort": None}, "effort"),
    ("chat", OPENAI, ask("gpt-5", effort="none"), {"reasoning_effort": "minimal"}, "effort"),
    ("chat", OPENAI, ask("gpt-5.1", effort="minimal"), {"reasoning_effort": "low"}, "effort"),
    ("chat", OPENAI, ask("o3", effort="max"), {"reasoning_effort": "high"}, "effort"),
    ("chat", OPENAI, ask("gpt-5.6-sol", tools=TOOLS), {"reasoning_effort": "none"}, "effort"),
    ("chat", OPENAI, ask("gpt-5.5", tools=TOOLS, effort="low"), {"reasoning_effort": None},
     "effort"),
    ("chat", MISTRAL, ask("mistral-small-latest", effort="low"), {"reasoning_effort": "high"},
     "effort"),
    ("chat", DEEPSEEK, ask("deepseek-v4-pro", tools=TOOLS, tool_choice="required"),
     {"thinking": {"type": "disabled"}, "tool_choice": "required"}, "effort"),
    ("messages", LOCAL, ask("claude-haiku-4-5", effort="low"),
     {"output_config": None, "thinking": None}, "effort"),
    ("messages", LOCAL, ask("claude-sonnet-4-6", effort="xhigh"),
     {"output_config.effort": "high", "thinking": None}, "effort"),
    ("converse", LOCAL, ask("anthropic.claude-sonnet-4-6", effort="low"),
     {"outputConfig.effort": "low", OWN: None}, ""),
    ("converse", LOCAL, ask("amazon.nova-2-lite-v1:0", effort="max"), {"outputConfig": None,
     f"{OWN}.reasoningConfig": {"type": "enabled", "maxReasoningEffort": "high"}}, "effort"),
    ("converse", LOCAL, ask("amazon.nova-2-lite-v1:0", effort="none"), {OWN: None}, "effort"),
    ("converse", LOCAL, ask("openai.gpt-oss-120b-1:0", effort="low"),
     {OWN: {"reasoning_effort": "low"}}, ""),
    ("converse", LOCAL, ask("meta.llama3", effort="low"), {OWN: None, "outputConfig": None},
     "effort"),
    ("gemini", LOCAL, ask("gemini-2.5-pro", effort="none"), {f"{THINKING}.thinkingBudget": 128},
     "effort"),
    ("gemini", LOCAL, ask("gemini-4-argon", effort="minimal"),
     {f"{THINKING}.thinkingLevel": "LOW"}, "effort"),
    ("gemini", LOCAL, ask("gemini-2.0-flash", effort="low"), {"generationConfig": None}, "effort"),
])
async def test_a_clients_own_effort(api, url, asked, expected, notes):
    await check(api, url, asked, expected, notes)


def from_chat(model, effort="high", **fields):
    return from_caller("chat", model, reasoning_effort=effort, user="ann", **fields)


IN_A_LOOP = from_chat("claude-haiku-4-5").message(
    Message(role="assistant", parts=[ToolCall(id="a", name="tide", arguments="{}")])
).message(Message.tool_result("a", "Noon."))
CLI = {"topK": 64, "thinkingConfig": {"includeThoughts": True, "thinkingBudget": 8192}}
NO_THINKING = {"thinkingConfig": {"thinkingBudget": 0}}


@pytest.mark.parametrize(("api", "asked", "expected", "notes"), [
    ("messages", from_chat("claude-sonnet-4-6", temperature=0.2),
     {"thinking": SUMMARIZED, "output_config.effort": "high", "temperature": None},
     "thinking temperature"),
    ("converse", from_chat("anthropic.claude-haiku-4-5", max_tokens=4000),
     {f"{OWN}.thinking": budget(2000), "outputConfig": None}, "thinking effort"),
    ("converse", from_chat("anthropic.claude-haiku-4-5"),
     {f"{OWN}.thinking": budget(24_576), "inferenceConfig.maxTokens": 32_768}, "thinking effort"),
    ("messages", from_chat("claude-haiku-4-5", max_tokens=1000),
     {"thinking": None, "max_tokens": 1000}, "effort"),
    ("messages", from_chat("claude-sonnet-4-6").replace(tools=TOOLS, tool_choice="required"),
     {"thinking": None}, ""),
    ("messages", IN_A_LOOP, {"thinking": None}, "effort"),
    ("messages", from_chat("claude-opus-5", "none"), {"thinking.type": "disabled"}, "effort"),
    ("messages", from_caller("messages", "claude-opus-4-7", thinking=budget(2000)),
     {"thinking": SUMMARIZED, "output_config.effort": "low"}, "thinking"),
    ("messages", from_caller("messages", "claude-haiku-4-5", thinking={"type": "adaptive"}),
     {"thinking": budget(8192), "max_tokens": 16_384}, "thinking"),
    ("messages", from_caller("messages", "claude-fable-5", thinking={"type": "disabled"}),
     {"thinking": None, "output_config.effort": "low"}, "thinking"),
    ("responses", from_caller("messages", "gpt-5", thinking=budget(2000)),
     {"reasoning": {"effort": "low", "summary": "auto"}}, ""),
    ("responses", from_caller("messages", "gpt-5", thinking={"type": "disabled"}),
     {"reasoning": {"effort": "minimal"}}, "effort"),
    ("responses", from_caller("messages", "gpt-4o", thinking=budget(2000)), {"reasoning": None},
     "effort"),
    ("gemini", from_caller("messages", "gemini-2.5-flash", thinking=budget(31_999)),
     {THINKING: {"includeThoughts": True, "thinkingBudget": 24_576}}, "effort"),
    ("gemini", from_gemini("gemini-2.5-pro", CLI), {"generationConfig": CLI}, ""),
    ("gemini", from_gemini("gemini-3-flash", {"topK": 1}, effort="high"),
     {THINKING: {"thinkingLevel": "HIGH"}}, ""),
    ("gemini", from_gemini("gemini-3.1-pro", NO_THINKING), {THINKING: {"thinkingLevel": "LOW"}},
     "effort"),
    ("responses", from_gemini("gpt-5", CLI),
     {"reasoning": {"effort": "medium", "summary": "auto"}}, ""),
    ("messages", from_gemini("claude-haiku-4-5", CLI, temperature=1, top_p=0.95),
     {"thinking": budget(8192), "top_k": None, "temperature": None, "top_p": 0.95},
     "thinking effort top_k temperature"),
    ("messages", from_gemini("claude-haiku-4-5", NO_THINKING), {"thinking": None}, ""),
])
async def test_a_callers_wish_to_think(api, asked, expected, notes):
    await check(api, LOCAL, asked, expected, notes)
# fmt: on


async def test_sampling_goes_under_the_version_that_has_it_unless_one_was_given():
    request, version = ask("claude-sonnet-4-6", temperature=0.2), "anthropic-version"
    assert (await sent(request, ANTHROPIC, api="messages")).headers[version] == "2023-06-01"
    given = await sent(request, ANTHROPIC, api="messages", headers={version: "2026-10-21"})
    assert given.headers[version] == "2026-10-21"
    on_vertex = await sent(request, VERTEX, api="messages")
    assert on_vertex.json["anthropic_version"] == "vertex-2023-10-16"


async def test_each_cloud_gets_the_betas_that_it_knows_where_it_reads_them():
    wanted = "context-1m-2025-08-07"
    betas = {"anthropic-beta": f"{wanted}, prompt-caching-scope-2026-01-05"}
    request = ask("anthropic.claude-sonnet-4-6")
    for bedrock in (
        await sent(request.with_headers(betas), api="converse"),
        await sent(request, api="converse", headers=betas),
    ):
        assert bedrock.json[OWN] == {"anthropic_beta": [wanted]}
        assert "anthropic-beta" not in bedrock.headers
    request = request.with_headers(betas)
    assert OWN not in (await sent(request.replace(model="amazon.nova"), api="converse")).json
    for url, api, expected in (
        (VERTEX, "messages", wanted),
        (ANTHROPIC, "messages", betas["anthropic-beta"]),
        (OPENAI, "responses", None),
    ):
        assert (await sent(request, url, api=api)).headers.get("anthropic-beta") == expected


TAKERS_OF_MARKS = [
    ("messages", LOCAL, "claude-sonnet-4-6", b"cache_control"),
    ("converse", LOCAL, "anthropic.claude-sonnet-4-6", b"cachePoint"),
]


@pytest.mark.parametrize(
    ("api", "url", "model", "mark"),
    [*TAKERS_OF_MARKS, ("chat", OPENROUTER, "anthropic/claude-sonnet-4.6", b"cache_control")],
)
async def test_a_caller_whose_api_caches_by_itself_gets_marks(api, url, model, mark):
    keyed = from_caller("responses", model, prompt_cache_key="session")
    assert mark in (await sent(keyed, url, api=api)).content
    assert mark not in (await sent(from_caller("responses", model), url, api=api)).content


@pytest.mark.parametrize(("api", "url", "model", "mark"), TAKERS_OF_MARKS)
@pytest.mark.parametrize(("turns", "marks"), [(1, 2), (6, 4)])
async def test_a_chat_callers_marks_cross_and_stay_within_four(api, url, model, mark, turns, marks):
    system = {"role": "system", "content": [{"type": "text", "text": "Be brief.", **MARK}]}
    request = from_caller("chat", model, system, *[USER | MARK] * turns)
    http = await sent(request, url, api=api)
    assert http.content.count(mark) == marks
    assert mark.decode() in http.json["messages"][-1]["content"][-1]


async def test_claude_codes_billing_line_goes_only_to_anthropic_and_the_marks_stay():
    line = {"type": "text", "text": "x-anthropic-billing-header: cch=1a2b3;"}
    system = [line, {"type": "text", "text": "Be brief.", **MARK}]
    request = from_caller("messages", "claude-sonnet-4-6", system=system)
    assert (await sent(request, ANTHROPIC, api="messages")).json["system"] == system
    assert (await sent(request.replace(model="m"), api="messages")).json["system"] == system[1:]
    assert (await sent(request, api="responses")).json["instructions"] == "Be brief."


async def test_a_gemini_callers_own_fields_and_json_results_go_back_as_they_came():
    safety = [{"category": "HARM_CATEGORY_HARASSMENT", "threshold": "OFF"}]
    opaque = Opaque(api="gemini", provider="*", data={"members": {"safetySettings": safety}})
    is_json = Opaque(api="gemini", provider="*", data={"response_is_json": True})
    contents = json.dumps({"at": 12}), "[redacted]"
    calls = [ToolCall(id=each, name="tide", arguments="{}") for each in contents]
    results = [svir.ToolResult(call_id=c, content=c, opaque=is_json) for c in contents]
    request = ask("m", opaque=opaque).message(Message(role="assistant", parts=calls))
    body = (await sent(request.tool_results(results), api="gemini")).json
    responses = [part["functionResponse"]["response"] for part in body["contents"][2]["parts"]]
    assert (body["safetySettings"], responses) == (safety, [{"at": 12}, {"output": "[redacted]"}])
