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


async def test_any_other_member_is_left_out_with_a_note_unless_it_is_allowed(api):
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


def part(**members):
    return [{"role": "user", "content": [members]}]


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


@pytest.mark.parametrize(("api", "name", "members"), REFUSED)
async def test_any_other_native_tool_or_part_gets_a_400_unless_it_is_allowed(api, name, members):
    status, said = await passed_on(api, body(api) | members)
    assert status == 400 and name in said
    assert name in json.dumps(await passed_on(api, body(api) | members, allow=[name]))


@pytest.mark.parametrize(
    ("url", "passes"),
    [
        ("https://example.com/a", True),
        ("file:///etc/passwd", False),
        ("gs://b/a", False),
        ("https://Generative%6Canguage.googleapis.com/v1beta/files/a", False),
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


async def test_a_stored_files_id_cannot_ride_beside_inline_data():
    file = {"file_data": "data:application/pdf;base64,JVBERi0=", "file_id": "theirs"}
    assert "theirs" not in json.dumps(
        await passed_on("chat", body("chat", part(type="file", file=file)))
    )


async def test_one_allowed_member_does_not_excuse_the_rest_of_a_part():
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
