"""Keys and entries are stored data: what one process or release wrote, another must find."""

import asyncio
import json
import sys

from svir import (
    Citation,
    Client,
    Completion,
    Document,
    Image,
    Message,
    Native,
    Opaque,
    Reasoning,
    Request,
    Schema,
    Text,
    TextFile,
    Tool,
    ToolCall,
    Usage,
)
from svir.layers import Cache, SqliteStore
from svir.testing import FakeService
from tests.support import ROOT
from tests.support.stores import DictStore

FIXTURE = ROOT / "tests/fixtures/cache-v1.json"

SIGNED = Opaque(api="messages", provider="anthropic", data={"signature": "c2ln"})
ANSWER = Completion(
    parts=[
        Reasoning("Hm.", source="thinking", opaque=SIGNED),
        Native("messages", {"type": "server_tool_use", "id": "s"}),
        Text("Marée haute.", citations=[Citation(url="https://tides.example", title="Tides")]),
        ToolCall(id="c", name="look", arguments='{"port": "Brest"}'),
    ],
    finish="tool_calls",
    usage=Usage(input=9, output=4, cache_read=2),
    id="msg_1",
    model="m-1",
)
VECTORS = Completion(parts=(), finish="stop", model="e-1", vectors=[[0.1, -2.0], [1e-300, 3.5]])
REQUESTS = [
    Request("m").user("When is high tide?"),
    Request(
        "m",
        system="Soyez précis.",
        tools=[Tool("look", description="Look.", schema={"type": "object", "maximum": 1e16})],
        tool_choice="auto",
        response_format=Schema({"type": "object"}, name="tide"),
        max_tokens=99,
        temperature=1,
        top_p=0.5,
        stop=["\n"],
        seed=0,
        effort="low",
        cache="1h",
        extra={"b": None, "a": 1e-7},
        messages=[Message.from_completion(ANSWER), Message.tool_result("c", "Noon.")],
        headers={"x-team": "maps"},
        context={"team": "maps", "roles": ["a", 1, None, True]},
    ).user(
        TextFile.from_bytes(b"Noon.", "notes.txt"),
        Document.from_bytes(b"%PDF-", "tables.pdf"),
        Image.from_bytes(b"GIF89a", "image/gif"),
        Image.from_url("https://tides.example/chart.png"),
    ),
    Request("m", opaque=Opaque(api="chat", provider="*", data={"members": {"user": "u"}})),
]


async def make_the_calls(service, store, **options):
    for key in (None, lambda request: ["maps", 1]):
        client = Client(service, [Cache(store, ttl=None, key=key, **options)])
        assert [await client.complete(each) for each in REQUESTS] == [ANSWER] * len(REQUESTS)
        found = await client.embed("e", ["ebb", "flöod"], dimensions=2)
        assert (found.vectors, found.model) == (VECTORS.vectors, "e-1")


def model():
    return FakeService(lambda request: ANSWER if request.operation == "chat" else VECTORS)


async def test_version_1_is_still_found_and_read():
    entries = {
        key: json.dumps(entry).encode() for key, entry in json.loads(FIXTURE.read_bytes()).items()
    }
    await make_the_calls(FakeService(), DictStore(entries), offline=True)


async def test_version_1_is_still_written():
    await make_the_calls(model(), store := DictStore())
    written = {key: json.loads(entry) for key, entry in store.entries.items()}
    assert written == json.loads(FIXTURE.read_bytes())


REPLAY = """
import asyncio, sys
from svir import Client, Request
from svir.layers import Cache, SqliteStore
from svir.testing import FakeService

async def main():
    store = SqliteStore(sys.argv[1])
    client = Client(FakeService(), [Cache(store, offline=True)])
    print((await client.complete(Request("m", context={"b": 1, "a": 2}).user("Tide?"))).text)
    await store.aclose()

asyncio.run(main())
"""


async def test_a_recording_replays_offline_in_another_process(tmp_path):
    store = SqliteStore(path := tmp_path / "recording.db")
    client = Client(FakeService("Noon."), [Cache(store, ttl=None)])
    await client.complete(Request("m", context={"a": 2, "b": 1}).user("Tide?"))
    await store.aclose()
    command = sys.executable, "-c", REPLAY, path
    process = await asyncio.create_subprocess_exec(*command, stdout=asyncio.subprocess.PIPE)
    assert (await process.communicate())[0] == b"Noon.\n"
