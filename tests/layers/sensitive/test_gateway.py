"""Guard and Mask between each upstream API and each API that the gateway serves."""

import json
import re

import httpx
import pytest

from svir import Client, Completion, Opaque, Reasoning
from svir.layers import Guard, Mask
from svir.server import Gateway
from svir.testing import FakeService
from tests.support import ALL_CLIENTS, answer, served
from tests.support.content import EMAIL, call_in, leaks, split_at, thought
from tests.support.gateway import PATHS, READERS, ask, body, gateway, sdk_for
from tests.support.gemini_sdk import path_of

SERVED = [*PATHS, "gemini"]
TEXT = f"It is noon, so write to {EMAIL} before the tide turns again."
ARGUMENTS = json.dumps({"to": EMAIL}).replace("@", "\\u0040")


async def post(client, api, *, stream, prompt="Hi"):
    """The reply's body as the caller's SDK would receive it."""
    if api == "gemini":
        thinking = {"thinkingConfig": {"includeThoughts": True}}
        path = path_of(stream)
        fields = {"contents": [{"parts": [{"text": prompt}]}], "generationConfig": thinking}
    else:
        path, fields = PATHS[api], body(api, [{"role": "user", "content": prompt}], stream=stream)
    transport = httpx.ASGITransport(Gateway(client, authenticate={"key": {}}))
    async with httpx.AsyncClient(transport=transport, base_url="http://gateway.invalid") as http:
        return await http.post(path, json=fields, headers={"authorization": "Bearer key"})


def script_split_at(cut):
    reasoning, text = split_at(TEXT, cut), split_at(TEXT, cut)
    return [*map(thought, reasoning), *text, *call_in(split_at(ARGUMENTS, cut % len(ARGUMENTS)))]


@pytest.mark.parametrize("api", SERVED)
async def test_a_redacted_answer_leaks_nothing_wherever_it_is_split(api):
    guard = Guard(action="redact", hold=len(EMAIL))
    for cut in range(TEXT.index(EMAIL) + len(EMAIL) + 2):
        client = Client(FakeService(script_split_at(cut)), layers=[guard])
        reply = await post(client, api, stream=cut > 0)
        assert leaks(EMAIL, reply.text) == []
        assert reply.text.count("[EMAIL]") >= 3 and "upstream_error" not in reply.text


@pytest.mark.parametrize("api", SERVED)
@pytest.mark.parametrize("place", ["reasoning", "text", "arguments"])
async def test_a_blocked_answer_leaks_nothing_wherever_it_is_split(api, place):
    guard, text = Guard(hold=len(EMAIL)), ARGUMENTS if place == "arguments" else TEXT
    for cut in range(text.index("qjx"), text.index(".zx") + 4):
        pieces = split_at(text, cut)
        scripts = {
            "text": pieces,
            "reasoning": [*map(thought, pieces)],
            "arguments": call_in(pieces),
        }
        reply = await post(Client(FakeService(scripts[place]), layers=[guard]), api, stream=True)
        assert leaks(EMAIL, reply.text) == []
        assert "because it contains EMAIL" in reply.text


@pytest.mark.parametrize("api", SERVED)
async def test_a_blocked_request_is_a_403_that_the_sdk_does_not_retry(api):
    reply = await post(Client(FakeService(), layers=[Guard()]), api, stream=True, prompt=TEXT)
    assert (reply.status_code, reply.headers["x-should-retry"]) == (403, "false")
    assert leaks(EMAIL, reply.text) == []


SIGNED = {
    "chat": {"reasoning_details": [{"type": "reasoning.text", "text": TEXT, "signature": "sig"}]},
    "messages": {"signature": "sig"},
    "responses": {
        "item": {"encrypted_content": "sig", "summary": [{"type": "summary_text", "text": TEXT}]}
    },
    "gemini": {"thought_signature": "sig"},
    "converse": {"signature": "sig"},
}


@pytest.mark.parametrize("upstream", ALL_CLIENTS)
@pytest.mark.parametrize("api", SERVED)
async def test_signed_reasoning_leaks_no_copy_of_its_text_from_any_upstream(upstream, api):
    opaque = Opaque(api=upstream, provider="p", data=SIGNED[upstream])
    signed = Reasoning(TEXT, source="reasoning", opaque=opaque)
    done = Completion(parts=[signed, "Noon."], finish="stop")
    layers = [Guard(action="redact")]
    async with served(done, done, api=upstream, layers=layers) as (_, client):
        for stream in True, False:
            reply = await post(client, api, stream=stream)
            assert leaks(EMAIL, reply.text) == []
            assert "[EMAIL]" in reply.text and "Noon." in reply.text
            assert '"sig"' not in reply.text


@pytest.mark.parametrize("api", SERVED)
async def test_a_masked_value_comes_back_wherever_the_answer_is_split(api):
    def reply(request):
        sent = request.messages[0].parts[0].text
        assert EMAIL not in request.to_json()
        return [*split_at(sent, cut), *call_in(split_at(json.dumps({"to": sent}), cut + 8))]

    client = Client(FakeService(reply), layers=[Mask()])
    for cut in range(21):
        said = (await post(client, api, stream=cut > 0, prompt=EMAIL)).text
        assert said.count(EMAIL) >= 2 and "EMAIL" not in said and "upstream_error" not in said


@pytest.mark.parametrize("layer", [Guard(action="redact", hold=16), Mask()], ids=repr)
async def test_the_official_sdks_read_the_rewritten_text_and_call(api, layer):
    def reply(request):
        [value] = re.findall(r"\[EMAIL_\w+\]", request.to_json()) or [EMAIL]
        return [*split_at(f"To {value}.", 8), *call_in(split_at(json.dumps({"to": value}), 12))]

    expected = EMAIL if isinstance(layer, Mask) else "[EMAIL]"
    client = Client(FakeService(reply), layers=[layer])
    async with gateway(client) as url, sdk_for(api, url) as sdk:
        for stream in True, False:
            read = READERS[api](await ask(sdk, api, stream, [{"role": "user", "content": TEXT}]))
            assert read["text"] == f"To {expected}."
            assert [json.loads(call[2]) for call in read["calls"]] == [{"to": expected}]


@pytest.mark.parametrize("layer", [Guard(action="redact", hold=4), Mask()], ids=repr)
async def test_a_refusal_stays_a_refusal(layer):
    client = Client(
        FakeService(answer("I cannot help with that.", finish="refusal")), layers=[layer]
    )
    reply = await post(client, "chat", stream=True, prompt=EMAIL)
    assert "".join(re.findall(r'"refusal":"(.*?)"', reply.text)) == "I cannot help with that."
