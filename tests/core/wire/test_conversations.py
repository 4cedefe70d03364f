"""Second turns, within one wire API and from each to the others."""

import re
from dataclasses import dataclass

import pytest

from svir import Document, Image, Request, TextFile, Tool, ToolResult
from tests.support import read, sent
from tests.support.replies import CALLED, SAID, SIGNATURE, THOUGHT, TOOL_TURNS, item, response
from tests.support.sdk_types import as_the_sdk_knows_it


@dataclass
class Tide:
    port: str
    height: float | None


def tide(port: str) -> str:
    """Look up the tide."""


FIRST = Request(
    "m", system="Be brief.", tools=[Tool.from_function(tide)], max_tokens=99, effort="low"
).user(
    "Tide?",
    Image.from_bytes(b"GIF89a", "image/gif"),
    Image.from_url("https://example.com/a.png"),
    Document.from_bytes(b"%PDF-", "a.pdf"),
    TextFile.from_bytes(b"hi", "a.txt"),
)


async def second_turn(source, body=None):
    _, done = await read(body or TOOL_TURNS[source], api=source)
    results = [ToolResult(call_id=call.id, content="High at noon.") for call in done.calls]
    return Request.from_json(FIRST.assistant(done).tool_results(results).to_json())


@pytest.mark.parametrize("source", TOOL_TURNS)
@pytest.mark.parametrize(
    "settings",
    [
        {"tool_choice": "required", "response_format": Tide},
        {"tool_choice": Tool("tide"), "tools": [Tool.from_function(tide, strict=True)]},
        {"tool_choice": "none", "send_reasoning": True},
    ],
)
async def test_what_is_sent_fits_the_official_sdks_types(source, settings, api):
    request = (await second_turn(source)).assistant("Noon.").user("Thanks.").replace(**settings)
    body = (await sent(request, api=api)).json
    if api == "chat":  # Other vendors' fields, which go back only to them.
        turn = body["messages"][2]
        for fields in (turn, turn["tool_calls"][0]):
            for name in ("reasoning", "reasoning_details", "extra_content"):
                fields.pop(name, None)
    assert as_the_sdk_knows_it(api, body) == body


@pytest.mark.parametrize("source", TOOL_TURNS)
async def test_opaque_data_goes_only_to_its_own_api_and_provider(source, api):
    request = await second_turn(source)
    assert (b"SIGNED" in (await sent(request, api=api)).content) == (source == api)
    assert b"SIGNED" not in (await sent(request, api=api, provider="other")).content


@pytest.mark.parametrize("source", TOOL_TURNS)
@pytest.mark.parametrize(
    ("options", "valid"),
    [
        ({"api": "messages"}, r"[a-zA-Z0-9_-]+"),
        ({"url": "https://api.mistral.ai"}, r"[a-zA-Z0-9]{9}"),
        ({"api": "responses"}, r".{1,64}"),
    ],
)
async def test_a_call_and_its_result_get_one_id_that_the_target_accepts(source, options, valid):
    text = (await sent(await second_turn(source), **options)).content.decode()
    id = re.findall(r'"(?:tool_use_id|tool_call_id|call_id)":"(.*?)"', text)[-1]
    assert re.fullmatch(valid, id) and text.count(f'"{id}"') == 2


async def test_chat_gets_its_details_merged_and_its_calls_signature_back():
    turn = (await sent(await second_turn("chat"))).json["messages"][2]
    assert turn["reasoning_details"] == [
        {"type": "reasoning.text", "text": "hm", "signature": "SIGNED-chat", "index": 0},
        {"type": "reasoning.encrypted", "data": "SIGNED-chat-2", "index": 1},
    ]
    assert turn["tool_calls"][0]["extra_content"] == SIGNATURE
    assert "reasoning" not in turn


async def test_messages_gets_its_thinking_back_unchanged_and_in_order():
    turn = (await sent(await second_turn("messages"), api="messages")).json["messages"][1]
    assert turn["content"] == [
        {"type": "thinking", "thinking": "hm", "signature": "SIGNED-messages"},
        {"type": "redacted_thinking", "data": "SIGNED-messages-2"},
        {"type": "text", "text": "Marée 🌊"},
        {"type": "tool_use", "id": "toolu_1", "name": "tide", "input": {"port": "Brest"}},
    ]


async def input_after(body=None):
    return (await sent(await second_turn("responses", body), api="responses")).json["input"][1:]


async def test_responses_gets_its_reasoning_back_with_the_items_that_followed_it():
    thought, said, called, _ = await input_after()
    assert (thought, called) == (THOUGHT, CALLED)
    assert (said["id"], said["phase"]) == (SAID["id"], "commentary")
    search = {"type": "web_search_call", "id": "ws_1"}
    body = response(*item(0, THOUGHT), *item(1, search), *item(2, SAID))
    assert (await input_after(body))[:2] == [THOUGHT, search]


async def test_responses_never_gets_reasoning_that_nothing_followed():
    cut = {"reason": "max_output_tokens"}
    body = response(*item(0, THOUGHT), *item(1, CALLED), end="incomplete", incomplete_details=cut)
    assert await input_after(body) == []
