"""What a model lacks is emulated: `stop`, long tool names, a list at the root, and JSON mode."""

import asyncio
import json
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import svir
from svir import Schema, Text, Tool, ToolCallDelta, ToolResult
from tests.support import eventually, sent, served
from tests.support.replies import block, message
from tests.support.vendor import OPENAI, PORT, adjusted, ask, saying, vendor

LACKING_STOP = [("responses", "m"), ("chat", "gpt-5"), ("converse", "qwen.qwen3-32b")]
PORTS = Schema({"type": "array", "items": {"$ref": "#/$defs/P"}, "$defs": {"P": PORT}}, name="s")


async def answer_to(request, api, pieces, url="https://mock.invalid"):
    """The completion, whose text must be what was streamed, and the body that was sent."""
    async with (
        vendor(api, url, lambda body: saying(api, *pieces)) as (client, requests),
        client.stream(request) as stream,
    ):
        events = [event async for event in stream]
    done = events[-1].completion
    assert "".join(event.text for event in events if isinstance(event, Text)) == done.text
    return done, requests[0].json


@pytest.mark.parametrize(("api", "model"), LACKING_STOP)
async def test_an_answer_is_cut_at_a_stop_sequence_that_never_goes_out(api, model):
    with adjusted() as notes:
        done, body = await answer_to(ask(model, stop=["</v>"]), api, ["<v>no<", "/v", "> More."])
    assert (done.text, done.finish, done.extra["stop_sequence"]) == ("<v>no", "stop", "</v>")
    assert "</v>" not in json.dumps(body) and notes == {"stop"}


async def test_only_the_sequences_that_a_model_refuses_are_emulated():
    request = ask("claude-sonnet-4-6", stop=["END", "\n"])
    done, body = await answer_to(request, "messages", ["One.\nTwo."])
    assert (done.text, body["stop_sequences"]) == ("One.", ["END"])


WORDS = st.text("ab", min_size=1, max_size=4)


@settings(max_examples=40)
@given(st.lists(WORDS, min_size=1, max_size=6), st.lists(WORDS, min_size=1, max_size=3))
def test_the_cut_is_where_a_model_would_have_stopped(pieces, stops):
    expected = text = "".join(pieces)
    for end in reversed(range(len(text) + 1)):
        if reached := [stop for stop in stops if text[:end].endswith(stop)]:
            expected = text[: end - max(map(len, reached))]
    done, _ = asyncio.run(answer_to(ask("m", stop=stops), "responses", pieces))
    assert done.text == expected


async def test_the_connection_is_closed_at_the_stop(engine):
    async with served(["No. END", 60, "More."], api="responses", engine=engine) as (server, client):
        done = await asyncio.wait_for(client.complete(ask("m", stop="END")), 10)
        await eventually(lambda: server.open_connections == 0)
    assert (done.text, done.usage) == ("No. ", None)


async def test_a_stop_that_nothing_will_watch_for_is_refused():
    with pytest.raises(svir.UnsupportedError, match="`stop`"):
        ask("m", stop="END").to_wire("responses")
    with pytest.raises(svir.UnsupportedError, match="at most 100"):
        await sent(ask("m", stop=list(map(str, range(101)))), api="responses")


@pytest.mark.parametrize(
    ("api", "model", "options"),
    [
        ("chat", "m", {"provider": "mistral_ai"}),
        ("responses", "m", {"provider": "azure.ai.openai"}),
        ("messages", "claude", {}),
        ("gemini", "m", {}),
        ("converse", "m", {}),
    ],
)
async def test_a_tools_name_is_mapped_alike_in_every_turn_and_mapped_back(api, model, options):
    tools = [Tool(f"mcp/{'harbour_' * 9}{day}{'_office' * 9}", schema=PORT) for day in "ab"]

    def call_the_second(request):
        names = re.findall(r'"name": "(\w+)"', json.dumps(request.body))
        seen.append(names)
        return [ToolCallDelta(index=0, id="c", name=sorted(set(names))[0], arguments="{}")]

    seen = []
    async with served(call_the_second, call_the_second, api=api, **options) as (_, client):
        request = ask(model, tools=tools, tool_choice=tools[1])
        async with client.stream(request) as stream:
            *events, last = [event async for event in stream]
        [call] = last.completion.calls
        results = [ToolResult(call_id=call.id, content="Noon.")]
        await client.complete(request.assistant(last.completion).tool_results(results))
    assert call.name in [tool.name for tool in tools]
    assert [e.name for e in events if isinstance(e, ToolCallDelta) and e.name] == [call.name]
    assert len(set(seen[0])) == 2 and max(map(len, seen[0])) <= 64
    assert set(seen[1]) == set(seen[0]) and len(seen[1]) > len(seen[0])


@pytest.mark.parametrize("size", [1, 7, 99])
async def test_an_argument_that_claude_cannot_name_is_mapped_and_mapped_back(size):
    def call_it(body):
        [name] = body["tools"][0]["input_schema"]["required"]
        said = json.dumps({name: "a", "port": "b"})
        pieces = [{"partial_json": said[at : at + size]} for at in range(0, len(said), size)]
        start = {"type": "tool_use", "id": "c", "name": "find"}
        return message(*block(0, start, *pieces), stop="tool_use")

    schema = {"properties": {'$ids["a"]': {}, "port": {}}, "required": ['$ids["a"]']}
    request = ask("claude", tools=[Tool("find", schema=schema)])
    async with vendor("messages", answer=call_it) as (client, requests):
        async with client.stream(request) as stream:
            *events, last = [event async for event in stream]
        await client.complete(request.assistant(last.completion))
    [call] = last.completion.calls
    assert call.parse(dict) == {'$ids["a"]': "a", "port": "b"}
    assert "".join(event.arguments for event in events) == call.arguments
    assert b"$ids" not in requests[1].content and requests[1].content.count(b"_ids_") == 3


@pytest.mark.parametrize("size", [1, 5, 99])
@pytest.mark.parametrize("said", ['{ "value" : [{"port": "}"}] }\n', '[{"port": "}"}]'])
async def test_a_list_at_the_root_is_wrapped_and_the_answer_unwrapped(said, size):
    pieces = [said[start : start + size] for start in range(0, len(said), size)]
    done, body = await answer_to(ask("m", response_format=PORTS), "responses", pieces, OPENAI)
    schema = body["text"]["format"]["schema"]
    assert (schema["type"], schema["properties"]["value"]["type"]) == ("object", "array")
    assert (schema["$defs"], done.text) == ({"P": PORT}, '[{"port": "}"}]')


@pytest.mark.parametrize("api", ["messages", "converse"])
@pytest.mark.parametrize(
    "said", ['{"at": "`"}', '```json\n{"at": "`"}\n```', '```\n{"at": "`"}```']
)
async def test_json_mode_is_an_instruction_and_a_code_fence_comes_off(api, said):
    done, body = await answer_to(ask("m", system="Be brief.", response_format="json"), api, said)
    assert done.text == '{"at": "`"}'
    assert re.search("Be brief.*valid JSON", json.dumps(body["system"]))
