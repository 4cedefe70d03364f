import json
import pickle

import pytest
from hypothesis import given
from hypothesis import strategies as st

import svir
from svir import (
    Completion,
    Document,
    Image,
    InvalidDataError,
    Message,
    Opaque,
    Part,
    Reasoning,
    Request,
    Schema,
    Text,
    TextFile,
    Tool,
    ToolCall,
    ToolResult,
)
from tests.support import ROOT, answer

VERSION_1 = (ROOT / "tests/fixtures/request-v1.json").read_text("utf-8").strip()

names = st.text("abc_-", min_size=1)
json_values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(-1e9, 1e9) | st.text(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(), inner, max_size=3),
    max_leaves=5,
)
objects = st.dictionaries(st.text(), json_values, max_size=3)
opaques = st.none() | st.builds(Opaque, api=names, provider=names, data=objects)
parts = st.one_of(
    st.builds(Text, st.text(), opaque=opaques),
    st.builds(Reasoning, st.text(), source=st.sampled_from(svir.ReasoningSource), opaque=opaques),
    st.builds(ToolCall, id=st.text(), name=names, arguments=st.text(), opaque=opaques),
    st.builds(ToolResult, call_id=st.text(), content=st.text(), is_error=st.booleans()),
    st.builds(Image.from_bytes, st.binary(), st.just("image/png")),
    st.builds(Image.from_path, st.text()),
    st.builds(TextFile.from_bytes, st.binary(), st.text()),
    st.builds(TextFile.from_path, st.text(), encoding=names),
    st.builds(Document.from_bytes, st.binary(), st.text()),
)
tools = st.builds(Tool, names, description=st.text(), schema=objects, strict=st.booleans())
roles = st.sampled_from(["user", "assistant", "tool"])
requests = st.builds(
    Request,
    names,
    system=st.none() | st.text(),
    messages=st.lists(
        st.builds(Message, role=roles, parts=st.lists(parts, max_size=3)), max_size=3
    ),
    tools=st.lists(tools, max_size=2),
    tool_choice=st.sampled_from([None, "auto", "none", "required"]) | tools,
    response_format=st.sampled_from([None, "json"]) | st.builds(Schema, objects, name=names),
    max_tokens=st.none() | st.integers(1),
    temperature=st.none() | st.floats(0, 2),
    stop=st.lists(st.text(), max_size=2),
    seed=st.none() | st.integers(),
    send_reasoning=st.booleans(),
    extra=objects,
)


@given(requests)
def test_any_request_survives_storage_unchanged(request):
    opened = Request.from_json(request.to_json())
    assert opened == request
    assert opened.to_json() == request.to_json()


def test_version_1_opens_whole_and_is_written_the_same():
    request = Request.from_json(VERSION_1)
    assert request.to_json() == VERSION_1
    assert request.messages[0].parts[4] == TextFile.from_bytes(b"hi", "a.txt")
    assert request.messages[1].parts[0].opaque.data == {"signature": "c2ln"}
    assert request.messages[2].parts == (
        ToolResult(call_id="c1", content="offline", is_error=True),
    )


@pytest.mark.parametrize(
    "saved",
    [
        "\ufeff" + VERSION_1,
        VERSION_1.encode("utf-8-sig"),
        VERSION_1.encode("utf-16"),
        json.dumps(json.loads(VERSION_1), indent=2).replace("\n", "\r\n") + "\r\n",
    ],
    ids=["bom", "bom-bytes", "utf-16", "crlf"],
)
def test_a_file_as_an_editor_saved_it_opens_the_same(saved):
    assert Request.from_json(saved) == Request.from_json(VERSION_1)


@pytest.mark.parametrize(
    "value",
    [
        answer(timing=svir.Timing(first_token=0, last_token=1.5), id="a", raw_finish="eos"),
        svir.Completed(answer()),
        svir.ToolCallDelta(index=0, arguments="{"),
        svir.Progress("search"),
        svir.Model(id="m", context_length=8),
        Tool("t"),
        Message.tool_result("c", "ok"),
    ],
)
def test_every_kind_of_value_survives_storage_and_pickling(value):
    assert type(value).from_json(value.to_json()) == value
    assert pickle.loads(pickle.dumps(value)) == value


def test_unset_fields_are_left_out_and_unknown_keys_ignored():
    assert Request("m").to_json() == '{"version":1,"model":"m"}'
    assert Request.from_json('{"model": "m", "later": 1}') == Request("m")
    assert Part.from_json('{"text": "a", "later": 1}') == Text("a")
    assert Completion.from_json('{"parts": [], "finish": "later"}').finish == "other"


@pytest.mark.parametrize(
    ("stored", "named"),
    [
        ('{"version": 3, "model": "m"}', "version 3"),
        ('{"model": "m", "messages": [{"role": "user", "parts": [{"audio": {}}]}]}', "audio"),
        ('{"model": "m", "max_tokens": "many"}', "max_tokens"),
        ("{}", "model"),
        ("[]", "object"),
        ('{"model": "m"', "Expecting"),
        ('{"model": "caf\xe9"}'.encode("cp1252"), "utf-8"),
        pytest.param("[" * 1_000_000, "nested", id="deep"),
    ],
)
def test_what_cannot_be_opened_is_refused_by_name(stored, named):
    with pytest.raises(InvalidDataError, match=named):
        Request.from_json(stored)


@pytest.mark.parametrize(
    "request_",
    [
        Request("m").user(Image.from_path("a.png")),
        Request("m").user(TextFile.from_path("a")),
        Request("m").user(Document.from_path("a")),
        Request("m", extra={"n": 9}),
    ],
)
def test_json_from_strangers_may_not_name_a_path_or_set_extra(request_):
    with pytest.raises(InvalidDataError, match="untrusted"):
        Request.from_json(request_.to_json(), trusted=False)


def test_headers_and_context_are_never_stored_pickled_compared_or_shown():
    request = Request("m", context={"tenant": "acme"}).with_headers(
        {"x-key": "hunter2"}, secret=True
    )
    assert request == Request("m")
    for shown in (request.to_json(), repr(request), str(pickle.dumps(request))):
        assert "hunter2" not in shown and "acme" not in shown
    assert "hunter2" not in repr(request.headers) + repr(dict(request.headers))


def test_null_is_unset_and_a_whole_number_may_have_a_point():
    stored = """{"version": 1.0, "model": "m", "max_tokens": 200.0, "system": null,
        "tools": [{"name": "t", "description": null, "schema": {"minimum": 1.0, "const": null}}]}"""
    tool = svir.Tool("t", schema={"minimum": 1.0, "const": None})
    expected = Request("m", max_tokens=200, tools=[tool])
    assert Request.from_json(stored).to_json() == expected.to_json()
    assert svir.Usage.from_json('{"input": 3.0, "output": 4}') == svir.Usage(input=3, output=4)


@pytest.mark.parametrize("stored", ["", '```json\n{"model": "m"}\n```', '{"model": "m",}'])
def test_text_that_is_not_json_is_refused_with_its_line(stored):
    with pytest.raises(svir.InvalidDataError, match=r"not JSON.*line 1"):
        Request.from_json(stored)
