"""A request that would get a 400 is repaired."""

import json
from dataclasses import dataclass
from typing import Annotated, Literal

import httpx
import msgspec
import pytest

import svir
from svir import Document, Image, Message, Opaque, Reasoning, Request, Tool, ToolCall
from tests.support import CLIENTS, REQUEST, chat, delta, mock_http, read, sent, served
from tests.support.replies import TOOL_TURNS

OPENAI, ANTHROPIC, MISTRAL = (
    f"https://api.{n}" for n in ("openai.com", "anthropic.com", "mistral.ai")
)


def calls(*ids, name="tide", arguments="{}"):
    return Message(
        role="assistant", parts=[ToolCall(id=i, name=name, arguments=arguments) for i in ids]
    )


def outline(request, api):
    parts = [p for m in Request.from_wire(api, request.to_wire(api)).messages[1:] for p in m.parts]
    return [getattr(p, "id", None) or getattr(p, "content", None) or p.text for p in parts]


def test_results_come_straight_after_their_calls(api):
    request = REQUEST.message(calls("a", "b")).user("Hurry.").message(Message.tool_result("b", "B"))
    request = request.message(Message.system("French.")).message(Message.tool_result("a", "A"))
    assert outline(request, api) == ["a", "b", "B", "A", "Hurry.", "French."]


def test_a_call_that_was_never_answered_gets_an_error(api):
    request = REQUEST.message(calls("a")).user("Stop.").message(calls("a", "b"))
    found = outline(request.message(Message.tool_result("b", "B")), api)
    assert [found[1], *found[-2:]] == ["The call was not run.", "B", "The call was not run."]


def test_each_call_with_a_repeated_id_gets_a_result(api):
    request = REQUEST.message(calls("a", "a")).message(Message.tool_result("a", "A"))
    assert outline(request, api)[2:] == ["A", "The call was not run."]


def test_an_unanswered_call_gets_an_error_when_a_later_one_has_its_result(api):
    request = REQUEST.message(calls("a")).message(calls("b")).message(Message.tool_result("b", "B"))
    assert outline(request, api) == ["a", "The call was not run.", "b", "B"]


def test_a_result_whose_call_is_gone_becomes_text_unless_the_server_has_the_call(api):
    request = REQUEST.assistant("Hm.").message(Message.tool_result("gone", "Noon."))
    assert outline(request, api)[1:] == ["The result of an earlier tool call:\nNoon."]
    kept = request.replace(extra={"previous_response_id": "r"}).to_wire("responses")
    assert kept["input"][2]["type"] == "function_call_output"


@pytest.mark.parametrize(
    ("arguments", "back"),
    [
        ('{"a": "the "b""}', {"invalid_json": '{"a": "the "b""}'}),
        ("[1]", {"invalid_json": "[1]"}),
        (json.dumps('{"a": 1}'), {"a": 1}),
        ("null", {}),
    ],
)
def test_a_bad_call_does_not_poison_the_history(arguments, back, api):
    request = REQUEST.message(calls("a", name="sea.tide table", arguments=arguments))
    [call] = Request.from_wire(api, request.to_wire(api)).messages[1].parts
    assert (call.name, json.loads(call.arguments)) == ("sea_tide_table", back)


def test_a_choice_needs_tools(api):
    assert "tool_choice" not in REQUEST.replace(tool_choice="none").to_wire(api)


@pytest.mark.parametrize("api", ["chat", "responses"])
async def test_openai_gets_complete_schemas(api):
    tools = [Tool("a", schema={}), Tool("b", schema={"properties": {"c": {"type": "array"}}})]
    first, second = Request.from_wire(
        api, (await sent(REQUEST.replace(tools=tools), OPENAI, api=api)).json
    ).tools
    assert first.schema == {"type": "object", "properties": {}}
    assert second.schema["properties"]["c"]["items"] == {}


@pytest.mark.parametrize(
    "image",
    [
        Image.from_bytes(b"GIF89a" + bytes(9), "image/png"),
        Image.from_url("data:image/png;base64,R0lGODlhAAAAAAAAAAAA"),
    ],
)
def test_an_image_is_labelled_by_its_content(image, api):
    assert "image/gif" in json.dumps(REQUEST.user(image).to_wire(api))


def test_messages_gets_a_trimmed_prefill_and_room_to_think():
    thinking = {"thinking": {"type": "enabled", "budget_tokens": 10_000}}
    body = REQUEST.assistant("At: \n").replace(extra=thinking).to_wire("messages")
    assert (body["messages"][1]["content"][0]["text"], body["max_tokens"]) == ("At:", 18_192)


@dataclass
class Ticket:
    code: Annotated[str, msgspec.Meta(pattern="^(?!0)[0-9]+$")]
    level: Literal["low", 2, None]


def test_a_schema_is_put_in_terms_that_each_api_enforces():
    request = REQUEST.replace(response_format=Ticket)
    assert "pattern" not in request.response_format.schema["properties"]["code"]
    level = request.to_wire("messages")["output_config"]["format"]["schema"]["properties"]["level"]
    assert {each["type"] for each in level["anyOf"]} == {"string", "integer", "null"}


async def test_mistral_gets_its_own_names_and_its_order_of_turns():
    thought = {"type": "thinking", "thinking": [{"type": "text", "text": "hm"}], "signature": "s"}
    _, done = await read(chat(delta(content=[thought])), provider="mistral_ai")
    request = Request("m", seed=1).user(Document.from_bytes(b"%PDF-", "a.pdf")).assistant("")
    request = request.message(calls("a")).message(Message.tool_result("a", "A")).user("And?")
    body = (await sent(request.assistant(done), MISTRAL)).json
    turns = body["messages"]
    assert (body["random_seed"], turns[0]["content"][0]["type"]) == (1, "document_url")
    assert "".join(turn["role"][0] for turn in turns) == "uataua"
    assert turns[-1] == {"role": "assistant", "content": [thought], "prefix": True}


async def test_reasoning_that_another_account_encrypted_is_left_out_after_one_refusal():
    _, done = await read(TOOL_TURNS["responses"], api="responses")
    refusal = svir.BadRequestError("No.", code="invalid_encrypted_content")
    async with served(refusal, "ok", "ok", api="responses") as (server, client):
        for _ in range(2):
            await client.complete(REQUEST.assistant(done))
    assert ["SIGNED" in str(each.body) for each in server.requests] == [True, False, True]


@pytest.mark.parametrize(
    ("url", "signatures", "kept", "requests"),
    [
        (ANTHROPIC, "STALE FRESH", True, 2),
        ("https://mock.invalid", "STALE FRESH", True, 2),
        ("https://mock.invalid", "STALE STALE FRESH", False, 3),
    ],
)
async def test_stale_thinking_does_not_cost_the_valid_blocks(url, signatures, kept, requests):
    request, bodies = REQUEST, []
    for signature in signatures.split():
        opaque = Opaque(api="messages", provider="anthropic", data={"signature": signature})
        parts = [Reasoning("hm", source="thinking", opaque=opaque), "Noon."]
        request = request.message(Message(role="assistant", parts=parts)).user("And?")

    def server(sent):
        bodies.append(sent.content)
        skips = b"drop_block" in sent.content and "binding" in sent.headers["anthropic-beta"]
        if b"STALE" in sent.content and not skips:
            return httpx.Response(
                400, text="messages.1.content.0: bound to a different conversation"
            )
        return httpx.Response(200, content=TOOL_TURNS["messages"])

    async with mock_http(server) as http, CLIENTS["messages"](url, http=http) as client:
        await client.complete(request)
    assert (b"FRESH" in bodies[-1], len(bodies)) == (kept, requests)


@pytest.mark.parametrize(
    ("url", "path"),
    [
        ("https://r.openai.azure.com/openai/responses?api-version=2025-04-01", "/openai/responses"),
        ("https://r.openai.azure.com/openai?api-version=preview", "/openai/v1/responses"),
        ("https://m.eastus.models.ai.azure.com", "/v1/responses"),
    ],
)
async def test_each_of_azures_urls_gets_its_own_path(url, path):
    assert (await sent(REQUEST, url, api="responses")).url.path == path


@pytest.mark.parametrize("host", ["bedrock-mantle", "aws-external-anthropic"])
async def test_aws_gets_the_key_in_one_header(host):
    url = f"https://{host}.us-east-1.api.aws/anthropic"
    headers = (await sent(REQUEST, url, api="messages", api_key="k")).headers
    assert (headers["authorization"], headers.get("x-api-key")) == ("Bearer k", None)
