import json

import pytest

from svir import Progress, Reasoning, Text, ToolCall, ToolCallDelta, Usage
from tests.support import chat, delta, read, result_of, sse

USAGE = {"choices": [], "usage": {"prompt_tokens": 9, "completion_tokens": 2}}
HI = delta(content="hi")


def texts(*pieces):
    return chat(*(delta(content=piece) for piece in pieces))


def piece(arguments=None, name=None, **fields):
    return delta(tool_calls=[{"function": {"name": name, "arguments": arguments}, **fields}])


def verdict(filtered):
    return {"choices": [{"index": 0, "content_filter_results": {"hate": {"filtered": filtered}}}]}


@pytest.mark.parametrize(
    "body",
    [
        chat(HI).replace(b"\n", b"\r\n"),
        chat(HI).replace(b"\n", b"\r"),
        b"\xef\xbb\xbf" + chat(HI),
        b"\n\n: ping\n\ndata:\n\nid: 1\nretry: 5\nodd\n\nevent: ping\ndata: 12:00\n\n" + chat(HI),
        chat(HI).replace(b"data: ", b"data:").rstrip(),
        chat(HI).replace(b'"delta"', b'\ndata: "delta"'),
        chat(HI) + b"data: junk after the end\n\n",
        chat(HI | {"logprobs": float("nan"), "error": None, "id": 7}),
        sse(delta("stop", content="hi")),
        sse(HI, USAGE, "[DONE]"),
        sse(delta("", content="hi"), delta("eos_token"), "[DONE]"),
        chat(delta(content=[{"type": "text", "text": "hi"}, {"type": "reference"}])),
        b'\n {"choices": [{"message": {"content": "hi"}, "finish_reason": "stop"}]}',
    ],
)
async def test_what_is_harmless_is_tolerated(body):
    done = await result_of(body)
    assert (done.parts, done.finish) == ((Text("hi"),), "stop")


@pytest.mark.parametrize(
    ("body", "kind"),
    [
        (b"", "truncated_stream"),
        (b": ping\n\n", "truncated_stream"),
        (sse(HI), "truncated_stream"),
        (sse(HI, "[DONE]"), "truncated_stream"),
        (sse(HI, USAGE), "truncated_stream"),
        (sse(HI | {"usage": USAGE["usage"]}, "[DONE]"), "truncated_stream"),
        (sse(USAGE, HI, "[DONE]"), "truncated_stream"),
        (sse(delta("stop", content="hi"), USAGE)[:-12], "truncated_stream"),
        (b'{"choices": [{"message": {"content": "h', "truncated_stream"),
        (chat(HI, '{"choices": [', HI), "protocol"),
        (chat(delta(content=7)), "protocol"),
        (b"Service is starting", "protocol"),
        (b'{"status": "ok"}', "protocol"),
        (b"\n<html>", "protocol"),
        (chat(piece("{}", id="c")), "protocol"),
        (chat({"choices": [{"index": 1, "delta": {"content": "b"}}]}), "unsupported"),
        (chat(HI, finish="error"), "server"),
        (sse(HI) + b"error: no slot\n\n", "server"),
        (chat(HI, {"object": "error", "message": "died"}), "server"),
        (b'[{"error": {"code": 429}}]', "rate_limited"),
    ],
)
async def test_what_could_be_a_wrong_answer_is_an_error(body, kind):
    assert (await result_of(body)).kind == kind


async def test_events_before_an_error_in_the_same_chunk_are_delivered_first():
    events, error = await read(sse(HI, HI, {"error": {"message": "died", "code": "x1"}}))
    assert events == [Text("hi"), Text("hi")]
    assert (error.started, error.code, error.server_message) == (True, "x1", "died")


@pytest.mark.parametrize(
    ("pieces", "text"),
    [
        (["\ud83c", "\udf0a!"], "🌊!"),
        (["a\ud83c", "b", "\udf0a"], "a\ufffdb\ufffd"),
        (["a\ud83c"], "a\ufffd"),
        ([" a\u2028b\x85 "], " a\u2028b\x85 "),
    ],
)
async def test_text_is_always_whole_unicode(pieces, text):
    assert (await result_of(texts(*pieces))).text == text


@pytest.mark.parametrize(
    ("think", "content", "reasoning", "text"),
    [
        ("split", "<think>hm</think>\n\nyes", "hm", "\n\nyes"),
        ("split", "a<think>b</think>c<think>d", "bd", "ac"),
        ("split", "1 < 2 <thi", "", "1 < 2 <thi"),
        ("split", "a </think> b", "", "a </think> b"),
        ("split", "`<think>` ```\n<think>``` <think>hm", "hm", "`<think>` ```\n<think>``` "),
        ("split", ' {"a": "<think>b</think>"}', "", ' {"a": "<think>b</think>"}'),
        ("split", "<think>end with `</think>`</think>yes", "end with `</think>`", "yes"),
        ("split", "<think>a stray ` here</think>yes", "a stray ` here", "yes"),
        ("split", '<think>hm</think>{"a": "<think>b"}', "hm", '{"a": "<think>b"}'),
        ("keep", "<think>hm</think>yes", "", "<think>hm</think>yes"),
        ("open", "hm</think>yes", "hm", "yes"),
        ("open", "<think>hm</think>yes", "hm", "yes"),
    ],
)
async def test_think_tags_read_the_same_wherever_the_tokens_end(think, content, reasoning, text):
    for pieces in (content, *([content[:cut], content[cut:]] for cut in range(len(content)))):
        _, done = await read(texts(*pieces), think=think)
        assert ("".join(entry.text for entry in done.reasoning), done.text) == (reasoning, text)


@pytest.mark.parametrize(
    ("fields", "source"),
    [
        ({"reasoning_content": "hm"}, "reasoning_content"),
        ({"reasoning": "hm"}, "reasoning"),
        ({"reasoning": "hm", "reasoning_content": "hm"}, "reasoning_content"),
        ({"reasoning": "hm", "reasoning_details": [{"text": "hm"}]}, "reasoning"),
        ({"reasoning_details": [{"type": "reasoning.summary", "summary": "hm"}]}, "reasoning"),
        ({"content": [{"type": "thinking", "thinking": [{"text": "hm"}]}]}, "reasoning"),
    ],
)
async def test_reasoning_counts_once_whichever_fields_bring_it(fields, source):
    events, done = await read(chat(delta(**fields), delta(**fields), HI))
    assert events == [Reasoning("hm", source=source)] * 2 + [Text("hi")]
    assert [part.text for part in done.parts] == ["hmhm", "hi"]


async def test_hidden_reasoning_and_a_servers_tools_are_progress():
    hidden = delta(reasoning_details=[{"type": "reasoning.encrypted", "data": "x"}])
    events, done = await read(chat(hidden, delta(executed_tools=[{"type": "search"}]), HI))
    assert events[:-1] == [Progress("reasoning"), Progress("search"), Text("hi")]
    assert done.reasoning == ()


@pytest.mark.parametrize(
    "pieces",
    [
        [piece("[1]", "a", id="x"), piece("[2]", "b", id="y")],
        [piece("[1]", "a", id="x", index=0), piece("[2]", "b", id="y", index=0)],
        [piece([1], "a", id="x", index=7), piece([2], "b", id="y", index=3)],
        [
            piece("[", "a", id="x", index=0),
            piece("[", "b", id="y", index=1),
            piece("1]", "a", index=0),
            piece("2]", id="changed", index=1),
            piece("", index=2),
        ],
        [piece("[", "a", id="x"), piece("[2]", "b", id="y"), piece("1]", id="x")],
        [piece("[1]", id="x", index=0), piece(name="a", index=0), piece("[2]", "b", id="y")],
    ],
)
async def test_an_index_is_a_key_and_a_new_id_with_a_name_opens_a_call(pieces):
    done = await result_of(chat(*pieces))
    assert done.finish == "tool_calls"
    assert done.calls == (
        ToolCall(id="x", name="a", arguments="[1]"),
        ToolCall(id="y", name="b", arguments="[2]"),
    )


async def test_each_piece_of_a_call_is_an_event_and_a_missing_id_is_made_up():
    events, done = await read(chat(piece("{", "a", index=4), piece("}", index=4)))
    assert events == [
        ToolCallDelta(index=0, name="a", arguments="{"),
        ToolCallDelta(index=0, arguments="}"),
    ]
    assert done.calls[0].id.startswith("call_")


@pytest.mark.parametrize(
    ("events", "finish"),
    [
        ([piece("{", "a", id="x"), delta("length"), delta("stop")], "length"),
        ([piece("{}", "a", id="x"), delta("tool_calls"), verdict(True)], "content_filter"),
        ([HI, delta("stop"), delta("content_filter"), delta("length")], "content_filter"),
        ([HI, delta("stop"), verdict(False)], "stop"),
        ([delta(refusal="No."), delta("stop")], "refusal"),
        ([delta(refusal="No."), delta("content_filter")], "content_filter"),
        ([HI, delta("tool_calls")], "other"),
        ([HI, delta("bored")], "other"),
    ],
)
async def test_the_finish_is_the_worst_that_was_said_and_only_whole_calls_are_released(
    events, finish
):
    done = await result_of(sse(*events, "[DONE]"))
    assert (done.finish, done.calls) == (finish, ())


async def test_the_last_usage_report_wins_and_the_first_id_stands():
    details = {
        "prompt_tokens": 20,
        "completion_tokens": 5,
        "total_tokens": 25,
        "prompt_tokens_details": {"cached_tokens": 8},
        "completion_tokens_details": {"reasoning_tokens": 0},
    }
    opening = {"id": "", "choices": []}, HI | {"id": "a", "model": "m1"}
    done = await result_of(sse(*opening, USAGE, delta("eos"), {"id": "b", "usage": details}))
    assert done.usage == Usage(input=20, output=5, total=25, reasoning=0, cache_read=8)
    assert (done.id, done.model, done.raw_finish) == ("a", "m1", "eos")
    assert json.loads(done.to_json())["usage"].keys().isdisjoint({"cache_write"})


@pytest.mark.parametrize("before", [[], [delta(content="hi")]])
async def test_a_message_beside_an_empty_delta_counts_only_if_no_delta_had_anything(before):
    last = {"choices": [{"delta": {}, "message": {"content": "hi"}, "finish_reason": "stop"}]}
    assert (await result_of(sse(*before, last, "[DONE]"))).text == "hi"


@pytest.mark.parametrize(
    "chunk",
    [
        {"choices": [{"text": "hi"}]},
        delta(audio={"transcript": "hi"}),
        delta(content=[{"type": "image_url", "image_url": {"url": "data:,"}}]),
    ],
)
async def test_an_answer_with_nothing_that_svir_reads_does_not_pass_as_an_empty_one(chunk):
    assert (await result_of(chat(chunk))).kind == "unsupported"
    assert (await result_of(chat(chunk, delta(content="hi")))).text == "hi"


async def test_a_call_with_nothing_in_it_is_an_error_only_if_it_was_to_be_run():
    blank = delta(tool_calls=[{"index": 0, "function": {"arguments": ""}}])
    assert (await result_of(chat(blank, finish="tool_calls"))).kind == "protocol"
    assert (await result_of(chat(blank))).finish == "stop"
