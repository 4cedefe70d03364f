import json
from dataclasses import dataclass
from typing import Annotated

import msgspec
import pytest

import svir
from svir import Completion, Message, Reasoning, Request, Schema, Tool, ToolCall, ToolResult
from svir.testing import Reply
from tests.support import REQUEST, chat, delta, read, sent, served
from tests.support.replies import TOOL_TURNS

TIDE = Tool("tide", description="Look it up.", schema={"type": "object", "properties": {}})


def refusal(message, status=400, **fields):
    return Reply(json.dumps({"error": {"message": message, **fields}}).encode(), status=status)


async def body_of(request, **options):
    return (await sent(request, **options)).json


async def test_a_plain_request_sends_nothing_that_was_not_set():
    assert await body_of(Request("m", system="Be brief.", temperature=0).user("hi")) == {
        "model": "m",
        "messages": [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "hi"}],
        "temperature": 0,
        "stream": True,
        "stream_options": {"include_usage": True},
    }


@pytest.mark.parametrize(
    ("options", "field"),
    [
        ({}, "max_tokens"),
        ({"url": None}, "max_completion_tokens"),
        ({"url": "https://a.openai.azure.com"}, "max_completion_tokens"),
        ({"url": None, "max_tokens_field": "max_tokens"}, "max_tokens"),
        ({"api": "responses"}, "max_output_tokens"),
        ({"api": "messages"}, "max_tokens"),
    ],
)
async def test_the_max_tokens_field_is_the_one_that_the_server_reads(options, field):
    body = await body_of(REQUEST.replace(max_tokens=9), **options)
    assert {name: body[name] for name in body if name.startswith("max_")} == {field: 9}


async def test_extra_is_merged_deeply_and_none_removes_a_key():
    extra = {"reasoning": {"summary": "auto"}, "store": None, "include": ["a"]}
    body = await body_of(REQUEST.replace(effort="low", extra=extra), api="responses")
    assert (body["reasoning"], body["include"]) == ({"effort": "low", "summary": "auto"}, ["a"])
    assert "store" not in body


async def test_an_assistant_turn_with_only_calls_has_null_content_and_an_empty_one_does_not():
    calls = Completion(parts=[ToolCall(id="c", name="t", arguments="")], finish="tool_calls")
    first, second = (await body_of(Request("m").assistant(calls).assistant("")))["messages"]
    assert (first["content"], first["tool_calls"][0]["function"]["arguments"]) == (None, "{}")
    assert second == {"role": "assistant", "content": ""}


@pytest.mark.parametrize(
    ("fields", "back"),
    [
        ({"reasoning_content": "hm"}, {"reasoning_content": "hm"}),
        ({"reasoning": "hm"}, {"reasoning": "hm"}),
        ({"reasoning_details": [{"text": "hm"}]}, {"reasoning_details": [{"text": "hm"}]}),
        (
            {"content": [{"type": "thinking", "thinking": "hm"}]},
            {"content": [{"type": "thinking", "thinking": [{"type": "text", "text": "hm"}]}]},
        ),
        ({"content": "<think>hm</think>"}, {}),
    ],
)
async def test_reasoning_goes_back_only_when_asked_and_where_it_came(fields, back):
    request, bare = Request("m").assistant((await read(chat(delta(**fields))))[1]), {"content": ""}
    for send, expected in ((False, bare), (True, bare | back)):
        [turn] = (await body_of(request.replace(send_reasoning=send)))["messages"]
        assert turn == {"role": "assistant"} | expected


@pytest.mark.parametrize(
    ("api", "complaint", "field", "instead"),
    [
        ("chat", refusal("Unknown field 'stream_options'"), "stream_options", None),
        (
            "chat",
            refusal("Extra input", 422, loc=["body", "stream_options"]),
            "stream_options",
            None,
        ),
        ("chat", refusal("Unsupported", param="max_tokens"), "max_tokens", "max_completion_tokens"),
        ("responses", refusal("Unknown parameter: include"), "include", None),
    ],
)
async def test_a_field_that_svir_chose_is_dropped_once_and_for_that_model(
    api, complaint, field, instead
):
    async with served(complaint, "a", "b", "c", api=api) as (server, client):
        for model in ("m", "m", "other"):
            await client.complete(Request(model, max_tokens=9).user("hi"))
    assert [field in each.body for each in server.requests] == [True, False, False, True]
    assert instead is None or server.requests[1].body[instead] == 9


@pytest.mark.parametrize(
    ("complaint", "settings", "options"),
    [
        (refusal("seed is unsupported"), {"seed": 1}, {}),
        (refusal("max_tokens is too large"), {"max_tokens": 9}, {}),
        (refusal("max_tokens?"), {"max_tokens": 9}, {"max_tokens_field": "max_tokens"}),
        (refusal("stream_options?"), {"extra": {"stream_options": {"a": 1}}}, {}),
        (refusal("stream_options?"), {}, {"include_usage": False}),
        (refusal("stream_options?", 404), {}, {}),
        (refusal("The input must include the word json"), {}, {"api": "responses"}),
    ],
)
async def test_nothing_else_is_sent_again(complaint, settings, options):
    async with served(complaint, **options) as (server, client):
        with pytest.raises(svir.BadRequestError):
            await client.complete(REQUEST.replace(**settings))
    assert len(server.requests) == 1


async def test_a_second_refusal_is_raised_and_nothing_is_remembered():
    async with served(*[refusal("stream_options?")] * 2, "ok") as (server, client):
        with pytest.raises(svir.BadRequestError):
            await client.complete(REQUEST)
        await client.complete(REQUEST)
    assert ["stream_options" in each.body for each in server.requests] == [True, False, True]


async def test_a_complaint_about_reasoning_content_names_the_setting():
    async with served(refusal("The reasoning_content must be passed back")) as (_, client):
        with pytest.raises(svir.BadRequestError, match="send_reasoning"):
            await client.complete(REQUEST)


async def test_thinking_that_is_bound_to_another_history_is_left_out_of_that_request_alone():
    unbound = refusal("thinking blocks are bound to a different conversation")
    async with served(TOOL_TURNS["messages"], unbound, "a", "b", api="messages") as (
        server,
        client,
    ):
        request = REQUEST.assistant(await client.complete(REQUEST))
        await client.complete(request)
        await client.complete(request)
    assert ["SIGNED" in str(each.body) for each in server.requests[1:]] == [True, False, True]


@dataclass
class Tree:
    children: list["Tree"]


@pytest.mark.parametrize(
    ("api", "settings", "named"),
    [
        ("messages", {"seed": 0}, "seed"),
        ("messages", {"response_format": Tree}, "Tree"),
        ("responses", {"seed": 0}, "seed"),
        *[
            (api, {"messages": [Message(role=role, parts=[part])]}, type(part).__name__)
            for api in TOOL_TURNS
            for role, part in [
                ("user", Reasoning("hm", source="think")),
                ("assistant", svir.Image.from_url("https://example.com/a.png")),
                ("tool", svir.Text("a")),
            ]
        ],
    ],
)
async def test_what_an_api_cannot_say_is_refused_before_anything_is_sent(api, settings, named):
    async with served(api=api) as (server, client):
        with pytest.raises(svir.UnsupportedError, match=named) as caught:
            await client.complete(REQUEST.replace(**settings))
    assert (caught.value.sent, server.connections) == (False, 0)


async def test_keywords_that_messages_cannot_enforce_are_told_to_the_model():
    @dataclass
    class Rating:
        minimum: Annotated[int, msgspec.Meta(ge=1)]

    body = await body_of(REQUEST.replace(response_format=Rating), api="messages")
    properties = body["output_config"]["format"]["schema"]["properties"]
    assert properties == {"minimum": {"type": "integer", "description": '{"minimum": 1}'}}


async def test_messages_gets_no_blank_text_an_object_as_input_and_results_in_one_message():
    calls = [ToolCall(id="c", name="t", arguments=text) for text in ("", "{oops")]
    request = (
        REQUEST.assistant(Completion(parts=["\n", *calls], finish="tool_calls"))
        .message(Message.tool_result("c", "first"))
        .tool_results([ToolResult(call_id="c", content="second", is_error=True)])
        .user("Go on.")
    )
    _, turn, results = (await body_of(request, api="messages"))["messages"]
    assert [block["input"] for block in turn["content"]] == [{}, {"invalid_json": "{oops"}]
    ids = [block["id"] for block in turn["content"]]
    assert [block.get("tool_use_id") for block in results["content"]] == [*ids, None]
    assert ids[0] != ids[1] and results["content"][1]["is_error"] is True


async def test_a_schemas_key_order_is_kept(api):
    schema = Schema({"type": "object", "properties": {"why": {}, "answer": {}}}, name="s")
    text = (await sent(REQUEST.replace(response_format=schema), api=api)).content
    assert text.index(b'"why"') < text.index(b'"answer"')


async def test_half_a_character_in_a_prompt_is_named():
    with pytest.raises(svir.InvalidDataError, match="surrogate"):
        await sent(Request("m").user("\ud83c"))
