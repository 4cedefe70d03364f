import asyncio
import json
from collections import Counter

from hypothesis import given
from hypothesis import strategies as st

from svir import Image, Message, Request, Tool, ToolCall, ToolResult
from tests.support import read
from tests.support.fuzz import one_round
from tests.support.replies import ALL_TOOL_TURNS, TOOL_TURNS


@given(st.sampled_from(sorted(ALL_TOOL_TURNS)), st.sampled_from([b"\n", b"\r", b"\r\n"]), st.data())
def test_any_split_of_a_replys_bytes_gives_the_same_events_and_completion(api, newline, data):
    body = ALL_TOOL_TURNS[api]
    if api != "converse":  # Its frames are binary.
        body = body.replace(b"\\u00e9", "é".encode()).replace(b"\n", newline)
    cuts = sorted(data.draw(st.lists(st.integers(0, len(body)))))
    pieces = [body[start:end] for start, end in zip([0, *cuts], [*cuts, None], strict=True)]
    events, done = asyncio.run(read(pieces, api=api))
    assert (events, done) == asyncio.run(read(ALL_TOOL_TURNS[api], api=api))
    assert (done.text, done.calls[0].parse(dict)) == ("Marée 🌊", {"port": "Brest"})


async def test_damaged_input_gives_only_svirs_errors():
    results = Counter([await one_round(seed) for seed in range(2000)])
    assert {
        "completion",
        "protocol",
        "truncated_stream",
        "invalid_data",
        "opened",
        "decoded",
    } <= set(results)


WORDS = st.text(min_size=1).filter(str.strip)
IMAGES = st.binary().map(lambda data: Image.from_bytes(b"GIF89a" + data, "image/gif"))


@st.composite
def conversations(draw):
    request = Request(
        "m",
        system=draw(st.none() | WORDS),
        tools=[Tool("tide", description=draw(st.text()))],
        max_tokens=draw(st.integers(1, 10**6)),
        effort=draw(st.sampled_from([None, "low"])),
    ).user(draw(WORDS), *draw(st.lists(IMAGES, max_size=2)))
    for number in range(draw(st.integers(0, 3))):
        arguments = json.dumps({"port": draw(st.text())}, ensure_ascii=False, separators=",:")
        call = ToolCall(id=f"c{number}", name="tide", arguments=arguments)
        request = request.message(Message(role="assistant", parts=[draw(WORDS), call]))
        request = request.tool_results([ToolResult(call_id=call.id, content=draw(st.text()))])
        request = request.message(
            draw(st.sampled_from([Message.user, Message.system]))(draw(WORDS))
        )
    return request


@given(conversations(), st.permutations(sorted(TOOL_TURNS)))
def test_a_conversation_is_the_same_after_passing_through_every_api_and_storage(request, apis):
    moved = request
    for api in apis:
        moved = Request.from_json(Request.from_wire(api, moved.to_wire(api)).to_json())
    assert moved == request
