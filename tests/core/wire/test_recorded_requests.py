"""Bodies that real providers accepted, and the turns that follow real replies."""

import json
import re
import runpy

import anthropic
import httpx2
import pytest

from svir import Completion, Native, Request, Text, ToolCall, ToolResult, UnsupportedError
from tests.support import REQUEST, read, recorded, recordings, sent
from tests.support.sdk_types import as_the_sdk_knows_it

BODIES = recorded("requests")
RICH = r'"type": ?"(\w+_tool_use|compaction|citations_delta|(?!function)\w+_call|\w+_citation)"'
REPLIES = [
    case
    for case in recorded("replies")
    if case["api"] != "chat" and "error" not in case["expect"] and re.search(RICH, case["body"])
]


@pytest.fixture(scope="module")
def differences():
    return runpy.run_path(recordings("requests") / "same.py")["differences"]


@pytest.mark.parametrize("case", BODIES, ids=[case["name"] for case in BODIES])
async def test_a_body_comes_back_the_same_and_is_whole_or_refused_elsewhere(case, differences):
    api, body = case["api"], case["body"]
    if case.get("refuse"):
        with pytest.raises(UnsupportedError):
            Request.from_wire(api, body)
        return
    request = Request.from_json(Request.from_wire(api, body).to_json())
    assert differences(api, body, (await sent(request, api=api, provider="any")).json) == []

    parts = [part for message in request.messages for part in message.parts]
    for other in {"chat", "messages", "responses"} - {api}:
        try:
            moved = request.to_wire(other) | {"stream": True}
        except UnsupportedError as error:
            assert re.search("native|`seed`|`stop`|'json'|cannot enforce", str(error))
            continue
        for name in ("temperature", "top_p"):  # Anthropic has dropped them; others take them.
            moved.pop(name, None)
        assert as_the_sdk_knows_it(other, moved) == moved
        assert not re.search('"(signature|encrypted_content)"', json.dumps(moved))
        arrived = Request.from_wire(other, moved)
        assert [tool.name for tool in arrived.tools] == [tool.name for tool in request.tools]
        assert words(arrived.system).startswith(words(request.system))
        now = [part for message in arrived.messages for part in message.parts]
        for kind in (ToolCall, ToolResult):
            assert sum(isinstance(p, kind) for p in now) == sum(isinstance(p, kind) for p in parts)
        system = words(arrived.system)
        remaining = iter(system + words("".join(p.text for p in now if isinstance(p, Text))))
        assert all(c in remaining for p in parts if isinstance(p, Text) for c in words(p.text))


def words(text):
    return "".join((text or "").split())


def as_the_sdk_sends_it_back(case):
    events = [json.loads(line[5:]) for line in case["body"].splitlines() if line[:6] == "data: "]
    if case["api"] == "responses":
        return {"input": [e["item"] for e in events if e["type"] == "response.output_item.done"]}
    reply = httpx2.Response(200, text=case["body"], headers={"content-type": "text/event-stream"})
    http = httpx2.Client(transport=httpx2.MockTransport(lambda request: reply))
    client = anthropic.Anthropic(api_key="k", base_url="https://mock.invalid", http_client=http)
    with client, client.beta.messages.stream(model="m", max_tokens=1, messages=[]) as stream:
        content = [each.to_dict(warnings=False) for each in stream.get_final_message().content]
    return {"messages": [{"role": "assistant", "content": content}]}


@pytest.mark.parametrize("case", REPLIES, ids=[case["name"] for case in REPLIES])
async def test_the_next_turn_holds_what_the_official_sdk_would_send(case, differences):
    api = case["api"]
    _, done = await read(case["body"].encode(), api=api)
    assert any(isinstance(p, Native) or getattr(p, "citations", ()) for p in done.parts)
    stored = Completion.from_json(done.to_json())
    request = REQUEST.replace(messages=[], send_reasoning=True).assistant(stored)
    [(name, turns)] = as_the_sdk_sends_it_back(case).items()
    if not done.calls:
        request = request.user("Go on.")
        turns.append({"role": "user", "content": "Go on."})
    assert differences(api, {"model": "m", name: turns}, (await sent(request, api=api)).json) == []
