import json
import pickle

import pytest

import svir
from svir import (
    Citation,
    Image,
    InvalidDataError,
    Message,
    Native,
    Opaque,
    Request,
    Text,
    Tool,
    ToolResult,
)
from tests.support import REQUEST, ROOT
from tests.support.bodies import BODIES

PASSTHROUGH = Opaque(api="chat", provider="openai", data={"members": {"name": "ann"}})
GIF = Image.from_bytes(b"GIF89a", "image/gif")


def result(*attachments):
    return REQUEST.tool_results([ToolResult(call_id="c", content="", attachments=attachments)])


SAFE = [
    REQUEST.replace(cache="1h"),
    REQUEST.message(Message.system("In French.")),
    REQUEST.user(Text("Noon.", citations=[Citation(url="https://example.com")])),
    result(GIF),
]
UNSAFE = [
    REQUEST.user(Native("chat", {"type": "file"}, provider="openai")),
    result(Native("chat", {"type": "file"})),
    result(Image.from_path("/etc/passwd")),
    REQUEST.replace(tools=[Tool.native("chat", {"type": "search"})]),
    REQUEST.replace(tool_choice=Tool.native("chat", {"type": "search"})),
    REQUEST.replace(opaque=PASSTHROUGH),
    REQUEST.message(Message(role="user", parts=[], opaque=PASSTHROUGH)),
    REQUEST.user(Text("Hi", opaque=PASSTHROUGH)),
    REQUEST.user(Image(url="https://example.com", opaque=PASSTHROUGH)),
]


@pytest.mark.parametrize("request_", SAFE + UNSAFE)
def test_anything_new_says_version_2_and_opens_whole(request_):
    assert json.loads(request_.to_json())["version"] == 2
    assert Request.from_json(request_.to_json()) == pickle.loads(pickle.dumps(request_)) == request_
    if request_ in SAFE:
        assert Request.from_json(request_.to_json(), trusted=False) == request_
    else:
        with pytest.raises(InvalidDataError, match="untrusted"):
            Request.from_json(request_.to_json(), trusted=False)


def test_the_version_2_fixture_opens_and_is_written_alike():
    stored = (ROOT / "tests/fixtures/request-v2.json").read_text("utf-8").strip()
    request = Request.from_json(stored)
    assert request.to_json() == stored and request.cache == "1h"
    assert request.replace(tools=request.tools[:1]).to_wire("messages") == BODIES["messages"]


@pytest.mark.parametrize(
    ("kind", "text"),
    [(Tool, '{"name": "f", "inputSchema": {}}'), (Request, '{"model": "m", "input": "Hi"}')],
)
def test_a_wire_apis_json_is_not_taken_for_the_stored_form(kind, text):
    with pytest.raises(InvalidDataError, match="from_wire"):
        kind.from_json(text)


@pytest.mark.parametrize(
    "make",
    [
        lambda: Request("m", cache="for ever"),
        lambda: Request("m", cache=3600),
        lambda: Native("openai", {}),
        lambda: Tool.native("chat", "web_search"),
        lambda: result(Text("Hi")),
        lambda: REQUEST.to_wire("openai"),
    ],
)
def test_a_senseless_value_is_a_config_error(make):
    with pytest.raises(svir.ConfigError):
        make()


def test_a_native_tools_token_is_not_shown():
    tool = Tool.native("responses", {"type": "mcp", "authorization": "hunter2"})
    assert "hunter2" not in repr(REQUEST.replace(tools=[tool]))
