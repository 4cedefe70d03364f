"""Every recorded reply, through the gateway to each official SDK, streamed and whole."""

import json

import httpx
import pytest
from google.genai.types import GenerateContentResponse

from svir.server import http_client
from tests.support import ALL_CLIENTS, Pieces, body_of, gemini_sdk, mock_http, recorded
from tests.support.gateway import READERS, SDK_ERRORS, ask, sdk_for

CASES = recorded("replies") + [case for case in recorded("clouds") if "whole" not in case["expect"]]
# The SDK warns of a server tool's block that its types do not know.
pytestmark = pytest.mark.filterwarnings("ignore:Pydantic serializer warnings")
SHOWING_THOUGHTS = gemini_sdk.HELLO | {
    "generationConfig": {"thinkingConfig": {"includeThoughts": True}}
}
FINISHES = {
    "end_turn": "stop",
    "stop_sequence": "stop",
    "tool_use": "tool_calls",
    "max_tokens": "length",
    "max_output_tokens": "length",
    "model_context_window_exceeded": "length",
    "STOP": "stop",
    "MAX_TOKENS": "length",
    **dict.fromkeys(
        ("refusal", "content_filter", "SAFETY", "RECITATION", "PROHIBITED_CONTENT"),
        "refused or filtered",
    ),
    **{same: same for same in ("stop", "tool_calls", "length")},
}


@pytest.mark.parametrize("case", CASES, ids=[case["name"] for case in CASES])
async def test_a_recorded_reply_reads_as_stated_in_every_sdk(case):
    def upstream(request):
        pieces = Pieces([body_of(case)], case.get("cut", False))
        return httpx.Response(case.get("status", 200), headers=case.get("headers"), stream=pieces)

    async with (
        mock_http(upstream) as http,
        ALL_CLIENTS[case["api"]]("https://mock.invalid", http=http) as stack,
        http_client(stack) as into_the_stack,
    ):
        for api, reader in READERS.items():
            for stream in (True, False):
                call = ask(sdk_for(api, http_client=into_the_stack), api, stream)
                if "error" in case["expect"]:
                    with pytest.raises(SDK_ERRORS):
                        await call
                else:
                    compare(reader(await call), case["expect"], api, stream)
        reply = await gemini_sdk.post(into_the_stack, True, SHOWING_THOUGHTS)
    if "error" in case["expect"]:
        assert "error" in json.loads(reply.text.splitlines()[-1])
    else:
        compare(from_gemini(reply), case["expect"], "gemini", True)


def from_gemini(reply):
    chunks = [GenerateContentResponse(**each) for each in gemini_sdk.events_in(reply)]
    parts, usage = [part for each in chunks for part in each.parts], chunks[-1].usage_metadata
    calls = [part.function_call for part in parts if part.function_call]
    return {
        "finish": "tool_calls" if calls else chunks[-1].candidates[0].finish_reason.value,
        "text": "".join(part.text or "" for part in parts if not part.thought),
        "reasoning": "".join(part.text for part in parts if part.thought),
        "calls": [(each.id, each.name, json.dumps(each.args)) for each in calls],
        "usage": usage
        and {
            "input": usage.prompt_token_count,
            "output": usage.candidates_token_count + usage.thoughts_token_count,
        },
    }


def compare(reading, expected, api, stream):
    expected = {"calls": []} | expected | {"finish": FINISHES.get(expected["finish"], "other")}
    reading["finish"] = FINISHES.get(reading["finish"], "other")
    if (
        expected["finish"] == "other"
        and reading["finish"] == "length"
        and api in ("chat", "messages")
    ):
        expected["finish"] = "length"  # These SDKs have no other word for an incomplete answer.
    if (
        stream and reading["finish"] != "tool_calls"
    ):  # As from any server, a cut call's start shows.
        reading["calls"] = []
    reading["calls"] = [
        {"id": id, "name": name, "arguments": json.loads(arguments)}
        for id, name, arguments in reading["calls"]
    ]
    for wanted, call in zip(expected["calls"], reading["calls"], strict=False):
        assert "id" in wanted or call.pop("id")
    if api in ("messages", "gemini"):  # There a call's input must be an object.
        expected["calls"] = [c | {"arguments": c["arguments"] or {}} for c in expected["calls"]]
    if api == "messages" and expected.get("usage", True) is None:  # Its schema demands numbers.
        expected["usage"] = {"input": 0, "output": 0}
    assert {name: reading[name] for name in expected} == expected, (api, stream)
