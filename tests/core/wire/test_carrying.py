"""What svir has no field for is carried, refused by name, or left out with a note."""

import json
import pickle

import pytest

import svir
from svir import (
    Citation,
    Completion,
    Document,
    EventStream,
    Image,
    Message,
    Native,
    Request,
    Signature,
    Text,
    Tool,
    ToolCall,
    ToolResult,
)
from tests.support import REQUEST, chat, delta, dropped, read, result_of, sent, served
from tests.support.replies import (
    CITED,
    FOUND,
    LOGPROBS,
    PAGE,
    SEARCH,
    SEARCHES,
    TOOL_TURNS,
    block,
    item,
    message,
    response,
)
from tests.support.sdk_types import as_the_sdk_knows_it


async def searched(api):
    return await result_of(SEARCHES[api], api=api)


async def test_a_citation_is_read_stored_and_sent_back_as_it_came(api):
    done = Completion.from_json((await searched(api)).to_json())
    [citation] = [each for part in done.parts if isinstance(part, Text) for each in part.citations]
    assert citation == Citation(**PAGE, quote=None if api == "responses" else "At noon.")
    body = (await sent(REQUEST.assistant(done).user("And?"), api=api)).json
    assert json.dumps(CITED[api]) in json.dumps(body)


async def test_a_servers_tool_keeps_its_place_and_is_an_event():
    events, done = await read(SEARCHES["messages"], api="messages")
    kinds = "Progress Native Native Text Citation Text"
    assert [type(each).__name__ for each in events] == kinds.split()
    turn = (await sent(REQUEST.assistant(done), api="messages")).json["messages"][1]["content"]
    assert turn[:2] == [SEARCH | {"input": {"query": "ann@example.com"}}, FOUND]
    assert [each["text"] for each in turn[2:]] == ["Noon", ", ann@example.com"]


@pytest.mark.parametrize("replies", [SEARCHES, TOOL_TURNS])
async def test_a_replay_has_the_same_natives_citations_and_signatures(replies, api):
    events, done = await read(replies[api], api=api)
    replayed = [each async for each in EventStream.of(done)]
    carried = [
        {e for e in each if isinstance(e, Native | Citation | Signature)}
        for each in (events, replayed)
    ]
    assert carried[0] == carried[1] != set()


@pytest.mark.parametrize("options", [{"api": "chat"}, {"api": "messages", "provider": "other"}])
async def test_elsewhere_the_models_native_part_is_left_out_with_a_note(options):
    with dropped() as notes:
        content = (await sent(REQUEST.assistant(await searched("messages")), **options)).content
    assert b"Noon" in content and b"web_search" not in content
    assert notes == ["server_tool_use, web_search_tool_result, citations"]


NATIVE = {"type": "input_audio", "input_audio": {"data": "UklG"}}


@pytest.mark.parametrize("own", ["chat", "messages", "responses"])
@pytest.mark.parametrize(
    "make",
    [
        lambda api: REQUEST.user(Native(api, NATIVE)),
        lambda api: REQUEST.replace(tools=[Tool("tide"), Tool.native(api, NATIVE)]),
        lambda api: with_a_result(Native(api, NATIVE)),
    ],
)
async def test_the_users_native_part_or_tool_goes_to_its_api_and_no_other(make, own, api):
    request = pickle.loads(pickle.dumps(make(own)))
    if own == api:
        assert json.dumps(NATIVE) in json.dumps((await sent(request, api=api)).json)
    else:
        with pytest.raises(svir.UnsupportedError, match="input_audio"):
            await sent(request, api=api)


def with_a_result(*attachments):
    calls = [ToolCall(id=id, name="webcam", arguments="{}") for id in ("c1", "c2")]
    results = [ToolResult(call_id="c1", content="Here.", attachments=attachments)]
    request = REQUEST.message(Message(role="assistant", parts=calls))
    return request.tool_results([*results, ToolResult(call_id="c2", content="Second.")])


async def test_a_results_attachments_go_in_it_or_in_a_turn_that_names_the_call(api, tmp_path):
    (path := tmp_path / "a.gif").write_bytes(b"GIF89a")
    request = with_a_result(Image.from_path(path), Document.from_bytes(b"%PDF-", "a.pdf"))
    body = (await sent(request, api=api)).json
    assert as_the_sdk_knows_it(api, body) == body
    back = Request.from_wire(api, body).messages
    attached = back[2].parts[0].attachments
    if api == "chat":
        assert [each.role for each in back[2:]] == ["tool", "tool", "user"]
        named, *attached = back[4].parts
        assert "c1" in named.text
    assert [each.data for each in attached] == [b"GIF89a", b"%PDF-"]


async def test_a_system_turn_keeps_its_place(api):
    request = REQUEST.assistant("Noon.").message(Message.system("In French.")).user("And low?")
    assert Request.from_wire(api, (await sent(request, api=api)).json).messages == request.messages


async def test_a_server_with_no_system_turns_gets_them_as_the_users():
    refusal = svir.BadRequestError('Unexpected role "system".')
    async with served(refusal, "ok", "ok", api="messages") as (server, client):
        for _ in range(2):
            await client.complete(REQUEST.message(Message.system("In French.")))
    assert [each.body["messages"][-1]["role"] for each in server.requests] == [
        "system",
        "user",
        "user",
    ]


@pytest.mark.parametrize(("cache", "lifetime"), [(True, {}), ("1h", {"ttl": "1h"})])
async def test_cache_marks_the_tools_the_system_prompt_and_the_last_turn(cache, lifetime):
    request = with_a_result().replace(cache=cache, system="Be brief.", tools=[Tool("a"), Tool("b")])
    body = (await sent(request, api="messages")).json
    marked = body["tools"][-1], body["system"][-1], body["messages"][-1]["content"][-1]
    assert [each["cache_control"] for each in marked] == [{"type": "ephemeral", **lifetime}] * 3
    assert json.dumps(body).count("cache_control") == 3
    for api in ("chat", "responses"):
        assert request.to_wire(api) == request.replace(cache=None).to_wire(api)


async def test_a_paused_turn_says_so():
    done = await result_of(message(*block(0, SEARCH), stop="pause_turn"), api="messages")
    assert (done.paused, done.finish, (await searched("messages")).paused) == (True, "other", False)
    assert REQUEST.assistant(done).to_wire("messages")["messages"][-1]["content"] == [SEARCH]


async def test_a_compaction_is_whole_and_a_block_that_was_cut_is_left_out():
    summary = {"content": "So far.", "encrypted_content": "x"}
    compaction = block(
        0, {"type": "compaction", "content": None}, {"type": "compaction_delta", **summary}
    )
    cut = block(1, SEARCH, {"partial_json": '{"que'})
    done = await result_of(message(*compaction, *cut, stop="max_tokens"), api="messages")
    assert [part.data for part in done.parts] == [{"type": "compaction", **summary}]


async def test_the_rest_of_a_reply_is_stored_but_not_compared_or_shown(api):
    done = Completion.from_json((await searched(api)).to_json())
    assert done.usage.extra["cost"] == 0.25 and "cost" not in repr(done)
    assert done == done.replace(extra={"other": 1})
    expected = {
        "chat": {
            "system_fingerprint": "fp_1",
            "citations": ["mailto:ann@example.com"],
            "logprobs": {"content": LOGPROBS},
        },
        "messages": {},
        "responses": {"service_tier": "flex", "logprobs": LOGPROBS},
    }
    assert done.extra == expected[api]


async def test_map_text_leaves_nothing_that_could_repeat_the_text(api):
    async def blank(pieces):
        async for _ in pieces:
            yield "[text]"

    @svir.layer
    async def redact(request, inner):
        return (await inner.call(request)).map_text(blank)

    with dropped() as notes:
        events, done = await read(SEARCHES[api], api=api, layers=[redact])
    assert "ann@" not in f"{events} {done.to_json()}" and len(notes) == 1


@pytest.mark.parametrize(
    ("api", "body"),
    [
        (
            "chat",
            chat(
                delta(
                    tool_calls=[{"index": 0, "id": "c", "custom": {"name": "patch", "input": "a"}}]
                ),
                delta(tool_calls=[{"index": 0, "custom": {"input": '"b'}}]),
            ),
        ),
        (
            "responses",
            response(
                *item(
                    0,
                    {"type": "custom_tool_call", "call_id": "c", "name": "patch", "input": 'a"b'},
                    ("custom_tool_call_input", 'a"'),
                )
            ),
        ),
    ],
)
async def test_a_custom_tools_call_is_a_call_of_one_string(api, body):
    done = await result_of(body, api=api)
    assert (done.finish, done.calls[0].parse(dict)) == ("tool_calls", {"input": 'a"b'})
    assert '"input": "a\\"b"' in json.dumps(REQUEST.assistant(done).to_wire(api))


@pytest.mark.parametrize(
    ("details", "total", "output"),
    [({"reasoning_tokens": 90}, 103, 91), ({}, 103, 91), ({"reasoning_tokens": 1}, 13, 1)],
)
async def test_the_output_count_includes_reasoning(details, total, output):
    counts = {"prompt_tokens": 12, "completion_tokens": 1, "total_tokens": total}
    done = await result_of(chat({"usage": counts | {"completion_tokens_details": details}}))
    assert done.usage.output == output


async def test_a_model_that_never_closes_an_open_think_tag_has_answered():
    assert (await result_of(chat(delta(content="Noon.")), think="open")).parts == (Text("Noon."),)
    cut = await result_of(chat(delta(content="Hm"), finish="length"), think="open")
    assert (cut.text, cut.reasoning[0].text) == ("", "Hm")
