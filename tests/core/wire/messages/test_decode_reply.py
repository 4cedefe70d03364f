import json

import pytest

from svir import Progress, Reasoning, Text, ToolCall, Usage
from tests.support import read, result_of, sse
from tests.support.replies import TOOL_TURNS, block, message

HI = list(block(0, {"type": "text", "text": ""}, {"text": "hi"}))
CALL = {"type": "tool_use", "id": "a", "name": "tide", "input": {"port": "Brest"}}


async def test_hidden_work_is_progress_and_a_servers_tool_is_never_a_call():
    search = {"type": "server_tool_use", "id": "s", "name": "web_search"}
    body = message(
        *block(0, {"type": "thinking", "thinking": ""}, {"signature": "s"}),
        *block(1, search, {"partial_json": "{}"}),
        *block(2, {"type": "web_search_tool_result"}),
        *block(3, {"type": "text"}, {"text": "a"}, {"type": "citations_delta"}),
        *block(4, {"type": "text"}, {"text": "b"}),
    )
    events, done = await read(body, api="messages")
    shown = [each for each in events if isinstance(each, Progress | Text)]
    assert shown == [Progress("reasoning"), Progress("web_search"), Text("a"), Text("b")]
    assert (done.finish, done.parts[3:], done.reasoning) == ("stop", (Text("ab"),), ())


async def test_blocks_may_be_open_at_once_and_done_may_follow_the_end():
    thinking = list(block(0, {"type": "thinking"}, {"thinking": "hm"}, {"signature": ""}))
    text = list(block(1, {"type": "text"}, {"text": "hi"}))
    body = message(*thinking[:2], *text[:2], *thinking[2:], *text[2:]) + sse("[DONE]")
    done = await result_of(body, api="messages")
    assert done.parts == (Reasoning("hm", source="thinking"), Text("hi"))


@pytest.mark.parametrize(
    ("stop", "finish"),
    [
        ("tool_use", "tool_calls"),
        ("end_turn", "tool_calls"),
        ("max_tokens", "length"),
        ("model_context_window_exceeded", "length"),
        ("refusal", "refusal"),
        ("pause_turn", "other"),
        ("schema_enforcement_failed", "other"),
    ],
)
async def test_calls_are_released_only_by_a_finish_that_means_them(stop, finish):
    done = await result_of(message(*block(0, CALL), stop=stop), api="messages")
    whole = (ToolCall(id="a", name="tide", arguments='{"port":"Brest"}'),)
    assert (done.finish, done.calls) == (finish, whole if finish == "tool_calls" else ())


async def test_input_tokens_include_both_cache_counts():
    usage = {"output_tokens": 7, "cache_read_input_tokens": 100, "cache_creation_input_tokens": 20}
    done = await result_of(message(*HI, usage=usage), api="messages")
    assert done.usage == Usage(input=129, output=7, cache_read=100, cache_write=20)


async def test_a_whole_message_in_place_of_a_stream_is_read():
    body = {
        "type": "message",
        "content": [{"type": "text", "text": "a"}, CALL],
        "stop_reason": "tool_use",
    }
    done = await result_of(json.dumps(body).encode(), api="messages")
    assert (done.text, done.calls[0].parse(dict)) == ("a", {"port": "Brest"})


async def test_a_stream_that_ends_before_its_final_event_is_truncated():
    events = TOOL_TURNS["messages"].split(b"\n\n")[:-1]
    for count in range(len(events)):
        for ending in (b"", sse("[DONE]")):
            body = b"\n\n".join([*events[:count], ending])
            assert (await read(body, api="messages"))[1].kind == "truncated_stream"


@pytest.mark.parametrize(
    "events",
    [
        [*HI, {"type": "message_start", "message": {}}],
        list(block(5, {}, {"partial_json": "{"}))[1:],
    ],
)
async def test_events_that_cannot_belong_to_one_message_are_a_protocol_error(events):
    assert (await result_of(message(*events), api="messages")).kind == "protocol"
