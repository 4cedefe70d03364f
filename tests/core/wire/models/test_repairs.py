"""A 400 is repaired, and remembered only if it states a fact about the model."""

import asyncio
import json

import httpx
import pytest

import svir
from svir import Message, Request, Schema, Tool
from tests.support import read
from tests.support.vendor import PORT, USER, adjusted, ask, at, from_caller, refusal, vendor

LEVEL = "generationConfig.thinkingConfig.thinkingLevel"
LATE_RULE = ask("m").assistant("Noon.").message(Message.system("In French.")).user("And?")
ADAPTIVE = from_caller("messages", "m", thinking={"type": "adaptive"})


async def repaired(api, request, said, path):
    """Make the call twice, to a vendor that refuses the first value at `path`."""

    def answer(body):
        return refusal(said) if at(body, path) == at(requests[0].json, path) else None

    async with vendor(api, answer=answer) as (client, requests):
        with adjusted() as notes:
            for _ in range(2):
                await client.complete(request)
    assert notes
    return [at(each.json, path) for each in requests]


# fmt: off
@pytest.mark.parametrize(("api", "asked", "said", "path", "value"), [
    ("chat", ask("m", temperature=0.2),
     "Unsupported value: 'temperature' does not support 0.2 with this model. Only the default (1) "
     "value is supported.", "temperature", None),
    ("messages", ask("m", temperature=0.2), "`temperature` is deprecated for this model.",
     "temperature", None),
    ("chat", ask("tide-chat", temperature=0.2), "temperature is not supported for 'tide-chat'.",
     "temperature", None),
    ("chat", ask("m", temperature=0.2), "temperature is not supported on tide-4.1-mini",
     "temperature", None),
    ("messages", ask("m", temperature=1.5), "temperature: range: 0..1", "temperature", 1),
    ("messages", ask("m", temperature=0.2, top_p=0.9),
     "`temperature` and `top_p` cannot both be specified for this model.", "top_p", None),
    ("chat", ask("m", max_tokens=32_000),
     "Invalid max_tokens value, the valid range of max_tokens is [1, 8192]", "max_tokens", 8192),
    ("chat", ask("m", max_tokens=32_000), "max_tokens is too large: 32000. This model supports at "
     "most 16384 completion tokens, whereas you provided 32000.", "max_tokens", 16_384),
    ("chat", ask("m", max_tokens=64_000),
     "max_tokens=64000 cannot be greater than max_model_len=32768.", "max_tokens", 32_768),
    ("messages", ask("m", max_tokens=99_000), "max_tokens: 99000 > 64000, which is the maximum "
     "allowed number of output tokens for m", "max_tokens", 64_000),
    ("converse", ask("m", max_tokens=9000), "The maximum tokens you requested exceeds the model "
     "limit of 4096.", "inferenceConfig.maxTokens", 4096),
    ("gemini", ask("m", max_tokens=9000), "It has a maxOutputTokens value of 9000 but the "
     "supported range is from 1 (inclusive) to 8193 (exclusive).",
     "generationConfig.maxOutputTokens", 8192),
    ("responses", ask("m", max_tokens=1), "Invalid 'max_output_tokens': integer below minimum "
     "value. Expected a value >= 16, but got 1 instead.", "max_output_tokens", 16),
    ("chat", ask("m", stop="END"),
     "Unsupported parameter: 'stop' is not supported with this model.", "stop", None),
    ("chat", ask("m", effort="low"), "Unrecognized request argument supplied: reasoning_effort",
     "reasoning_effort", None),
    ("chat", ask("m", effort="low"), '"m" does not support thinking', "reasoning_effort", None),
    ("messages", ask("m", effort="xhigh"), "This model does not support effort level 'xhigh'. "
     "Supported levels: high, low, max, medium.", "output_config.effort", "high"),
    ("gemini", ask("m", effort="none"), "Thinking level MINIMAL is not supported for this model.",
     LEVEL, "LOW"),
    ("messages", ADAPTIVE, "adaptive thinking is not supported on this model", "thinking.type",
     "enabled"),
    ("chat", from_caller("chat", "m", user="ann"), "property 'user' is unsupported", "user", None),
    ("chat", ask("m", temperature=0, system="I do not support that."),
     "This model does not support temperature.", "temperature", None),
    ("responses", from_caller("responses", "m", text={"verbosity": "low"}),
     "Unsupported parameter: 'text.verbosity' is not supported.", "text.verbosity", None),
    ("chat", LATE_RULE, "System message must be at the beginning.", "messages.2.role", "user"),
    ("chat", ask("m", response_format=Schema(PORT, name="s")),
     "This response_format type is unavailable now", "response_format.type", "json_object"),
])
async def test_a_fact_about_the_model_is_remembered(api, asked, said, path, value):
    assert (await repaired(api, asked, said, path))[1:] == [value, value]


@pytest.mark.parametrize(("api", "asked", "said", "path", "value"), [
    ("messages", LATE_RULE, "messages.2: role 'system' must follow a 'user' message",
     "messages.2.role", "user"),
    ("chat", ask("m", temperature=0.2), "temperature is not supported when streaming tools",
     "temperature", None),
    ("chat", ask("m", temperature=0.2), "temperature is not supported with structured outputs",
     "temperature", None),
    ("chat", ask("m", temperature=0.2), "temperature is not supported for requests with audio",
     "temperature", None),
    ("chat", ask("m", stop="END"), "'stop' is not supported with logprobs on this model",
     "stop", None),
    ("chat", ask("m", max_tokens=9000), "max_tokens must be less than or equal to 4096 for "
     "non-streaming requests", "max_tokens", 4096),
    ("chat", ask("m", max_tokens=9000), "max_tokens is too large. This model supports at most "
     "4096 completion tokens with images.", "max_tokens", 4096),
    ("chat", ask("m", stop=[*"abcde"]), "Invalid 'stop': array too long.", "stop", None),
    ("chat", ask("m", max_tokens=32_000), "This model's maximum context length is 32768 tokens. "
     "However, you requested 37000 tokens (5000 in the messages, 32000 in the completion).",
     "max_tokens", 27_768),
    ("chat", from_caller("chat", "m", USER | {"name": "ann"}, name="b"),
     "messages[0].name: Extra inputs are not permitted", "messages.0.name", None),
    ("chat", ask("m", tools=[Tool("a")], tool_choice="required"),
     "Thinking mode does not support this tool_choice", "tool_choice", "auto"),
    ("chat", Request("m").user("Why stream_options?"), "Bad prompt: Why stream_options?",
     "stream_options", None),
])
async def test_any_other_repair_serves_only_its_own_call(api, asked, said, path, value):
    first, second, third, fourth = await repaired(api, asked, said, path)
    assert (second, third, fourth) == (value, first, value)


@pytest.mark.parametrize(("asked", "said"), [
    (ask("m", temperature=99), "temperature is not supported above 2"),
    (ask("m", effort="tidal"), "reasoning_effort 'tidal' is not supported"),
    (ask("m", seed=1), "Unsupported parameter: 'seed'"),
    (ask("m", extra={"temperature": 0}), "Unsupported parameter: 'temperature'"),
    (from_caller("chat", "m", thinking={"x": 1}), "thinking.x: Extra inputs are not permitted"),
    (ask("m", max_tokens=9), "max_tokens: invalid value"),
    (ask("m", max_tokens=9000, system="max_tokens is at most 100"),
     "Cannot parse: max_tokens is at most 100"),
    (ask("m", temperature=0), 'Unknown tool in {"temperature": 0, "stream_options": {}}'),
])
async def test_a_callers_own_mistake_or_a_quotation_is_not_sent_again(asked, said):
    async with vendor("chat", answer=lambda body: refusal(said)) as (client, requests):
        with pytest.raises(svir.BadRequestError):
            await client.complete(asked)
    assert len(requests) == 1
# fmt: on


def lacking(*names):
    def answer(body):
        refused = [name for name in names if name in body]
        return refusal(f"Unsupported parameter: '{refused[0]}'") if refused else None

    return answer


async def test_overlapping_calls_each_repair_several_settings_and_the_lessons_add_up():
    answer = lacking("temperature", "top_p", "stop", "max_tokens")
    async with vendor("chat", answer=answer) as (client, requests):
        await asyncio.gather(
            client.complete(ask("m", temperature=0, top_p=0.5)),
            client.complete(ask("m", stop="END", max_tokens=9)),
        )
        assert len(requests) == 6
        await client.complete(ask("m", temperature=0, top_p=0.5, stop="END", max_tokens=9))
    assert (len(requests), requests[-1].json["max_completion_tokens"]) == (7, 9)


async def test_a_repair_that_did_not_cure_the_error_is_not_remembered():
    def answer(body):
        said = "Unsupported parameter: 'top_p'. Unsupported parameter: 'temperature'."
        return refusal(said) if "temperature" in body else None

    async with vendor("chat", answer=answer) as (client, requests):
        await client.complete(ask("m", temperature=0, top_p=0.5))
        await client.complete(ask("m", top_p=0.5))
    assert requests[-1].json["top_p"] == 0.5


async def test_a_bound_is_not_remembered_if_the_same_error_comes_again():
    said = "max_tokens: at most 100. Unsupported parameter: 'top_p'."

    def answer(body):
        return refusal(said) if "top_p" in body else None

    async with vendor("chat", answer=answer) as (client, requests):
        await client.complete(ask("m", max_tokens=900, top_p=0.5))
        await client.complete(ask("m", max_tokens=900))
    assert requests[-1].json["max_tokens"] == 900


async def test_a_flood_of_names_neither_evicts_a_lesson_nor_stops_a_new_one():
    async with vendor("chat", answer=lacking("stream_options")) as (client, requests):
        for model in ("before", *map(str, range(260)), "after"):
            await client.complete(ask(model))
        requests.clear()
        for model in ("before", "after"):
            await client.complete(ask(model))
    assert len(requests) == 2


async def test_a_beta_that_the_server_names_is_left_out_and_the_others_stay():
    said = "Unexpected value(s) `new-2027` for the `anthropic-beta` header."

    def answer(body):
        return refusal(said) if "new" in requests[-1].headers["anthropic-beta"] else None

    async with vendor("messages", answer=answer) as (client, requests):
        await client.complete(ask("m").with_headers({"anthropic-beta": "old-2025,new-2027"}))
    assert requests[-1].headers["anthropic-beta"] == "old-2025"


async def test_an_error_that_quotes_a_prompt_does_not_pass_for_an_empty_account():
    said = "Your credit balance is too low"
    async with vendor("chat", answer=lambda body: refusal(said)) as (client, _):
        with pytest.raises(svir.QuotaExhaustedError):
            await client.complete(ask("m"))
        with pytest.raises(svir.BadRequestError):
            await client.complete(ask("m", system=said))


async def test_input_type_reaches_an_embedder_and_chat_settings_do_not():
    vectors = httpx.Response(200, json={"data": [{"embedding": [1.0]}]})
    async with vendor("chat", answer=lambda body: vectors) as (client, requests):
        await client.with_settings(extra={"input_type": "query", "top_k": 1}).embed("m", ["a"])
    assert requests[0].json["input_type"] == "query" and "top_k" not in requests[0].json


@pytest.mark.parametrize(
    "said",
    [
        "Trying to keep the first 9000 tokens when context the overflows. However, the model is "
        "loaded with context length of only 4096 tokens, which is not enough.",
        "Cannot truncate prompt with n_keep (9000) >= n_ctx (4096)",
        "Prompt has 9,000 tokens, but the configured context size is 4,096 tokens",
        "The prompt length (9000) should not exceed max_num_tokens (4096)",
        "Prompt length 9000 is greater than max_seq_len 4096",
        "You passed 9000 input tokens. However, the model's context length is only 4096 tokens.",
        "input is too large to process. increase the physical batch size",
    ],
)
async def test_a_local_servers_words_for_an_overflow_are_known(said):
    _, error = await read(json.dumps({"error": said}).encode(), status=400)
    assert error.kind == "context_overflow"
