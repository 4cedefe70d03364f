import copy
import json
from itertools import permutations
from types import MappingProxyType

import pytest
from openai.types.chat import ChatCompletionMessage

import svir
from svir import Message, Native, Reasoning, Request, TextFile, ToolCall, ToolResult
from tests.support import REQUEST, dropped, read, sent
from tests.support.bodies import BODIES, MARK, text
from tests.support.replies import SEARCHES, TOOL_TURNS
from tests.support.sdk_types import as_the_sdk_knows_it

HI = [{"role": "user", "content": "Hi"}]


def body(api, turns=HI, **members):
    return {"model": "m", "input" if api == "responses" else "messages": turns, **members}


@pytest.mark.parametrize(
    "form",
    [dict, MappingProxyType, json.dumps, lambda b: json.dumps(b, indent=1).encode("utf-8-sig")],
)
def test_a_body_comes_back_exactly_through_storage(form, api):
    before = copy.deepcopy(BODIES[api])
    with dropped() as notes:
        request = Request.from_json(Request.from_wire(api, form(BODIES[api])).to_json())
        assert request.to_wire(api) == before == BODIES[api]
    assert notes == [] and request.system.startswith("Be brief.") and request.max_tokens == 2000


def test_a_plain_body_is_a_plain_request(api):
    assert Request.from_wire(api, body(api, stream=True, user=None)) == Request("m").user("Hi")


def test_the_sdks_own_objects_may_be_in_the_list():
    turns = [*HI, ChatCompletionMessage(role="assistant", content="Hello.", refusal=None)]
    assert Request.from_wire("chat", body("chat", turns)) == Request("m").user("Hi").assistant(
        "Hello."
    )


@pytest.mark.parametrize(("source", "api"), list(permutations(BODIES, 2)))
def test_another_api_gets_all_that_it_can_take_and_one_note(source, api):
    with dropped() as notes:
        moved = Request.from_wire(source, BODIES[source]).to_wire(api) | {"stream": True}
    assert as_the_sdk_knows_it(api, moved) == moved
    [note], written = notes, json.dumps(moved)
    assert "top_k" in note and "citations" in note and "SIGNED" not in written
    places = [written.index(each) for each in ("Be brief.", "Tide?", "Looking.", "Noon.", "French")]
    assert places == sorted(places) and '"low"' in written


@pytest.mark.parametrize(("limit", "budget"), [(2000, 1500), (1200, 1199), (500, None)])
def test_a_layers_limit_is_the_limit_and_a_thinking_budget_fits_it(limit, budget):
    request = Request.from_wire("messages", BODIES["messages"]).replace(max_tokens=limit)
    assert request.to_wire("messages").get("thinking", {}).get("budget_tokens") == budget


def test_no_other_spelling_of_a_limit_rides_along(api):
    names = "max_tokens", "max_completion_tokens", "max_output_tokens", "n_predict"
    request = Request.from_wire(api, body(api, **dict.fromkeys(names, 9999)))
    assert "9999" not in json.dumps(request.replace(max_tokens=5).to_wire(api))


def test_a_rewritten_system_prompt_keeps_its_mark_and_none_of_the_old_text():
    request = Request.from_wire("messages", BODIES["messages"]).replace(system="New.")
    assert request.to_wire("messages")["system"] == [text("New.", **MARK)]
    assert "brief" not in request.to_json()


@pytest.mark.parametrize(
    ("api", "members", "named"),
    [
        ("chat", {"n": 2}, "`n`"),
        ("chat", {"modalities": ["text", "audio"]}, "modalities"),
        ("chat", {"functions": [{"name": "f"}]}, "functions"),
        ("responses", {"previous_response_id": "r"}, "previous_response_id"),
        ("responses", {"conversation": {"id": "c"}}, "conversation"),
        ("responses", {"background": True}, "background"),
        ("responses", {"input": [{"type": "item_reference", "id": "i"}]}, "item_reference"),
        ("responses", {"input": [{"id": "i"}]}, "item_reference"),
    ],
)
def test_what_cannot_be_served_is_refused_by_name(api, members, named):
    with pytest.raises(svir.UnsupportedError, match=named):
        Request.from_wire(api, body(api) | members)


def user(*parts):
    return [*HI, {"role": "user", "content": list(parts)}]


@pytest.mark.parametrize(
    ("api", "members", "path"),
    [
        ("chat", {"model": " "}, "model"),
        ("chat", {"max_tokens": True}, "max_tokens"),
        ("chat", {"max_tokens": 10**400}, "max_tokens|JSON"),
        ("chat", {"temperature": "hot"}, "temperature"),
        ("chat", {"messages": None}, "messages"),
        ("chat", {"messages": [*HI, {"role": "king"}]}, r"messages\[1\]\.role"),
        ("chat", {"tools": [{"function": {}}]}, r"tools\[0\]\.function\.name"),
        (
            "chat",
            {"messages": user({"type": "image_url", "image_url": "data:image/png;base64,#"})},
            r"messages\[1\]\.content\[0\]\.image_url\.url",
        ),
        ("messages", {"messages": user(text(7))}, r"messages\[1\]\.content\[0\]\.text"),
        ("messages", {"tool_choice": {"type": "maybe"}}, r"tool_choice\.type"),
        ("responses", {"input": [{"type": "function_call"}]}, r"input\[0\]\.call_id"),
        ("responses", {"text": {"format": {"type": "json_schema"}}}, r"text\.format\.schema"),
    ],
)
def test_what_is_malformed_is_named_by_its_path(api, members, path):
    with pytest.raises(svir.InvalidDataError, match=path):
        Request.from_wire(api, body(api) | members)


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: b"[" * 10**6, "nested"),
        (lambda: body("chat", metadata=json.loads("[" * 200 + "]" * 200)), "nested"),
        (lambda: b" " * (2**26 + 1), "64 MiB"),
        (lambda: body("chat", HI * 100_001), "100,000"),
        (lambda: b"\xff", "not JSON"),
        (lambda: "[]", "object"),
    ],
)
def test_a_body_past_a_limit_is_refused(make, cause):
    with pytest.raises(svir.InvalidDataError, match=cause):
        Request.from_wire("chat", make())


async def test_a_body_never_yields_a_path_or_extra(tmp_path):
    (secret := tmp_path / "secret").write_text("hunter2")
    image = {"type": "image_url", "image_url": {"url": secret.as_uri()}, "path": str(secret)}
    request = Request.from_wire("chat", body("chat", user(image), extra={"model": "other"}))
    assert request.extra == {} and isinstance(request.messages[1].parts[0], Native)
    assert b"hunter2" not in (await sent(request)).content


def test_two_namespaces_may_have_a_tool_of_one_name():
    tool = {"type": "function", "name": "read", "parameters": {"type": "object"}, "strict": False}
    tools = [{"type": "namespace", "name": n, "description": "", "tools": [tool]} for n in "ab"]
    call = {"type": "function_call", "call_id": "c", "name": "read", "namespace": "b"}
    sent_body = body("responses", [call | {"arguments": "{}"}], tools=tools)
    request = Request.from_wire("responses", sent_body)
    assert [t.name for t in request.tools] == ["read", request.messages[0].parts[0].name]
    assert sent_body.items() <= request.to_wire("responses").items()


def redact(words):
    return words.replace("ann@example.com", "[email]")


async def test_rewrite_text_reaches_every_text(api, tmp_path):
    (file := tmp_path / "a.txt").write_text("ann@example.com\r\n", encoding="utf-16")
    attached = TextFile.from_path(file, encoding="utf-16")
    _, searched = await read(SEARCHES[api], api=api)
    calls = [
        ToolCall(id="a", name="f", arguments='{"to": [{"id": "ann\\u0040example.com"}], "n": 1}'),
        ToolCall(id="b", name="f", arguments='{"cut": "ann@example.com'),
    ]
    thought = Reasoning("ann@example.com", source="reasoning_content")
    results = [
        ToolResult(call_id=c, content="ann@example.com", attachments=[attached]) for c in "ab"
    ]
    request = (
        Request("m", system="ann@example.com", send_reasoning=True, context={"team": 1})
        .user("ann@example.com", attached)
        .assistant(searched)
        .message(Message.system("ann@example.com"))
        .message(Message(role="assistant", parts=[thought, *calls]))
        .tool_results(results)
    )
    rewritten = request.rewrite_text(redact)
    assert "ann" not in (rewritten.to_json() + json.dumps(rewritten.to_wire(api))).replace(
        "annot", ""
    )
    assert rewritten.messages[3].parts[1].parse(dict) == {"to": [{"id": "[email]"}], "n": 1}
    assert rewritten.context == {"team": 1}


@pytest.mark.parametrize("source", TOOL_TURNS)
async def test_signed_reasoning_is_exempt_and_never_goes_without_its_signature(source, api):
    _, done = await read(TOOL_TURNS[source], api=source)
    request = REQUEST.replace(send_reasoning=True).assistant(done).rewrite_text(str.upper)
    assert request.messages[1].parts[0] == done.parts[0]
    assert b'"hm"' not in (await sent(request, api=api, provider="other")).content


def test_rewrite_text_wants_text_back():
    with pytest.raises(svir.ConfigError, match="must return a str"):
        REQUEST.rewrite_text(len)
