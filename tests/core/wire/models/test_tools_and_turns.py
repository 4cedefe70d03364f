"""Tools, schemas, turns and parts reach each model in a form that it takes."""

import base64
import json
from dataclasses import dataclass

import pytest

import svir
from svir import Message, Request, Schema, Tool, ToolCall
from tests.support import ALL_CLIENTS, sent
from tests.support.cloud_rules import check_converse
from tests.support.vendor import (
    ANTHROPIC,
    DEEPSEEK,
    LOCAL,
    OPENAI,
    PORT,
    USER,
    VERTEX,
    adjusted,
    ask,
    at,
    from_caller,
)

TIDE = Tool("tide", schema=PORT)
CALL = Message(role="assistant", parts=[ToolCall(id="a", name="tide", arguments="{}")])
XLSX = "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet"


@pytest.mark.parametrize(
    ("api", "url", "path"),
    [
        ("messages", ANTHROPIC, "tools.0.input_schema"),
        ("chat", OPENAI, "tools.0.function.parameters"),
        ("converse", LOCAL, "toolConfig.tools.0.toolSpec.inputSchema.json"),
    ],
)
async def test_a_union_at_a_tools_root_becomes_one_object_with_every_field(api, url, path):
    number = {"type": "integer"}
    schema = {
        "oneOf": [{"$ref": "#/$defs/port"}, {"properties": {"port": number, "route": number}}],
        "allOf": [{"properties": {"day": number}, "required": ["day"]}],
        "$defs": {"port": PORT},
    }
    request = ask("anthropic.claude", tools=[Tool("tide", schema=schema)])
    merged = at((await sent(request, url, api=api)).json, path)
    assert merged.keys() == {"type", "properties", "required", "description", "$defs"}
    assert merged["required"] == ["day"] and "oneOf" in merged["description"]
    either = {"anyOf": [{"type": "string"}, number]}
    port = merged["properties"]["port"]
    assert sorted(port["anyOf"], key=str) == sorted(either["anyOf"], key=str)
    assert merged["properties"].keys() == {"day", "port", "route"}


@pytest.mark.parametrize("pattern", ["^(?!0).+$", r"^\p{L}+$"])
async def test_a_pattern_that_openai_cannot_compile_moves_to_the_description(pattern):
    schema = {"type": "object", "properties": {"port": {"pattern": pattern}}}
    body = (await sent(ask("m", tools=[Tool("t", schema=schema)]), OPENAI, api="responses")).json
    port = at(body, "tools.0.parameters.properties.port")
    assert port == {"description": f"It must match {pattern}"}


def test_every_array_in_a_functions_schema_has_items():
    def plan(ports: list, nested: list[list] | None, place: tuple[float, float]):
        """Plan a trip."""

    properties = Tool.from_function(plan).schema["properties"]
    assert properties["ports"]["items"] == properties["place"]["items"] == {}
    assert properties["nested"]["anyOf"][0]["items"] == {"type": "array", "items": {}}


async def test_strict_is_left_out_where_claude_cannot_enforce_it():
    free_form = Tool("free", schema={"type": "object", "additionalProperties": True}, strict=True)
    tools = [free_form, *(Tool(f"t{n}", schema=PORT, strict=True) for n in range(21))]
    with adjusted() as notes:
        body = (await sent(ask("claude-sonnet-4-6", tools=tools), api="messages")).json
    assert ["strict" in tool for tool in body["tools"]] == [False, *[True] * 20, False]
    assert notes == {"strict"}


async def test_nested_tuples_do_not_multiply_a_schemas_size():
    node = {"type": "string", "minLength": 1}
    for _ in range(20):
        node = {"type": "array", "prefixItems": [node]}
    schema = Schema({"type": "object", "properties": {"a": node}}, name="s")
    assert len((await sent(ask("m", response_format=schema), api="messages")).content) < 2000


@dataclass
class Tree:
    children: list["Tree"]


@pytest.mark.parametrize(
    ("api", "url", "request_", "path", "kept"),
    [
        ("chat", DEEPSEEK, ask("m"), "response_format", {"type": "json_object"}),
        ("gemini", LOCAL, ask("gemini-2.5-pro", tools=[TIDE]), "generationConfig", None),
        ("messages", LOCAL, from_caller("chat", "claude", user="ann"), "output_config", None),
    ],
)
async def test_a_schema_that_cannot_be_enforced_is_told_to_the_model(
    api, url, request_, path, kept
):
    http = await sent(request_.replace(response_format=Tree), url, api=api)
    assert http.json.get(path) == kept
    assert b"JSON Schema" in http.content and b"children" in http.content


@pytest.mark.parametrize(("api", "turns"), [("chat", "messages"), ("responses", "input")])
async def test_openais_json_mode_gets_the_word_that_it_demands(api, turns):
    body = (await sent(ask("m", response_format="json"), OPENAI, api=api)).json
    assert "JSON" in json.dumps(body[turns])
    said = Request("m", response_format="json").user("In json.")
    assert len((await sent(said, OPENAI, api=api)).json[turns]) == 1


async def test_a_model_that_cannot_be_forced_is_told_to_call_the_tool():
    request = ask("claude-opus-5-6", tools=[TIDE], tool_choice=TIDE)
    body = (await sent(request, api="messages")).json
    assert body["tool_choice"] == {"type": "auto"} and "the tool tide" in body["system"]
    with pytest.raises(svir.UnsupportedError, match="`tool_choice` names 'other'"):
        await sent(request.replace(tool_choice=Tool("other")), api="messages")


async def test_allowed_tools_are_the_only_ones_that_another_api_is_offered():
    tools = [{"type": "function", "name": name} for name in "abc"]
    choice = {"type": "allowed_tools", "mode": "required", "tools": tools[1:]}
    request = from_caller("responses", "m", tools=tools, tool_choice=choice)
    body = (await sent(request, api="messages")).json
    assert [tool["name"] for tool in body["tools"]] == ["b", "c"]
    assert body["tool_choice"] == {"type": "any"}


async def test_gemini_3_on_chat_gets_the_placeholder_signature_for_anothers_call():
    request = ask("gemini-3-flash").message(CALL).message(Message.tool_result("a", "Noon."))
    call = at((await sent(request, provider="gcp.gemini")).json, "messages.1.tool_calls.0")
    assert at(call, "extra_content.google.thought_signature") == "skip_thought_signature_validator"


async def test_converse_is_offered_no_tools_in_place_of_the_choice_none():
    request = ask("m", tools=[TIDE], tool_choice="none")
    assert "toolConfig" not in (await sent(request, api="converse")).json
    request = request.message(CALL).message(Message.tool_result("a", "Noon."))
    body = (await sent(request, api="converse")).json
    check_converse(body)
    assert "Do not call" in at(body, "toolConfig.tools.0.toolSpec.description")


@pytest.mark.parametrize(
    ("url", "model", "flag"),
    [(LOCAL, "gemini-3.1-pro", True), (LOCAL, "gemini-2.5-pro", None), (VERTEX, "gemini-4", True)],
)
async def test_geminis_own_tools_beside_functions_come_with_their_flag(url, model, flag):
    request = ask(model, tools=[TIDE, Tool.native("gemini", {"googleSearch": {}})])
    body = (await sent(request, url, api="gemini")).json
    assert at(body, "toolConfig.includeServerSideToolInvocations") is flag


@pytest.mark.parametrize("api", ALL_CLIENTS)
async def test_a_tool_reference_stays_one_for_claude_and_is_text_elsewhere(api):
    use = {"type": "tool_use", "id": "a", "name": "search", "input": {}}
    found = [{"type": "tool_reference", "tool_name": "ferry"}]
    result = {"type": "tool_result", "tool_use_id": "a", "content": found}
    turns = USER, {"role": "assistant", "content": [use]}, {"role": "user", "content": [result]}
    content = (await sent(from_caller("messages", "claude", *turns), api=api)).content
    assert b"ferry" in content and (b"tool_reference" in content) == (api == "messages")


def with_a_file(media_type, data=b"PK"):
    url = f"data:{media_type};base64,{base64.b64encode(data).decode()}"
    part = {"type": "file", "file": {"filename": "fares", "file_data": url}}
    return from_caller("chat", "anthropic.claude", {"role": "user", "content": [part]})


async def test_an_inline_file_goes_to_each_api_that_reads_its_type():
    body = (await sent(with_a_file(XLSX), api="converse")).json
    check_converse(body)
    assert at(body, "messages.0.content.1.document.format") == "xlsx"
    assert f"data:{XLSX}" in (await sent(with_a_file(XLSX), api="responses")).content.decode()
    assert b"Brest,12" in (await sent(with_a_file("text/csv", b"Brest,12"), api="messages")).content
    with pytest.raises(svir.UnsupportedError, match="'file'"):
        await sent(with_a_file(XLSX), api="messages")


async def test_a_pdfs_url_goes_in_each_apis_own_form():
    url = "https://example.com/a.pdf"
    part = {"type": "document", "source": {"type": "url", "url": url}}
    request = from_caller("messages", "m", {"role": "user", "content": [part]})
    assert at((await sent(request, api="responses")).json, "input.0.content.0.file_url") == url
    body = (await sent(request, api="gemini")).json
    assert at(body, "contents.0.parts.0.fileData.fileUri") == url


async def test_qwen_gets_one_system_turn_and_later_instructions_as_the_users():
    rules = [{"role": role, "content": "Read only."} for role in ("system", "developer")]
    request = from_caller("chat", "Qwen/Qwen3.5-9B", *rules, USER, rules[1])
    turns = (await sent(request)).json["messages"]
    assert [turn["role"] for turn in turns] == ["system", "user", "user"]
    assert json.dumps(turns).count("Read only.") == 3


async def test_deepseek_gets_reasoning_on_a_call_that_another_model_made():
    request = ask("deepseek-v4-pro").message(CALL).message(Message.tool_result("a", "Noon."))
    assert at((await sent(request, DEEPSEEK)).json, "messages.1.reasoning_content")


@pytest.mark.parametrize(
    ("request_", "last"),
    [
        (Request("m").user(""), "Begin."),
        (Request("m", system="Greet."), "Begin."),
        (ask("m").assistant("Noon.").user(" "), "Continue."),
        (ask("claude-sonnet-4-6").assistant("At"), "Continue."),
        (ask("claude-haiku-4-5").assistant("At"), "At"),
    ],
)
def test_a_messages_body_always_has_an_ending_that_the_model_takes(request_, last):
    assert request_.to_wire("messages")["messages"][-1]["content"][-1]["text"] == last


@pytest.mark.parametrize(
    ("ending", "model"),
    [("", "endpoints/47"), ("", "projects/p/locations/global/endpoints/47"), ("/endpoints", "47")],
)
async def test_vertex_reaches_a_tuned_model_of_its_own_project_only(ending, model):
    http = await sent(ask(model), VERTEX + ending, api="gemini")
    assert str(http.url) == f"{VERTEX}/endpoints/47:streamGenerateContent?alt=sse"
    with pytest.raises(svir.UnsupportedError, match="another project"):
        await sent(ask("projects/q/locations/global/endpoints/47"), VERTEX, api="gemini")
