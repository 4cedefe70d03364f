"""Gemini bodies through `from_wire` and `to_wire`."""

import json
from base64 import b64encode, urlsafe_b64encode

import pytest
from hypothesis import given
from hypothesis import strategies as st

import svir
from svir import Document, Image, Native, Reasoning, Request, Text, TextFile, Tool, ToolCall

HI = {"role": "user", "parts": [{"text": "Hi"}]}
BYTES = bytes(range(248, 256)) * 3 + b"\xfb"  # Its base64 differs in the two alphabets.
STANDARD, URL_SAFE = b64encode(BYTES).decode(), urlsafe_b64encode(BYTES).decode()


def read(*contents, **fields):
    return Request.from_wire("gemini", {"model": "m", "contents": contents or [HI], **fields})


def model(*parts):
    return {"role": "model", "parts": parts}


def user(*parts):
    return {"role": "user", "parts": parts}


def call(name="tide", id=None, **args):
    return {"functionCall": {"id": id, "name": name, "args": args}}


def result(response, name="tide", id=None, **fields):
    return {"functionResponse": {"id": id, "name": name, "response": response, **fields}}


def test_a_body_comes_back_as_it_was_read():
    schema = {"type": "object", "properties": {"port_name": {"type": "string"}}}
    named = {"id": "a1", "name": "tide"}
    body = {
        "model": "gemini-3.8-flash",
        "systemInstruction": {"parts": [{"text": "Be brief."}]},
        "contents": [
            user({"text": "Tide?"}, {"inlineData": {"mimeType": "image/png", "data": STANDARD}}),
            model(
                {"text": "Looking."},
                {"text": "", "thoughtSignature": STANDARD},
                {
                    "functionCall": named | {"args": {"port_name": "Brest"}},
                    "thoughtSignature": "QQ==",
                },
            ),
            user({"functionResponse": named | {"response": {"output": "Noon."}}}),
        ],
        "tools": [
            {"functionDeclarations": [{"name": "tide", "parametersJsonSchema": schema}]},
        ],
        "toolConfig": {"functionCallingConfig": {"mode": "ANY", "allowedFunctionNames": ["tide"]}},
        "generationConfig": {"maxOutputTokens": 500, "stopSequences": ["END"], "seed": 7},
    }
    assert Request.from_wire("gemini", body).to_wire("gemini") == json.loads(json.dumps(body))


def test_either_spelling_is_read_and_the_callers_own_keys_are_left_alone():
    snake = Request.from_wire(
        "gemini",
        {
            "model": "models/m",
            "system_instruction": {"role": "user", "parts": {"text": "Be brief."}},
            "contents": [
                {"parts": {"inline_data": {"mime_type": "image/png", "data": URL_SAFE}}},
                model({"function_call": {"name": "tide", "args": {"port_name": "Brest"}}}),
                {"parts": [{"function_response": {"name": "tide", "response": {"high_tide": 1}}}]},
            ],
            "tools": {"function_declarations": {"name": "tide"}},
            "tool_config": {"functionCallingConfig": {"mode": "any"}},
            "generation_config": {
                "max_output_tokens": 9,
                "topP": 0.5,
                "thinking_config": {"thinking_level": "high"},
            },
        },
    )
    assert (snake.model, snake.system, snake.tool_choice) == ("m", "Be brief.", "required")
    assert (snake.max_tokens, snake.top_p, snake.effort, snake.opaque) == (9, 0.5, "high", None)
    [image], [called], [answered] = (each.parts for each in snake.messages)
    assert image == Image.from_bytes(BYTES, "image/png")
    assert (called.arguments, answered.content) == ('{"port_name":"Brest"}', '{"high_tide":1}')


@pytest.mark.parametrize(
    ("dialect", "expected"),
    [
        ({"type": "STRING", "nullable": True}, {"type": ["string", "null"]}),
        ({"type": "STRING", "nullable": False, "format": "enum"}, {"type": "string"}),
        (
            {"type": "INTEGER", "enum": ["1", "2"], "nullable": True},
            {"type": ["integer", "null"], "enum": [1, 2, None]},
        ),
        (
            {"type": "ARRAY", "min_items": "1", "maxItems": "3", "items": {"type": "NUMBER"}},
            {"type": "array", "minItems": 1, "maxItems": 3, "items": {"type": "number"}},
        ),
        (
            {"type": "TYPE_UNSPECIFIED", "any_of": [{"type": "BOOLEAN"}], "nullable": True},
            {"anyOf": [{"type": "boolean"}, {"type": "null"}]},
        ),
        (
            {"ref": "#/defs/my_port", "defs": {"my_port": {"type": "STRING", "example": "Cork"}}},
            {
                "$ref": "#/$defs/my_port",
                "$defs": {"my_port": {"type": "string", "examples": ["Cork"]}},
            },
        ),
        (
            {"properties": {"any_of": {"default": {"type": "A_b"}}, "nullable": {"type": "NULL"}}},
            {"properties": {"any_of": {"default": {"type": "A_b"}}, "nullable": {"type": "null"}}},
        ),
    ],
)
def test_googles_dialect_becomes_json_schema(dialect, expected):
    request = read(
        tools=[{"functionDeclarations": [{"name": "tide", "parameters": dialect}]}],
        generationConfig={"responseMimeType": "application/json", "responseSchema": dialect},
    )
    assert request.tools[0].schema == request.response_format.schema == expected


@pytest.mark.parametrize("schema", [None, {"type": "array", "items": {"title": "a_b", "a_b": 1}}])
def test_each_way_of_asking_for_json_gives_the_same_request(schema):
    older = {"response_mime_type": "application/json", "response_json_schema": schema}
    newer = {"response_format": {"text": {"mime_type": "APPLICATION_JSON", "schema": schema}}}
    request = read(generationConfig=older)
    assert request == read(generationConfig=newer)
    assert request.response_format.schema == schema if schema else request.response_format == "json"


def test_property_ordering_becomes_the_order_of_the_properties():
    dialect = {"properties": {"a": {}, "b": {}, "c": {}}, "property_ordering": ["c", "gone", "a"]}
    schema = read(generationConfig={"responseSchema": dialect}).response_format.schema
    assert (list(schema), list(schema["properties"])) == (["properties"], ["c", "a", "b"])


def test_neighbouring_model_contents_are_one_turn_with_their_pieces_joined():
    pieces = [
        {"text": "h", "thought": True},
        {"text": "m", "thought": True},
        {"text": "", "thought": True, "thoughtSignature": URL_SAFE},
        {"text": "No"},
        {"text": " "},
        {"text": "on."},
        {"text": ""},
    ]
    _, turn = read(HI, *map(model, pieces)).messages
    thought, text = turn.parts
    assert (type(thought), thought.text, text) == (Reasoning, "hm", Text("No on."))
    assert thought.opaque.data == {"thought_signature": STANDARD}


def test_results_pair_with_calls_by_name_and_order_and_the_ids_never_change():
    contents = [
        HI,
        model(call(port="Brest"), call("wind"), call(port="Brest")),
        user(result({}, "wind"), result({}), result({}, id="made-up-by-the-caller")),
        model(call(port="Brest")),
        user(result({})),
    ]
    _, *turns = read(*contents).messages
    first, wind, second, third = (p.id for m in turns for p in m.parts if type(p) is ToolCall)
    answered = [part.call_id for each in turns if each.role == "tool" for part in each.parts]
    assert answered == [wind, first, second, third] and len(set(answered)) == 4
    assert read(*contents[:3]).messages[1:] == tuple(turns[:2])


def test_a_result_does_not_answer_a_call_that_an_earlier_turn_left_open():
    *_, turn, results = read(HI, model(call(n=1)), HI, model(call(n=2)), user(result({}))).messages
    assert results.parts[0].call_id == turn.parts[0].id


@pytest.mark.parametrize(
    ("response", "content", "is_error"),
    [
        ({"output": "Noon."}, "Noon.", False),
        ({"error": "No port."}, "No port.", True),
        ({"result": "Noon."}, '{"result":"Noon."}', False),
        ({"output": [12]}, '{"output":[12]}', False),
        ({"output": "Noon.", "error": None}, '{"output":"Noon.","error":null}', False),
        ({"error": {"code": 4}}, '{"error":{"code":4}}', True),
    ],
)
def test_a_response_is_text_or_json_and_goes_back_as_it_came(response, content, is_error):
    request = read(HI, model(call()), user(result(response)))
    [found] = request.messages[2].parts
    assert (found.content, found.is_error) == (content, is_error)
    [part] = request.to_wire("gemini")["contents"][2]["parts"]
    assert part["functionResponse"]["response"] == response


def test_inline_images_pdfs_and_text_are_attachments_in_a_turn_and_in_a_result():
    types = "image/png", "application/pdf", "text/csv", "audio/wav"
    parts = [{"inlineData": {"mimeType": each, "data": "YSxi"}} for each in types]
    parts.append({"fileData": {"mimeType": "image/png", "fileUri": "https://example.com/a"}})
    said, _, answered = read(user(*parts), model(call()), user(result({}, parts=parts))).messages
    assert [type(each) for each in said.parts] == [Image, Document, TextFile, Native, Image]
    assert [each.data for each in said.parts[:3]] == [b"a,b"] * 3
    assert answered.parts[0].attachments == said.parts


@pytest.mark.parametrize(
    "signature",
    ["skip_thought_signature_validator", "c2tpcF90aG91Z2h0X3NpZ25hdHVyZV92YWxpZGF0b3I="],
)
def test_googles_placeholder_is_not_a_signature(signature):
    assert (
        read(HI, model(call() | {"thoughtSignature": signature})).messages[1].parts[0].opaque
        is None
    )


def test_one_object_may_hold_several_tools_and_several_functions_may_be_allowed():
    declared = [{"name": name} for name in ("tide", "wind", "rain")]
    config = {"mode": "ANY", "allowed_function_names": ["rain", "tide"]}
    request = read(
        tools=[{"functionDeclarations": declared, "google_search": {}}],
        toolConfig={"functionCallingConfig": config},
    )
    assert request.tools == (
        Tool("tide"),
        Tool("rain"),
        Tool.native("gemini", {"googleSearch": {}}),
    )
    assert request.tool_choice == "required"


@pytest.mark.parametrize(
    ("fields", "kind", "named"),
    [
        ({"cached_content": "cachedContents/1"}, svir.UnsupportedError, "cachedContent"),
        ({"generationConfig": {"candidateCount": 2}}, svir.UnsupportedError, "candidateCount"),
        ({"generationConfig": {"responseModalities": ["IMAGE"]}}, svir.UnsupportedError, "Modal"),
        ({"generationConfig": {"maxOutputTokens": 0}}, svir.InvalidDataError, "maxOutputTokens"),
        ({"generationConfig": {"topP": -1}}, svir.InvalidDataError, "generationConfig.topP"),
        ({"generationConfig": {"topP": 0.1, "top_p": 1}}, svir.InvalidDataError, "topP"),
        ({"contents": None}, svir.InvalidDataError, "contents"),
        ({"contents": [{"role": "robot", "parts": []}]}, svir.InvalidDataError, r"\[0\]\.role"),
        ({"contents": [user({})]}, svir.InvalidDataError, r"parts\[0\]"),
        ({"contents": [user(call())]}, svir.InvalidDataError, "functionCall"),
        ({"contents": [model(result({}))]}, svir.InvalidDataError, "functionResponse"),
    ],
)
def test_a_fault_is_named_by_its_field(fields, kind, named):
    with pytest.raises(kind, match=named):
        Request.from_wire("gemini", {"model": "m", "contents": [HI]} | fields)


FIELDS = """
    contents parts role text thought thoughtSignature functionCall function_response name id args
    response inlineData fileData fileUri mimeType data tools functionDeclarations parameters type
    properties items enum nullable any_of ref propertyOrdering generationConfig responseSchema
    thinkingConfig toolConfig functionCallingConfig mode allowedFunctionNames systemInstruction
"""
NAMES = st.sampled_from(FIELDS.split())
LEAVES = st.sampled_from(
    [None, True, -1, 1.5, "", "model", "image/png", "text/plain", "QQ==", "ANY"]
)
VALUES = st.recursive(
    LEAVES, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(NAMES, inner, max_size=4)
)
OBJECTS = st.dictionaries(NAMES, VALUES, max_size=3)


@given(OBJECTS, OBJECTS, OBJECTS, st.sampled_from([user, model]))
def test_any_body_is_read_or_refused_with_one_of_svirs_errors(fields, part, schema, turn):
    tools = [{"functionDeclarations": [{"name": "tide", "parameters": schema}]}]
    for each in (fields, {"contents": [turn(part)]}, {"tools": tools}):
        try:
            request = Request.from_wire("gemini", {"model": "m", "contents": [HI]} | each)
        except (svir.InvalidDataError, svir.UnsupportedError):
            continue
        assert Request.from_json(request.to_json(), trusted=True) == request


def test_converse_has_a_body_too_but_is_not_read():
    body = Request("m", max_tokens=9).user("Hi").to_wire("converse")
    assert body["messages"] == [{"role": "user", "content": [{"text": "Hi"}]}]
    assert body["inferenceConfig"] == {"maxTokens": 9}
    with pytest.raises(svir.ConfigError, match="'responses' or 'gemini'"):
        Request.from_wire("converse", body)
