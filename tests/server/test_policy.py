import json

import pytest

from svir import Client, Image, Request
from svir.server import http_client
from svir.testing import FakeService
from tests.support import dropped
from tests.support.bodies import BODIES, MARK, text
from tests.support.gateway import PATHS, body


async def passed_on(api, sent, **options):
    """The body that would go to an upstream of the same API, or the gateway's error."""
    service = FakeService("ok")
    async with http_client(Client(service), **options) as http:
        reply = await http.post(f"http://gateway.invalid{PATHS[api]}", json=sent)
    return service.requests[0].to_wire(api) if service.requests else (reply.status_code, reply.text)


async def test_what_is_harmless_goes_on_unchanged(api):
    with dropped() as notes:
        assert await passed_on(api, BODIES[api]) == BODIES[api]
    assert notes == []


async def test_any_other_field_is_left_out_with_a_note_unless_it_is_allowed(api):
    kind = "input_text" if api == "responses" else "text"
    turns = [
        {"role": "system", "content": [text("Be brief.", kind, risky=1)], "risky": 1},
        {"role": "user", "content": [text("Hi", kind, risky=1, **MARK)], "risky": 1},
    ]
    sent = body(api, turns, models=["x"], service_tier="priority")
    with dropped() as notes:
        written = json.dumps(await passed_on(api, sent))
    assert "cache_control" in written and not {"risky", "models", "service_tier"} & set(
        written.split('"')
    )
    assert notes == ["risky, models, service_tier"]
    assert (await passed_on(api, sent, allow=["service_tier"]))["service_tier"] == "priority"


def part(**fields):
    return [{"role": "user", "content": [fields]}]


MCP = {"type": "mcp", "server_label": "a"}
REFUSED = [
    ("chat", "file_id", {"messages": part(type="file", file={"file_id": "f"})}),
    ("chat", "input_audio", {"messages": part(type="input_audio", input_audio={"data": "AA"})}),
    ("chat", "openrouter:advisor", {"tools": [{"type": "openrouter:advisor"}]}),
    ("messages", "mcp_servers", {"mcp_servers": [{"url": "https://example.com"}]}),
    ("messages", "advisor_20260301", {"tools": [{"type": "advisor_20260301", "name": "advisor"}]}),
    (
        "messages",
        "file_id",
        {"messages": part(type="image", source={"type": "file", "file_id": "f"})},
    ),
    (
        "responses",
        "file_id",
        {"input": part(type="input_file", file_url="https://a.example", file_id="f")},
    ),
    ("responses", "file_search", {"tools": [{"type": "file_search", "vector_store_ids": ["v"]}]}),
    (
        "responses",
        "shell",
        {"tools": [{"type": "shell", "environment": {"type": "container_auto"}}]},
    ),
    ("responses", "mcp", {"tools": [{"type": "namespace", "name": "n", "tools": [MCP]}]}),
    (
        "responses",
        "mcp",
        {"input": [{"type": "additional_tools", "role": "developer", "tools": [MCP]}]},
    ),
    (
        "messages",
        "advisor",
        {"messages": part(type="tool_addition", tool={"definition": {"type": "advisor"}})},
    ),
    ("responses", "shell", {"tools": [{"type": "shell", "environment": {"container_id": "c"}}]}),
    ("responses", "mcp", {"input": [{"type": "tool_search_output", "tools": [MCP]}]}),
]


@pytest.mark.parametrize(("api", "name", "fields"), REFUSED)
async def test_any_other_native_tool_or_part_gets_a_400_unless_it_is_allowed(api, name, fields):
    status, said = await passed_on(api, body(api) | fields)
    assert status == 400 and name in said
    assert name in json.dumps(await passed_on(api, body(api) | fields, allow=[name]))


@pytest.mark.parametrize(
    ("url", "passes"),
    [
        ("https://example.com/a", True),
        ("file:///etc/passwd", False),
        ("gs://b/a", False),
        ("https://Generative%6Canguage.googleapis.com/v1beta/files/a", False),
        ("https://generativelanguage.mtls.googleapis.com/v1beta/files/a", False),
        pytest.param("https://example.com/a" + "\u0301\u0316" * 30_000, True, id="accents"),
        ("https://\uff47enerative\u00adlanguage\u3002googleapis.com/v1beta/files/a", False),
    ],
)
@pytest.mark.parametrize(
    ("api", "make"),
    [
        ("chat", lambda url: part(type="image_url", image_url={"url": url})),
        ("chat", lambda url: part(type="file", file={"file_data": url})),
        ("messages", lambda url: part(type="document", source={"type": "url", "url": url})),
        ("messages", lambda url: part(type="image", source={"type": "url", "url": url})),
        ("responses", lambda url: [{"type": "computer_call_output", "output": {"image_url": url}}]),
        ("responses", lambda url: part(type="input_image", image_url=url)),
        ("responses", lambda url: part(type="input_file", file_url=url)),
    ],
)
async def test_an_attachments_url_must_be_of_the_web(api, make, url, passes):
    assert isinstance(await passed_on(api, body(api, make(url))), dict) == passes


async def test_a_stored_files_id_cannot_pass_beside_inline_data():
    file = {"file_data": "data:application/pdf;base64,JVBERi0=", "file_id": "theirs"}
    assert "theirs" not in json.dumps(
        await passed_on("chat", body("chat", part(type="file", file=file)))
    )


async def test_one_allowed_field_does_not_excuse_the_rest_of_a_part():
    sent = body("responses", part(type="input_file", file_id="f", file_url="file:///etc/passwd"))
    assert (await passed_on("responses", sent, allow=["file_id"]))[0] == 400


async def test_only_googles_signature_passes_in_extra_content():
    signed = {"google": {"thought_signature": "s"}}
    turns = [{"role": "assistant", "content": "a", "extra_content": signed | {"risky": 1}}]
    with dropped() as notes:
        [turn] = (await passed_on("chat", body("chat", turns)))["messages"]
    assert (turn["extra_content"], notes) == (signed, ["extra_content"])


async def test_a_long_type_or_data_url_is_dealt_with_at_once():
    """Either would take hours if its pattern backtracked."""
    unknown = body("chat", part(type="_approval_" * 300_000 + "!"))
    assert (await passed_on("chat", unknown))[0] == 400
    image = Request("m").user(Image.from_url("data:" + "a" * 3_000_000))
    assert image.to_wire("messages")["messages"][0]["content"][0]["source"]["type"] == "url"


STORED = "stored-by-another-team"
INTRUDERS = [
    {"file_id": STORED},
    {"uuid": "1", "image_url": {"url": f"file:///{STORED}"}},
    {"image_url": f"file:///{STORED}"},
    {"input_audio": {"data": STORED}},
    {"tools": [{"type": "file_search", "vector_store_ids": [STORED]}]},
    {"new_feature": {"source": STORED}},
]
LINK = "https://example.com/a"
SEARCH = {"type": "web_search", "filters": {"allowed_domains": ["example.com"]}}
CHOICE = {"type": "allowed_tools", "mode": "auto", "tools": [{"type": "function", "name": "f"}]}
NATIVES = [
    ("chat", {"messages": part(type="document_url", document_url=LINK)}),
    ("chat", {"tool_choice": {"type": "allowed_tools", "allowed_tools": {"tools": [SEARCH]}}}),
    ("chat", {"web_search_options": {"user_location": {"approximate": {"city": "Oban"}}}}),
    ("chat", {"messages": [{"role": "assistant", "reasoning_details": [{"data": "signed"}]}]}),
    ("messages", {"messages": part(type="document", source={"type": "url", "url": LINK})}),
    ("messages", {"messages": part(type="tool_addition", tool={"definition": {"name": "f"}})}),
    ("messages", {"tools": [{"type": "bash_20250124", "name": "bash", **MARK}]}),
    ("responses", {"tools": [SEARCH], "tool_choice": CHOICE, "text": {"verbosity": "low"}}),
    ("responses", {"input": [{"type": "computer_call_output", "output": {"image_url": LINK}}]}),
    ("responses", {"input": [{"type": "reasoning", "summary": [text("hm", "summary_text")]}]}),
]


def objects_in(value):
    """Every object in a body, except in the caller's own data, on which no vendor acts."""
    if isinstance(value, list):
        for item in value:
            yield from objects_in(item)
    elif isinstance(value, dict):
        yield value
        for name, item in value.items():
            is_arguments = name in ("input", "args", "response") and isinstance(item, dict)
            if not (is_arguments or name in ("parameters", "input_schema")):
                yield from objects_in(item)


@pytest.mark.parametrize(("api", "fields"), [*BODIES.items(), *NATIVES])
async def test_nothing_unknown_passes_at_any_depth(api, fields):
    sent = json.loads(json.dumps(body(api) | fields))
    assert isinstance(await passed_on(api, sent), dict)
    answered = []

    class Upstream:
        async def call(self, request):
            answered.append(request)
            return await FakeService("ok").call(request)

    async with http_client(Client(Upstream())) as http:
        for target in list(objects_in(sent)):
            original = dict(target)
            for intruder in INTRUDERS:
                target |= intruder
                reply = await http.post(f"http://gateway.invalid{PATHS[api]}", json=sent)
                assert reply.status_code in (200, 400)
                target.clear()
                target |= original
    assert answered and not any(STORED in request.to_json() for request in answered)


@pytest.mark.parametrize(("api", "fields"), NATIVES)
async def test_known_native_tools_and_parts_lose_nothing(api, fields):
    with dropped() as notes:
        sent = await passed_on(api, body(api) | fields)
    assert sent == Request.from_wire(api, body(api) | fields).to_wire(api)
    assert notes == []


async def test_an_unknown_field_within_a_known_one_is_named_by_its_path():
    sent = body("responses", reasoning={"summary": "auto", "risky": 1}, tools=[SEARCH | {"a": 1}])
    with dropped() as notes:
        passed = await passed_on("responses", sent)
    assert (passed["reasoning"], passed["tools"]) == ({"summary": "auto"}, [SEARCH])
    assert notes == ["a, reasoning.risky"]
    passed = await passed_on("responses", sent, allow=["reasoning.risky"])
    assert passed["reasoning"] == sent["reasoning"]


@pytest.mark.parametrize("intruder", INTRUDERS[:3])
async def test_an_allowed_type_does_not_excuse_another_types_fields(intruder):
    sent = body("chat", part(type="input_audio", input_audio={"data": "AA"}, **intruder))
    assert (await passed_on("chat", sent, allow=["input_audio"]))[0] == 400


async def test_audio_cannot_pass_as_an_image():
    sent = body("chat", part(type="image_url", image_url={"url": "data:audio/wav;base64,AAAA"}))
    assert (await passed_on("chat", sent))[0] == 400
    assert isinstance(await passed_on("chat", sent, allow=["input_audio"]), dict)


async def test_a_developer_turn_after_additional_tools_is_the_system_prompt():
    tools = {"type": "additional_tools", "tools": [{"type": "function", "name": "f"}]}
    turns = [tools, {"role": "developer", "content": "Read only."}, *part(**text("Hi"))]
    service = FakeService("ok")
    async with http_client(Client(service)) as http:
        await http.post("http://gateway.invalid/v1/responses", json=body("responses", turns))
    assert service.requests[0].system == "Read only."


def contents(*parts, role="user"):
    return {"contents": [{"role": role, "parts": list(parts)}]}


async def passed_on_from_gemini(fields, **options):
    service, sent = FakeService("ok"), contents({"text": "Hi"}) | fields
    async with http_client(Client(service), **options) as http:
        reply = await http.post("http://gateway.invalid/v1beta/models/m:generateContent", json=sent)
    return service.requests[0].to_wire("gemini") if service.requests else reply.status_code


async def test_a_gemini_callers_search_and_settings_pass_and_safety_settings_do_not():
    config = {"topK": 4, "thinkingConfig": {"thinkingBudget": 512, "includeThoughts": True}}
    safety = [{"category": "HARM_CATEGORY_HARASSMENT", "threshold": "OFF"}]
    sent = {"tools": [{"google_search": {}}], "generation_config": config, "safetySettings": safety}
    with dropped() as notes:
        passed = await passed_on_from_gemini(sent)
    assert (passed["tools"], passed["generationConfig"]) == ([{"googleSearch": {}}], config)
    assert "safetySettings" not in passed and notes == ["safetySettings"]
    assert (await passed_on_from_gemini(sent, allow=["safetySettings"]))["safetySettings"] == safety


GOOGLES_FILE = f"https://generativelanguage.googleapis.com/v1beta/files/{STORED}"


@pytest.mark.parametrize(
    ("fields", "allow"),
    [
        ({"cachedContent": "cachedContents/a"}, None),
        ({"tools": [{"googleSearch": {}, "codeExecution": {}}]}, "codeExecution"),
        ({"tools": [{"file_search": {"file_search_store_names": ["a"]}}]}, "fileSearch"),
        ({"tools": [{"type": "web_search"}]}, None),
        (contents({"executableCode": {"code": "1"}}, role="model"), "codeExecution"),
        (contents({"inlineData": {"mimeType": "audio/wav", "data": "AAAA"}}), "inlineData"),
        (contents({"fileData": {"mimeType": "video/mp4", "fileUri": LINK}}), "fileData"),
        (contents({"fileData": {"mimeType": "image/png", "fileUri": GOOGLES_FILE}}), None),
        (contents({"file_data": {"file_uri": GOOGLES_FILE}}), None),
        (contents({"fileData": {"fileUri": "gs://bucket/a"}}), None),
        (contents({"toolCall": {"id": "a"}, "fileData": {"fileUri": "files/a"}}), None),
    ],
)
async def test_a_gemini_callers_other_tools_and_stored_files_get_a_400(fields, allow):
    assert await passed_on_from_gemini(fields) == 400
    passed = await passed_on_from_gemini(fields, allow=[allow or "fileData"])
    assert isinstance(passed, dict) if allow else passed == 400


async def test_a_stored_file_cannot_pass_beside_a_gemini_callers_text_or_result():
    stored = {"fileData": {"fileUri": GOOGLES_FILE}}
    result = {"functionResponse": {"name": "f", "response": {}, "parts": [stored]}}
    assert STORED not in json.dumps(await passed_on_from_gemini(contents({"text": "a"} | stored)))
    assert await passed_on_from_gemini(contents(result)) == 400
    linked = contents({"fileData": {"mimeType": "application/pdf", "fileUri": LINK}})
    assert (await passed_on_from_gemini(linked))["contents"] == linked["contents"]


async def test_too_many_tools_get_a_400_that_names_the_limit():
    status, said = await passed_on("messages", body("messages", tools=[{"name": "f"}] * 10_001))
    assert status == 400 and "10,000 tools" in said
