import json

import pytest

from svir import Progress, Text, Usage
from tests.support import read, result_of, sse
from tests.support.replies import CALLED, SAID, THOUGHT, TOOL_TURNS, item, response

OUTPUT = [THOUGHT, SAID, CALLED]


def by_id(body, *events):
    for event in item(None, body, *events):
        yield event | {"item_id": body["id"]}


@pytest.mark.parametrize(
    "body",
    [
        response(*item(0, THOUGHT), *item(1, SAID), *item(2, CALLED), output=None),
        response(*item(0, THOUGHT), *item(0, SAID), *item(0, CALLED), output=[]),
        response(
            *by_id(THOUGHT),
            *by_id(SAID, ("output_text", "Marée 🌊")),
            *by_id(CALLED),
            output=OUTPUT,
        ),
        response({"type": "keepalive"}, {"type": "response.odd.delta", "delta": {}}, output=OUTPUT),
        response(
            *item(0, THOUGHT), *item(1, SAID), *item(2, CALLED, ("function_call_arguments", '{"p'))
        ),
        json.dumps({"id": "resp_1", "status": "completed", "output": OUTPUT}).encode(),
    ],
    ids=["only-done", "one-index", "no-index", "only-final", "part-streamed", "json"],
)
async def test_an_item_is_read_from_whichever_events_bring_it(body):
    streamed = await result_of(TOOL_TURNS["responses"], api="responses")
    assert (await result_of(body, api="responses")).parts == streamed.parts


async def test_hidden_work_is_progress_and_a_servers_tool_is_never_a_call():
    search = {"type": "web_search_call", "id": "ws_1"}
    body = response(*item(0, THOUGHT | {"summary": []}), *item(1, search), *item(2, SAID))
    events, done = await read(body, api="responses")
    shown = [each for each in events if isinstance(each, Progress | Text)]
    assert shown == [Progress("reasoning"), Progress("web_search"), Text("Marée 🌊")]
    assert (done.finish, done.reasoning) == ("stop", ())


@pytest.mark.parametrize(
    ("reason", "finish"),
    [("max_output_tokens", "length"), ("content_filter", "content_filter"), ("odd", "other")],
)
async def test_an_incomplete_response_releases_no_call(reason, finish):
    body = response(*item(0, CALLED), end="incomplete", incomplete_details={"reason": reason})
    done = await result_of(body, api="responses")
    assert (done.finish, done.raw_finish, done.calls) == (finish, reason, ())


async def test_a_refusal_streams_as_text():
    refusal = {"type": "message", "content": [{"type": "refusal", "refusal": "No."}]}
    events, done = await read(response(*item(0, refusal, ("refusal", "No."))), api="responses")
    assert (events, done.finish) == ([Text("No.")], "refusal")


async def test_usage_has_its_cache_and_reasoning_counts():
    usage = {
        "input_tokens": 20,
        "output_tokens": 5,
        "input_tokens_details": {"cached_tokens": 8, "cache_write_tokens": 2},
        "output_tokens_details": {"reasoning_tokens": 3},
    }
    done = await result_of(response(usage=usage), api="responses")
    assert done.usage == Usage(input=20, output=5, reasoning=3, cache_read=8, cache_write=2)


@pytest.mark.parametrize(
    ("body", "kind"),
    [
        (response(end="failed"), "server"),
        (response(end="failed", error={"code": "context_length_exceeded"}), "context_overflow"),
        (sse({"type": "error", "code": "rate_limit_exceeded"}), "rate_limited"),
        (response(*item(0, {"type": "custom_tool_call"})), "unsupported"),
        (sse(*item(0, SAID), "[DONE]"), "truncated_stream"),
        (b'{"status": "queued", "output": []}', "truncated_stream"),
    ],
)
async def test_a_response_that_did_not_complete_is_an_error(body, kind):
    assert (await result_of(body, api="responses")).kind == kind


@pytest.mark.parametrize("call_id", ["call_0", "", None])
@pytest.mark.parametrize("form", ["in turn", "interleaved", "whole"])
async def test_calls_that_share_an_id_or_have_none_keep_their_own_arguments(call_id, form):
    wanted = [("read", '{"x":0}'), ("delete", '{"x":1}')]
    calls = [
        {"type": "function_call", "call_id": call_id, "name": name, "arguments": arguments}
        for name, arguments in wanted
    ]
    first, second = ([*item(index, call)] for index, call in enumerate(calls))
    body = {
        "in turn": response(*first, *second, output=calls),
        "interleaved": response(first[0], second[0], *first[1:], *second[1:], output=calls),
        "whole": json.dumps({"status": "completed", "output": calls}).encode(),
    }[form]
    events, done = await read(body, api="responses")
    assert [(each.name, each.arguments) for each in done.calls] == wanted
    assert "".join(getattr(each, "arguments", "") for each in events) == '{"x":0}{"x":1}'
